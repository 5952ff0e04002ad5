"""What a replay counts between two moments, in memory that does not grow with the jobs."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

VM_HOURS = "VM-hours"
"""The unit of cost where no set has a price."""
_SUMMED = ("jobs", "waited", "waits", "cost", "vm_hours", "parked_hours", "boots", "starts", "reruns")


@dataclass
class Tally:
    """Jobs count if they were submitted from `since` on, and VMs for their time from then."""

    since: float = -math.inf
    until: float = math.inf
    jobs: int = 0
    waited: float = 0
    waits: Counter[float] = field(default_factory=Counter)
    """Rounded to four figures, which bounds how many there are."""
    cost: float = 0
    vm_hours: float = 0
    parked_hours: float = 0
    boots: int = 0
    starts: int = 0
    reruns: int = 0

    @property
    def wait_mean(self) -> float:
        return self.waited / self.jobs if self.jobs else 0

    def wait_at(self, share: float) -> float:
        left = math.ceil(share * self.jobs)
        for wait in sorted(self.waits):
            if (left := left - self.waits[wait]) <= 0:
                return wait
        return 0

    def count_job(self, submitted_at: float, wait: float) -> None:
        if self.since <= submitted_at < self.until:
            self.jobs += 1
            self.waited += wait
            self.waits[round(wait, 1 if wait < 1000 else 3 - int(math.log10(wait)))] += 1

    def count_rerun(self, submitted_at: float, wait: float) -> None:
        if self.since <= submitted_at < self.until:
            self.reruns += 1
            self.waited += wait

    def count_time(self, hourly_price: float, parked: bool, start: float, end: float) -> None:
        hours = (min(end, self.until) - max(start, self.since)) / 3600
        if hours > 0:
            self.cost += hours * hourly_price
            self.vm_hours += 0 if parked else hours
            self.parked_hours += hours if parked else 0

    def count_launch(self, at: float, from_parking: bool) -> None:
        if self.since <= at < self.until:
            self.starts += from_parking
            self.boots += not from_parking


def total(tallies: Iterable[Tally]) -> Tally:
    whole = Tally()
    for each in tallies:
        for name in _SUMMED:
            setattr(whole, name, getattr(whole, name) + getattr(each, name))
    return whole
