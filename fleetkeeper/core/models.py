"""Records which model each VM is on.

Azure says only whether a VM is on its set's latest model. The set and its VMs are read apart, and either read
may lag, so a VM's model is a span of entries in the set's history. Four things move a span:

1. A VM that reads current is on a model that was the latest at some time within the read lag.
2. A VM that turns stale is not on the latest model.
3. A stale VM may have reached any later model if its image changes, or if the set changes during its upgrade.
4. An upgrade that succeeds gives the VM at least the model that was the latest when it was sent.

The span is always true. It is not always as narrow as it could be.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fleetkeeper.core import model_history
from fleetkeeper.core.cloud import ScaleSet, Vm
from fleetkeeper.core.model_history import Model, ModelHistory
from fleetkeeper.core.node.lifecycle import with_incarnation
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import ModelSpan
from fleetkeeper.core.observe.writes import READ_LAG


def record_models(
    history: ModelHistory,
    specs: tuple[ScaleSet | None, ScaleSet],
    listed: Sequence[tuple[Node, Vm]],
    upgrades: Mapping[str, float],
    now: float,
) -> tuple[ModelHistory, list[Node]]:
    """Bring the set's history and each listed node up to date with one listing.

    `specs` are the set as it was read last time and now. `upgrades` has, by id, when each of the set's
    upgrade calls was planned.
    """
    history = model_history.note_profile(history, *specs, now)
    if any(_shows_hidden_change(node, vm, history) for node, vm in listed):
        history = model_history.note_hidden_change(history, now)
    nodes = []
    for node, vm in listed:
        if vm.profile_time is not None:
            # A Flexible set's VM carries a tag that dates its model.
            history, model = model_history.note_tag(history, vm.profile_time)
            span, stale = ModelSpan.exactly(model), model != history.latest.id
        elif vm.latest_model:
            span, stale = _span_of_current(node, history, now), False
        else:
            span, stale = _span_of_stale(node, vm, history.latest, upgrades), True
        nodes.append(as_listed(node, vm, span, stale))
    return history, nodes


def as_listed(node: Node, vm: Vm, span: ModelSpan, stale: bool) -> Node:
    """The node with what a listing says of its VM. If that is no news, the result is the same object."""
    if vm.power == "running" and vm.provisioning != "creating" and not node.incarnation.has_run:
        node = with_incarnation(node, has_run=True)
    if (node.vm, node.models, node.stale) == (vm, span, stale):
        return node
    # Azure may give a parked VM the latest model as it starts it, but never a new disk.
    if node.incarnation.disk == "was_parked" and span.oldest > node.models.oldest > 0:
        node = with_incarnation(node, disk="needs_wipe")
    return replace(node, vm=vm, models=span, stale=stale)


def is_named(history: ModelHistory, listed_at: float) -> bool:
    """Whether all that reads will ever say of the latest change is known."""
    return not history.latest.inferred or listed_at >= history.latest.at + READ_LAG


def _shows_hidden_change(node: Node, vm: Vm, history: ModelHistory) -> bool:
    """A change to a write-only value, such as customData, shows only in VMs that turn stale."""
    turned_stale = not vm.latest_model and not node.stale and vm.profile_time is None
    return turned_stale and node.model == history.latest.id


def _span_of_current(node: Node, history: ModelHistory, now: float) -> ModelSpan:
    latest = history.latest.id
    if node.model == latest:
        return node.models
    surely_shown_at = max(now - READ_LAG, node.created_at)
    in_force_then = (entry.id for entry in reversed(history.entries) if entry.at <= surely_shown_at)
    oldest = next(in_force_then, history.entries[0].id)
    return ModelSpan(min(max(oldest, node.models.oldest), latest), latest)


def _span_of_stale(node: Node, vm: Vm, latest: Model, upgrades: Mapping[str, float]) -> ModelSpan:
    oldest, newest = node.models.oldest, node.models.newest
    upgrade_planned_at = upgrades.get(node.commitment.intent) if node.commitment else None
    if upgrade_planned_at is not None and upgrade_planned_at < latest.at:
        # The set has moved on since, so the VM reads stale whether or not its upgrade has landed.
        newest = latest.id
    elif node.stale:
        return ModelSpan(oldest, latest.id) if _is_rebuilt(node.vm, vm) else node.models
    # A hidden change may have followed another, so only a named model is surely not the VM's.
    last_possible = latest.id if latest.inferred else latest.id - 1
    return ModelSpan(oldest, max(oldest, min(newest, last_possible)))


def _is_rebuilt(before: Vm, after: Vm) -> bool:
    """Whether the VM has another image or size than it had, as after someone else's upgrade."""
    pairs = (before.image, after.image), (before.size, after.size)
    return any(old and new and old != new for old, new in pairs)
