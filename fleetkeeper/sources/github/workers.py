"""GitHub's runners as workers, from the list of runners, the pool's jobs and its assignments.

GitHub's list can call a runner idle for most of a minute after its job has begun. So a runner is busy if
either the list or a job says so.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fleetkeeper.common.durations import format_duration
from fleetkeeper.config import Pool
from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.binding.port import Contact, Host, Mark, Worker
from fleetkeeper.core.demand import JobRun
from fleetkeeper.sources.github.assignments import (
    Assignment,
    current,
    is_handed_out,
    released,
    runner_name,
    spent,
    taken_offline,
)
from fleetkeeper.sources.github.jobs import Job, Stage
from fleetkeeper.sources.github.runners import RunnerListing
from fleetkeeper.sources.github.wire import Label, Runner

_CLOCK_SKEW = 5.0
_PROBATION = 60.0
"""After a runner has failed, the next one must last this long before its VM counts as sound."""
_OUTPUT_SHOWN = 300


class Seat(NamedTuple):
    """A VM's place for the runners that Fleetkeeper hands out to it, one after another. Every VM has one."""

    host: Host
    assignment: Assignment


Record = Seat | Runner
"""A `Runner` here is one that registered by itself."""


class RunnerJobs:
    """The pool's jobs that have started, by the id and by the name of their runner."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.by_runner: dict[int, list[Job]] = {}
        self.by_runner_name: dict[str, list[Job]] = {}
        for job in jobs:
            if job.runner_id is not None:
                self.by_runner_name.setdefault(job.runner_name, []).append(job)
                self.by_runner.setdefault(job.runner_id, []).append(job)

    def on(self, *runner_ids: int | None) -> list[Job]:
        return [job for each in runner_ids if each is not None for job in self.by_runner.get(each, ())]


class Workers:
    def __init__(self, pool: Pool, config: GitHubDemand, listing: RunnerListing, jobs: RunnerJobs) -> None:
        self._pool, self._labels, self._listed_at = pool, config.labels, listing.at
        self._owner = config.owner.lower()
        self.runners = {runner.id: runner for runner in listing.runners}
        self.jobs = jobs

    def all(self, hosts: Sequence[Host], stored: Mapping[str, Assignment]) -> list[Worker[Record]]:
        seats = [Seat(host, current(stored.get(host.vm.vm_id), host.incarnation)) for host in hosts]
        seat_names = {runner_name(host) for host in hosts}
        deleted = {runner_id for seat in seats for runner_id in seat.assignment.deleted_runners}
        marks = {
            runner_id: Mark(assignment.incarnation(vm_id))
            for vm_id, assignment in stored.items()
            for runner_id in assignment.removed_labels
        }
        vanished = [
            Runner(runner_id, jobs[0].runner_name, "gone", busy=False)
            for runner_id, jobs in self.jobs.by_runner.items()
            if runner_id not in self.runners and runner_id not in deleted and jobs[0].runner_name
        ]
        self_registered = [
            self.of_runner(runner, marks.get(runner.id))
            for runner in (*vanished, *self.runners.values())
            if runner.name not in seat_names and not is_handed_out(runner.name)
        ]
        return [*map(self.of_seat, seats), *self_registered]

    def of_runner(self, runner: Runner, mark: Mark | None) -> Worker[Record]:
        jobs = self.jobs.on(runner.id)
        running = [job for job in jobs if job.stage == Stage.RUNNING]
        busy, listed = runner.busy or bool(running), runner.id in self.runners
        lacks_label = listed and taken_offline(runner, self._labels)
        contact: Contact = "connected" if runner.status == "online" else "disconnected"
        return Worker(
            id=str(runner.id),
            name=runner.name,
            record=runner,
            contact=contact if listed else "unregistered",
            matches_pool=listed and not lacks_label,
            running=int(busy),
            job=_title(running),
            jobs_ended_at=tuple(job.completed_at or job.noted_at for job in jobs if job.stage == Stage.DONE),
            runs=tuple(map(self._run_of, jobs)),
            # Taking its labels off holds a runner only until it is idle and can be deleted.
            cordoned=busy and not custom_labels(runner) if mark else lacks_label,
            mark=mark,
        )

    def of_seat(self, seat: Seat) -> Worker[Record]:
        host, assignment = seat
        runner = self._runner_of(assignment)
        late_jobs = self.jobs.on(*assignment.deleted_runners)
        running = [
            job for job in (*self.jobs.on(assignment.runner_id), *late_jobs) if job.stage == Stage.RUNNING
        ]
        listed_as_busy = runner is not None and runner.busy
        busy = bool(running) or listed_as_busy
        # A one-job runner leaves the list when its job ends. One that has failed leaves as it is replaced.
        ended_its_job = runner is None and assignment.retry_at is None
        used = ended_its_job or listed_as_busy or bool(self.jobs.on(assignment.runner_id))
        jobs = released(assignment, assignment.runner_id, used).jobs + len(late_jobs)
        offline = runner is not None and taken_offline(runner, assignment.labels)
        shut = assignment.closed and (assignment.runner_id is None or busy)
        return Worker(
            id=host.vm.vm_id,
            name=runner_name(host),
            record=seat,
            contact=self._contact(assignment, runner),
            running=int(busy),
            job=_title(running),
            jobs_started=jobs if assignment.agent else None,
            runs=tuple(map(self._run_of, self.jobs.by_runner_name.get(runner_name(host), ()))),
            failure=_failure(assignment),
            cordoned=shut or offline,
            mark=Mark(host.incarnation, at=assignment.deleted_at)
            if assignment.closed and not offline
            else None,
            issued_to=host.vm.vm_id,
            is_sole_worker=assignment.agent,
        )

    def _run_of(self, job: Job) -> JobRun:
        started_at = job.started_at or job.noted_at
        return JobRun(
            repository=f"{self._owner}/{job.repository}",
            started_at=started_at,
            ended_at=(job.completed_at or job.noted_at) if job.stage == Stage.DONE else None,
            waited=max(0, started_at - job.created_at),
        )

    def _runner_of(self, assignment: Assignment) -> Runner | None:
        """The last runner handed out, as listed, or as presumed if the listing is too old to show it."""
        if assignment.runner_id is None:
            return None
        if assignment.runner_id in self.runners or assignment.issued_at <= self._listed_at - _CLOCK_SKEW:
            return self.runners.get(assignment.runner_id)
        # A runner that never connects must not look alive, so only a node that has run a job is believed.
        status = "online" if assignment.jobs else "offline"
        return Runner(assignment.runner_id, "", status, False, tuple(map(Label, assignment.labels)))

    def _contact(self, assignment: Assignment, runner: Runner | None) -> Contact:
        if runner is not None:
            exited = assignment.retry_at is not None
            on_probation = assignment.failures > 0 and self._listed_at - assignment.issued_at < _PROBATION
            sound = runner.busy or not (exited or on_probation)
            return "connected" if runner.status == "online" and sound else "disconnected"
        closed = assignment.closed and (assignment.agent or assignment.deregistered)
        used_up = spent(released(assignment, assignment.runner_id, used=True), self._pool)
        withheld = assignment.withheld and assignment.agent
        return "hidden" if closed or used_up or withheld else "unregistered"


def custom_labels(runner: Runner) -> tuple[str, ...]:
    return tuple(label.name for label in runner.labels if label.type == "custom")


def _title(running: Sequence[Job]) -> str:
    return f"{running[0].repository}: {running[0].name}" if running else ""


def _failure(assignment: Assignment) -> str:
    if not assignment.failures:
        return ""
    run = assignment.last_failure
    if run is None:
        return "the runner exited without finishing a job."
    return (
        f"the runner exited after {format_duration(run.seconds)} with status {run.exit_status}, without "
        f"finishing a job. Its last output: {run.output.strip()[-_OUTPUT_SHOWN:]!r}."
    )
