"""Feeds the forecast with what this pass sees, and asks it for the spares to hold."""

from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.core import forecast
from fleetkeeper.core.forecast import DemandHistory, LeadTimes, Reading
from fleetkeeper.core.forecast.budget import relative_cost
from fleetkeeper.core.forecast.lead_times import Coming
from fleetkeeper.core.node.handshake import used_up
from fleetkeeper.core.node.states import Report
from fleetkeeper.core.plan.backlog import Needs
from fleetkeeper.core.plan.packing import Backlog
from fleetkeeper.core.plan.supply import SERVING, Supply
from fleetkeeper.core.plan.view import OfferingPlan, PoolView
from fleetkeeper.core.status import ForecastStatus


class Expected(NamedTuple):
    history: DemandHistory | None = None
    status: ForecastStatus | None = None
    look_again: tuple[float, ...] = ()

    @property
    def spares(self) -> int:
        return self.status.spares if self.status else 0


def expect(view: PoolView, supply: Supply, needs: Needs) -> Expected:
    """Add this pass to the history, and work out the spares. A pool that learns no spares keeps nothing."""
    pool, now = view.pool, view.now
    if not pool.learns_spares:
        return Expected()
    history = view.snapshot.memory.forecast or DemandHistory()
    history = replace(history, lead_times=_updated_lead_times(view, supply, history.lead_times))
    history = forecast.learn(history, pool, _reading(view, supply, needs, history), now)
    spares = forecast.wanted_spares(history, pool, now)
    status = ForecastStatus(spares=spares, text=forecast.explain(history, pool, now))
    next_look = forecast.next_look(history, pool, now)
    return Expected(history, status, look_again=() if next_look is None else (next_look,))


def _reading(view: PoolView, supply: Supply, needs: Needs, history: DemandHistory) -> Reading:
    """Tell from the nodes' timestamps what has happened since the last pass, however long ago that was."""
    elapsed = history.seconds_since_seen(view.now)
    last_pass_at, costs = view.now - elapsed, _relative_costs(view)
    spent = elapsed * sum(cost * _billed_vms(offering) for offering, cost in costs.items())
    worked, newly_used_up = 0.0, 0
    for node in view.in_phase(*SERVING):
        if node.report is None:
            continue
        seconds = _seconds_worked(node.report, last_pass_at, view.now)
        worked += seconds
        spent -= seconds * costs[view.offering_of(node)]
        if node.idle and node.report.since > last_pass_at and used_up(node, view.pool):
            newly_used_up += 1
    reading = Reading(
        demand=_demand_in_nodes(view, supply, needs),
        used_up=newly_used_up,
        worked=worked,
        spent=max(0, spent),
        spare_cost=min(costs.values(), default=1),
    )
    # A source that cannot be read shows no work, and its return would look like a rise.
    return reading if view.demand.problem is None else reading._replace(demand=history.demand, used_up=0)


def _relative_costs(view: PoolView) -> dict[OfferingPlan, float]:
    offerings = view.offerings.values()
    regular_prices = [each.hourly_price for each in offerings if each.hourly_price and not each.spot]
    regular_price = min(regular_prices, default=None)
    return {each: relative_cost(each.spot, each.hourly_price, regular_price) for each in offerings}


def _billed_vms(offering: OfferingPlan) -> int:
    return offering.pending + sum(not node.stopped and not node.parked for node in offering.nodes)


def _seconds_worked(report: Report, since: float, now: float) -> float:
    if report.load.running:
        return max(0, now - max(report.since, since))
    return min(report.busy_seconds, max(0, report.since - since))


def _demand_in_nodes(view: PoolView, supply: Supply, needs: Needs) -> int:
    """Return the nodes that running and waiting work needs, up to `max_nodes`."""
    backlog = Backlog(needs.work)
    waiting = sum(backlog.fill_new(view.new_offer(each)) for each in view.offerings.values())
    busy = sum(not node.idle for node in supply.serving if node.report) if needs.counts_busy else 0
    return min(busy + waiting, view.pool.max_nodes or 0)


def _updated_lead_times(view: PoolView, supply: Supply, times: LeadTimes) -> LeadTimes:
    """Start timing the nodes that are booting or starting, and take a sample from each that has come up."""
    coming = {}
    for node in supply.upcoming:
        phase = node.phase
        if phase == "starting" and node.commitment:
            coming[node.id] = Coming(node.commitment.since, from_parking=True)
        elif phase == "booting" and (node.id in times.coming or not node.incarnation.has_run):
            coming[node.id] = Coming(node.born_at, from_parking=False)
    up = (node for node in supply.serving if node.id in times.coming)
    return times.watching(coming, {node.id: node.report.since if node.report else view.now for node in up})
