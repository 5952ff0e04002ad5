"""The world of one pool's replay: a queue of jobs, the VMs that run them, and a calendar of what is due."""

import math
from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from heapq import heappush
from itertools import count
from operator import attrgetter
from typing import Any

from fleetkeeper.config import Pool
from fleetkeeper.core.demand import Work
from fleetkeeper.core.forecast import LeadTimes
from fleetkeeper.core.resources import Resources
from fleetkeeper.replay.machines import PASS_DELAY, TICK, URGENT_PASS_DELAY, Attempt, Machine, ScaleSet, State
from fleetkeeper.replay.tally import Tally

_SINCE = attrgetter("since")


class Fleet:
    def __init__(self, pool: Pool, sets: list[ScaleSet], tallies: Sequence[Tally], now: float) -> None:
        self.pool, self.sets, self.tallies, self.now = pool, sets, tallies, now
        self.machines: dict[Machine, float] = {}
        """Each with the time up to which it has been billed."""
        self.idle: dict[Machine, None] = {}
        """Serving machines with no job, open or closed, the longest idle first. None is used up."""
        self.used_up: dict[Machine, None] = {}
        """Serving machines that have finished their last job under `max_jobs`."""
        self.ever_used_up = 0
        self.parked: dict[Machine, None] = {}
        """The longest parked first."""
        self.closed: dict[Machine, None] = {}
        """Serving or parked machines that wait for an action."""
        self.busy = self.coming = self.waiting = 0
        self.queues: dict[float | None, deque[Attempt]] = {}
        """The waiting jobs, by their CPUs."""
        self.lead_times = LeadTimes()
        self.calendar: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self.pass_at = now
        self._takers: list[Machine] = []
        """Open machines with room. The one that was freed last is last, and gets the next job."""
        self._spot_withheld_until = -math.inf
        self._numbers = count()

    @property
    def work(self) -> tuple[Work, ...]:
        return tuple(Work(len(jobs), Resources(cpus) if cpus else None) for cpus, jobs in self.queues.items())

    def at(self, moment: float, call: Callable[..., None], *arguments: object) -> None:
        heappush(self.calendar, (moment, next(self._numbers), call, arguments))

    def wake(self, delay: float = PASS_DELAY) -> None:
        self.pass_at = min(self.pass_at, self.now + delay)

    def wake_at_tick(self) -> None:
        self.pass_at = min(self.pass_at, (self.now // TICK + 1) * TICK + URGENT_PASS_DELAY)

    def enqueue(self, attempt: Attempt) -> None:
        self.queues.setdefault(attempt.cpus, deque()).append(attempt)
        self.waiting += 1
        for machine in reversed(self._takers):
            if _fits(machine, attempt.cpus):
                self._takers.remove(machine)
                self.offer(machine)
                break

    def offer(self, machine: Machine) -> None:
        """Give an open machine all the waiting work that fits it, oldest first."""
        is_withheld = machine.scale_set.spot and self.now < self._spot_withheld_until
        while not is_withheld and not self._has_had_its_jobs(machine):
            heads = [jobs[0] for cpus, jobs in self.queues.items() if _fits(machine, cpus)]
            if not heads:
                break
            self._run(machine, min(heads, key=lambda attempt: (attempt.queued_at, attempt.cpus or 0)).cpus)
        if machine.free_cpus > 0 and not self._has_had_its_jobs(machine):
            insort(self._takers, machine, key=_SINCE)

    def withhold_spot(self, until: float) -> None:
        """Let no spot machine take a job before this moment."""
        self._spot_withheld_until = max(self._spot_withheld_until, until)
        self.at(until, self._offer_again)

    def _offer_again(self) -> None:
        for machine in self._takers[::-1]:
            self.withdraw(machine)
            self.offer(machine)
        self.wake()

    def withdraw(self, machine: Machine) -> None:
        if machine in self._takers:
            self._takers.remove(machine)

    def _has_had_its_jobs(self, machine: Machine) -> bool:
        return machine.jobs >= (self.pool.max_jobs or math.inf)

    def _run(self, machine: Machine, cpus: float | None) -> None:
        attempt = self.queues[cpus].popleft()
        if not self.queues[cpus]:
            del self.queues[cpus]
        self.waiting -= 1
        for tally in self.tallies:
            count_wait = tally.count_rerun if attempt.is_rerun else tally.count_job
            count_wait(attempt.submitted_at, self.now - attempt.queued_at)
        if not machine.attempts:
            del self.idle[machine]
            self._count_busy(machine, 1)
        machine.attempts.append(attempt)
        machine.jobs += 1
        machine.free_cpus = round(machine.free_cpus - (cpus or machine.scale_set.cpus), 6)
        self.at(self.now + attempt.seconds, self._finish, machine, attempt)

    def _finish(self, machine: Machine, attempt: Attempt) -> None:
        if machine not in self.machines:
            return  # Azure has taken the VM back.
        if machine.free_cpus > 0:
            self.withdraw(machine)
        machine.attempts.remove(attempt)
        machine.since = self.now
        machine.free_cpus = round(machine.free_cpus + (attempt.cpus or machine.scale_set.cpus), 6)
        if not machine.attempts:
            self._count_busy(machine, -1)
            if self._has_had_its_jobs(machine):
                self._retire(machine)
                return
            self.idle[machine] = None
        if machine.closed_for is None:
            self.offer(machine)
        self.wake_at_tick()

    def _retire(self, machine: Machine) -> None:
        """The app closes a node as its last job begins, so the node is ready for its action at once."""
        self.used_up[machine] = self.closed[machine] = None
        self.ever_used_up += 1
        machine.closed_for = "cannot_reimage" if machine.scale_set.by_name else "max_jobs"
        machine.confirms_at = self.now
        self.wake()

    def _count_busy(self, machine: Machine, change: int) -> None:
        self.busy += change
        machine.scale_set.busy += change
        machine.scale_set.worked_offset -= change * self.now

    def lose(self, machine: Machine) -> list[Attempt]:
        """Remove a serving machine at once, and return what it was running."""
        if machine.attempts:
            self._count_busy(machine, -1)
        self.withdraw(machine)
        self.move(machine, "deleting", self.now)
        self.remove(machine, self.now)
        return machine.attempts

    def create(self, scale_set: ScaleSet, at: float) -> Machine:
        machine = Machine(next(self._numbers), scale_set, at, since=at)
        self.machines[machine] = at
        scale_set.machines += 1
        self.coming += 1
        return machine

    def move(self, machine: Machine, state: State, at: float) -> None:
        """Take a machine out of service or parking. Its billing changes at `at`."""
        self.bill(machine, at)
        for group in (self.idle, self.used_up, self.parked, self.closed):
            group.pop(machine, None)
        self.coming += state in ("starting", "reimaging")
        machine.state, machine.since, machine.closed_for = state, at, None

    def come_up(self, machine: Machine) -> None:
        if machine.state != "reimaging":
            self.lead_times = self.lead_times.with_sample(
                self.now - machine.since, machine.state == "starting"
            )
        machine.state, machine.since, machine.jobs = "serving", self.now, 0
        machine.free_cpus = machine.scale_set.cpus
        self.coming -= 1
        self.idle[machine] = None
        self.offer(machine)
        self.wake()

    def come_to_rest(self, machine: Machine) -> None:
        machine.state, machine.since = "parked", self.now
        self.parked[machine] = None
        self.wake()

    def remove(self, machine: Machine, billed_until: float) -> None:
        self.bill(machine, billed_until)
        del self.machines[machine]
        machine.scale_set.machines -= 1
        self.wake()

    def bill(self, machine: Machine, until: float) -> None:
        parked = machine.state in ("parking", "parked", "deleting_parked")
        price = machine.scale_set.parked_price if parked else machine.scale_set.price
        for tally in self.tallies:
            tally.count_time(price, parked, self.machines[machine], until)
        self.machines[machine] = max(until, self.machines[machine])


def _fits(machine: Machine, cpus: float | None) -> bool:
    return cpus <= machine.free_cpus if cpus else not machine.attempts
