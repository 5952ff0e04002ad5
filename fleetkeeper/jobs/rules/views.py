"""Jobs and tasks as the HTTP API shows them. Moments are RFC 3339 text."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from fleetkeeper.common.durations import format_time
from fleetkeeper.common.errors import NotFound, StateConflict
from fleetkeeper.common.wording import counted
from fleetkeeper.core.status import Explanation
from fleetkeeper.jobs.rules.advice import job_notes
from fleetkeeper.jobs.rules.endings import exit_text, without_terminal_codes
from fleetkeeper.jobs.rules.shards import Counts, Shard, Totals
from fleetkeeper.jobs.rules.spec import Job
from fleetkeeper.jobs.rules.tasks import CAUSES, Attempt, Cause, Ending, Outcome, Outputs, State, Task

TaskFilter = Literal[State, "failing"]
"""A `failing` task has failed and has retries left, so its state is not `failed`."""


class AttemptCounts(Struct, frozen=True):
    lost: int
    failed: int


class JobView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    pool: str
    state: State
    count: int
    cpus: float
    memory_gb: float
    priority: int
    submitted_at: str
    finished_at: str | None
    tasks: Counts
    attempts: AttemptCounts
    takes_nodes_down: list[int]
    """Tasks that were stopped because nodes kept failing under them."""
    submitted_by: str | None = None
    gpus: int = 0
    after: str | None = None
    """The id of the job that must succeed first."""
    why: str | None = None
    """Why none of the job's tasks runs, or why none ever will."""
    failing: int = 0
    """How many tasks have failed and have retries left. `tasks` counts them as queued or running."""
    notes: tuple[Explanation, ...] = ()
    """What the job's owner should know, with what to do about it."""


class JobList(Struct, frozen=True):
    jobs: list[JobView]

    def the_one(self, name: str) -> JobView:
        """The only job in this list of the jobs called `name`. None or several are an error."""
        if not self.jobs:
            raise NotFound(f"There is no job with the id or name {name[:90]!r}.")
        if len(self.jobs) > 1:
            newest = ", ".join(f"{job.id} ({job.state})" for job in self.jobs[:5])
            raise StateConflict(f"Several jobs are called {name[:90]!r}; give an id, such as {newest}.")
        return self.jobs[0]


class Submitted(Struct, frozen=True):
    id: str


class AttemptView(Struct, frozen=True, kw_only=True):
    number: int
    node: str
    vm_id: str
    started_at: str
    ended_at: str | None
    outcome: Outcome
    cause: Cause | None
    why: str | None
    late_report: Ending | None
    """What the node said after the attempt was given up. It was recorded, and not counted."""
    exit_code: int | None
    output: str
    log_parts: int
    log_bytes: int = 0
    exit_text: str | None = None
    """`exit_code` in words, with the name of any signal."""


class TaskView(Struct, frozen=True, kw_only=True):
    index: int
    state: State
    why: str | None
    """Why a failed task is not tried again, or how often a failing one has failed."""
    parameters: dict[str, str]
    attempts: list[AttemptView]
    outputs: Outputs | None = None


class TaskPage(Struct, frozen=True):
    tasks: list[TaskView]
    next: int | None


def job_view(pool: str, job: Job, totals: Totals) -> JobView:
    return JobView(
        id=job.id,
        name=job.name,
        pool=pool,
        state=job_state(job, totals),
        count=job.count,
        cpus=job.cpus,
        memory_gb=job.memory_gb,
        priority=job.priority,
        submitted_at=format_time(job.submitted_at),
        finished_at=None if totals.finished_at is None else format_time(totals.finished_at),
        tasks=totals.tasks,
        attempts=AttemptCounts(totals.lost_attempts, totals.failed_attempts),
        takes_nodes_down=totals.takes_nodes_down,
        submitted_by=job.submitted_by or None,
        gpus=job.gpus,
        after=job.after,
        why=job.abandoned
        or (f"it waits for job {job.after}" if job.waiting and not job.cancelled_at else None),
        failing=totals.failing,
        notes=tuple(job_notes(job, totals)),
    )


def job_state(job: Job, totals: Totals) -> State:
    tasks = totals.tasks
    if totals.finished_at is None:
        if job.cancelled_at is not None:
            return "cancelled"
        return "queued" if tasks.queued == job.count else "running"
    if job.abandoned:
        return "failed"
    return "cancelled" if tasks.cancelled else "failed" if tasks.failed else "succeeded"


def task_view(job: Job, shard: Shard, index: int, task: Task, values: dict[str, str]) -> TaskView:
    state = _task_state(job, shard, index, task.attempts)
    return TaskView(
        index=index,
        state=state,
        why=_why_failed(job, task) if state == "failed" else _how_it_fails(job, shard, index, task),
        parameters=values,
        attempts=[_attempt_view(attempt) for attempt in task.attempts],
        outputs=task.outputs,
    )


def _task_state(job: Job, shard: Shard, index: int, attempts: Sequence[Attempt]) -> State:
    outcome: Outcome | Literal[""] = attempts[-1].outcome if attempts else ""
    if outcome == "running" or outcome == "succeeded":
        return outcome
    if shard.has_failed(index):
        return "failed"
    return "queued" if job.cancelled_at is None else "cancelled"


def _why_failed(job: Job, task: Task) -> str:
    if task.node_failures == job.policy.max_node_failures:
        return f"it keeps taking its node down: {task.node_failures} failed while it ran"
    return f"no retries are left (attempts failed: {task.failures}, lost: {task.losses})"


def _how_it_fails(job: Job, shard: Shard, index: int, task: Task) -> str | None:
    if not shard.is_failing(index):
        return None
    if not task.failures:
        return (
            f"{counted(task.node_failures, 'node[s]')} went down while it ran" if task.node_failures else None
        )
    failed = f"it has failed {counted(task.failures, 'time[s]')}"
    if job.cancelled_at is not None:
        return failed
    if job.policy.failed_retries is None:
        return f"{failed}, and is retried without limit"
    left = job.policy.failed_retries + 1 - task.failures
    return f"{failed}, and has {counted(left, 'attempt[s]')} left"


def _attempt_view(attempt: Attempt) -> AttemptView:
    return AttemptView(
        number=attempt.number,
        node=attempt.node,
        vm_id=attempt.vm_id,
        started_at=format_time(attempt.started_at),
        ended_at=None if attempt.ended_at is None else format_time(attempt.ended_at),
        outcome=attempt.outcome,
        cause=attempt.cause,
        why=CAUSES[attempt.cause][1] if attempt.cause else None,
        late_report=attempt.reported if attempt.late else None,
        exit_code=attempt.exit_code,
        exit_text=None if attempt.exit_code is None else exit_text(attempt.exit_code),
        output=without_terminal_codes(attempt.output),
        log_parts=attempt.log_parts,
        log_bytes=attempt.log_bytes,
    )
