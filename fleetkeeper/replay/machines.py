"""The VMs of a replay, and how long Azure and Fleetkeeper take over each step."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fleetkeeper.config import SetConfig
from fleetkeeper.core.reasons import Reason
from fleetkeeper.core.sets import SetState

TICK = 30.0
PASS_DELAY = 0.6
"""From a queued wake-up to its pass. This and the next three are means from the full simulator."""
URGENT_PASS_DELAY = 0.1
"""From a push or a tick to its pass, which skips the queue."""
GROWTH_DELAY = 0.3
"""From a pass to Azure's accepting its resize or start."""
ACTION_DELAY = 0.85
"""The same for any other write, which goes through a queue."""
CLOSED_CALLS = 5.0
"""Between the check-ins of a closed node."""

State = Literal[
    "booting", "serving", "reimaging", "parking", "parked", "starting", "deleting", "deleting_parked"
]


@dataclass(frozen=True)
class Timings:
    """In seconds."""

    boot: float = 120
    start: float = 60
    deallocate: float = 110
    delete: float = 60
    growth_waits_for_deallocation: bool = False
    """Whether Azure makes a start or a resize wait for a deallocation on the same set. That is unverified."""


@dataclass(eq=False, slots=True, kw_only=True)
class ScaleSet:
    """One of a pool's scale sets, or its `machines`."""

    config: SetConfig
    cpus: int
    idle_timeout: float
    price: float
    """All that a running VM costs in an hour."""
    parked_price: float
    listed_price: float | None
    """The price as the planner knows it."""
    relative_cost: float
    """What a VM counts as under `warm_budget`."""
    spot: bool
    by_name: bool = False
    """Each VM is created and deleted by a call of its own, which waits for no other. None is reimaged."""
    machines: int = 0
    busy: int = 0
    worked_offset: float = 0
    """The seconds that its machines have worked, less `busy` times the present moment."""
    pacing: SetState = field(default_factory=SetState)
    """Keeps growth within Azure's limit on writes."""
    busy_until: float = 0
    """No batch is sent while a write is in flight."""
    growing: bool = False
    """Whether that write is a resize or a start."""
    deleting_until: float = 0
    deallocating_until: float = 0
    starved_since: float | None = None
    last_batch: str = ""


class Attempt(NamedTuple):
    """One run of a job."""

    queued_at: float
    submitted_at: float
    seconds: float
    cpus: float | None
    is_rerun: bool = False


@dataclass(eq=False, slots=True)
class Machine:
    number: int
    scale_set: ScaleSet
    born_at: float
    state: State = "booting"
    since: float = 0
    """When it came into its state or, while it serves, when it last finished a job."""
    attempts: list[Attempt] = field(default_factory=list)
    """What it is running."""
    free_cpus: float = 0
    jobs: int = 0
    closed_for: Reason | None = None
    confirms_at: float = 0
    """When it hears that it is closed, and answers."""


class Orders(NamedTuple):
    """What one pass decides."""

    buy: dict[ScaleSet, int]
    start: list[Machine]
    closings: dict[Machine, Reason]
    """Of serving and parked machines. One that is left out is reopened."""
