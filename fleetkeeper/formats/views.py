"""The JSON of the operator's routes, shared by the app and the CLI. Moments are RFC 3339 text."""

from typing import Annotated

from msgspec import Meta, Struct

from fleetkeeper.common.limits import MAX_NODES
from fleetkeeper.core.node.node import Phase
from fleetkeeper.core.node.states import Order
from fleetkeeper.core.reasons import Reason
from fleetkeeper.core.status import Decision, ModelRange, Sample

MAX_HISTORY = 1000

_Count = Annotated[int, Meta(ge=0, le=MAX_NODES)]


class Done(Struct, frozen=True):
    """The answer to an operator's command."""

    message: str
    warnings: tuple[str, ...] = ()


class Revision(Struct, frozen=True, kw_only=True):
    revision: int
    at: str
    summary: str
    changes: tuple[str, ...] = ()


class Revisions(Struct, frozen=True):
    revisions: list[Revision]
    """Newest first, so the first is in force."""


class Rollback(Struct, frozen=True, forbid_unknown_fields=True):
    revision: Annotated[int, Meta(ge=1, le=10**9)] | None = None


class OverrideRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    duration: str
    nodes: _Count | None = None
    max_nodes: _Count | None = None
    set_max_nodes: dict[str, _Count] = {}


class OverrideView(Struct, frozen=True, kw_only=True):
    until: str
    nodes: int | None
    max_nodes: int | None
    set_max_nodes: dict[str, int]

    @property
    def text(self) -> str:
        sizes = {"size": self.nodes, "max_nodes": self.max_nodes}
        sizes |= {f"max_nodes of {name}": cap for name, cap in self.set_max_nodes.items()}
        return ", ".join(f"{name} {size}" for name, size in sizes.items() if size is not None)


class Overrides(Struct, frozen=True):
    overrides: dict[str, OverrideView]
    """Those that have not lapsed, by pool."""


class Removal(Struct, frozen=True, kw_only=True):
    """Whether a pool or a scale set could be removed from the configuration now."""

    ready: bool
    obstacles: list[str]
    """Each names its pool, and says what would help."""


class OrderRequest(Struct, frozen=True, forbid_unknown_fields=True):
    order: Order


class QuotaReset(Struct, frozen=True, forbid_unknown_fields=True):
    """What is left out matches every quota."""

    subscription: str | None = None
    region: str | None = None
    name: str | None = None


class NodeView(Struct, frozen=True, kw_only=True):
    name: str
    vm_id: str
    instance_id: str
    scale_set: str
    phase: Phase
    state: str = ""
    """The phase, the reason and the order in a reader's words, such as `held by an operator`."""
    reason: Reason | None
    order: Order | None
    model: int | None
    stale: bool
    running: int | None
    """None where the node has not said."""
    job: str
    zone: str
    power: str
    born_at: str
    reported_at: str | None


class Nodes(Struct, frozen=True):
    nodes: list[NodeView]


class FleetNodes(Struct, frozen=True):
    pools: dict[str, list[NodeView]]


class NodeDetail(Struct, frozen=True, kw_only=True):
    pool: str
    node: NodeView
    why: list[str]


class History(Struct, frozen=True):
    decisions: list[Decision]
    more: bool = False
    """Whether the limit left earlier decisions out."""
    note: str | None = None
    """A sentence for the reader, if the span began before the history does."""


class Audit(Struct, frozen=True):
    entries: list[Decision]
    """Newest first."""
    next: str | None
    """The `start` of the next page, if there is one."""


class Samples(Struct, frozen=True):
    samples: list[Sample]
    queue_unknown_at: list[int] = []
    """The times of the samples that were taken while Fleetkeeper could not see the queue."""


class Holder(Struct, frozen=True, kw_only=True):
    name: str
    phase: Phase
    running: int | None
    job: str


class ModelView(Struct, frozen=True, kw_only=True):
    id: int | None
    """None stands for the nodes that were already stale when first seen, on however many models."""
    latest: bool = False
    at: str | None = None
    caller: str | None = None
    changes: tuple[str, ...] = ()
    proven: bool = False
    bad: bool = False
    nodes: int
    holders: list[Holder]
    """The first 50, busy ones first."""


class Models(Struct, frozen=True, kw_only=True):
    pool: str
    scale_set: str
    limit: int | None
    """None for a pool's own machines, which may have any number of models."""
    in_use: ModelRange
    listed_at: str | None
    listed_epoch: float | None
    """The same moment unrounded, to compare with `Refresh.asked_epoch`."""
    halted: bool
    models: list[ModelView]


class Refresh(Struct, frozen=True):
    asked_epoch: float


class Poisoned(Struct, frozen=True, kw_only=True):
    queue: str
    id: str
    at: str
    about: str


class Poison(Struct, frozen=True, kw_only=True):
    counts: dict[str, int]
    messages: list[Poisoned]
    """The oldest 32 of each queue."""


class Replay(Struct, frozen=True, forbid_unknown_fields=True):
    queue: str | None = None
    id: str | None = None


class JoinToken(Struct, frozen=True):
    token: str
