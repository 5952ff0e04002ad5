"""Takes spot VMs back at random, and runs their jobs again."""

from random import Random

from fleetkeeper.replay.fleet import Fleet
from fleetkeeper.replay.machines import GROWTH_DELAY, PASS_DELAY, Attempt, Machine, Timings

_HANDOVER = 30.0
"""The seconds from a regular VM's being up until the app has seen it take its re-run."""


class Evictions:
    def __init__(self, fleet: Fleet, timings: Timings, an_hour: float, rerun_price: float | None) -> None:
        """With a `rerun_price`, an evicted job gets a regular VM of its own. Otherwise it joins the queue."""
        self._fleet, self._timings, self._an_hour, self._rerun_price = fleet, timings, an_hour, rerun_price
        self._random = Random(0)

    def watch(self, machine: Machine) -> None:
        """Draw the moment at which Azure will want this VM back."""
        if machine.scale_set.spot and self._an_hour:
            lasts = self._random.expovariate(self._an_hour / 3600)
            self._fleet.at(self._fleet.now + lasts, self._evict, machine)

    def _evict(self, machine: Machine) -> None:
        fleet = self._fleet
        if machine not in fleet.machines:
            return
        # A job is evicted only once, or a very long one would never end.
        if machine.state != "serving" or any(attempt.is_rerun for attempt in machine.attempts):
            self.watch(machine)
            return
        for attempt in fleet.lose(machine):
            if self._rerun_price is None:
                fleet.enqueue(attempt._replace(queued_at=fleet.now, is_rerun=True))
            else:
                self._run_on_regular(attempt, self._rerun_price)

    def _run_on_regular(self, attempt: Attempt, price: float) -> None:
        """The VM serves this job alone, so it is billed without ever joining the fleet."""
        fleet, timings = self._fleet, self._timings
        created_at = fleet.now + PASS_DELAY + GROWTH_DELAY
        up_at = created_at + timings.boot
        deleted_at = up_at + _HANDOVER + attempt.seconds + timings.delete
        # GitHub gives a job to any idle runner, so the app takes the spot runners away for a re-run.
        # A pool that learns its spares does so only once the regular VM is up.
        fleet.at(up_at if fleet.pool.learns_spares else fleet.now, fleet.withhold_spot, up_at + _HANDOVER)
        for tally in fleet.tallies:
            tally.count_launch(created_at, from_parking=False)
            tally.count_rerun(attempt.submitted_at, up_at - fleet.now)
            tally.count_time(price, False, created_at, deleted_at)
