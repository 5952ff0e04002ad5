"""A pool, its scale sets and their offerings, as the planning steps see them. No step changes any of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.core.backoff import Backoff, BackoffScope, scope_of
from fleetkeeper.core.cloud import Size, offering_key
from fleetkeeper.core.intents import ActOnVms, Intent, Kind
from fleetkeeper.core.ledger import Books, Estimate, HandsOff, Offering, Traits
from fleetkeeper.core.model_history import MODEL_LIMIT, NEAR_LIMIT, model_range
from fleetkeeper.core.node.node import Node, Phase
from fleetkeeper.core.observe import writes
from fleetkeeper.core.plan.packing import Offer
from fleetkeeper.core.quota import place_key
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot
from fleetkeeper.core.status import ModelRange

LONGEST_WAIT_FOR_A_SET = 300.0
"""The longest that work waits for a set to become safe to grow. Then the work turns to the next set."""


@dataclass(frozen=True, eq=False)
class SetPlan:
    key: str
    config: SetConfig
    books: Books
    nodes: list[Node]
    """The nodes that are listed, or that a partial listing may have missed."""
    by_phase: Mapping[Phase, list[Node]]
    """The same nodes. A phase that none of them is in is left out."""
    traits: Traits
    hands_off: HandsOff | None
    estimate: Estimate
    pool: Pool
    now: float

    @property
    def label(self) -> str:
        return self.config.label

    @property
    def state(self) -> SetState:
        return self.books.state

    @property
    def intents(self) -> Iterable[Intent]:
        return self.books.intents

    def in_phase(self, *phases: Phase) -> list[Node]:
        return [node for phase in phases for node in self.by_phase.get(phase, ())]

    @cached_property
    def stale(self) -> list[Node]:
        return [node for node in self.nodes if node.stale]

    @cached_property
    def models(self) -> ModelRange:
        return model_range(self.state.models, self.nodes)

    @property
    def pending(self) -> int:
        """VMs that are on their way, and not yet listed."""
        return sum(self.estimate.pending.values())

    @cached_property
    def at_most(self) -> int:
        """Every VM that may exist or is asked for."""
        return len(self.nodes) + sum(self.estimate.unlisted.values())

    @property
    def place(self) -> str:
        """The key of the set's soft quotas, which is empty until the set has been read."""
        return place_key(self.config.ref.subscription, self.state.spec.region) if self.state.spec else ""

    @property
    def readable(self) -> bool:
        return self.state.listed_at is not None and "read" not in self.state.backoffs

    @property
    def writable(self) -> bool:
        return self.readable and not self.hands_off

    @property
    def closable(self) -> bool:
        """Whether nodes may be closed, which needs a set that takes writes. One failed read is no bar."""
        if self.state.spec is None or self.hands_off:
            return False
        unread = self.state.backoffs.get("read")
        return unread is None or unread.is_transient

    @property
    def can_upgrade(self) -> bool:
        """Whether the set can give a VM the latest model. If not, its stale VMs are replaced instead."""
        return "upgrade" in self.traits.batch_sizes

    @property
    def can_reimage(self) -> bool:
        """Whether the set can give a VM a new disk. If not, a VM that needs one is replaced instead."""
        return "reimage" in self.traits.batch_sizes

    def may_send(self, kind: Kind) -> bool:
        """Whether the set takes a write of this kind beside the writes that are in flight."""
        return writes.may_send_beside(kind, self.books.writes, self.traits, self.pool, self.now)

    @cached_property
    def overdue(self) -> bool:
        """Whether an operation or a new VM has outlasted its deadline, and may hold new work up."""
        if any(writes.is_overdue(write, self.pool, self.now) for write in self.books.writes):
            return True
        made_by = self.now - self.pool.boot_timeout
        return any(node.vm.provisioning == "creating" and node.born_at <= made_by for node in self.nodes)

    @property
    def write_is_hung(self) -> bool:
        """Whether a call on named VMs is running past its deadline, so Azure may be queueing all writes."""
        calls = [write for write in self.books.writes if isinstance(write, ActOnVms)]
        return any(
            writes.may_be_running(call) and writes.is_overdue(call, self.pool, self.now) for call in calls
        )

    @property
    def models_to_free(self) -> int:
        """How many models must go out of use for the set to be well clear of Azure's limit."""
        if self.traits.model_limit is None:
            return 0
        return max(0, self.models.at_most - NEAR_LIMIT + 1)

    @property
    def limit_blocks_deletes(self) -> bool:
        """Whether Azure has refused a delete for the model limit, and the set may still be at that limit."""
        refused = self.state.backoffs.get("remove")
        if refused is None or refused.failure.kind != "model_limit":
            return False
        return self.models.at_most >= MODEL_LIMIT

    @property
    def would_refuse_deletes(self) -> bool:
        """Whether the set is surely still at its model limit, so a delete must wait for a freed model."""
        return self.limit_blocks_deletes and len({node.model for node in self.nodes} - {None}) >= MODEL_LIMIT

    @property
    def halted(self) -> bool:
        return self.state.models.latest.bad

    @property
    def is_stuck(self) -> bool:
        """Whether the set is not safe to grow, and work should wait no longer for that to change."""
        failed_trim = self.state.backoffs.get("remove")
        if self.estimate.abandoned and failed_trim and not failed_trim.is_transient:
            return True
        if self.estimate.launch_waits_for is None or self.state.blocked_since is None:
            return False
        return self.now - self.state.blocked_since >= LONGEST_WAIT_FOR_A_SET


