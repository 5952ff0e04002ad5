"""Puts every kind of demand in one form: items of work to be packed onto nodes."""

from typing import NamedTuple

from fleetkeeper.common.wording import counted, listed
from fleetkeeper.config.demand import TargetDemand
from fleetkeeper.config.pushed import WAY_OUT, takes_busy_vms_for_free
from fleetkeeper.core.demand import Work
from fleetkeeper.core.nouns import work_phrase
from fleetkeeper.core.plan.evictions import work_about_to_be_lost
from fleetkeeper.core.plan.proposals import Why
from fleetkeeper.core.plan.supply import Supply
from fleetkeeper.core.plan.view import PoolView
from fleetkeeper.core.resources import Resources


class Needs(NamedTuple):
    work: list[Work]
    spare_nodes: int
    counts_busy: bool
    """Whether busy nodes come on top of `work`. If not, what they run is a part of `work`."""
    why: list[Why]


def needs_of(view: PoolView, supply: Supply, spare_nodes: int) -> Needs:
    """Return the work that the pool must find room for, whatever kind of demand the pool has."""
    pool, demand = view.pool, view.demand
    counts_busy = False
    if isinstance(pool.demand, TargetDemand):
        work = [
            Work(min(pool.demand.nodes or 0, pool.max_nodes or 0)),
            Work(pool.demand.cpus or 0, Resources(1)),
        ]
    elif demand.nodes is not None:
        busy = sum(node.report is not None and not node.idle for node in supply.serving)
        work = [Work(max(demand.nodes, busy), overlap=demand.nodes_overlap)]
    else:
        work = [*demand.waiting, *work_about_to_be_lost(view)]
        counts_busy = pool.reports
    offers = [view.new_offer(each) for each in view.offerings.values()]
    work = [each for each in work if each.count]
    unfit = [each for each in work if not any(offer.fits(each) for offer in offers)]
    return Needs(work, spare_nodes, counts_busy, _explain(view, work, unfit))


def _explain(view: PoolView, work: list[Work], unfit: list[Work]) -> list[Why]:
    why, offerings = [], view.offerings.values()
    if takes_busy_vms_for_free(view.pool):
        text = "Only waiting jobs are reported, and no node checks in, so a busy VM counts as free."
        why.append(Why("busy_counts_as_free", text, help=f"To size the pool correctly, {WAY_OUT}."))
    has_shaped_work = any(item.needs and item.needs.cpus for item in work)
    for offering in offerings:
        if has_shaped_work and offering.scale_set.readable and not offering.size.cpus:
            text = (
                f"The VM size of {offering.label} is unknown, so it is not used for work that asks for CPUs."
            )
            why.append(Why("unknown_size", text, offering.scale_set))
    if unfit and all(offering.size.cpus for offering in offerings):
        shape = _describe(unfit[0])
        fit_nothing = work_phrase(view.pool.demand.type, "[fits|fit] no VM size in the pool.")
        text = counted(sum(item.count for item in unfit), fit_nothing)
        why.append(Why("unfit", f"{text} The first asks for {shape}."))
    return why


def _describe(work: Work) -> str:
    wishes = work.needs.in_words() if work.needs else []
    if work.architecture:
        wishes.append(f"an {work.architecture} VM")
    if work.regular_only:
        wishes.append("a VM that is not spot")
    return listed(wishes or ["a kind of node that the pool does not have"])
