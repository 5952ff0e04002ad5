"""What is wrong with a job, and what its owner can do. The CLI and the dashboard both show these words."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fleetkeeper.common.wording import counted
from fleetkeeper.core.status import Explanation, PoolStatus
from fleetkeeper.jobs.rules.shards import JobWithShards, Totals
from fleetkeeper.jobs.rules.shards import totals as totals_of
from fleetkeeper.jobs.rules.spec import Job

_KEEPS_FAILING_AFTER = 3
"""A task that has failed this often is unlikely to succeed without a person's help."""
_MOST_JOBS_NAMED = 5


def job_troubles(jobs: Iterable[JobWithShards]) -> tuple[Explanation, ...]:
    """Return the pool's warnings about unfinished jobs that need a person, the oldest job first."""
    found = []
    for job, shards in sorted(jobs, key=lambda each: each.job.submitted_at):
        totals = totals_of(job, shards)
        note = next((each for each in job_notes(job, totals) if each.needs_person), None)
        if note and job.cancelled_at is None and totals.finished_at is None:
            found.append(replace(note, text=f"Job {job.name}: {note.text}", job=job.id))
    if len(found) > _MOST_JOBS_NAMED:
        last, others = found[_MOST_JOBS_NAMED - 1], len(found) - _MOST_JOBS_NAMED
        text = f"{last.text} {counted(others, 'newer job[s] also [needs|need] someone.')}"
        found[_MOST_JOBS_NAMED - 1 :] = [replace(last, text=text)]
    return tuple(found)


def job_notes(job: Job, totals: Totals) -> Iterator[Explanation]:
    if job.cancelled_at is not None and totals.tasks.running:
        stopping = counted(totals.tasks.running, "task[s] that [was|were] running [is|are] being stopped.")
        yield Explanation(code="stopping", label="Stopping", text=f"The job is cancelled. {stopping}")
    if totals.tasks.failed:
        yield Explanation(
            code="failed_tasks",
            label=counted(totals.tasks.failed, "task[s] failed"),
            severity="warning",
            needs_person=True,
            text=counted(totals.tasks.failed, "task[s] failed and will not be tried again."),
            help=f"Read the output and mend the cause. `fleetkeeper jobs retry {job.id}` then tries again.",
            command=f"fleetkeeper jobs tasks {job.id} --state failed",
        )
    if totals.failing and job.cancelled_at is None:
        yield _failing_note(job, totals)


def _failing_note(job: Job, totals: Totals) -> Explanation:
    worst, retries = totals.worst, job.policy.failed_retries
    sentences = [counted(totals.failing, "task[s] [has|have] failed and [is|are] being tried again.")]
    if worst:
        sentences.append(f"Task {worst.task} has failed {counted(worst.times, 'time[s]')}.")
    if retries is None:
        sentences.append("This job has no limit on retries, so it cannot end while a task keeps failing.")
    else:
        sentences.append(f"A task is given up once it has failed {counted(retries + 1, 'time[s]')}.")
    return Explanation(
        code="failing_tasks",
        label=counted(totals.failing, "task[s] failing"),
        severity="warning",
        needs_person=worst is not None and worst.times >= _KEEPS_FAILING_AFTER,
        text=" ".join(sentences),
        help=(
            "Read the output. If every attempt fails in the same way, retries will not help: mend the "
            f"command or its input, or stop the job with `fleetkeeper jobs cancel {job.id}`."
        ),
        command=(
            f"fleetkeeper jobs trace {job.id} {worst.task}"
            if worst
            else f"fleetkeeper jobs tasks {job.id} --state failing"
        ),
    )


def why_queued(name: str, pool: PoolStatus | None) -> str:
    """Say why no node runs a job that may start. `pool` is None if the pool has been removed."""
    if pool is None or pool.demand != "jobs":
        return f"pool {name} no longer takes batch jobs"
    # A status from before the job was submitted says that nothing waits, which would mislead.
    reason = pool.reason if pool.waiting else ""
    causes = [warning.text for warning in pool.warnings if not warning.job and warning.text not in reason]
    sentences = [f"it waits for a node of pool {name}.", reason, *causes]
    return " ".join(filter(None, sentences)).removesuffix(".")