@dataclass(frozen=True, eq=False)
class OfferingPlan:
    """One kind of VM that the pool can buy. The allocator chooses among these."""

    key: str
    rank: int
    """The offering's place in the pool's order of preference."""
    scale_set: SetPlan
    offering: Offering
    nodes: list[Node]

    @property
    def label(self) -> str:
        return f"{self.scale_set.label} {self.offering.name}".strip()

    @property
    def size(self) -> Size:
        """The size that launches are planned with. If a mix gives less, a later pass buys more."""
        return self.offering.sizes[0]

    @property
    def spot(self) -> bool:
        return self.offering.spot

    @property
    def hourly_price(self) -> float | None:
        return self.offering.hourly_price

    @property
    def price_per_cpu(self) -> float | None:
        if self.hourly_price is None or not self.size.cpus:
            return None
        return self.hourly_price / self.size.cpus

    @property
    def pending(self) -> int:
        return self.scale_set.estimate.pending.get(self.offering.name, 0)

    @property
    def at_most(self) -> int:
        return len(self.nodes) + self.scale_set.estimate.unlisted.get(self.offering.name, 0)

    def last_failure(self, scope: BackoffScope) -> Backoff | None:
        """Return the offering's latest failure to grow or to boot, even if its wait is over."""
        return self.scale_set.state.backoffs.get(scope_of(scope, self.offering.name))

    @property
    def backoff(self) -> Backoff | None:
        """The wait that keeps the offering from being asked now."""
        scopes = scope_of("grow", self.offering.name), scope_of("boot", self.offering.name), "boot"
        return self.scale_set.state.backoff(self.scale_set.now, *scopes)


