"""The node's state machine: its events, the table of moves, and `apply`, which alone makes them.

Each event belongs to one of the three states. An event that the table lacks for the node's current state is
a bug in the caller, and raises. The diagrams in docs/architecture.md are drawn from this table.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.core.model.nodes import (
    Action,
    BootFailed,
    Booting,
    Closing,
    Committed,
    Confirmed,
    Gone,
    Hung,
    Lost,
    Missing,
    Node,
    Open,
    Parked,
    Present,
    Reason,
    Report,
    Reporting,
    Result,
    Unheard,
    Unwatched,
)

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


class CreationTimedOut(Event, frozen=True):
    """Azure is still creating it at boot_timeout"""


class CreationEnded(Event, frozen=True):
    """Azure has finished after all"""


class Excused(Event, frozen=True):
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


class ActionEnded(Event, frozen=True):
    """the action ends"""

    result: Result


class Succeed(Event, frozen=True):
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
    fields: Callable[[Any, Any], tuple[object, ...]] = lambda state, event: ()
    """The new state's fields, from the old state and the event."""


_ANY_HEALTH = (Unwatched, Unheard, Booting, BootFailed, Hung, Reporting, Lost)

MOVES: dict[str, tuple[Move, ...]] = {
    "presence": (
        Move((Present,), Unlisted, Missing, lambda _, e: (e.at,)),
        Move((Missing,), Unlisted, Missing, lambda s, _: (s.since, s.listings + 1)),
        Move((Missing,), ProvedGone, Gone, lambda s, _: (s.since,)),
        Move((Missing, Gone), Listed, Present),
    ),
    "health": (
        Move((Unwatched, Booting), Excused, Unheard),
        Move(_ANY_HEALTH, Reported, Reporting, lambda _, e: (e.report,)),
        Move(_ANY_HEALTH, Booted, Booting, lambda _, e: (e.at,)),
        Move((Unheard, Booting, BootFailed, Reporting, Lost), Unwatch, Unwatched),
        Move((Booting,), BootTimedOut, BootFailed, lambda s, _: (s.since,)),
        Move((Unwatched, Unheard), CreationTimedOut, Hung),
        Move((Hung,), CreationEnded, Unwatched),
        Move((Reporting,), FellSilent, Lost, lambda s, _: (s.report,)),
    ),
    "service": (
        Move((Open,), Close, Closing, lambda _, e: (e.id, e.reason, e.at)),
        # A node that stays closed keeps its closing's id, whatever the reason becomes.
        Move((Closing,), Close, Closing, lambda s, e: (s.id, e.reason, s.at)),
        Move((Confirmed,), Close, Confirmed, lambda s, e: (s.id, e.reason, s.at)),
        Move((Closing,), Confirm, Confirmed, lambda s, _: (s.id, s.reason, s.at)),
        Move((Confirmed,), Unconfirm, Closing, lambda s, _: (s.id, s.reason, s.at)),
        Move((Closing, Confirmed), Reopen, Open),
        # From Closing only where the node need not confirm: see `handshake.may_disturb`.
        Move(
            (Closing, Confirmed),
            Commit,
            Committed,
            lambda s, e: (s.id, s.reason, s.at, s.confirmed, e.intent, e.kind, e.at),
        ),
        Move(
            (Committed,),
            ActionEnded,
            Committed,
            lambda s, e: (
                s.id,
                s.reason,
                s.at,
                s.confirmed,
                s.intent,
                s.kind,
                s.since,
                e.result,
                s.parked_since,
            ),
        ),
        # The instance id may instead have passed to a new VM, so the confirmation does not carry over.
        Move(
            (Committed,),
            Succeed,
            Committed,
            lambda s, e: (e.close_id, s.reason, s.at, False, s.intent, s.kind, s.since, s.result),
        ),
        Move((Committed,), Park, Parked, lambda s, e: (s.id, s.reason, s.at, e.at)),
        Move((Parked,), Close, Parked, lambda s, e: (s.id, e.reason, s.at, s.since)),
        Move(
            (Parked,),
            Commit,
            Committed,
            lambda s, e: (s.id, s.reason, s.at, False, e.intent, e.kind, e.at, None, s.since),
        ),
        Move((Parked,), Unpark, Closing, lambda s, _: (s.id, s.reason, s.at)),
        Move((Committed,), Release, Closing, lambda s, _: (s.id, s.reason, s.at)),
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
        moved = replace(node, **{name: move.target(*move.fields(state, event))})
        node = _remembering_boot(node, moved) if name == "health" else moved
    return node


def released(node: Node) -> Node:
    """A committed node, free of its action. It has stayed closed, so what it confirmed still holds."""
    if node.commitment and node.commitment.parked_since is not None:
        return apply(node, Park(node.commitment.parked_since))
    confirmed = node.closing is not None and node.closing.confirmed
    return apply(node, Release(), Confirm()) if confirmed else apply(node, Release())


def started(node: Node, now: float) -> Node:
    """A parked node that is running again, and so waits for its first report as a new one does."""
    return replace(apply(node, Release(), Reopen(), Booted(now)), evicted_at=None, maintenance=False)


def _remembering_boot(old: Node, new: Node) -> Node:
    """A report belongs to one boot. When that boot is over, its id is kept to recognise its late calls."""
    ended = old.report.boot_id if old.report else None
    current = new.report.boot_id if new.report else None
    if ended == current:
        return new
    boots = dict.fromkeys(boot for boot in (*old.former_boots, ended) if boot and boot != current)
    return replace(new, former_boots=tuple(boots)[-_BOOTS_KEPT:])
