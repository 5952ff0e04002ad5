"""The figures that a scenario can expect things of. They come from the cloud and the workers.

Those of batch jobs are the app's own counts, which every run holds against what the agents ran.
A measure that has nothing to go on is None, which meets no expectation.
"""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from statistics import fmean
from typing import Literal, NamedTuple

from fleetkeeper.jobs.rules.views import JobView
from fleetkeeper.simulator.batch.floor import Fleet, instant_time
from fleetkeeper.simulator.batch.pool import Batch
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.clock import EPOCH
from fleetkeeper.simulator.cloud import Call, ScaleSet, Vm
from fleetkeeper.simulator.cloud.quotas import draws_on
from fleetkeeper.simulator.cloud.standalone import MachinePool
from fleetkeeper.simulator.scenario.stage import Stage
from fleetkeeper.simulator.worker import Job


@dataclass(frozen=True)
class Scope:
    """What a measure looks at: some of the sets, and what has happened since some moment."""

    stage: Stage
    sets: list[ScaleSet]
    since: float = EPOCH
    quota: str | None = None
    totals_before: Mapping[str, float] = field(default_factory=dict)
    """What `running_totals` gave at `since`. It is empty where `since` is the start."""

    def running_totals(self) -> dict[str, float]:
        """The counts that only grow, from the start of the run until now."""
        jobs = [job for ci in self.cis for job in ci.jobs]
        stops = [cause for job in jobs for cause in job.stops]
        return {
            "jobs_done": sum(job.finished_at is not None for job in jobs),
            "jobs_interrupted": len(stops) - stops.count("eviction"),
            "jobs_evicted": stops.count("eviction"),
            "tasks_succeeded": sum(job.tasks.succeeded for job in self.batch_jobs),
            "attempts_lost": sum(job.attempts.lost for job in self.batch_jobs),
            "late_reports": sum(self.stage.tallies[batch.pool].late_reports for batch in self.batches),
            "cost": sum(each.cost for each in self.sets),
            "vm_hours": sum(each.vm_hours for each in self.sets),
            "ci_vm_hours": sum(each.vm_hours for ci in self.cis for each in self.stage.pools[ci.pool]),
            "ci_busy_hours": sum(ci.busy_hours for ci in self.cis),
        }

    def added(self, total: str) -> float:
        """How much one of the running totals has grown since."""
        return self.running_totals()[total] - self.totals_before.get(total, 0)

    @property
    def cis(self) -> list[Ci]:
        pools = self.stage.pools
        return [ci for name, ci in self.stage.world.cis.items() if any(s in self.sets for s in pools[name])]

    @property
    def batches(self) -> list[Batch]:
        pools, batches = self.stage.pools, self.stage.world.batches
        return [batch for name, batch in batches.items() if any(s in self.sets for s in pools[name])]

    @property
    def batch_jobs(self) -> list[JobView]:
        return [job for batch in self.batches for job in self.stage.tallies[batch.pool].jobs]

    @property
    def jobs(self) -> list[Job]:
        """Those that were submitted since, to these sets' pools."""
        return [job for ci in self.cis for job in ci.jobs if job.submitted_at >= self.since]

    @property
    def starts(self) -> list[float]:
        """Of each job's latest attempt, if that was on one of these sets."""
        jobs = (job for ci in self.cis for job in ci.jobs if job.vm and job.vm.scale_set in self.sets)
        return [job.starts[-1] for job in jobs if job.starts[-1] >= self.since]

    @property
    def vms(self) -> list[Vm]:
        return [vm for scale_set in self.sets for vm in scale_set.vms]

    def calls(self, *kinds: str) -> list[Call]:
        """Fleetkeeper's. Those that name no set belong to every scope."""
        calls = self.stage.cloud.calls_of(*kinds)
        return [c for c in calls if c.at >= self.since and (c.scale_set is None or c.scale_set in self.sets)]


def _wait(scope: Scope, share: float) -> float | None:
    waits = sorted(job.wait if job.starts else math.inf for job in scope.jobs)
    wait = waits[math.ceil(share * len(waits)) - 1] if waits else math.inf
    return wait if wait < math.inf else None


def _busy_share(scope: Scope) -> float | None:
    hours = scope.added("ci_vm_hours")
    return scope.added("ci_busy_hours") / hours if hours else None


def _all_sets_asked(scope: Scope) -> float | None:
    first = {call.scale_set: call.at for call in reversed(scope.calls("resize", "create_vm"))}
    return max(first.values()) - scope.since if all(each in first for each in scope.sets) else None


def _model_changes(scope: Scope, accepted: bool) -> int:
    changes = scope.stage.model_changes
    return sum(at >= scope.since and where in scope.sets and ok == accepted for at, where, ok in changes)


def _refused_updates(scope: Scope) -> int:
    return _model_changes(scope, False) + sum(bool(c.error and c.error.is_model_limit) for c in scope.calls())


def _listings(scope: Scope) -> list[bool]:
    return [
        each.exact for each in scope.stage.listings if each.at >= scope.since and each.scale_set in scope.sets
    ]


