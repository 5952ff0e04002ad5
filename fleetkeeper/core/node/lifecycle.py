"""The node's state machine: its events, the table of moves, and `apply`, which alone makes them.

Each event belongs to one of the three states. An event that the table lacks for the node's current state is
a bug in the caller, and raises. The diagrams in docs/architecture.md are drawn from this table.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import (
    BootFailed,
    Booting,
    Closed,
    Closing,
    Committed,
    Confirmed,
    Disk,
    Gone,
    Health,
    Incarnation,
    Lost,
    Missing,
    Open,
    Parked,
    Present,
    Report,
    Reporting,
    Result,
    Unheard,
    Unprovisioned,
    Unwatched,
    refresh_of,
)
from fleetkeeper.core.reasons import Action, Reason

_BOOTS_KEPT = 4


class IllegalMove(Exception):
    """The table has no move for this event from this state."""


class Event(Struct, frozen=True, gc=False):
    """An event's docstring labels its arrow in the diagrams."""


class Listed(Event, frozen=True):
    """listed again"""


class Unlisted(Event, frozen=True):
    """a listing lacks it"""

    at: float


class ProvedGone(Event, frozen=True):
    """its absence is proved"""


class Reported(Event, frozen=True):
    """it reports"""

    report: Report


class FellSilent(Event, frozen=True):
    """lost_after"""


class Booted(Event, frozen=True):
    """we create or reimage it"""

    at: float


class BootTimedOut(Event, frozen=True):
    """boot_timeout"""


class BootScriptFailed(Event, frozen=True):
    """its boot script fails"""

    booting_since: float


class CreationFailed(Event, frozen=True):
    """its creation fails, or outlasts boot_timeout"""


class CreationEnded(Event, frozen=True):
    """Azure has finished after all"""


class MayBeOpen(Event, frozen=True):
    """it may be open without our knowing"""


class Unwatch(Event, frozen=True):
    """the pool stops reporting"""


class Close(Event, frozen=True):
    """there is a reason to close it"""

    id: str
    reason: Reason
    at: float


class Confirm(Event, frozen=True):
    """it answers that it is closed and idle"""


class Unconfirm(Event, frozen=True):
    """it turns out to have work"""


class Reopen(Event, frozen=True):
    """it is needed again"""


class Commit(Event, frozen=True):
    """an action takes it"""

    intent: str
    kind: Action
    at: float


class CallEnded(Event, frozen=True):
    """the action's call ends"""

    result: Result
    upgraded_to: int | None = None


class NextCall(Event, frozen=True):
    """the action's next call takes it"""

    intent: str


class VmIdChanged(Event, frozen=True):
    """a reimage changes its vmId"""

    close_id: str


class Release(Event, frozen=True):
    """the action can no longer hit it"""


class Park(Event, frozen=True):
    """it is deallocated"""

    at: float


class Unpark(Event, frozen=True):
    """someone else starts it"""


class Move(NamedTuple):
    sources: tuple[type, ...]
    event: type[Event]
    target: type
    fields: Callable[[Any, Any], dict[str, object]] = lambda state, event: {}
    """The new state's fields, from the old state and the event."""


def _closing(state: Closed, **changes: object) -> dict[str, object]:
    """A node that stays closed keeps its closing's id and time, whatever else changes."""
    return {"id": state.id, "reason": state.reason, "at": state.at} | changes


def _commitment(state: Closed, event: Commit) -> dict[str, object]:
    return _closing(
        state,
        was_confirmed=state.confirmed,
        intent=event.intent,
        kind=event.kind,
        since=event.at,
        parked_since=state.since if isinstance(state, Parked) else None,
    )


def _after_call(state: Committed, event: CallEnded) -> dict[str, object]:
    return asdict(state) | {"result": event.result, "upgraded_to": event.upgraded_to or state.upgraded_to}


def _for_next_call(state: Committed, event: NextCall) -> dict[str, object]:
    return asdict(state) | {"intent": event.intent, "result": None}


def _under_new_vm_id(state: Committed, event: VmIdChanged) -> dict[str, object]:
    """The instance id may instead have passed to a new VM, so the confirmation does not carry over."""
    return asdict(state) | {"id": event.close_id, "was_confirmed": False}


_ANY_HEALTH = (Unwatched, Unheard, Booting, BootFailed, Unprovisioned, Reporting, Lost)

