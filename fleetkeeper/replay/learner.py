"""Feeds a replay's fleet to the product's own learning, which says how many spares to hold."""

import math

from msgspec.structs import replace

from fleetkeeper.core import forecast
from fleetkeeper.core.plan.packing import Backlog, Offer
from fleetkeeper.core.resources import Resources
from fleetkeeper.replay.fleet import Fleet


class Learner:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.history = forecast.DemandHistory()
        self._offers = [Offer(Resources(each.cpus)) for each in fleet.sets]
        self._spare_cost = min(each.relative_cost for each in fleet.sets)
        self._worked_before = dict.fromkeys(fleet.sets, 0.0)
        self._used_up_before = 0

    def learn(self) -> tuple[int, float]:
        """Add this pass to the history. Return the spares to hold, and when that may change by itself."""
        fleet, history = self._fleet, self.history
        if history.lead_times is not fleet.lead_times:
            history = replace(history, lead_times=fleet.lead_times)
        self.history = history = forecast.learn(history, fleet.pool, self._reading(), fleet.now)
        next_look = forecast.next_look(history, fleet.pool, fleet.now)
        return forecast.wanted_spares(history, fleet.pool, fleet.now), next_look or math.inf

    def _reading(self) -> forecast.Reading:
        fleet, elapsed = self._fleet, self.history.seconds_since_seen(self._fleet.now)
        worked = spent = 0.0
        for scale_set in fleet.sets:
            ever_worked = scale_set.worked_offset + scale_set.busy * fleet.now
            seconds = max(0, ever_worked - self._worked_before[scale_set])
            self._worked_before[scale_set] = ever_worked
            parked = sum(machine.scale_set is scale_set for machine in fleet.parked) if fleet.parked else 0
            worked += seconds
            spent += scale_set.relative_cost * ((scale_set.machines - parked) * elapsed - seconds)
        used_up, self._used_up_before = fleet.ever_used_up - self._used_up_before, fleet.ever_used_up
        demand = min(fleet.busy + self._nodes_for_waiting_work(), fleet.pool.max_nodes or 0)
        return forecast.Reading(demand, used_up, worked, max(0, spent), self._spare_cost)

    def _nodes_for_waiting_work(self) -> int:
        fleet = self._fleet
        if not any(fleet.queues):
            return fleet.waiting  # No waiting job names its CPUs, so each takes a whole VM.
        return sum(map(Backlog(fleet.work).fill_new, self._offers))