def _totals(scope: Scope, kind: str) -> list[int]:
    """The sets' total at `since`, and after each change from then on."""
    counts, totals = dict.fromkeys(scope.sets, 0), [0]
    for census in scope.stage.censuses:
        if census.scale_set in counts:
            counts[census.scale_set] = getattr(census, kind)
            totals[len(totals) if census.at > scope.since else 0 :] = [sum(counts.values())]
    return totals


def _halted_sets(scope: Scope) -> int:
    reported = (each for status in scope.stage.statuses.values() for each in status.scale_sets.values())
    return sum(each.halted for each in reported if scope.stage.cloud.find(each.id) in scope.sets)


def _leftovers(scope: Scope) -> int:
    return sum(len(each.leftovers) for each in scope.sets if isinstance(each, MachinePool))


def _quota_refusals(scope: Scope) -> list[float]:
    return [call.at for call in scope.calls("resize", "create_vm") if call.error and call.error.is_quota]


def _refusal_gap(scope: Scope) -> float | None:
    moments = _quota_refusals(Scope(scope.stage, scope.sets))
    gaps = [later - earlier for earlier, later in pairwise(moments) if later >= scope.since]
    return min(gaps, default=scope.stage.world.time)


def _quota_unused(scope: Scope) -> float | None:
    if scope.quota is None:
        return None
    first = scope.sets[0]
    limit = scope.stage.cloud.quotas.limit(scope.quota, subscription=first.subscription, region=first.region)
    place = first.subscription, first.region
    sharing = [each for each in scope.stage.sets.values() if (each.subscription, each.region) == place]
    vms = (vm for each in sharing for vm in each.vms if vm.up)
    held = (vm.size for vm in vms if scope.quota in draws_on(vm.size, vm.spot))
    return limit - sum(size.cpus for size in held)


def _batch_time(scope: Scope) -> float | None:
    """From the first submission until the app had counted the last task."""
    jobs = scope.batch_jobs
    ends = [datetime.fromisoformat(job.finished_at) for job in jobs if job.finished_at]
    if not jobs or len(ends) < len(jobs):
        return None
    return (max(ends) - min(datetime.fromisoformat(job.submitted_at) for job in jobs)).total_seconds()


def _batch_floor(scope: Scope) -> float | None:
    """Only for one pool of one VM size, since an instant scheduler would also have to choose what to buy."""
    if len(scope.batches) != 1:
        return None
    batch, world = scope.batches[0], scope.stage.world
    sets, most = scope.stage.pools[batch.pool], world.invariants.policies.pools()[batch.pool].max_nodes
    if len({each.model.size for each in sets}) > 1 or not batch.workloads or not most:
        return None
    work = list(batch.workloads.values())
    running = [c for c in scope.stage.censuses if c.scale_set in sets and c.at <= work[0].submitted_at]
    ready = sum({census.scale_set: census.working for census in running}.values())
    fleet = Fleet(most, ready, sets[0].model.size, world.cloud.timings.boot)
    return instant_time(work, fleet, batch.evictions, random.Random(f"{world.seed}/floor"))


def _over_floor(scope: Scope) -> float | None:
    taken, floor = _batch_time(scope), _batch_floor(scope)
    return taken / floor if taken and floor else None


class Measure(NamedTuple):
    title: str
    """For readers of a report, who have never seen the scenario's file."""
    covers: Literal["period", "moment"]
    """A measure of a period counts from `since` to `at`. A measure of a moment takes no `since`."""
    narrows_to: Literal["scale_set", "pool"]
    """The smallest part of the fleet that has a value of its own."""
    read: Callable[[Scope], float | None]
    unit: str = ""


