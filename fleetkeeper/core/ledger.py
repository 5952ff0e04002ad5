"""What the core asks of a compute driver without calling Azure.

The core thinks in named VMs and in launches. How a launch reaches Azure is the driver's business: one driver
raises a scale set's capacity, and another creates each VM by name. So the driver's `Ledger` says what its set
can do, what the set offers, and which launches are still open. `control.ports.NodeGroup` adds the calls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import FailureKind, Size, Vm
from fleetkeeper.core.intents import Call, Intent, Kind, Launch, Notes, Trim
from fleetkeeper.core.model_history import MODEL_LIMIT
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState


class HandsOff(NamedTuple):
    """Why a set gets no writes at all, as `why` is to say it."""

    code: str
    text: str
    help: str | None = None
    is_a_rival: bool = False
    """Another autoscaler runs the set. A pool in observe mode still plans for it, for comparison."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What one set can do."""

    batch_sizes: Mapping[Call, int]
    """The calls that the set takes, each with the most VMs that one call may name."""
    overlaps: Mapping[Kind, frozenset[Kind]]
    """For each kind of write, the kinds that may be in flight when it is sent. By default, none may."""
    writes_are_independent: bool = False
    """Each write names all that it touches, so several may be sent at the very same time."""
    most_vms: int
    write_burst: int
    """How many launches Azure allows the set in quick succession."""
    write_refill: float
    """The seconds after which Azure allows one more."""
    model_limit: int | None = MODEL_LIMIT
    """How many models Azure lets the set have in use at once, if it limits that."""
    hands_off: HandsOff | None = None
    cannot_launch: str | None = None
    """Why the set can make no VMs, as the end of a sentence that starts with the set's name."""
    cannot_park: str | None = None
    """Why `batch_sizes` lacks `park`, as the end of "It cannot park, because ..."."""

    def may_overlap(self, kind: Kind, in_flight: Kind) -> bool:
        return in_flight in self.overlaps.get(kind, ())


class Offering(NamedTuple):
    """One kind of VM that a set can be asked for, with its price."""

    name: str
    """The name is unique within the set. A set's only offering has the empty name."""
    sizes: Sequence[Size]
    """What a new VM may turn out to be, largest first."""
    spot: bool
    hourly_price: float | None
    takes_address: bool = False
    """Each VM draws on the quota of public addresses."""
    is_withdrawn: bool = False
    """The offering is listed only because VMs of it may exist. It gets no launches."""
    is_scarce: bool = False
    """Such VMs are probably out of stock, and finding out is slow, so the other offerings are asked first."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The VMs that a set has been asked for, and that no listing shows yet.

    The figures hold for our own writes. Nobody can know what others have done within the read lag.
    """

    pending: Mapping[str, int]
    """For each offering, how many VMs are on their way, so that work can count on them."""
    unlisted: Mapping[str, int]
    """For each offering, how many unlisted VMs may exist or may yet come. Ceilings and quotas count these."""
    open_launches: Mapping[str, int]
    """For the id of each launch, how many of its requests are still open."""
    abandoned: int = 0
    """How many of the unlisted VMs are never going to come. A `Trim` gives those back."""
    leftovers: int = 0
    """How many cards, addresses and disks have outlived their VMs. A `Trim` deletes those."""
    may_trim: bool = False
    launch_waits_for: str | None = None
    """Why a launch is not safe now, as the end of "It will grow once ..."."""
    waits_for_delete: bool = False
    """What a launch waits for is a delete."""
    launch_would_wait: bool = False
    """A launch would wait for so long that the pool's other sets are asked first."""


class Books(NamedTuple):
    """All that is known of one set."""

    state: SetState
    nodes: Sequence[Node]
    """The set's nodes, including those that have lately gone."""
    intents: Sequence[Intent]
    """The set's writes that have not ended. Those that have are in `state.log`."""

    @property
    def writes(self) -> list[Intent]:
        return [*self.state.log, *self.intents]


class Ledger(Protocol):
    """The pure half of a compute driver, for one set."""

    def traits(self, state: SetState) -> Traits: ...

    def offerings(self, state: SetState) -> Sequence[Offering]:
        """Return the offerings in order of preference. Even a set that has not been read has one."""

    def estimate(self, books: Books, pool: Pool, now: float) -> Estimate: ...

    def notes_for(self, write: Launch | Trim, books: Books) -> Notes:
        """Return what the driver will need to know when it sends a write that is being planned now."""

    def bind(self, new_vms: Sequence[Vm], books: Books) -> Mapping[str, Launch]:
        """Return the launch behind each newly listed VM, by vmId. A VM that others made is left out."""

    def listing_is_complete(self, listed: Books, now: float) -> bool:
        """Whether something shows that the latest listing, which had just these nodes, left no VM out."""

    def after_listing(self, before: Books, after: Books, pool: Pool, now: float) -> Notes:
        """Return what the driver wants to remember of the set from now on."""

    def reads_show(self, write: Intent, state: SetState) -> bool:
        """Whether the latest reads include whatever the write has done, if it landed at all."""

    def confirmed(self, ended: Sequence[Intent], books: Books) -> list[Intent]:
        """Return the ended writes that the driver has no more need to remember."""

    def doubts_last(self, books: Books, pool: Pool) -> float | None:
        """Return how many seconds after the last listing another could end a doubt, if there is one."""

    def after_failure(self, write: Intent, state: SetState) -> SetState:
        """Learn from a write that Azure refused or that failed, for example that a call is not served."""

    def bad_image_advice(self, state: SetState) -> str | None:
        """Say how to get the set off an image on which no VM comes up, if the driver knows a way."""

    def failure_kind(self, code: str) -> FailureKind:
        """Return the kind of the error code that a failed VM shows."""
