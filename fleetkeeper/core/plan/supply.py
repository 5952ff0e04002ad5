"""The nodes that a pool can count on, and which of them the waiting work needs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fleetkeeper.core.model.nodes import Node, Phase, Reason
from fleetkeeper.core.model.resources import Resources
from fleetkeeper.core.plan.allocator import is_cheaper
from fleetkeeper.core.plan.packing import Backlog, Offer
from fleetkeeper.core.plan.proposals import Closings
from fleetkeeper.core.plan.view import PoolView, SetPlan

SERVING: tuple[Phase, ...] = ("ready", "unheard", "closed")
SHRINKING: tuple[Reason, ...] = ("scale_in", "dearer_set", "park")
_COMING_BACK: tuple[Reason, ...] = ("max_jobs", "reimage", "sick", "maintenance")


@dataclass
class Supply:
    serving: list[Node] = field(default_factory=list)
    """Up, and open or closed only for reasons that sizing may undo. The best to keep come first."""
    upcoming: list[Node] = field(default_factory=list)
    pending_vms: int = 0
    removable: set[str] = field(default_factory=set)
    """The serving nodes that nothing keeps from being removed."""
    counted_out: list[Node] = field(default_factory=list)

    @property
    def total(self) -> int:
        return len(self.serving) + len(self.upcoming) + self.pending_vms

    def add_unusable(self, node: Node, scale_set: SetPlan) -> None:
        """A missing VM may have gone, and then any growth creates it anew. It counts until listings tell."""
        in_doubt = not node.listed and node.phase != "deleting" and scale_set.readable
        (self.upcoming if in_doubt else self.counted_out).append(node)

    def without(self, vm_ids: frozenset[str]) -> "Supply":
        serving = [node for node in self.serving if node.id not in vm_ids] if vm_ids else self.serving
        return replace(self, serving=serving)


@dataclass
class Packed:
    spare: list[Node]
    """Serving nodes that no work needs. The first to go come first."""
    spare_upcoming: Counter[str]
    """By set: upcoming nodes that no work is waiting for."""


def take_stock(view: PoolView, closings: Closings) -> Supply:
    """`closings` are those that triage has proposed."""
    supply = Supply(pending_vms=sum(each.estimate.pending_vms for each in view.sets.values()))
    for scale_set in view.sets.values():
        closable = scale_set.closable
        for node in scale_set.nodes:
            up, reason = node.phase in SERVING, closings.get(node.id)
            if up and reason in _COMING_BACK:
                # Until its job ends, it is as good as any other busy node.
                (supply.upcoming if node.idle else supply.serving).append(node)
            elif reason not in (None, "park") or node.offline:
                supply.add_unusable(node, scale_set)
            elif up:
                supply.serving.append(node)
                if closable and _is_removable(view, scale_set, node):
                    supply.removable.add(node.id)
            elif view.is_coming(node):
                supply.upcoming.append(node)
            else:
                supply.add_unusable(node, scale_set)

    def order(node: Node) -> tuple[float, ...]:
        """Spare nodes go costlier ones first, then idle, stale and old."""
        (costlier, rank), leaving = of_sets[node.set_key], node.closed_for in SHRINKING
        return node.id in supply.removable, costlier, node.idle, leaving, node.stale, rank, -node.born_at

    # A cheaper set counts even if it is full, or its nodes would be removed only to be bought again.
    sets, strategy = view.sets.values(), view.pool.strategy
    of_sets = {
        each.key: (sum(is_cheaper(other, each, strategy) for other in sets), each.rank) for each in sets
    }
    supply.serving.sort(key=order)
    return supply


def _is_removable(view: PoolView, scale_set: SetPlan, node: Node) -> bool:
    report = node.report
    if node.protected or not node.listed:
        return False
    # While the latest model is bad, working nodes on older ones cannot be replaced.
    if node.stale and scale_set.halted:
        return False
    return not report.load.protected_from_scale_in if report else not view.pool.reports


def pack(
    view: PoolView, supply: Supply, backlog: Backlog, counts_busy: bool, cheaper: Mapping[str, list[SetPlan]]
) -> Packed:
    """Place the backlog on serving nodes and then on upcoming ones.

    With `counts_busy`, busy nodes are needed on top of the backlog. Otherwise their work is a part of it.
    """
    spare = []
    for node in supply.serving:
        moving = counts_busy and node.closed_for == "dearer_set" and bool(cheaper[node.set_key])
        busy = counts_busy and not node.idle
        room = room_on(view, node, busy) if backlog.left and not moving else None
        filled = room is not None and backlog.fill(node.id, *room)
        if moving or not (busy or filled):
            spare.append(node)
    offers = [(node.id, view.offer(node)) for node in supply.upcoming]
    for each in view.sets.values():
        offers += [(f"{each.key}/{n}", view.new_offer(each)) for n in range(each.estimate.pending_vms)]
    unused = Counter(
        offer.set_key for identity, offer in offers if not (backlog.left and backlog.fill(identity, offer))
    )
    return Packed(spare[::-1], unused)


def room_on(view: PoolView, node: Node, busy: bool) -> tuple[Offer, Resources | None] | None:
    """The node's offer and, if it is busy, what is left of that. None if it has no room."""
    offer = view.offer(node)
    if not busy:
        return offer, None
    report = node.report
    left = offer.left_by(report.load, view.demand.largest) if report else None
    is_full = left is None or left.cpus <= 0 < offer.room.cpus
    return (offer, left) if not is_full and node.closed_for in (None, *SHRINKING) else None
