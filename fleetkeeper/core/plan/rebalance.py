"""Moves a pool back from costlier sets once a cheaper one answers, between jobs.

The replacements come first, and buying them is what shows whether the cheaper set answers.
"""

from fleetkeeper.core.config.demand import TargetDemand
from fleetkeeper.core.model.demand import Work
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.model.resources import Resources
from fleetkeeper.core.plan.allocator import Allocator, is_cheaper
from fleetkeeper.core.plan.packing import Backlog, Offer
from fleetkeeper.core.plan.proposals import Closings, Proposals, Why
from fleetkeeper.core.plan.supply import SERVING, Packed, Supply
from fleetkeeper.core.plan.view import PoolView, SetPlan

_ENOUGH_TO_RISK_ONE = 5


def rebalance(
    view: PoolView,
    allocator: Allocator,
    supply: Supply,
    packed: Packed,
    closings: Closings,
    counts_busy: bool,
) -> Proposals:
    """`closings` are those that scale-in has proposed."""
    proposals = Proposals(why=_why_not(view, allocator))
    serving = supply.serving if any(allocator.cheaper.values()) else []
    costlier = [node for node in reversed(serving) if allocator.cheaper[node.set_key]]
    if not costlier:
        return proposals
    leaving = [node for node in costlier if node.closed_for == "dearer_set"]
    free = [node for node in costlier if node.id in supply.removable and node.id not in closings]
    staying, targets = _next_step(allocator, [node for node in free if node.closed_for != "dearer_set"])
    in_cpus = _counted_in_cpus(view)

    def weight(offer: Offer) -> float:
        return offer.room.cpus if in_cpus else 1

    idle = sum(
        weight(view.offer(n))
        for n in packed.spare
        if view.sets[n.set_key] in targets and n.id not in closings
    )
    # A surplus on any set that stays will push costlier nodes out, wherever the packing has put it.
    kept = [each for each in view.sets.values() if each in targets or not allocator.cheaper[each.key]]
    coming = sum(packed.spare_upcoming[each.key] * weight(view.new_offer(each)) for each in kept)
    going = [node for node in free if node.closed_for == "dearer_set"]
    held = _held_by_minimum(view, supply, staying, {*closings, *(n.id for n in going)}) if counts_busy else {}
    staying = [node for node in staying if node.id not in held]
    if counts_busy:
        # Without a target, nothing else makes a costlier node spare: close one for each idle cheaper one.
        idle -= sum(weight(view.offer(node)) for node in leaving)
        while staying and idle >= weight(view.offer(staying[0])):
            idle -= weight(view.offer(staying[0]))
            going.append(staying.pop(0))
    staying = _needing_replacement(view, supply, packed, staying, counts_busy)
    lacking = max(0, sum(weight(view.offer(node)) for node in staying) - max(0, idle))
    missing = round(lacking + sum(weight(view.offer(node)) for node in held.values()) - coming)
    if missing > 0 and _may_buy(view, allocator, targets, closings):
        _buy(allocator, targets, Work(missing, Resources(1) if in_cpus else None))
        if not (leaving or closings) and _is_at_rest(view, allocator, supply):
            going += _to_make_room(view, allocator, targets, [*staying, *held.values()], len(supply.serving))
    for node in going:
        proposals.close(node, "dearer_set")
    return proposals


def _next_step(allocator: Allocator, costlier: list[Node]) -> tuple[list[Node], list[SetPlan]]:
    """The costliest nodes, and the sets that are cheaper than all of them. The others move afterwards."""
    targets = allocator.cheaper[costlier[0].set_key] if costlier else []
    return [node for node in costlier if allocator.cheaper[node.set_key] == targets], targets


def _held_by_minimum(
    view: PoolView, supply: Supply, costlier: list[Node], going: set[str]
) -> dict[str, Node]:
    """The costlier nodes that `min_nodes` needs. Closed for an idle node, each would only be bought again."""
    counted = {n.id for n in supply.serving if not view.floor_sets or n.set_key in view.floor_sets} - going
    surplus = len(counted) - view.pool.floors(view.now)[0]
    return {node.id: node for node in [n for n in costlier if n.id in counted][max(0, surplus) :]}


def _may_buy(view: PoolView, allocator: Allocator, targets: list[SetPlan], closings: Closings) -> bool:
    """A move can wait for a pass in which the pool's size is neither changing nor in doubt."""
    shrinking = any(node.id in closings for each in targets for node in each.nodes)
    falling_back = any(count and allocator.cheaper[key] for key, count in allocator.asked.items())
    in_doubt = any(each.closable and not each.readable for each in view.sets.values())
    return not (shrinking or falling_back or in_doubt)


def _why_not(view: PoolView, allocator: Allocator) -> list[Why]:
    sets, strategy = view.sets.values(), view.pool.strategy
    wanted = [each for each in sets if any(o.nodes and is_cheaper(each, o, strategy) for o in sets)]
    limits = [allocator.limits.of_set(each) for each in wanted]
    return [limit.why for limit in limits if limit.why and limit.nodes <= 0]


def _counted_in_cpus(view: PoolView) -> bool:
    demand, largest = view.pool.demand, view.demand.largest
    if isinstance(demand, TargetDemand):
        shaped = demand.cpus is not None
    elif largest is not None:
        shaped = largest.needs is not None
    else:
        shaped = any(node.report and node.report.load.used for node in view.snapshot.nodes.values())
    return shaped and all(each.size.cpus for each in view.sets.values())


def _needing_replacement(
    view: PoolView, supply: Supply, packed: Packed, staying: list[Node], counts_busy: bool
) -> list[Node]:
    """Where the idle timeout is going to remove a node anyway, it needs no replacement."""
    if counts_busy:
        return [] if len(packed.spare) == len(supply.serving) else staying
    spare = set() if isinstance(view.pool.demand, TargetDemand) else {node.id for node in packed.spare}
    return [node for node in staying if node.id not in spare]


def _buy(allocator: Allocator, targets: list[SetPlan], work: Work) -> None:
    backlog = Backlog([work])
    allocator.buy(backlog, [each for each in targets if each not in allocator.on_trial])
    untried = [
        each for each in targets if each in allocator.on_trial and not allocator.limits.being_tried(each)
    ]
    for each in untried[: backlog.left]:
        allocator.buy(Backlog([Work(1)]), [each])


def _is_at_rest(view: PoolView, allocator: Allocator, supply: Supply) -> bool:
    growing = supply.upcoming or supply.pending_vms or any(allocator.asked.values()) or allocator.started
    return not growing and view.phases.keys() <= {*SERVING, "parked"}


def _to_make_room(
    view: PoolView, allocator: Allocator, targets: list[SetPlan], staying: list[Node], serving: int
) -> list[Node]:
    """At a ceiling a costlier node must go before its replacement can be asked for, so risk few."""
    answering = any(each.state.backoffs.keys() <= {"park"} for each in targets)
    if not answering and serving < _ENOUGH_TO_RISK_ONE:
        return []
    proven = answering and any(each.nodes for each in targets)
    room = sum(allocator.limits.of_set(each).nodes for each in targets)
    return staying[: min(room, view.pool.unavailable_limit(serving) if proven else 1)]
