"""The nodes that a pool can count on, and which of them the waiting work needs."""

from collections import Counter
from dataclasses import dataclass, field, replace

from fleetkeeper.core.node.node import Node, Phase
from fleetkeeper.core.plan.allocator import is_cheaper
from fleetkeeper.core.plan.packing import Backlog, Offer
from fleetkeeper.core.plan.proposals import Closings
from fleetkeeper.core.plan.replacement_links import ReplacementLinks
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.reasons import standing_of
from fleetkeeper.core.resources import Resources

SERVING: tuple[Phase, ...] = ("ready", "unheard", "closed")


@dataclass
class Supply:
    serving: list[Node] = field(default_factory=list)
    """Nodes that are up, and are open or could be reopened. The best to keep come first."""
    upcoming: list[Node] = field(default_factory=list)
    pending: Counter[str] = field(default_factory=Counter)
    """How many VMs are on their way and not yet listed, by offering key."""
    removable: set[str] = field(default_factory=set)
    """The vmIds of the serving nodes that nothing keeps from being removed."""
    counted_out: list[Node] = field(default_factory=list)

    @property
    def total(self) -> int:
        return len(self.serving) + len(self.upcoming) + self.pending.total()

    def add_unusable(self, node: Node, scale_set: SetPlan) -> None:
        """Add a node that work cannot use.

        A missing VM may have gone, and then any launch creates it anew. So it counts until listings tell.
        """
        if not node.listed and node.phase != "deleting" and scale_set.readable:
            self.upcoming.append(node)
        else:
            self.counted_out.append(node)

    def without(self, vm_ids: frozenset[str]) -> "Supply":
        serving = [node for node in self.serving if node.id not in vm_ids] if vm_ids else self.serving
        return replace(self, serving=serving)


@dataclass
class Packed:
    spare: list[Node]
    """Serving nodes that no work needs. The first to go come first."""
    spare_upcoming: Counter[str]
    """How many nodes are on their way with no work waiting for them, by offering key."""


def take_stock(view: PoolView, closings: Closings, links: ReplacementLinks) -> Supply:
    """Sort the pool's nodes into its supply. `closings` are those that earlier steps have proposed."""
    pending = Counter({key: offering.pending for key, offering in view.offerings.items()})
    supply = Supply(pending=pending - links.reserved_requests)
    for scale_set in view.sets.values():
        closable = scale_set.closable
        for node in scale_set.nodes:
            is_up, reason = node.phase in SERVING, closings.get(node.id)
            if reason and is_up and standing_of(reason, view.pool) == "returning":
                # Until its job ends, such a node is as good as any other busy node.
                if node.idle:
                    supply.upcoming.append(node)
                else:
                    supply.serving.append(node)
            elif reason not in (None, "park") or node.offline:
                supply.add_unusable(node, scale_set)
            elif is_up:
                supply.serving.append(node)
                if closable and is_removable(view, scale_set, node):
                    supply.removable.add(node.id)
            elif not view.is_coming(node):
                supply.add_unusable(node, scale_set)
            elif node.id not in links.reserved_nodes:
                supply.upcoming.append(node)
    _sort_best_first(view, supply)
    return supply


def _sort_best_first(view: PoolView, supply: Supply) -> None:
    """Work is packed onto the first nodes, so the last are spare: the costlier, idle, stale and old ones."""
    offerings, strategy = view.offerings.values(), view.pool.strategy
    # A cheaper offering counts even if it is full, or its nodes would be removed only to be bought again.
    cheaper_ones = {each: sum(is_cheaper(other, each, strategy) for other in offerings) for each in offerings}

    def order(node: Node) -> tuple[float, ...]:
        offering = view.offering_of(node)
        return (
            node.id in supply.removable,
            cheaper_ones[offering],
            node.idle,
            node.closing is not None and is_leaving(view, node),
            node.stale,
            offering.rank,
            -node.born_at,
        )

    supply.serving.sort(key=order)


def is_leaving(view: PoolView, node: Node) -> bool:
    """Whether the node is closed for a reason that sizing undoes if work needs the node."""
    return standing_of(node.closed_for, view.pool) in ("surplus", "replaced")


def is_removable(view: PoolView, scale_set: SetPlan, node: Node) -> bool:
    if node.protected or not node.listed:
        return False
    # While the latest model is bad, working nodes on older ones cannot be replaced.
    if node.stale and scale_set.halted:
        return False
    if node.report is None:
        return not view.pool.reports
    return not node.report.load.protected_from_scale_in


def pack(view: PoolView, supply: Supply, backlog: Backlog, counts_busy: bool) -> Packed:
    """Place the backlog on serving nodes, and then on those that are on their way.

    With `counts_busy`, busy nodes are needed on top of the backlog. Otherwise their work is a part of it.
    """
    spare = []
    for node in supply.serving:
        busy = counts_busy and not node.idle
        room = room_on(view, node, busy) if backlog.left else None
        takes_work = room is not None and backlog.fill(node.id, *room)
        if not (busy or takes_work):
            spare.append(node)

    offers = [(node.id, view.offer(node)) for node in supply.upcoming]
    for key, count in supply.pending.items():
        offers += [(f"{key}/{number}", view.new_offer(view.offerings[key])) for number in range(count)]
    spare_upcoming = Counter[str]()
    for identity, offer in offers:
        if not (backlog.left and backlog.fill(identity, offer)):
            spare_upcoming[offer.offering_key] += 1
    return Packed(spare[::-1], spare_upcoming)


def room_on(view: PoolView, node: Node, busy: bool) -> tuple[Offer, Resources | None] | None:
    """Return the node's offer and, if the node is busy, what is left of it. Return None if it has no room."""
    offer = view.offer(node)
    if not busy:
        return offer, None
    if node.report is None or (node.closing and not is_leaving(view, node)):
        return None
    left = offer.left_by(node.report.load, view.demand.largest)
    if left is None:
        return None
    if offer.room.cpus > 0 and left.cpus <= 0:
        return None
    return offer, left