class PoolView:
    def __init__(self, snapshot: PoolSnapshot, pool: Pool, now: float, *, observes: bool = False) -> None:
        """With `observes`, the plan is only recorded, and `pool` is as it would be in manage mode."""
        self.observes = observes
        self.snapshot, self.pool, self.now, self.demand = snapshot, pool, now, snapshot.demand
        self.sets: dict[str, SetPlan] = {}
        self.offerings: dict[str, OfferingPlan] = {}
        """The offerings by key, in order of preference."""
        self.phases = Counter[Phase]()
        """How many of the pool's nodes are in each phase."""
        self._first_offerings: dict[str, OfferingPlan] = {}
        self._offers: dict[tuple[str, str | None], Offer] = {}

        nodes_by_set: defaultdict[str, list[Node]] = defaultdict(list)
        for node in snapshot.nodes.values():
            nodes_by_set[node.set_key].append(node)
        for entry in pool.scale_sets:
            self._add_set(entry, nodes_by_set[entry.ref.key])

        # With no spot offering at all, a key that matches none keeps the floor from being bought elsewhere.
        spot_offerings = tuple(key for key, each in self.offerings.items() if each.spot) or ("",)
        self.floor_offerings = spot_offerings if pool.min_nodes_on == "spot" else ()
        """The keys of the only offerings that minimums and spares may use. If there are none, any may."""

        starts = (each for each in snapshot.intents if each.kind == "start" and each.state == "pending")
        self._about_to_start = {vm_id for start in starts for vm_id in start.nodes}
        logged = (write for state in snapshot.sets.values() for write in state.log)
        self._failed_writes = {write.id for write in logged if write.outcome == "failed"}

    def _add_set(self, entry: SetConfig, nodes: list[Node]) -> None:
        key = entry.ref.key
        ledger, state = self.snapshot.ledgers[key], self.snapshot.sets.get(key, SetState())
        books = Books(state, nodes, self.snapshot.intents_of(key))
        by_phase: defaultdict[Phase, list[Node]] = defaultdict(list)
        for node in nodes:
            by_phase[node.phase].append(node)
        has_gone_nodes = by_phase.pop("gone", None) is not None
        live = [node for node in nodes if not node.gone] if has_gone_nodes else nodes
        self.phases.update({phase: len(in_phase) for phase, in_phase in by_phase.items()})
        traits = ledger.traits(state)
        is_watched_rival = self.observes and traits.hands_off is not None and traits.hands_off.is_a_rival
        self.sets[key] = SetPlan(
            key=key,
            config=entry,
            books=books,
            nodes=live,
            by_phase=dict(by_phase),
            traits=traits,
            hands_off=None if is_watched_rival else traits.hands_off,
            estimate=ledger.estimate(books, self.pool, self.now),
            pool=self.pool,
            now=self.now,
        )

        offerings = ledger.offerings(state)
        for offering in offerings:
            own = (
                live if len(offerings) == 1 else [node for node in live if node.vm.offering == offering.name]
            )
            plan = OfferingPlan(
                key=offering_key(key, offering.name),
                rank=len(self.offerings),
                scale_set=self.sets[key],
                offering=offering,
                nodes=own,
            )
            self.offerings[plan.key] = plan
            self._first_offerings.setdefault(key, plan)

    def in_phase(self, *phases: Phase) -> list[Node]:
        return [node for each in self.sets.values() for node in each.in_phase(*phases)]

    def offerings_of(self, scale_set: SetPlan) -> list[OfferingPlan]:
        return [each for each in self.offerings.values() if each.scale_set is scale_set]

    def offering_of(self, node: Node) -> OfferingPlan:
        """Return the offering that the node came from, or its set's first if that is no longer offered."""
        return self.offerings.get(node.offering_key) or self._first_offerings[node.set_key]

    def holds_floor(self, node: Node) -> bool:
        """Whether the node counts toward `min_nodes`."""
        return not self.floor_offerings or node.offering_key in self.floor_offerings

    @property
    def may_disturb(self) -> bool:
        """Whether running nodes can be closed in order to reimage or remove them."""
        return self.pool.permissions.disturbs_running and not self.snapshot.scheduler_unreachable

    def new_offer(self, offering: OfferingPlan) -> Offer:
        """Return what a new VM of the offering could take."""
        key = offering.key, None
        if key not in self._offers:
            self._offers[key] = self._offer(offering, offering.size)
        return self._offers[key]

    def offer(self, node: Node) -> Offer:
        """Return what this node could take if it were empty."""
        key = node.offering_key, node.vm.size
        offer = self._offers.get(key)
        if offer is None:
            offer = self._offers[key] = self._offer(self.offering_of(node), self.size_of(node))
        return offer

    def size_of(self, node: Node) -> Size:
        scale_set = self.sets[node.set_key]
        return scale_set.state.size_of(scale_set.config, node.vm)

    def _offer(self, offering: OfferingPlan, size: Size) -> Offer:
        room = self.demand.allocatable.get(size.name.lower(), size.resources)
        return Offer(room, size.architecture, offering.spot, offering.scale_set.key, offering.key)

    def is_coming(self, node: Node) -> bool:
        """Whether the node is booting, being reimaged or being started, and may be counted on."""
        if node.phase in ("parked", "starting"):
            return self.is_starting(node) and not self._is_overdue(node)
        if node.phase in ("booting", "reimaging"):
            return node.evicted_at is None and not self._is_overdue(node)
        return False

    def is_starting(self, node: Node) -> bool:
        """Whether a start of this parked node is stored or under way, and has not been seen to fail."""
        if node.parked:
            return node.id in self._about_to_start and node.closed_for == "park"
        if node.commitment is None or node.commitment.kind != "start":
            return False
        start_failed = node.stopped and node.commitment.intent in self._failed_writes
        return node.vm.provisioning != "failed" and not start_failed

    def _is_overdue(self, node: Node) -> bool:
        """Whether Azure has been reimaging or starting the node for longer than `boot_timeout`."""
        commitment = node.commitment
        if commitment is None:
            return False
        # A finished action is never overdue. The node only waits for a listing to show the result.
        if commitment.result and commitment.result.succeeded and not node.awaits_second_call:
            return False
        return self.now - commitment.since >= self.pool.boot_timeout
