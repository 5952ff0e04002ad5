"""What the use cases need from the outside world, and how it can fail."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Literal, NamedTuple, Protocol

from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.core.cloud import Failure, Progress, ScaleSet, Sku, Subnet, Usage, Vm
from fleetkeeper.core.demand import Demand
from fleetkeeper.core.intents import Call, Launch, Trim
from fleetkeeper.core.ledger import Ledger
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.status import Decision, PoolStatus, QuotaStatus

ANY = "*"
"""An ETag that matches any row, and also a missing one."""
MAX_TRANSACTION = 100
RETRY_WAITS = (0.1, 1.0)
"""Seconds before each repeat of a storage call that is safe to repeat."""


class Conflict(Exception):
    """A row was not as its ETag said: changed, missing, or already there. Nothing was written."""


class StorageError(Exception):
    """Storage failed or could not be reached. A write may still have landed."""


class Row(NamedTuple):
    key: str
    text: str
    etag: str


class Write(NamedTuple):
    """Replace a row, or delete it if `text` is None. An `etag` of None creates it."""

    key: str
    text: str | None
    etag: str | None


class Tables(Protocol):
    """Rows of text. A row holds at most 480,000 UTF-16 units, a transaction 100 rows and 4 MiB."""

    async def get(self, table: str, partition: str, key: str) -> Row | None: ...

    async def query(
        self, table: str, partition: str, start: str = "", end: str | None = None, limit: int | None = None
    ) -> list[Row]:
        """Rows with `start <= key < end`, in key order. Pages are read in turn, so this is no snapshot."""

    async def write(self, table: str, partition: str, writes: Sequence[Write]) -> list[str]:
        """Apply all or none, and return the new ETags (empty for a delete).

        Deleting a missing row is a `Conflict`, except in a lone write with `ANY`.
        """


class Message(NamedTuple):
    id: str
    receipt: str
    text: str
    """The text as it is stored. Senders and the Functions host agree on base64."""
    dequeue_count: int
    inserted_at: float


class Queues(Protocol):
    async def send(self, queue: str, text: str, delay: float = 0) -> None:
        """Store `text` as it is. Delays are rounded up to whole seconds."""

    async def receive(self, queue: str, limit: int, hide_for: float) -> list[Message]: ...

    async def peek(self, queue: str, limit: int) -> list[Message]: ...

    async def hide(self, queue: str, message: Message, seconds: float) -> Message:
        """Change when a received message shows again. A stale receipt is a `Conflict`."""

    async def delete(self, queue: str, message: Message) -> None:
        """Delete a received message. A stale receipt is a `Conflict`."""

    async def length(self, queue: str, account: str | None = None) -> int:
        """Count roughly, hidden messages too. A missing queue is a `StorageError`, and is not created."""


class Blobs(Protocol):
    async def put(self, container: str, name: str, data: bytes) -> None: ...

    async def get(self, container: str, name: str) -> bytes | None: ...

    async def delete_all(self, container: str, prefix: str) -> None: ...


class AzureError(Exception):
    """Azure refused a call or gave no usable answer."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.code}: {failure.message}")
        self.failure = failure


class Deferred(Exception):
    """A call was not sent, because a rate limit forbids it before `until`."""

    def __init__(self, until: float, failure: Failure | None = None) -> None:
        super().__init__("deferred by a rate limit")
        self.until = until
        self.failure = failure
        """The 429 that is being waited out, if there was one."""


CallKind = Literal[
    "get_set",
    "list_sets",
    "list_vms",
    "list_flexible_vms",
    "get_vm",
    "poll",
    "lookup",
    "resize",
    "upgrade",
    "reimage",
    "delete",
    "deallocate",
    "start",
    "act_on_vm",
    "get_cluster",
    "get_node_pool",
    "get_kubeconfig",
    "poll_node_pool",
    "resize_node_pool",
    "delete_machines",
    "list_machines",
    "create_machine",
    "delete_machine",
]
"""The calls to Azure, as rate limits and metrics tell them apart."""
CALL_TIMEOUT = 25.0
"""The longest that one request to Azure may take."""


acting = ContextVar("acting", default=False)
"""Whether the calls now being made are an action's. Rate limits keep a share for those."""


class Gate(Protocol):
    """Stands before every request to Azure, each page included."""

    async def admit(
        self, subscription: str, kind: CallKind, set_key: str | None = None, calls: int = 1
    ) -> None:
        """Take the tokens for so many calls, or raise `Deferred`."""

    async def admit_up_to(self, subscription: str, kind: CallKind, calls: int) -> int:
        """Take the tokens for as many of so many calls as may be made at once, and return how many."""

    async def throttled(self, subscription: str, failure: Failure) -> None:
        """Record a 429, for every instance to obey."""


