"""A scale set's models, which Azure limits to ten but does not name.

The history gains an entry when the set's profile changes, or when a VM turns from current to stale, which
is the only sign of a change to a write-only value. Each node has a span of entries that it may be on, which
`core.models` keeps. A node whose span has several entries makes the count of models in use a range.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.common.durations import CLOCK_SKEW
from fleetkeeper.core.cloud import ScaleSet
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.status import ModelRange

MODEL_LIMIT = 10
NEAR_LIMIT = 8
"""From this many models on, whole models are freed first. That leaves room for a change and a rollback."""

_LATEST_ENTRIES_KEPT = 10
_CHANGES_KEPT = 20
_SAME_CHANGE_SECONDS = 600.0
"""Reads and events can tell of one change this far apart."""


class Change(Struct, frozen=True):
    path: str
    old: str | None
    new: str | None


class Model(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: int
    at: float
    key: str = ""
    profile_time: float | None = None
    changes: tuple[Change, ...] = ()
    more_changes: int = 0
    inferred: bool = False
    """VMs turned stale though the profile read the same: customData, a password or a protected setting."""
    caller: str | None = None
    proven: bool = False
    """A node has worked on this model."""
    bad: bool = False
    """A node failed to come up on this model, and none has worked on it."""
    upgrade_refused: bool = False
    """The set would not upgrade its VMs to this model, as some Flexible sets never do."""
    reimage_refused: bool = False
    """The set would not reimage its VMs while this was its latest model."""


class ModelHistory(Struct, frozen=True, omit_defaults=True):
    entries: tuple[Model, ...] = ()
    """The models, oldest first. The last is the set's latest model."""
    issued: int = 0
    """The highest id that an entry has been given."""
    unannounced: bool = False
    """The latest entry has yet to be recorded as a decision, because a read may still name its change."""

    @property
    def latest(self) -> Model:
        return self.entries[-1] if self.entries else Model(id=0, at=0)

    def with_latest(self, **changes: object) -> "ModelHistory":
        return replace(self, entries=(*self.entries[:-1], replace(self.latest, **changes)))

    def in_force(self, key: str, at: float) -> int | None:
        """Return the id of the model that a write gave its VMs, or None if the history lacks `key`.

        The write was planned at the time `at`, and was sent after a read that showed the model key `key`.
        The read may have been ahead of the history, or may have lagged behind it.
        """
        read = next((entry for entry in self.entries if entry.key == key), None)
        if read is None:
            return None
        return next(entry.id for entry in reversed(self.entries) if entry.at <= at or entry is read)


def note_profile(history: ModelHistory, before: ScaleSet | None, spec: ScaleSet, now: float) -> ModelHistory:
    """Add an entry if a read of the set shows a new model. `before` is the previous read."""
    latest = history.latest
    if history.entries and latest.key == spec.model_key:
        return history
    changes = _diff(before.profile, spec.profile) if before else []
    # If the profile's time did not change along with the profile, that time does not date the change.
    profile_time = None if before and before.profile_time == spec.profile_time else spec.profile_time
    entry = Model(
        id=history.issued + 1,
        at=min(now, profile_time or now),
        key=spec.model_key,
        profile_time=profile_time,
        changes=tuple(changes[:_CHANGES_KEPT]),
        more_changes=max(0, len(changes) - _CHANGES_KEPT),
    )
    same_change = entry.at <= latest.at + CLOCK_SKEW if profile_time else history.unannounced
    if latest.inferred and same_change:
        # The change fell between reading the set and listing its VMs, so the VMs told of it first.
        named = replace(entry, id=latest.id, at=min(entry.at, latest.at), caller=latest.caller)
        return replace(history, entries=(*history.entries[:-1], named), unannounced=True)
    return ModelHistory((*history.entries, entry), entry.id, unannounced=bool(history.entries))


def note_hidden_change(history: ModelHistory, now: float) -> ModelHistory:
    """Add an entry for a change that the profile does not show, and that only stale VMs reveal."""
    entry = Model(id=history.issued + 1, at=now, key=history.latest.key, inferred=True)
    return ModelHistory((*history.entries, entry), entry.id, unannounced=True)


def note_tag(history: ModelHistory, profile_time: float) -> tuple[ModelHistory, int]:
    """Find the entry that a Flexible VM's tag dates to the second, or add it. Return its id as well."""
    for entry in reversed(history.entries):
        if entry.profile_time is not None and abs(entry.profile_time - profile_time) < 1:
            return history, entry.id
    latest = history.latest
    if profile_time > (latest.profile_time or latest.at):
        return history, latest.id  # The set was read before the change; the next listing sorts it out.
    entry = Model(id=history.issued + 1, at=profile_time, profile_time=profile_time)
    older = sorted((*history.entries[:-1], entry), key=lambda model: model.at)
    return replace(history, entries=(*older, latest), issued=entry.id), entry.id


def note_caller(history: ModelHistory, caller: str, at: float) -> ModelHistory:
    """Credit the latest change to the first write that was reported around its time."""
    latest = history.latest
    earliest = latest.at - (CLOCK_SKEW if latest.profile_time else _SAME_CHANGE_SECONDS)
    if len(history.entries) < 2 or latest.caller:
        return history
    if not earliest <= at <= latest.at + _SAME_CHANGE_SECONDS:
        return history
    return history.with_latest(caller=caller)


def pruned(history: ModelHistory, nodes: Iterable[Node]) -> ModelHistory:
    """Drop the old entries that none of these nodes was placed on."""
    kept = {entry.id for entry in history.entries[-_LATEST_ENTRIES_KEPT:]}
    kept.update(node.models.oldest for node in nodes)
    return replace(history, entries=tuple(entry for entry in history.entries if entry.id in kept))


def model_range(history: ModelHistory, nodes: Iterable[Node]) -> ModelRange:
    """Return the fewest and the most models that may be in use, the latest included."""
    latest = history.latest.id
    listed = [node for node in nodes if node.listed]
    surely_used = {node.model for node in listed if node.model is not None}
    counted = surely_used | {latest}
    in_doubt = [node for node in listed if node.model is None]
    # Azure lets VMs reference ten models. An unused latest model may or may not be one of those.
    most = MODEL_LIMIT + (latest not in surely_used)

    stale_spans = [node.models for node in in_doubt if node.stale]
    has_older = any(min(span.newest, latest - 1) < min(counted) for span in stale_spans)
    at_least = len(counted)
    if has_older and at_least < most:
        at_least += 1

    # A stale VM in doubt may be on a model that the history missed, so each may be the only one on its model.
    current_spans = {node.models for node in in_doubt if not node.stale}
    may_be_used = counted | {
        entry.id for entry in history.entries for span in current_spans if entry.id >= span.oldest
    }
    at_most = min(len(may_be_used) + len(stale_spans), most)
    return ModelRange(at_least, max(at_least, at_most))


def _diff(old: dict[str, str], new: dict[str, str]) -> list[Change]:
    paths = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    return [Change(path, old.get(path), new.get(path)) for path in paths]
