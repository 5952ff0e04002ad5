"""Takes each run that an eviction hit to its re-run, a step in each pass.

GitHub refuses a re-run until the whole run has ended. It then gives the new job to any idle runner with the
right labels, so the pool's spot VMs go without runners until a regular VM has taken it. That would make a
warm pool's other jobs wait for a boot, so such a pool first boots the regular VM and keeps it on standby.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from fleetkeeper.common.durations import format_time
from fleetkeeper.config import Pool
from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.binding.port import Host
from fleetkeeper.control.ports import SourceError
from fleetkeeper.control.store import history
from fleetkeeper.control.store.sets import list_sets
from fleetkeeper.control.wake import wake
from fleetkeeper.core.demand import Work
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.status import Decision
from fleetkeeper.sources.github.api import GitHubApi, RepositoryUnreadable, RerunRefused
from fleetkeeper.sources.github.assignments import runner_name
from fleetkeeper.sources.github.jobs import Job, Stage
from fleetkeeper.sources.github.reruns.records import Rerun, RerunRecords
from fleetkeeper.sources.github.reruns.verdict import STARTED, Outcome, judge
from fleetkeeper.sources.github.reruns.victims import may_be_evicted, note_victims

LONGEST_WAIT_FOR_REGULAR = 600.0
"""If no regular VM has taken the re-run by then, a spot VM may. That is better than a job that never runs."""
_LONGEST_PREPARATION = 300.0
"""A re-run holds up the jobs that would go to spot VMs, so it first waits for queued jobs and standbys."""
_LONGEST_WAIT_FOR_POOLS = 90.0
_JOBS_APPEAR_WITHIN = 120.0
_SHORTEST_CHECK_INTERVAL, _LONGEST_CHECK_INTERVAL = 15.0, 600.0
_CHECKS_PER_PASS = 10
_REFUSAL_SHOWN_FOR = 3600.0
_VICTIMS_NAMED = 5

KeepFromJobs = Callable[[Sequence[Host]], Awaitable[None]]
"""Leaves these VMs without runners, and lets the pool's other VMs have them."""