class Subscriptions(Protocol):
    """What Azure says of a whole subscription. Each method raises `AzureError` or `Deferred`."""

    async def usages(
        self, subscription: str, region: str, *, with_addresses: bool = False
    ) -> list[Usage]: ...

    async def skus(self, subscription: str, region: str) -> list[Sku]: ...

    async def subnet(self, subnet_id: str) -> Subnet: ...


class Prices(Protocol):
    async def of_region(self, region: str, currency: str) -> dict[str, float]:
        """Return what each kind of VM costs in an hour, by `price_key`, or raise `AzureError`."""


class ClusterAccess(NamedTuple):
    """How to reach the API server of a cluster that Azure runs. It holds no secret."""

    address: str
    ca_certificate: str
    """In PEM."""
    who_can_reach: str
    """A sentence on the networks that the API server is open to. Empty if it is open to all."""


class Clusters(Protocol):
    async def access(self, node_pool: SetRef, *, by_identity: bool) -> ClusterAccess:
        """Raises `SourceError`, also if the app is to sign in `by_identity` and the cluster takes none."""

    def forget(self, node_pool: SetRef) -> None:
        """The API server did not answer, so the next `access` has to ask Azure again."""


class GroupView(NamedTuple):
    """One read of a set and of its VMs."""

    spec: ScaleSet
    vms: Sequence[Vm]


class ReadRequest(NamedTuple):
    """What a pass knows before it reads a set. A driver may use it to save calls."""

    state: SetState = SetState()
    nodes: Sequence[Node] = ()
    surveyed: ScaleSet | None = None
    """The set as a survey has just read it, if that read is fresh enough to stand."""
    may_be_acted_on: Callable[[], list[str]] = list
    """Gives the vmIds of the unprotected VMs whose protection could change the plan."""
    timeout: float | None = None
    """Past so many seconds, the read raises `TimeoutError`."""


class NodeGroup(Protocol):
    """The compute port: one configured set, as its driver presents it.

    Every call raises `AzureError` or `Deferred`, and none returns part of a list. A group cannot write until
    someone asks for its `writer`, which only `control.actions` does, once it has checked the pool's mode.
    """

    @property
    def ledger(self) -> Ledger:
        """The set's traits, its priced offerings, and which of its launches are open."""

    @property
    def survey_key(self) -> str:
        """Groups that have the same key are all covered by one call of `survey`."""

    async def survey(self) -> Mapping[str, ScaleSet]:
        """This set and its neighbours without their VMs, by set key. The tick uses it to spot changes."""

    async def read(self, request: ReadRequest) -> GroupView: ...

    async def inspect(self, vm_ids: Collection[str]) -> GroupView:
        """A fresh read just before an action, which shows the instance protection of these VMs."""

    async def prepare(self, write: Launch | Trim) -> Launch | Trim | None:
        """Return the write as it is to be sent after a last look at Azure, or None if it is not needed."""

    def may_resend(self, launch: Launch) -> bool:
        """Whether a prepared launch that got no answer can be sent again with no risk of landing twice."""

    async def poll(self, url: str) -> Progress: ...

    def writer(self, deadline: float | None = None) -> "GroupWriter":
        """A write of several calls starts none that would run past `deadline`, by the loop's clock."""


class GroupWriter(Protocol):
    """Each method sends its write once, and does not wait for the operation to end."""

    async def launch(self, launch: Launch) -> Progress: ...

    async def trim(self, trim: Trim) -> Progress: ...

    async def act(self, call: Call, instance_ids: Sequence[str]) -> Progress:
        """Make one call on these VMs. `call` is one that the set's traits list."""


class SourceError(Exception):
    """A demand source is down, refuses us or answers nonsense. The message is shown to people."""


class Source(Protocol):
    async def demand(self, nodes: Sequence[Node]) -> Demand:
        """Return the work that waits. Each pass calls this once, with all nodes, even those lately gone."""


class NeedsUpkeep(ABC):
    """A source that keeps the queue itself, and so must write before it can be asked."""

    @abstractmethod
    async def upkeep(self, nodes: Sequence[Node]) -> None:
        """Requeue lost work and put finished work away. Called once per pass, just before `demand`."""


class Scheduler(Source, Protocol):
    """A source that places work itself. Every method is safe to repeat, and may raise `SourceError`."""

    async def close(self, node: Node) -> bool:
        """Stop new work from reaching the node, then say whether it is surely idle, as one never seen is."""

    async def reopen(self, node: Node) -> None:
        """Undo `close`, and nothing that anyone else did."""

    async def evict(self, node: Node) -> None:
        """The VM is about to go: close it, and have its work moved now."""

    async def forget(self, node: Node) -> None:
        """The VM has gone or was wiped. A newer VM of the same name must be left alone."""


class Telemetry(Protocol):
    """Metrics and published events. No method raises."""

    async def decided(self, decisions: Sequence[Decision]) -> None: ...

    def passed(self, pool: str, status: PoolStatus, quotas: Sequence[QuotaStatus]) -> None: ...

    def called_azure(self, kind: CallKind) -> None: ...
