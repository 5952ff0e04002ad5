"""What a pool has beyond its work and its minimum. So many old nodes can go with no launch for them."""

from collections import defaultdict

from fleetkeeper.config.demand import TargetDemand
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan.proposals import Closings
from fleetkeeper.core.plan.supply import Packed, Supply
from fleetkeeper.core.plan.view import OfferingPlan, PoolView


class Surplus:
    """Each `take_` method that answers yes uses up that part of the surplus."""

    def __init__(
        self,
        view: PoolView,
        supply: Supply,
        packed: Packed,
        not_staying: set[str],
        replaced: Closings,
        awaited: Closings,
    ) -> None:
        self._view, self._in_cpus = view, _is_counted_in_cpus(view)
        self._unneeded = {node.id for node in packed.spare}
        has_work = any(node.report and not node.idle for node in supply.serving)
        self.is_lasting = isinstance(view.pool.demand, TargetDemand) or not has_work
        """Whether spare nodes stay spare. Where work sizes the pool, an idle node may get the next job."""
        counted = [node for node in (*supply.serving, *supply.upcoming) if view.holds_floor(node)]
        self._above_minimum = len(counted) + supply.pending.total() - view.pool.floors(view.now)[0]
        self._idle: defaultdict[OfferingPlan, int] = defaultdict(int)
        self._upcoming: defaultdict[OfferingPlan, int] = defaultdict(int)
        for node in packed.spare:
            if node.id not in not_staying:
                self._idle[view.offering_of(node)] += self.weight(node)
            if node.id in awaited:
                # The successor of a node that no work needs is spare as well.
                self._upcoming[view.offering_of(node)] += self.weight(node)
        for key, count in packed.spare_upcoming.items():
            self._upcoming[view.offerings[key]] += count * self.weight_of_new(view.offerings[key])
        # A replaced node that is finishing its job will leave its next job to an idle node.
        for node in (view.snapshot.nodes[vm_id] for vm_id in replaced):
            if node.report is not None and not node.idle:
                _take(self._idle, list(view.offerings.values()), self.weight(node))

    def weight(self, node: Node) -> int:
        return (self._view.size_of(node).cpus or 1) if self._in_cpus else 1

    def weight_of_new(self, offering: OfferingPlan) -> int:
        return offering.size.cpus if self._in_cpus else 1

    def take_unneeded(self, node: Node) -> bool:
        """Whether the pool can do without the node, with nothing in its place."""
        return node.id in self._unneeded and self._take_from_minimum(node)

    def take_idle(self, node: Node, targets: list[OfferingPlan]) -> bool:
        """Whether idle nodes of these offerings can take over from the node now."""
        return self._take_spare(self._idle, node, targets)

    def take_upcoming(self, node: Node) -> bool:
        """Whether a node that is on its way, and that no work waits for, makes a launch needless.

        Its offering does not matter. If that node is to be replaced too, its successor is the spare one.
        """
        return self._take_spare(self._upcoming, node, list(self._view.offerings.values()))

    def _take_spare(self, spare: dict[OfferingPlan, int], node: Node, targets: list[OfferingPlan]) -> bool:
        if sum(spare[target] for target in targets) < self.weight(node) or not self._take_from_minimum(node):
            return False
        _take(spare, targets, self.weight(node))
        return True

    def _take_from_minimum(self, node: Node) -> bool:
        if not self._view.holds_floor(node):
            return True
        if self._above_minimum <= 0:
            return False
        self._above_minimum -= 1
        return True


def _take(spare: dict[OfferingPlan, int], offerings: list[OfferingPlan], amount: int) -> None:
    for offering in offerings:
        taken = min(amount, spare[offering])
        spare[offering] -= taken
        amount -= taken


def _is_counted_in_cpus(view: PoolView) -> bool:
    """Where work has a shape, one large VM can stand for several small ones. Otherwise a node is a node."""
    demand, largest = view.pool.demand, view.demand.largest
    if isinstance(demand, TargetDemand):
        has_shape = demand.cpus is not None
    elif largest is not None:
        has_shape = largest.needs is not None
    else:
        has_shape = any(node.report and node.report.load.used for node in view.snapshot.nodes.values())
    return has_shape and all(offering.size.cpus for offering in view.offerings.values())
