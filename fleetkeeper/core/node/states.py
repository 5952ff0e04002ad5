"""The states of a node, of which it has three at once.

- Presence is whether Azure lists the VM.
- Health is whether the node reports. It belongs to the node's incarnation, which a reimage replaces.
- Service is whether the node may take work, and how far its closing has come.

Only `lifecycle.apply` moves a node from one state to another. These types are stored as they are, so each
state carries a tag that must never change.
"""

import sys
from typing import Literal

from msgspec import Struct

from fleetkeeper.core.demand import Load
from fleetkeeper.core.intents import Call
from fleetkeeper.core.reasons import Action, Reason

Order = Literal["drain", "reimage", "remove", "force_remove", "hold"]
"""`drain` closes and keeps, replacing its capacity; `hold` also keeps it when stopped or broken."""

Disk = Literal["sound", "was_parked", "needs_wipe", "needs_second_wipe", "presumed_wiped"]
"""What is known of a node's disk.

- `was_parked`: the disk is sound, but Azure may give the VM a new model when it starts it.
- `needs_wipe`: the VM may read as current while it has its old disk, or half of a new one.
- `needs_second_wipe`: Azure accepted a reimage, and forgot its result before we read it.
- `presumed_wiped`: the same happened to a second reimage, and the VM came to rest after both.
"""


class Report(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a node said last. A call that only repeats the report is stored as a heartbeat instead."""

    at: float
    load: Load = Load()
    since: float = 0
    """When the node last turned idle or busy."""
    jobs: int = 0
    """Jobs started since the node booted."""
    boot_id: str | None = None
    busy_seconds: float = 0
    """Time spent with work, up to `since`."""
    jobs_seen: int = 0
    """Jobs started while Fleetkeeper was listening. Unlike `jobs`, a reboot does not reset this."""
    seldom_interval: float = 0
    """The seconds between the node's calls if it was told to call seldom, and otherwise 0."""


class State(Struct, frozen=True, omit_defaults=True, gc=False, tag_field="is"):
    pass


class Present(State, frozen=True, tag="present"):
    """The latest listing has the VM."""


class Missing(State, frozen=True, tag="missing"):
    """Listings lack the VM, but they may be partial. The node still counts, and nothing is done to it."""

    since: float
    listings: int = 1


class Gone(State, frozen=True, tag="gone"):
    """The VM no longer exists. Its row is kept a while, to recognise late calls and events."""

    since: float


class Unwatched(State, frozen=True, tag="unwatched"):
    """The nodes of this pool do not report."""


class Unheard(State, frozen=True, tag="unheard"):
    """The node has never reported, and may have been working since before Fleetkeeper met it."""


class Booting(State, frozen=True, tag="booting"):
    """Fleetkeeper created or reimaged the VM, and the node has not reported since, so it was never open."""

    since: float


class BootFailed(State, frozen=True, tag="boot_failed"):
    """The node's boot script failed, or the node was still booting after `boot_timeout`."""

    since: float


class Unprovisioned(State, frozen=True, tag="unprovisioned"):
    """No report is awaited, and Azure's creation of the VM has failed or is late. The VM may be working."""


class Reporting(State, frozen=True, tag="reporting"):
    report: Report


class Lost(State, frozen=True, tag="lost"):
    """The node has been silent for longer than it is allowed, and may still be working."""

    report: Report


class Open(State, frozen=True, tag="open"):
    """The node may take work."""


class Closed(State, frozen=True):
    """What the closed states share."""

    id: str
    """The `close_id` that the node must send back."""
    reason: Reason
    at: float

    @property
    def confirmed(self) -> bool:
        return False


class Closing(Closed, frozen=True, tag="closing"):
    """The node is told to take no more work, and may not have heard."""


class Confirmed(Closed, frozen=True, tag="confirmed"):
    """The node has answered this closing with `running: 0`."""

    @property
    def confirmed(self) -> bool:
        return True


class Result(Struct, frozen=True, gc=False):
    """What a call that has ended did to one node, by Azure's word."""

    call: Call
    verdict: Literal["succeeded", "failed", "forgotten"]

    @property
    def succeeded(self) -> bool:
        return self.verdict == "succeeded"


class Committed(Closed, frozen=True, tag="committed"):
    """An action has taken the node. Nothing reopens the node while that action can still hit it."""

    was_confirmed: bool
    intent: str
    """The id of the action's latest call."""
    kind: Action
    since: float
    result: Result | None = None
    """The result of the latest call, or None until that call has ended."""
    parked_since: float | None = None
    """This is set if the node was taken from parking, where it returns if the action does nothing."""
    upgraded_to: int | None = None
    """The model that this action's upgrade gave the VM, once that call has succeeded."""

    @property
    def confirmed(self) -> bool:
        return self.was_confirmed


class Parked(Closed, frozen=True, tag="parked"):
    """Fleetkeeper has deallocated the VM, to start it again when there is work."""

    since: float


class Due(State, frozen=True, tag="due"):
    """The node needs refreshing, and takes a disruption slot when it is next idle and one is free."""

    reason: Reason
    urgent: bool = False
    """The node's model must be freed. Once closed, it waits for a slot and takes no more work."""


class InSlot(Due, frozen=True, tag="in_slot"):
    """The node needs refreshing, and has a disruption slot."""


class Returning(State, frozen=True, tag="returning"):
    """The node needs nothing more, and keeps its disruption slot until it reports again."""


Presence = Present | Missing | Gone
Health = Unwatched | Unheard | Booting | BootFailed | Unprovisioned | Reporting | Lost
Service = Open | Closing | Confirmed | Committed | Parked
Refresh = Due | InSlot | Returning | None


def refresh_of(reason: Reason | None, urgent: bool, has_slot: bool) -> Refresh:
    if reason is None:
        return Returning() if has_slot else None
    return InSlot(reason, urgent) if has_slot else Due(reason, urgent)


class ModelSpan(Struct, frozen=True, array_like=True, gc=False):
    """The first and the last entry of its set's model history that a VM may be on.

    An `oldest` of 0 means that the VM may be on a model from before the history began.
    """

    oldest: int
    newest: int

    @classmethod
    def exactly(cls, model: int | None) -> "ModelSpan":
        return ANY_MODEL if model is None else cls(model, model)


ANY_MODEL = ModelSpan(0, sys.maxsize)


class Incarnation(Struct, frozen=True, omit_defaults=True, gc=False):
    """What is true of a VM only until it is reimaged."""

    born_at: float
    """When the VM was created or last reimaged. If neither is known, when it was first listed."""
    generation: int = 0
    """How many times Fleetkeeper has reimaged the VM."""
    health: Health = Unwatched()
    disk: Disk = "sound"
    has_run: bool = False
    evicted_at: float | None = None
    """When the latest notice of an eviction came."""
    maintenance: bool = False
    """Azure has announced a reboot or a redeploy."""
    former_boots: tuple[str, ...] = ()
    """The ids of the VM's last few boots before this one, whose calls may still be on their way."""
    boot_failure: str = ""
    """The step at which the VM's boot script said that it failed, and that step's last output."""
