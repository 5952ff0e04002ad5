"""The clock of one pool's replay: jobs arrive, the calendar runs, and passes come as in the app."""

import math
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop

from fleetkeeper.common.errors import Refused
from fleetkeeper.common.wording import counted
from fleetkeeper.config import Pool
from fleetkeeper.config.schedulers.base import SchedulerDemand
from fleetkeeper.core.forecast.history import MINUTE, DemandHistory
from fleetkeeper.replay.evictions import Evictions
from fleetkeeper.replay.fleet import Fleet
from fleetkeeper.replay.learner import Learner
from fleetkeeper.replay.machines import PASS_DELAY, URGENT_PASS_DELAY, Attempt, Timings
from fleetkeeper.replay.market import Market
from fleetkeeper.replay.planner import Planner
from fleetkeeper.replay.shortcut import by_counting, can_count
from fleetkeeper.replay.sorted_jobs import Arrival
from fleetkeeper.replay.tally import Tally
from fleetkeeper.replay.writes import Writes

_GIVE_UP_AFTER = 2 * 86400
_TIME_TO_LEAVE = 600

SpareRule = Callable[[Fleet], int]
"""Another product's way of choosing spares, for comparison."""


class Replay:
    def __init__(
        self,
        pool: Pool,
        timings: Timings,
        tallies: Sequence[Tally],
        begins_at: float,
        *,
        market: Market | None = None,
        spare_rule: SpareRule | None = None,
    ) -> None:
        market = market or Market()
        self._pool, self._spare_rule = pool, spare_rule
        self._fleet = fleet = Fleet(pool, market.sets_of(pool), tallies, begins_at)
        evictions = Evictions(fleet, timings, market.evictions, market.rerun_price(pool))
        self._writes, self._planner = Writes(fleet, timings, evictions), Planner(fleet)
        self._learner = Learner(fleet)
        self._countable = can_count(pool)
        self._ticks = bool(pool.schedules) or spare_rule is not None
        """Whether a new minute can bring a change that nothing else announces."""
        self._floors = pool.floors(begins_at)
        demand = pool.demand
        self._polled = demand.type == "queue" or (
            isinstance(demand, SchedulerDemand) and not getattr(demand, "webhook_secret", None)
        )

    @property
    def history(self) -> DemandHistory:
        """What the pool has learnt so far."""
        return self._learner.history

    def play(self, arrivals: Iterable[Arrival], until: float = -math.inf) -> None:
        """At least to `until`, and on until the jobs have finished and their machines have gone."""
        fleet, pool = self._fleet, self._pool
        for submitted_at, seconds, cpus in arrivals:
            self._run_until(submitted_at)
            fleet.enqueue(Attempt(submitted_at, submitted_at, seconds, cpus))
            self._countable = self._countable and cpus is None
            fleet.wake_at_tick() if self._polled else fleet.wake(URGENT_PASS_DELAY)
        self._run_until(max(until, fleet.now))
        worked_at = fleet.now
        while fleet.busy or fleet.waiting:
            worked_at, waiting = fleet.now if fleet.busy else worked_at, fleet.waiting
            if fleet.now - worked_at > _GIVE_UP_AFTER:
                raise Refused(
                    f"{counted(waiting, 'job[s]')} would never start, because ceilings allow no VM."
                )
            self._step()
            worked_at = fleet.now if fleet.waiting < waiting else worked_at
        longest = max(each.idle_timeout for each in fleet.sets) + (pool.park_for or 0)
        ends_at = fleet.now + longest + _TIME_TO_LEAVE
        while len(fleet.machines) > max(pool.floors(fleet.now)) and fleet.now < ends_at:
            self._step()
        for machine in fleet.machines:
            fleet.bill(machine, fleet.now)

    def _step(self) -> None:
        fleet = self._fleet
        next_event_at = fleet.calendar[0][0] if fleet.calendar else math.inf
        self._run_until(min(fleet.pass_at, next_event_at, fleet.now + _TIME_TO_LEAVE))

    def _run_until(self, moment: float) -> None:
        fleet, calendar = self._fleet, self._fleet.calendar
        while True:
            if calendar and calendar[0][0] <= moment and calendar[0][0] <= fleet.pass_at:
                fleet.now, _, call, arguments = heappop(calendar)
                call(*arguments)
            elif fleet.pass_at <= moment:
                fleet.now, fleet.pass_at = fleet.pass_at, math.inf
                self._pass()
            else:
                fleet.now = moment
                return

    def _pass(self) -> None:
        fleet, pool = self._fleet, self._pool
        minimum, spares = pool.floors(fleet.now) if pool.schedules else self._floors
        next_look = math.inf
        if pool.learns_spares:
            learnt_spares, next_look = self._learner.learn()
            spares = max(spares, learnt_spares)
        if self._spare_rule:
            spares = self._spare_rule(fleet)
        timeout_at = self._next_timeout()
        if not self._is_settled(minimum, spares):
            if self._countable:
                self._writes.carry_out(by_counting(fleet, minimum, spares))
            else:
                self._writes.carry_out(self._planner.decide(self.history))
        fleet.pass_at = min(fleet.pass_at, min(timeout_at, next_look) + PASS_DELAY)
        if self._ticks:
            fleet.pass_at = min(fleet.pass_at, (fleet.now // MINUTE + 1) * MINUTE + URGENT_PASS_DELAY)

    def _next_timeout(self) -> float:
        """When an idle machine next reaches its `idle_timeout`, or a parked one its `park_for`."""
        fleet, soonest = self._fleet, math.inf
        for machine in fleet.idle:
            if fleet.now < (due := machine.since + machine.scale_set.idle_timeout) < soonest:
                soonest = due
                if len(fleet.sets) == 1:
                    break
        for machine in fleet.parked:
            if fleet.now < (due := machine.since + (self._pool.park_for or 0)):
                return min(soonest, due)
        return soonest

    def _is_settled(self, minimum: int, spares: int) -> bool:
        """Whether the pool surely lacks nothing, and has nothing to give up."""
        fleet, idle = self._fleet, len(self._fleet.idle)
        lacking = fleet.waiting + spares > idle + fleet.coming or fleet.busy + idle + fleet.coming < minimum
        if lacking or fleet.closed or any(each.machines for each in fleet.sets[1:]):
            return False
        if fleet.waiting and not self._countable:
            return False
        if fleet.parked and fleet.now >= next(iter(fleet.parked)).since + (self._pool.park_for or 0):
            return False
        surplus = idle > spares and fleet.busy + idle + fleet.coming > minimum
        return not surplus or fleet.now < next(iter(fleet.idle)).since + fleet.sets[0].idle_timeout
