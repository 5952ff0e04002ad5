"""Says what a model changed, in a reader's words."""

from fleetkeeper.core.model_history import Change, Model

HIDDEN_CHANGE = "a value that Azure does not show: customData, a password or a protected setting"
_MOST_NAMED = 3
_NAMES = {"imageReference": "image", "sku.name": "VM size"}
"""The plain name of a setting, by a part of the setting's path."""


def summary_of(model: Model) -> str:
    """Return a phrase such as `image 1.0.3 -> 1.0.4`, or an empty one if the change was not seen."""
    if model.inferred:
        return HIDDEN_CHANGE
    named = [_describe(change) for change in model.changes[:_MOST_NAMED]]
    if others := len(model.changes) + model.more_changes - len(named):
        named.append(f"and {others} more")
    return ", ".join(named)


def _describe(change: Change) -> str:
    name = next((plain for part, plain in _NAMES.items() if part in change.path), change.path)
    old, new = change.old or "(none)", change.new or "(none)"
    # Two versions of one image have long ids that differ only in their last part.
    (old_parent, _, old_end), (new_parent, _, new_end) = old.rpartition("/"), new.rpartition("/")
    return f"{name} {old_end} -> {new_end}" if old_parent == new_parent else f"{name} {old} -> {new}"
