"""A pool as one pass sees it. Observing updates the snapshot in place, and planning only reads it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fleetkeeper.common.durations import format_time
from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import Usage
from fleetkeeper.core.demand import Demand
from fleetkeeper.core.intents import Intent
from fleetkeeper.core.ledger import Books, Ledger
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.quota import QuotaState
from fleetkeeper.core.routing import OtherPool
from fleetkeeper.core.sets import PoolState, SetState
from fleetkeeper.core.status import Decision

_NAMES_KEPT = 50


@dataclass(kw_only=True)
class PoolSnapshot:
    name: str
    token: str
    """An id that is unique to the pass. The pass names its closings and intents after it."""
    memory: PoolState = field(default_factory=PoolState)
    sets: dict[str, SetState] = field(default_factory=dict)
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    """Each set's compute driver, by the set's key."""
    nodes: dict[str, Node] = field(default_factory=dict)
    intents: list[Intent] = field(default_factory=list)
    """The intents that have not ended."""
    ended: list[Intent] = field(default_factory=list)
    """The intents that this pass has moved to their sets' logs."""
    heartbeats: dict[str, float] = field(default_factory=dict)
    """When each node was last heard, by vmId, for the sets whose heartbeats this pass has read."""
    heartbeats_at: float = 0
    """When the heartbeats were read. A silence is measured up to then, however long the pass takes."""
    silent: set[str] = field(default_factory=set)
    """Nodes that are overdue, and that are being given time before they count as lost."""
    demand: Demand = field(default_factory=Demand)
    other_pools: dict[str, OtherPool] = field(default_factory=dict)
    """The pools that count some of the same demand, by name."""
    currency: str = ""
    """The currency of all the pool's prices, or empty if the user typed them and named none."""
    scheduled: bool = False
    """A scheduler speaks for the nodes, and closes them."""
    quotas: dict[str, QuotaState] = field(default_factory=dict)
    """The soft quotas of each subscription and region, by `place_key`."""
    usages: dict[str, list[Usage]] = field(default_factory=dict)
    """What this pass read from the Usage API, by `place_key`."""
    decisions: list[Decision] = field(default_factory=list)
    findings: list[tuple[str, Decision]] = field(default_factory=list)
    """Decisions about changes to nodes, each with the vmId of the node whose row it is stored with."""

    @property
    def scheduler_unreachable(self) -> bool:
        return self.scheduled and self.demand.problem is not None

    def nodes_of(self, set_key: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.set_key == set_key]

    def intents_of(self, set_key: str) -> list[Intent]:
        return [intent for intent in self.intents if intent.set_key == set_key]

    def books_of(self, set_key: str) -> Books:
        return Books(self.sets[set_key], self.nodes_of(set_key), self.intents_of(set_key))

    def namesakes(self, nodes: Iterable[Node]) -> set[str]:
        """Return the ids of these nodes that share a name with another, and may be refused when they call."""
        nodes = list(nodes)
        if not nodes:
            return set()
        uses = Counter(name for node in self.nodes.values() if node.listed for name in node.names)
        return {node.id for node in nodes if any(uses[name] > 1 for name in node.names)}

    def note(
        self, pool: Pool, now: float, action: str, reason: str, set_key: str = "", nodes: Iterable[Node] = ()
    ) -> None:
        """Add a decision to the history that the pass stores at its end."""
        self.decisions.append(decision(self.name, pool, now, action, reason, set_key, nodes))

    def note_change(self, pool: Pool, now: float, action: str, reason: str, nodes: Sequence[Node]) -> None:
        """Add a decision about a change to nodes of one set, to be stored along with the first node's row.

        Once the rows are stored no later pass would find the change again, so the decision cannot wait.
        """
        first = nodes[0]
        self.findings.append((first.id, decision(self.name, pool, now, action, reason, first.set_key, nodes)))


def decision(
    name: str,
    pool: Pool,
    now: float,
    action: str,
    reason: str,
    set_key: str,
    nodes: Iterable[Node] = (),
    count: int = 0,
) -> Decision:
    names = [node.vm.name for node in nodes]
    entry = pool.find_set(set_key)
    return Decision(
        at=format_time(now),
        pool=name,
        action=action,
        reason=reason,
        scale_set=entry.label if entry else None,
        count=count or len(names),
        nodes=tuple(names[:_NAMES_KEPT]),
    )
