"""What a demand source reports: the work that waits and, if it knows, who is busy."""

from msgspec import Struct

from fleetkeeper.core.resources import Resources
from fleetkeeper.core.status import Explanation

WHOLE_NODE = "node"
_LONGEST_AWAITED = 12 * 3600.0


class Overlap(Struct, frozen=True, omit_defaults=True):
    """Marks work that several pools count, so that only one of them buys a node for each item."""

    pools: tuple[str, ...]
    """The sorted names of the pools that count the work, including this one."""
    kind: str = ""
    """This tells apart kinds of work that the same pools count. Each of them must give the same text."""
    items_per_node: int = 1
    """This is above 1 where the source has already turned items into whole nodes."""
    items: int = 0
    """How many items those whole nodes stand for. The last node may not be full."""


class Work(Struct, frozen=True, omit_defaults=True):
    """`count` waiting items of one shape."""

    count: int
    needs: Resources | None = None
    """What one item needs, or None if each item takes a whole node."""
    architecture: str = ""
    regular_only: bool = False
    """The work must not run on spot VMs."""
    sets: tuple[str, ...] = ()
    """The keys of the only scale sets or offerings that may run the work. If there are none, any may."""
    overlap: Overlap | None = None
    """This is set only if other pools count the work too."""
    stranded: bool = False
    """The work's VM has gone or stopped, and its scheduler has yet to put the work back in the queue."""

    @property
    def shared(self) -> Resources | None:
        """What one item needs if it can share a node, or None if it takes a whole one."""
        return None if self.needs is None or (WHOLE_NODE, 1) in self.needs.counts else self.needs


def whole_node(least: Resources) -> Resources | None:
    """Return the needs of work that shares its node with no other, and whose node must have `least`."""
    return None if least == Resources() else least.with_counts({WHOLE_NODE: 1})


class Load(Struct, frozen=True, omit_defaults=True):
    """What one node is doing."""

    running: int = 0
    used: Resources | None = None
    """The resources in use, or None where the reporter cannot tell."""
    jobs_started: int | None = None
    """The jobs started since the node booted. Without this, jobs are counted from rises in `running`."""
    job: str = ""
    """A name for the work on the node, to show to people."""
    offline: bool = False
    """Someone else closed the node in the scheduler. It has no room, and is not reopened or disturbed."""
    protected_from_scale_in: bool = False
    """The scheduler says to keep the node. The node still takes work, and may be reimaged."""
    protected_from_interruption: bool = False
    """The node's work may be ended only through the scheduler, so `drain_timeout` never takes its VM."""
    oldest_task_started_at: float | None = None
    """When the oldest of the node's batch tasks started, or None if it runs none."""


def awaited_until(started_at: float, heard_at: float) -> float:
    """Return until when a batch task is left to a node that has been silent since `heard_at`.

    A task is awaited for as long as it had run, up to a limit. If the VM is dead, waiting then costs no more
    time than running the task again does. If the VM was only cut off, the task's work is saved.
    """
    return heard_at + min(heard_at - started_at, _LONGEST_AWAITED)


NAME_CLASH = Load(running=1, jobs_started=0, job="unknown: it shares its name", offline=True)
"""The load of a VM whose worker cannot be told from another VM's. Such a VM is busy, and is left alone."""


class Unmatched(Struct, frozen=True):
    """Waiting work that no pool would run, or whose reason for waiting cannot be read."""

    count: int
    text: str
    """A sentence for `why`, with the work's labels and the nearest pool."""


class JobRun(Struct, frozen=True, gc=False):
    """A repository's job that runs on one of the pool's VMs, or lately did."""

    repository: str
    """The repository as `owner/name`, in lower case."""
    started_at: float
    ended_at: float | None
    waited: float
    """The seconds for which the job waited before it started."""


class Demand(Struct, frozen=True, omit_defaults=True, kw_only=True):
    waiting: tuple[Work, ...] = ()
    waiting_since: float | None = None
    """When the oldest waiting item arrived."""
    nodes: int | None = None
    """A source that knows a pool's size but not its work sets this instead of `waiting`."""
    nodes_overlap: Overlap | None = None
    """This is set only if other pools count the work behind `nodes` too."""
    loads: dict[str, Load] | None = None
    """The load of each node that the scheduler hears from, by vmId, or None where nodes check in."""
    allocatable: dict[str, Resources] = {}
    """What an empty node offers where that is less than its VM has, by the size's name in lower case."""
    largest: Work | None = None
    """The presumed shape of a running job, on nodes that report only how many they run."""
    needs_regular: bool = False
    """Some running work must stay off spot, so regular nodes are not moved back."""
    sick: dict[str, str] = {}
    """For the vmId of each node that fails work which others finish, a sentence that says so."""
    failing_workers: dict[str, str] = {}
    """For the vmId of each node whose worker exits without working, a sentence that says how."""
    unmatched: tuple[Unmatched, ...] = ()
    runs: tuple[JobRun, ...] = ()
    """Cost is shared among repositories by these. Planning does not read them."""
    problem: str | None = None
    """Why the source cannot be trusted now. The pool then holds its size and no running node is disturbed."""
    remarks: tuple[str, ...] = ()
    """Sentences for `why`, which need nobody to act."""
    refusals: tuple[str, ...] = ()
    """Sentences on changes that the scheduler will not make, as for a credential that may only read."""
    job_troubles: tuple[Explanation, ...] = ()
    """What is wrong with the unfinished batch jobs that need a person."""
