"""When each VM was running or parked between two passes, from how the two passes saw it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Missing
from fleetkeeper.core.sets import SetState

Billed = Literal["running", "parked"]

_LISTING_LAG = 60.0
"""A VM that was made this long before a listing may still have been left out of it."""
_OVERDUE = 120.0
"""Beyond `resync_interval`: a set that goes unlisted for longer was not being watched."""
_BY_PHASE: dict[str, Billed] = {"parking": "parked", "parked": "parked", "starting": "running"}
_BEFORE_PHASE: dict[str, Billed] = {"parking": "running", "starting": "parked"}


class Spell(NamedTuple):
    offering_key: str
    billed: Billed
    start: float
    """Before the last pass, for a VM that existed then but was not listed."""
    end: float


class Interval(NamedTuple):
    """From one pass to the next. `before` and `sets` are as stored, and `after` is as just observed."""

    start: float
    end: float
    before: Mapping[str, Node]
    after: Mapping[str, Node]
    sets: Mapping[str, SetState]


def unwatched_sets(interval: Interval, resync_interval: float) -> set[str]:
    latest = interval.end - resync_interval - _OVERDUE
    return {key for key, state in interval.sets.items() if (state.listed_at or interval.end) < latest}


def spells(interval: Interval, unwatched: set[str]) -> Counter[Spell]:
    """How many VMs had each spell."""
    found: Counter[Spell] = Counter()
    steady: list[tuple[str, Billed | None]] = []
    for vm_id, old in interval.before.items():
        new = interval.after.get(vm_id, old)
        if new is old and old.commitment is None:
            steady.append((old.offering_key, _billed(old)))
        else:
            found.update(_of_known(old, new, interval, old.set_key in unwatched))
    for vm_id in interval.after.keys() - interval.before.keys():
        found.update(_of_new(interval.after[vm_id], interval))
    for (key, billed), count in Counter(steady).items():
        if billed:
            found[Spell(key, billed, interval.start, interval.end)] += count
    return found


def _billed(node: Node) -> Billed | None:
    """Listings lag behind a deallocation or a start of our own, so the node's phase comes first."""
    if not node.listed:
        return None
    if node.phase in _BY_PHASE:
        return _BY_PHASE[node.phase]
    if node.vm.power in ("deallocating", "deallocated"):
        return "parked"
    # Azure bills a stopped VM until it is deallocated, but not one that never came up.
    return None if node.vm.power == "unknown" and node.stopped else "running"


def _of_known(old: Node, new: Node, interval: Interval, unwatched: bool) -> Iterator[Spell]:
    start, end, was, now_is = interval.start, interval.end, _billed(old), _billed(new)
    if isinstance(old.presence, Missing) and now_is:
        yield Spell(new.offering_key, now_is, old.presence.since, end)  # A partial listing had left it out.
        return
    if was and old.commitment and start < old.commitment.since <= end:
        yield Spell(old.offering_key, _BEFORE_PHASE.get(old.phase, was), start, old.commitment.since)
        start = old.commitment.since
    # A change prompts a listing, so it is recent. If nobody was looking, the middle is the best guess.
    changed_at = end if was == now_is or not unwatched else (start + end) / 2
    if was != now_is and old.taken_at is not None:
        changed_at = min(end, max(start, old.taken_at))
    if was:
        yield Spell(old.offering_key, was, start, changed_at)
    if now_is and changed_at < end:
        yield Spell(new.offering_key, now_is, changed_at, end)


def _of_new(node: Node, interval: Interval) -> Iterator[Spell]:
    """From its creation, if the set's last listing came too early for it. An older VM counts from now on."""
    listed_at = interval.sets.get(node.set_key, SetState()).listed_at
    just_made = listed_at is not None and node.born_at >= listed_at - _LISTING_LAG and not node.commitment
    if just_made and (billed := _billed(node)):
        yield Spell(node.offering_key, billed, node.born_at, interval.end)
