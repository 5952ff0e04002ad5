"""What can be said of one write in a set's log: whether it may be running, and whether reads show it yet."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fleetkeeper.core.config import Pool
from fleetkeeper.core.model.cloud import ScaleSet
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.model.sets import SetState

READ_LAG = 65.0
"""How far Azure's reads are presumed to trail its writes: a minute, and a little for clocks that differ."""
_SHORTEST_DEADLINE = 900.0
_LONGEST_OPERATION = 5400.0
"""Azure gives an operation's extensions 90 minutes."""


def reads_cover(state: SetState, moment: float | None) -> bool:
    """Whether the latest reads must show all that had happened by then."""
    return moment is not None and (state.listed_at or 0) >= moment + READ_LAG


def may_be_running(write: Intent) -> bool:
    return write.state != "ended" or (write.outcome == "unknown" and write.ended_at is None)


def deadline(write: Intent, boot_timeout: float) -> float:
    """When its operation is no longer waited for."""
    allowed = boot_timeout if write.kind == "grow" else max(boot_timeout, _SHORTEST_DEADLINE)
    return (write.answered_at or write.sent_at or write.created_at) + allowed


def in_flight(write: Intent, pool: Pool, now: float) -> bool:
    """Whether other writes must allow for it. One that has yet to send a call has no deadline to pass."""
    unsent = write.state in ("pending", "sending")
    return unsent or (may_be_running(write) and now < deadline(write, pool.boot_timeout))


def must_wait(intent: Intent, log: Iterable[Intent], pool: Pool, now: float) -> bool:
    """One write in flight per set, except that growth and starts overtake whatever is not a delete.

    Both rivals mark themselves `sending` before they ask, so at least one of them sees the other.
    """
    others = [write for write in log if write.id != intent.id and in_flight(write, pool, now)]
    if intent.adds_nodes:
        return any(write.state == "sending" or write.kind in ("remove", "trim") for write in others)
    return bool(others)


def capacity_shows(write: Intent, state: SetState) -> bool:
    """Whether the capacity last read already includes this capacity write, or has shut it out for good.

    The write was conditional on one version of the set, so any later version settles the matter.
    """
    read_since = write.sent_at is not None and (state.listed_at or 0) > write.sent_at
    moved = write.etag is not None and state.spec is not None and state.spec.etag != write.etag
    return write.state in ("running", "ended") and (
        (read_since and moved) or reads_cover(state, write.answered_at)
    )


def growths(log: Iterable[Intent]) -> list[Intent]:
    """Those that may have created VMs, or will."""
    return [write for write in log if write.kind == "grow" and not write.changed_nothing]


def expected_capacity(state: SetState, log: Sequence[Intent]) -> int:
    """The capacity as read, or as our own growth has made it since."""
    read = (state.spec.capacity or 0) if state.spec else 0
    return max([read, *(write.capacity for write in growths(log) if not capacity_shows(write, state))])


def after_read(write: Intent, state: SetState, now: float) -> Intent:
    """Nobody saw an `unknown` write end. It has ended once a read that must show it finds the set at rest."""
    if not may_be_running(write) or state.spec is None:
        return write
    shown = capacity_shows(write, state) if write.resizes else reads_cover(state, write.answered_at)
    too_old = now - (write.answered_at or write.created_at) >= _LONGEST_OPERATION
    return (
        replace(write, ended_at=state.listed_at) if (shown and not state.spec.updating) or too_old else write
    )


def dropped_since_plan(growth: Intent, spec: ScaleSet) -> int:
    return max(0, growth.capacity - growth.count - (spec.capacity or 0))


def capacity_to_write(growth: Intent, spec: ScaleSet, seen_to_leave: int = 0) -> int | None:
    """The number for a growth, from a read made just before sending. None if there is nothing to raise.

    VMs that have left since the plan may be the very ones that it replaces, and must not be bought twice. But
    the number goes below the VMs that the plan knew only by those that a fresh listing has `seen_to_leave`,
    so that a wrong read can delete nothing.
    """
    left = min(dropped_since_plan(growth, spec), max(growth.count, seen_to_leave))
    capacity = max(growth.capacity - left, growth.floor)
    return capacity if spec.capacity is not None and capacity > spec.capacity else None
