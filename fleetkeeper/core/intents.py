"""An intent is one call to Azure about one scale set. It is stored before it is sent.

A pass creates an intent, and `control.actions` delivers it. Once the intent has ended, a pass moves it to its
set's write log, where it stays until reads confirm it or it can no longer land.
"""

from typing import Literal

from msgspec import Struct

from fleetkeeper.core.cloud import Failure
from fleetkeeper.core.reasons import Action, Reason

Call = Literal["upgrade", "reimage", "remove", "park", "start"]
"""What can be asked of VMs that exist. `upgrade` gives a VM the latest model, and `reimage` a new disk."""
Kind = Literal["grow", "trim", "upgrade", "reimage", "remove", "park", "start"]
State = Literal["pending", "sending", "running", "ended"]
Outcome = Literal["succeeded", "refused", "failed", "preempted", "unknown", "forgotten", "dropped"]
"""A `refused` or `dropped` call changed nothing. An `unknown` call may or may not have reached Azure.

A `forgotten` call was accepted, but Azure dropped the record of its operation before we read the result.
"""
Notes = dict[str, int | float | str]
"""Figures that a compute driver keeps for itself. The core stores them, and never reads them."""

ACTION_OF: dict[Call, Action] = {
    "upgrade": "reimage",
    "reimage": "reimage",
    "remove": "remove",
    "park": "park",
    "start": "start",
}
"""The action that each call is a part of. Reimaging a stale node takes two calls."""


class Delivery(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What all intents share: how far the call has come on its way to Azure."""

    id: str
    set_key: str
    created_at: float
    planned_under: str = ""
    """The pool's `size_settings` at the time. New nodes are not asked for once those have changed."""
    notes: Notes = {}

    state: State = "pending"
    due_at: float = 0
    """When to look at the intent next. While it is `sending`, when its sender can no longer be running."""
    unanswered: bool = False
    """The first try got no answer and may have landed, and the driver allows a second try."""
    sent_at: float | None = None
    answered_at: float | None = None
    """The time by which the call had reached Azure, if it ever did."""
    url: str | None = None
    """Where to ask about the call's operation."""
    outcome: Outcome | None = None
    failure: Failure | None = None
    ended_at: float | None = None
    """When a pass learnt that the operation was over. If its result is unknown, only reads can tell."""

    @property
    def unsent(self) -> bool:
        return self.state in ("pending", "sending")

    @property
    def accepted(self) -> bool:
        return self.state == "running" or self.outcome in ("succeeded", "failed", "preempted", "forgotten")

    @property
    def changed_nothing(self) -> bool:
        return self.outcome in ("refused", "dropped")

    @property
    def result_unknown(self) -> bool:
        return self.outcome in ("unknown", "forgotten")


class Replacement(Struct, frozen=True):
    """The old nodes that a new VM is to take over from, and why they are to go."""

    reason: Reason
    vm_ids: tuple[str, ...]


class Launch(Delivery, frozen=True, kw_only=True, tag="launch"):
    """A batch of numbered requests, each for one new VM.

    Each request is open until a listed VM is bound to it, or until the driver knows that no VM will come.
    """

    count: int
    offering: str = ""
    """The name of the offering, within its set, that the VMs are asked of."""
    replaces: tuple[Replacement, ...] = ()
    """What the last requests of the batch replace, one entry for each. The others are for waiting work."""
    counted_out: tuple[str, ...] = ()
    """The vmIds of the set's nodes that the plan no longer counted, and that may leave by themselves."""
    probe: bool = False
    """The launch asks for more than the soft quota allows, to learn whether the quota has been raised."""
    sent_count: int = 0
    """How many VMs the call really asked for. A driver's last look at Azure may change the number."""

    @property
    def kind(self) -> Literal["grow"]:
        return "grow"

    def replacement(self, number: int) -> Replacement | None:
        """Return what the request of this number, counted from 0, replaces."""
        index = number - (self.count - len(self.replaces))
        return self.replaces[index] if 0 <= index < len(self.replaces) else None


class ActOnVms(Delivery, frozen=True, kw_only=True, tag="act"):
    """One call on VMs that exist."""

    kind: Call
    nodes: tuple[str, ...] = ()
    """The vmIds that the plan chose."""
    instances: tuple[str, ...] = ()
    """The instance ids of those nodes that were still safe to act on when the call was sent."""
    model_key: str = ""
    """The set's model when the call was sent."""

    @property
    def action(self) -> Action:
        return ACTION_OF[self.kind]


class Trim(Delivery, frozen=True, kw_only=True, tag="trim"):
    """Has the driver give back what Azure holds for no VM: requests that it will never fill, or leftovers."""

    count: int
    nodes: tuple[str, ...] = ()
    """The vmIds of all the set's VMs. The trim is called off if a fresh listing shows any others."""

    @property
    def kind(self) -> Literal["trim"]:
        return "trim"


Intent = Launch | ActOnVms | Trim


def adds_nodes(intent: Intent) -> bool:
    """Whether work is waiting for the intent, which is then sent without passing through a queue."""
    return intent.kind in ("grow", "start")
