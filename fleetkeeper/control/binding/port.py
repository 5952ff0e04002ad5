"""What the binding needs from a scheduler: an adapter that lists, cordons and removes workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.demand import Demand, JobRun, Work
from fleetkeeper.core.node.node import EVICTION_NOTICE, Node
from fleetkeeper.core.resources import Resources

R = TypeVar("R")

Contact = Literal["connected", "disconnected", "hidden", "unregistered"]
"""Whether a worker is in touch with its scheduler.

A cordon can make that `hidden`. An `unregistered` worker is known only from its jobs, or is not issued yet.
"""


class Incarnation(NamedTuple):
    """One VM, from one wipe of its disk to the next."""

    vm_id: str
    generation: int

    @classmethod
    def stored(cls, vm_id: str, generation: float) -> "Incarnation":
        """Marks and rows of format 2 hold a generation with a fraction."""
        return cls(vm_id, round(generation))


class Host(NamedTuple):
    """A VM that workers can run on."""

    vm: Vm
    set_key: str
    generation: int
    """When the VM was created or last reimaged, in whole seconds, so that each reimage raises it."""
    eviction_notice_at: float | None = None
    went_down_unasked: bool = False
    """The VM has gone or stopped, and no action of Fleetkeeper's did that."""

    @classmethod
    def of(cls, node: Node) -> "Host":
        notice_at = None if node.taken_at is None else node.taken_at - EVICTION_NOTICE
        went_down_unasked = (node.gone or node.stopped) and not (node.commitment or node.parked)
        return cls(node.vm, node.set_key, round(node.born_at), notice_at, went_down_unasked)

    @property
    def incarnation(self) -> Incarnation:
        return Incarnation(self.vm.vm_id, self.generation)


class Mark(NamedTuple):
    """The record that Fleetkeeper cordoned a worker. A cordon without one is an operator's."""

    incarnation: Incarnation
    session: str = ""
    """The worker's session at that time."""
    at: float = 0
    last_drain: str = ""
    """The worker's last drain before that time."""


@dataclass(frozen=True, kw_only=True)
class Worker(Generic[R]):
    """One registration with a scheduler: a runner, an agent, a client or a Kubernetes Node."""

    id: str
    name: str
    record: R
    """The scheduler's own description, which only its adapter reads."""
    contact: Contact
    session: str = ""
    """This changes when a new boot takes the registration over. It is empty where boots register anew."""
    matches_pool: bool = True
    """The worker has the pool's labels, so it may run on one of the pool's VMs whatever its name is."""

    running: int = 0
    leaving: int = 0
    """How many of the running jobs have been told to stop."""
    job: str = ""
    jobs_started: int | None = None
    """The exact count of jobs on the VM's present disk, where the adapter keeps one."""
    jobs_ended_at: tuple[float, ...] = ()
    """When the worker's latest jobs ended, so that a job which no pass saw running is still counted."""
    runs: tuple[JobRun, ...] = ()
    """The worker's present and latest jobs, where the scheduler says which repository each is for."""
    failure: str = ""
    """A sentence on how the worker keeps exiting without doing any work."""

    cordoned: bool = False
    mark: Mark | None = None
    last_drain: str = ""
    """Identifies the latest drain by an operator, where the scheduler shows one."""
    protected_from_scale_in: bool = False

    issued_to: str | None = None
    """The vmId of the VM that Fleetkeeper hands this worker out to. Other workers are placed by name."""
    is_sole_worker: bool = False
    """The worker's VM takes its workers from Fleetkeeper, so no other is expected to appear there."""

    left_over: bool = False
    """Set by the binding: the registration describes a boot from before a reimage, or of a gone VM."""

    @property
    def taken_offline(self) -> bool:
        """Whether an operator cordoned the worker before Fleetkeeper did, or has drained it since."""
        return self.cordoned and (self.mark is None or self.mark.last_drain != self.last_drain)


class Listing(NamedTuple, Generic[R]):
    workers: Sequence[Worker[R]]
    """The workers, oldest first."""
    from_cache: bool = False


class Member(NamedTuple, Generic[R]):
    """A worker that speaks for one of the pool's VMs."""

    host: Host
    worker: Worker[R]


@dataclass(frozen=True)
class Queue:
    demand: Demand
    """The work that waits. The binding adds the loads."""
    used: Mapping[str, Resources] = field(default_factory=dict)
    """The room that each worker has in use, by its id, in the units that waiting work is measured in."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    marks_row_prefix: str | None = None
    """Set if a worker has no field for a mark. The binding then stores marks in rows with this key prefix."""
    cordon_wait: float = 0
    """For how many seconds after a cordon a job may still land on the worker, or come to light."""
    one_worker_per_vm: bool = False
    registers_only_at_boot: bool = False
    """A new boot takes over the registration of its name, and does not register again if that is removed."""
    work_ends_only_by_drain: bool = False
    """Work that outstays `drain_timeout` is drained through the scheduler, and never loses its VM."""


class SchedulerAdapter(ABC, Generic[R]):
    """One adapter serves one pass or action. Every method is safe to repeat, and may raise `SourceError`."""

    traits = Traits()

    @abstractmethod
    async def workers(self, hosts: Sequence[Host], *, allow_cache: bool) -> Listing[R]:
        """Every worker that could be the pool's. Only an adapter that hands workers out needs `hosts`."""

    @abstractmethod
    async def queue(self, members: Sequence[Member[R]]) -> Queue:
        """Return the waiting work. This follows `workers`, so a job that starts between is not bought for."""

    def stranded(self, vm_is_down: Callable[[str], bool]) -> Sequence[Work]:
        """Return the work that the scheduler still shows on VMs that are down, and is going to queue again.

        The binding calls this after `queue`. `vm_is_down` takes a worker's name.
        """
        return ()

    @abstractmethod
    async def refresh(self, worker: Worker[R]) -> Worker[R] | None:
        """Return the worker as it is now, or None if it has gone."""

    @abstractmethod
    async def cordon(self, worker: Worker[R], mark: Mark) -> None:
        """Stop new work from reaching the worker, and put the mark on it if it has a field for one."""

    @abstractmethod
    async def uncordon(self, worker: Worker[R]) -> None:
        """Undo `cordon`, or as much of it as took effect."""

    async def drain(self, worker: Worker[R]) -> None:
        """Have the worker's jobs moved elsewhere now. Most schedulers cannot move a job, and do nothing."""

    @abstractmethod
    async def remove(self, worker: Worker[R]) -> bool:
        """Deregister the worker. False if the scheduler refuses, because it still counts a job on it."""
