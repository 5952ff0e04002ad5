"""Cordons a runner by deleting it, since GitHub cannot pause one.

GitHub refuses to delete a busy runner. A runner that was handed out takes one job only, so it needs nothing
more. A busy runner that registered by itself loses its labels instead, and is deleted once it is idle.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.binding.port import (
    Host,
    Incarnation,
    Listing,
    Mark,
    Member,
    Queue,
    SchedulerAdapter,
    Traits,
    Worker,
)
from fleetkeeper.core.demand import Unmatched
from fleetkeeper.sources import matching
from fleetkeeper.sources.github import public
from fleetkeeper.sources.github.api import GitHubApi
from fleetkeeper.sources.github.assignments import Assignment, NodeAssignments, current, released
from fleetkeeper.sources.github.jobs import Job, JobRows, Stage
from fleetkeeper.sources.github.labels import add_labels, remove_custom_labels
from fleetkeeper.sources.github.organization import Organization, folded
from fleetkeeper.sources.github.poll import latest_poll
from fleetkeeper.sources.github.reruns import Reruns
from fleetkeeper.sources.github.runners import RunnerList
from fleetkeeper.sources.github.waiting import demand_of, takes
from fleetkeeper.sources.github.wire import Runner
from fleetkeeper.sources.github.workers import Record, RunnerJobs, Seat, Workers, custom_labels

UNMATCHED_AFTER = 120.0
"""Larger hosted runners and other autoscalers list no runner beforehand, but take their jobs by then."""
LATE_JOB_WAIT = 60.0
"""GitHub may delete a runner that has just been given a job. A webhook or two polls show that job by then."""
_JOBS_MAX_AGE = 2.0
_DELETED_KEPT = 50
_GONE, _BUSY = 404, 422


class GitHubScheduler(SchedulerAdapter[Record]):
    traits = Traits(cordon_wait=LATE_JOB_WAIT)

    def __init__(self, app: App, pool_name: str, pool: Pool) -> None:
        assert isinstance(pool.demand, GitHubDemand)
        self._app, self._name, self._pool, self._config = app, pool_name, pool, pool.demand
        self._api = GitHubApi.of(app, pool.demand)
        self._assignments = NodeAssignments(app, pool_name)
        self._runners = RunnerList(app, pool.demand, self._api)
        self._marks: dict[int, Mark | None] = {}
        """By runner id: the marks that this adapter has put on or taken off since its listing."""

    async def workers(self, hosts: Sequence[Host], *, allow_cache: bool) -> Listing[Record]:
        # Assignments come before runners, so that an assigned runner that is not listed has really gone; and
        # runners before jobs, so that a job that starts in between is not bought for again.
        stored = await self._assignments.read_all()
        self._organization = await Organization.of(self._app, self._name, self._config)
        listing = await (self._runners.recent() if allow_cache else self._runners.current())
        self._polled = await latest_poll(self._app, self._name, self._organization, listing)
        self._workers = Workers(self._pool, self._config, listing, await self._read_jobs())
        self._hosts, self._stored = hosts, stored
        return Listing(self._workers.all(hosts, stored), from_cache=not listing.fresh)

    async def queue(self, members: Sequence[Member[Record]]) -> Queue:
        organization = self._organization
        queued = [job for job in self._jobs if job.stage == Stage.QUEUED]
        others = [job for job in queued if not organization.runs(self._name, job.repository, job.labels)]
        ours = [job for job in self._jobs if takes(self._name, organization, job)]
        up = {vm_id for vm_id, assignment in self._stored.items() if assignment.agent}
        reruns = Reruns(self._app, self._name, self._pool, self._api, self._hosts, ours, up)
        await reruns.advance(self._withhold_runners)
        unmatched = self._unmatched(others, list(self._workers.runners.values()))
        demand = demand_of(
            self._name, organization, self._jobs, self._polled.newly_busy, reruns.needs_regular
        )
        demand = replace(
            demand,
            waiting=(*demand.waiting, *reruns.work_to_come()),
            unmatched=(*public.refused_jobs(self._name, organization, self._jobs), *unmatched),
            remarks=(
                *self._polled.remarks,
                *reruns.remarks,
                *public.warnings(self._config, self._hosts, self._jobs),
            ),
        )
        return Queue(demand)

    async def refresh(self, worker: Worker[Record]) -> Worker[Record] | None:
        """From storage, to spare the rate limit. A runner counts as shut only once it is deleted."""
        if self._app.now() - self._jobs_read_at > _JOBS_MAX_AGE:
            self._workers.jobs = await self._read_jobs()
        record = worker.record
        if isinstance(record, Seat):
            assignment = current(await self._assignments.read(record.host.vm.vm_id), record.host.incarnation)
            return self._workers.of_seat(Seat(record.host, assignment))
        if worker.contact != "unregistered" and record.id not in self._workers.runners:
            return None
        return self._workers.of_runner(record, self._marks.get(record.id, worker.mark))

    async def cordon(self, worker: Worker[Record], mark: Mark) -> None:
        record, owner = worker.record, mark.incarnation
        if isinstance(record, Seat):
            assignment = await self._assignments.change(owner, lambda old: replace(old, closed=True))
            if assignment.runner_id is not None and not worker.running:
                await self._delete(owner, assignment.runner_id)
        elif worker.contact != "unregistered":
            deleted = not worker.running and await self._delete(owner, record.id)
            if not deleted:
                await self._take_labels_off(record, mark)

    async def uncordon(self, worker: Worker[Record]) -> None:
        """An agent keeps asking for a runner, and gets one from now on."""
        assert worker.mark is not None
        record, owner = worker.record, worker.mark.incarnation
        if isinstance(record, Seat):
            await self._assignments.change(owner, lambda old: replace(old, closed=False))
        else:
            await self._put_labels_back(record, owner)

    async def remove(self, worker: Worker[Record]) -> bool:
        """GitHub keeps a dead runner that had a job until the job times out, and then removes it itself."""
        record = worker.record
        if isinstance(record, Seat):
            listed = {runner.id for runner in self._workers.runners.values() if runner.name == worker.name}
            for runner_id in sorted(filter(None, {*listed, record.assignment.runner_id})):
                await self._api.deregister(runner_id)
            await self._assignments.drop(record.host.vm.vm_id)
        elif worker.contact != "unregistered":
            await self._api.deregister(record.id)
            self._workers.runners.pop(record.id, None)
        return True

    async def _read_jobs(self) -> RunnerJobs:
        read_at = self._app.now()
        self._jobs = list((await JobRows(self._app, self._name, self._organization).read()).values())
        self._jobs_read_at = read_at
        return RunnerJobs(self._jobs)

    async def _withhold_runners(self, hosts: Sequence[Host]) -> None:
        """Leave these VMs without runners, and let the others have them again. A running job goes on."""
        if public.only_repository_is_refused(self._config, self._jobs):
            hosts = self._hosts
        vm_ids = set() if self._pool.mode == "observe" else {host.vm.vm_id for host in hosts}
        for host in (host for host in self._hosts if not host.went_down_unasked):
            owner, withheld = host.incarnation, host.vm.vm_id in vm_ids
            assignment = current(self._stored.get(owner.vm_id), owner)
            if assignment.withheld != withheld:
                assignment = await self._assignments.change(owner, partial(replace, withheld=withheld))
                self._stored[owner.vm_id] = assignment
            if not withheld or assignment.runner_id is None:
                continue
            if not self._workers.of_seat(Seat(host, assignment)).running:
                await self._delete(owner, assignment.runner_id)
                self._stored[owner.vm_id] = current(await self._assignments.read(owner.vm_id), owner)

    async def _delete(self, owner: Incarnation, runner_id: int) -> bool:
        """False if GitHub refuses, because the runner has a job."""
        status = await self._api.deregister(runner_id)
        if status == _BUSY:
            return False

        def without_runner(old: Assignment) -> Assignment:
            if status == _GONE and old.runner_id == runner_id:
                return released(old, runner_id, used=True)  # A one-job runner goes once it has run its job.
            return replace(
                released(old, runner_id, used=False),
                deregistered=not old.agent,
                deleted_runners=(*old.deleted_runners, runner_id)[-_DELETED_KEPT:],
                deleted_at=self._app.now(),
            )

        await self._assignments.change(owner, without_runner)
        self._workers.runners.pop(runner_id, None)
        return True

    async def _take_labels_off(self, runner: Runner, mark: Mark) -> None:
        labels = {runner.id: custom_labels(runner)}
        await self._assignments.change(
            mark.incarnation, lambda old: replace(old, removed_labels=labels | old.removed_labels)
        )
        self._marks[runner.id] = mark
        await remove_custom_labels(self._api, runner.id)

    async def _put_labels_back(self, runner: Runner, owner: Incarnation) -> None:
        def restored(old: Assignment) -> Assignment:
            others = {each: labels for each, labels in old.removed_labels.items() if each != runner.id}
            return replace(old, removed_labels=others)

        assignment = current(await self._assignments.read(owner.vm_id), owner)
        if labels := assignment.removed_labels.get(runner.id):
            await add_labels(self._api, runner.id, labels)
            # A stored listing would show the runner without its labels, as if an operator had taken them.
            await self._runners.forget()
        await self._assignments.change(owner, restored)
        self._marks[runner.id] = None

    def _unmatched(self, jobs: list[Job], runners: list[Runner]) -> tuple[Unmatched, ...]:
        """Leaves out jobs that only wait their turn for someone else's runner."""
        asked = Counter(job.labels for job in jobs if self._app.now() - job.created_at >= UNMATCHED_AFTER)
        if not asked:
            return ()
        offered = {
            frozenset(folded(label.name for label in r.labels)) for r in runners if r.status == "online"
        }
        waiting = {labels: n for labels, n in asked.items() if not any(o.issuperset(labels) for o in offered)}
        return matching.unmatched(self._name, {self._name: folded(self._config.labels)}, waiting)