MEASURES = {
    "jobs_submitted": Measure("Jobs submitted", "period", "pool", lambda s: len(s.jobs)),
    "jobs_started": Measure("Jobs started", "period", "scale_set", lambda s: len(s.starts)),
    "jobs_done": Measure("Jobs finished", "period", "pool", lambda s: s.added("jobs_done")),
    "jobs_waiting": Measure(
        "Jobs still waiting", "moment", "pool", lambda s: sum(len(ci.waiting) for ci in s.cis)
    ),
    "jobs_interrupted": Measure(
        "Jobs interrupted, evictions aside", "period", "pool", lambda s: s.added("jobs_interrupted")
    ),
    "jobs_evicted": Measure(
        "Jobs stopped by an eviction", "period", "pool", lambda s: s.added("jobs_evicted")
    ),
    "wait_mean": Measure(
        "Mean wait of a job",
        "period",
        "pool",
        lambda s: fmean(job.wait for job in s.jobs) if s.jobs else None,
        "s",
    ),
    "wait_median": Measure("Median wait of a job", "period", "pool", lambda s: _wait(s, 0.5), "s"),
    "wait_p95": Measure(
        "Wait within which 95% of jobs started", "period", "pool", lambda s: _wait(s, 0.95), "s"
    ),
    "wait_longest": Measure("Longest wait of a job", "period", "pool", lambda s: _wait(s, 1), "s"),
    "busy_share": Measure("Share of VM time spent on jobs", "period", "pool", _busy_share),
    "tasks_succeeded": Measure(
        "Tasks that succeeded", "period", "pool", lambda s: s.added("tasks_succeeded")
    ),
    "tasks_left": Measure(
        "Tasks that have not succeeded",
        "moment",
        "pool",
        lambda s: sum(job.count - job.tasks.succeeded for job in s.batch_jobs),
    ),
    "attempts_lost": Measure(
        "Attempts lost with their node", "period", "pool", lambda s: s.added("attempts_lost")
    ),
    "late_reports": Measure(
        "Results that came after their attempt was given up",
        "period",
        "pool",
        lambda s: s.added("late_reports"),
    ),
    "batch_time": Measure("Time to finish every task", "moment", "pool", _batch_time, "s"),
    "batch_floor": Measure("Time that an instant scheduler would need", "moment", "pool", _batch_floor, "s"),
    "batch_time_over_floor": Measure(
        "Time taken, as a multiple of an instant scheduler's", "moment", "pool", _over_floor
    ),
    "vms": Measure("VMs", "moment", "scale_set", lambda s: len(s.vms)),
    "vms_running": Measure("Running VMs", "moment", "scale_set", lambda s: sum(vm.up for vm in s.vms)),
    "vms_stale": Measure(
        "VMs on an old model", "moment", "scale_set", lambda s: sum(vm.stale for vm in s.vms)
    ),
    "vms_created": Measure(
        "VMs created",
        "period",
        "scale_set",
        lambda s: sum(vm.created_at >= s.since for each in s.sets for vm in each.created),
    ),
    "regular_vms_created": Measure(
        "VMs created that are not spot",
        "period",
        "scale_set",
        lambda s: sum(vm.created_at >= s.since and not vm.spot for each in s.sets for vm in each.created),
    ),
    "leftovers": Measure("Cards, addresses and disks with no VM", "moment", "scale_set", _leftovers),
    "capacity": Measure(
        "Capacity set in Azure", "moment", "scale_set", lambda s: sum(each.capacity for each in s.sets)
    ),
    "fewest_working": Measure(
        "Fewest VMs able to work at any one time", "period", "scale_set", lambda s: min(_totals(s, "working"))
    ),
    "most_broken": Measure(
        "Most broken VMs at any one time", "period", "scale_set", lambda s: max(_totals(s, "broken"))
    ),
    "halted_sets": Measure("Scale sets whose rollout is halted", "moment", "scale_set", _halted_sets),
    "vm_hours": Measure("VM-hours used", "period", "scale_set", lambda s: s.added("vm_hours")),
    "cost": Measure("Cost of the VMs", "period", "scale_set", lambda s: s.added("cost")),
    "models": Measure(
        "Models in use in the fullest scale set",
        "moment",
        "scale_set",
        lambda s: max(each.models_in_use for each in s.sets),
    ),
    "model_changes": Measure(
        "Model changes that Azure accepted", "period", "scale_set", lambda s: _model_changes(s, True)
    ),
    "refused_updates": Measure(
        "Updates that Azure refused at the model limit", "period", "scale_set", _refused_updates
    ),
    "listings": Measure("Listings of VMs", "period", "scale_set", lambda s: len(_listings(s))),
    "miscounted_listings": Measure(
        "Listings after which the count of models was off",
        "period",
        "scale_set",
        lambda s: _listings(s).count(False),
    ),
    "quota_refusals": Measure(
        "Requests that Azure refused for quota", "period", "scale_set", lambda s: len(_quota_refusals(s))
    ),
    "quota_refusal_gap": Measure(
        "Shortest time between two quota refusals", "period", "scale_set", _refusal_gap, "s"
    ),
    "quota_unused": Measure("Unused vCPUs", "moment", "scale_set", _quota_unused),
    "all_sets_asked": Measure(
        "Time until every scale set was asked to grow", "period", "scale_set", _all_sets_asked, "s"
    ),
    "azure_reads": Measure(
        "Reads from Azure", "period", "scale_set", lambda s: sum(not call.is_write for call in s.calls())
    ),
    "azure_writes": Measure(
        "Writes to Azure", "period", "scale_set", lambda s: sum(call.is_write for call in s.calls())
    ),
    "throttled_calls": Measure(
        "Calls that Azure throttled",
        "period",
        "scale_set",
        lambda s: sum(call.status == 429 for call in s.calls()),
    ),
}


def summary(scope: Scope) -> list[str]:
    """What a run reports, expected or not."""
    ci = ["jobs_done", "jobs_interrupted", "jobs_evicted", "wait_median", "wait_p95", "busy_share"]
    batch = ["tasks_succeeded", "attempts_lost", "late_reports", "batch_time", "batch_floor"]
    cloud = ["vms_created", "vm_hours", "cost", "azure_reads", "azure_writes"]
    return [*(ci if scope.cis else ()), *(batch if scope.batches else ()), *cloud]