class Reruns:
    """One pool's part, for one pass. `jobs` are those that the pool takes.

    `up` has the vmIds of the hosts whose agents have asked for a runner.
    """

    def __init__(
        self,
        app: App,
        pool_name: str,
        pool: Pool,
        api: GitHubApi,
        hosts: Sequence[Host],
        jobs: Sequence[Job],
        up: Collection[str],
    ) -> None:
        assert isinstance(pool.demand, GitHubDemand)
        self._app, self._name, self._pool, self._config = app, pool_name, pool, pool.demand
        self._api, self._hosts, self._jobs, self._up = api, hosts, jobs, up
        self._records = RerunRecords(app, pool.demand)
        self._sets: dict[str, SetState] = {}
        self.remarks: list[str] = []

    async def advance(self, keep_from_jobs: KeepFromJobs) -> None:
        """Note new victims, and start the re-runs whose time has come."""
        if self._config.rerun_evicted:
            await self._load()
            await note_victims(
                self._records, self._name, self._hosts_of_jobs(), self._spot_ids(), self._app.now()
            )
            for run_id in self._due_for_a_check()[:_CHECKS_PER_PASS]:
                await self._check(run_id, keep_from_jobs)
            self._remark_on_refusals()
        await self._make_way(keep_from_jobs)

    def needs_regular(self, job: Job) -> bool:
        """Whether the job is part of a re-run, and has not waited too long for a regular VM."""
        record = self._records.runs.get(job.run_id)
        if record is None or not record.started(job.attempt) or not self._has_regular_vms():
            return False
        if job.stage == Stage.QUEUED:
            return self._app.now() < job.created_at + LONGEST_WAIT_FOR_REGULAR
        return job.stage == Stage.RUNNING

    def work_to_come(self) -> tuple[Work, ...]:
        """Return the killed jobs that need a standby, and that GitHub has yet to queue again."""
        runs = self._records.runs
        coming = [run for run_id, run in runs.items() if run.is_being_prepared or self._is_on_its_way(run_id)]
        count = self._standbys_wanted(coming)
        return (Work(count, regular_only=True, stranded=True),) if count else ()

    def _standbys_wanted(self, records: Iterable[Rerun]) -> int:
        if not self._pool.learns_spares or self._pool.mode == "observe" or not self._has_regular_vms():
            return 0
        return sum(victim.pool == self._name for record in records for victim in record.victims.values())

    def _standbys(self) -> list[Host]:
        """Return the regular VMs that are kept from jobs until the re-runs that are being prepared start."""
        wanted = self._standbys_wanted(run for run in self._records.runs.values() if run.is_being_prepared)
        if not wanted:
            return []
        taken = self._spot_ids() | {host.vm.vm_id for host in self._hosts_of_jobs().values()}
        staying = (host for host in self._hosts if host.vm.provisioning != "deleting")
        free = [host for host in staying if host.vm.vm_id not in taken and not host.went_down_unasked]
        return sorted(free, key=lambda host: (host.generation, host.vm.vm_id))[:wanted]

    def _is_prepared(self, record: Rerun) -> bool:
        standbys_up = sum(host.vm.vm_id in self._up for host in self._standbys())
        return not self._queued() and standbys_up >= self._standbys_wanted([record])

    async def _load(self) -> None:
        await self._records.load()
        if self._records.runs or any(map(may_be_evicted, self._hosts_of_jobs().values())):
            self._sets = await list_sets(self._app, self._name)

    def _hosts_of_jobs(self) -> dict[Job, Host]:
        by_runner = {runner_name(host): host for host in self._hosts}
        return {job: by_runner[job.runner_name] for job in self._jobs if job.runner_name in by_runner}

    def _spot_ids(self) -> set[str]:
        known = (host for host in self._hosts if host.set_key in self._sets)
        return {host.vm.vm_id for host in known if self._sets[host.set_key].is_spot(host.vm)}

    def _has_regular_vms(self) -> bool:
        states = ((entry, self._sets.get(entry.ref.key, SetState())) for entry in self._pool.scale_sets)
        return any(not spot for entry, state in states for _, spot in state.kinds_offered(entry))

    def _due_for_a_check(self) -> list[int]:
        """Return the runs to ask GitHub about. The longer a run goes on, the less often it is asked about."""
        now = self._app.now()
        going_on = {(job.run_id, job.attempt) for job in self._jobs if job.stage != Stage.DONE}
        due = []
        for run_id, record in self._records.runs.items():
            if self._name not in record.pools or record.ended_at is not None:
                continue
            if (run_id, record.attempt) in going_on:
                continue
            age = now - (record.failed_at or record.noted_at)
            interval = min(max(_SHORTEST_CHECK_INTERVAL, age / 10), _LONGEST_CHECK_INTERVAL)
            if now >= record.checked_at + interval:
                due.append((record.checked_at, run_id))
        return [run_id for _, run_id in sorted(due)]

    async def _check(self, run_id: int, keep_from_jobs: KeepFromJobs) -> None:
        """Take the run one step further, unless another pool's pass is doing so."""
        seen = self._records.runs.get(run_id)
        if seen is None:
            return
        record = replace(seen, checked_at=self._app.now())
        if not await self._records.change(run_id, lambda stored: record if stored == seen else stored):
            return
        try:
            outcome = await self._step(run_id, record, keep_from_jobs)
        except (RepositoryUnreadable, RerunRefused) as error:
            outcome = Outcome(f"was not run again. {error}", refused=True)
        except SourceError as error:
            self.remarks.append(f"A job that an eviction killed has yet to be run again. {error}")
            return
        if outcome is not None:
            await self._end(run_id, record, outcome)

    async def _step(self, run_id: int, record: Rerun, keep_from_jobs: KeepFromJobs) -> Outcome | None:
        verdict = await judge(self._api, run_id, record, self._app.now())
        if isinstance(verdict, Outcome):
            return verdict
        if verdict == "going_on":
            return None
        if self._pool.mode == "observe":
            return Outcome("would have been run again.")
        if not await self._clear_the_way(run_id, record, keep_from_jobs):
            return None
        await self._update(run_id, asked=True)
        return STARTED if await self._api.rerun_failed_jobs(record.repository, run_id) else None

    async def _clear_the_way(self, run_id: int, record: Rerun, keep_from_jobs: KeepFromJobs) -> bool:
        """Have the victims' pools keep their spot VMs from jobs, and return whether all have done so."""
        now = self._app.now()
        failed_at, due_at = record.failed_at or now, record.due_at or now
        if record.due_at is None and not self._is_prepared(record) and now < failed_at + _LONGEST_PREPARATION:
            await self._update(run_id, failed_at=failed_at)
            return False
        await self._update(run_id, failed_at=failed_at, due_at=due_at)
        await self._make_way(keep_from_jobs)
        not_ready = record.pools - self._records.runs.get(run_id, record).ready_pools
        for other in sorted(not_ready):
            await wake(self._app, other)
        return not not_ready or now >= due_at + _LONGEST_WAIT_FOR_POOLS

    async def _make_way(self, keep_from_jobs: KeepFromJobs) -> None:
        """Keep the spot VMs from jobs for as long as one of them could be given a re-run."""
        on_their_way = [run_id for run_id in self._records.runs if self._is_on_its_way(run_id)]
        needed = bool(on_their_way) or any(map(self.needs_regular, self._queued()))
        if needed and self._has_regular_vms():
            spot = self._spot_ids()
            await keep_from_jobs([host for host in self._hosts if host.vm.vm_id in spot])
        else:
            await keep_from_jobs(self._standbys())
        for run_id in on_their_way:
            await self._records.change(run_id, self._with_this_pool_ready)

    def _with_this_pool_ready(self, record: Rerun | None) -> Rerun | None:
        return record and replace(record, ready_pools=record.ready_pools | {self._name})

    def _is_on_its_way(self, run_id: int) -> bool:
        """Whether the run's re-run is about to start, or has started and has yet to show in this pool."""
        record, now = self._records.runs[run_id], self._app.now()
        if self._name not in record.pools or record.due_at is None:
            return False
        if any(job.run_id == run_id and job.attempt > record.attempt for job in self._jobs):
            return False
        if record.ended_at is None:
            return now < record.due_at + LONGEST_WAIT_FOR_REGULAR
        return record.asked and now < record.ended_at + _JOBS_APPEAR_WITHIN

    def _queued(self) -> list[Job]:
        return [job for job in self._jobs if job.stage == Stage.QUEUED]

    async def _update(self, run_id: int, **changes: Any) -> None:
        await self._records.change(run_id, lambda record: record and replace(record, **changes))

    async def _end(self, run_id: int, record: Rerun, outcome: Outcome) -> None:
        """The history comes first, so that a crash in between cannot leave a re-run unrecorded."""
        names = ", ".join(repr(victim.job_name) for victim in list(record.victims.values())[:_VICTIMS_NAMED])
        where = f"{self._config.owner}/{record.repository}"
        reason = f"An eviction killed {names} in run {run_id} of {where}, which {outcome.text}"
        if outcome.text:
            await self._record_history(record, "rerun" if outcome.started else "no_rerun", reason)
        refusal = reason if outcome.refused else ""
        await self._update(run_id, ended_at=self._app.now(), asked=outcome.started, refusal=refusal)

    async def _record_history(self, record: Rerun, action: str, reason: str) -> None:
        for pool in sorted(record.pools):
            vms = tuple(victim.vm_name for victim in record.victims.values() if victim.pool == pool)
            decision = Decision(
                at=format_time(self._app.now()),
                pool=pool,
                action=action,
                reason=reason,
                count=len(vms),
                nodes=vms[:50],
                dry_run=self._pool.mode == "observe",
            )
            await history.record(self._app, pool, [decision])

    def _remark_on_refusals(self) -> None:
        oldest = self._app.now() - _REFUSAL_SHOWN_FOR
        refusals = [
            record.refusal
            for record in self._records.runs.values()
            if record.refusal and self._name in record.pools and (record.ended_at or 0) > oldest
        ]
        self.remarks += refusals[-1:]