MOVES: dict[str, tuple[Move, ...]] = {
    "presence": (
        Move((Present,), Unlisted, Missing, lambda _, event: {"since": event.at}),
        Move(
            (Missing,), Unlisted, Missing, lambda old, _: {"since": old.since, "listings": old.listings + 1}
        ),
        Move((Missing,), ProvedGone, Gone, lambda old, _: {"since": old.since}),
        Move((Missing, Gone), Listed, Present),
    ),
    "health": (
        Move((Unwatched, Booting), MayBeOpen, Unheard),
        Move(_ANY_HEALTH, Reported, Reporting, lambda _, event: {"report": event.report}),
        Move(_ANY_HEALTH, Booted, Booting, lambda _, event: {"since": event.at}),
        Move((Unheard, Booting, BootFailed, Reporting, Lost), Unwatch, Unwatched),
        Move((Booting,), BootTimedOut, BootFailed, lambda old, _: {"since": old.since}),
        Move((Unwatched, Booting), BootScriptFailed, BootFailed, lambda _, new: {"since": new.booting_since}),
        Move((Unwatched, Unheard), CreationFailed, Unprovisioned),
        Move((Unprovisioned,), CreationEnded, Unwatched),
        Move((Reporting,), FellSilent, Lost, lambda old, _: {"report": old.report}),
    ),
    "service": (
        Move((Open,), Close, Closing, lambda _, event: asdict(event)),
        Move((Closing,), Close, Closing, lambda old, event: _closing(old, reason=event.reason)),
        Move((Confirmed,), Close, Confirmed, lambda old, event: _closing(old, reason=event.reason)),
        Move((Closing,), Confirm, Confirmed, lambda old, _: _closing(old)),
        Move((Confirmed,), Unconfirm, Closing, lambda old, _: _closing(old)),
        Move((Closing, Confirmed), Reopen, Open),
        # A node is committed from Closing only where it need not confirm: see `blockers.hazard`.
        Move((Closing, Confirmed, Parked), Commit, Committed, _commitment),
        Move((Committed,), CallEnded, Committed, _after_call),
        Move((Committed,), NextCall, Committed, _for_next_call),
        Move((Committed,), VmIdChanged, Committed, _under_new_vm_id),
        Move((Committed,), Park, Parked, lambda old, event: _closing(old, since=event.at)),
        Move((Parked,), Close, Parked, lambda old, event: asdict(old) | {"reason": event.reason}),
        Move((Parked,), Unpark, Closing, lambda old, _: _closing(old)),
        Move((Committed,), Release, Closing, lambda old, _: _closing(old)),
    ),
}

_STATE_OF = {move.event: state for state, moves in MOVES.items() for move in moves}
_TABLE = {(source, move.event): move for moves in MOVES.values() for move in moves for source in move.sources}


def apply(node: Node, *events: Event) -> Node:
    for event in events:
        name = _STATE_OF[type(event)]
        state = getattr(node, name)
        move = _TABLE.get((type(state), type(event)))
        if move is None:
            raise IllegalMove(f"{node.vm.name} is {type(state).__name__}, and cannot take {event}")
        new_state = move.target(**move.fields(state, event))
        node = _with_health(node, new_state) if name == "health" else replace(node, **{name: new_state})
    return node


def with_incarnation(node: Node, **changes: object) -> Node:
    return replace(node, incarnation=replace(node.incarnation, **changes))


def with_slot(node: Node, has_slot: bool) -> Node:
    """Return the node with or without its disruption slot."""
    if has_slot == node.disruption_slot:
        return node
    reason, urgent = (node.due.reason, node.due.urgent) if node.due else (None, False)
    return replace(node, refresh=refresh_of(reason, urgent, has_slot))


def released(node: Node) -> Node:
    """Free a committed node from its action. The node has stayed closed, so what it confirmed still holds."""
    if node.commitment and node.commitment.parked_since is not None:
        return apply(node, Park(node.commitment.parked_since))
    confirmed = node.closing is not None and node.closing.confirmed
    return apply(node, Release(), Confirm()) if confirmed else apply(node, Release())


def started(node: Node, now: float) -> Node:
    """Reopen a parked node that is running again. Like a new node, it now waits for its first report."""
    running = apply(node, Release(), Reopen(), Booted(now))
    return with_incarnation(running, evicted_at=None, maintenance=False)


def reimaged(node: Node, now: float, disk: Disk, reports: bool) -> Node:
    """Reopen a committed node whose VM has a new disk, as a new incarnation."""
    old = apply(node, Booted(now)).incarnation
    incarnation = Incarnation(
        born_at=now,
        generation=old.generation + 1,
        health=old.health if reports else Unwatched(),
        disk=disk,
        has_run=True,
        # An eviction takes the VM whatever its disk holds, and calls of its former boots may still arrive.
        evicted_at=old.evicted_at,
        former_boots=old.former_boots,
    )
    return replace(
        apply(node, Release(), Reopen()),
        incarnation=incarnation,
        order=None if node.order == "reimage" else node.order,
        refresh=refresh_of(reason=None, urgent=False, has_slot=node.disruption_slot and reports),
        to_forget=True,
    )


def _with_health(node: Node, health: Health) -> Node:
    """Set the node's health. If that ends a boot, keep the boot's id to recognise its late calls."""
    if node.incarnation.boot_failure and isinstance(health, Reporting):
        node = with_incarnation(node, boot_failure="")  # Someone has mended the VM by hand.
    last_boot = node.report.boot_id if node.report else None
    this_boot = health.report.boot_id if isinstance(health, Reporting | Lost) else None
    if last_boot == this_boot:
        return with_incarnation(node, health=health)
    boots = dict.fromkeys((*node.incarnation.former_boots, last_boot))
    former_boots = tuple(boot for boot in boots if boot and boot != this_boot)
    return with_incarnation(node, health=health, former_boots=former_boots[-_BOOTS_KEPT:])
