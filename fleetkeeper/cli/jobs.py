"""`fleetkeeper jobs`: submit batch jobs, follow them, and read their results."""

import codecs
import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fleetkeeper.cli import jobs_export
from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.jobs_submit import submit
from fleetkeeper.cli.jobs_watch import counts, follow, transfer
from fleetkeeper.cli.output import AsJson, counted, emit_json, note, plain, say, styled, table
from fleetkeeper.jobs.rules.endings import without_terminal_codes
from fleetkeeper.jobs.rules.views import AttemptView, JobList, JobView, TaskView

app = typer.Typer(help="Batch jobs that survive evictions.", no_args_is_help=True)
app.command()(submit)

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or its name.")]
Index = Annotated[int, typer.Argument(metavar="TASK", min=0, help="A task's index, from 0.")]

_STYLES = {"succeeded": "green", "failed": "red", "lost": "yellow", "cancelled": "yellow"}


class Format(StrEnum):
    csv = "csv"
    json = "json"


class TaskState(StrEnum):
    queued = "queued"
    running = "running"
    succeeded = "succeeded"
    failing = "failing"
    failed = "failed"
    cancelled = "cancelled"


@app.command("list")
def list_jobs(
    pool: Annotated[str | None, typer.Option(help="List only this pool's jobs.")] = None,
    search: Annotated[str | None, typer.Option(help="Only those with these words in their name.")] = None,
    limit: Annotated[int, typer.Option(help="List at most this many jobs.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs. Unfinished jobs come first, then the newest."""
    listing = JobList(connect().jobs.list(pool, search=search, limit=limit))
    if as_json:
        emit_json(listing)
    elif not listing.jobs:
        say("No job matches." if search else "There are no jobs.")
    else:
        rows = [(j.id, j.name, _state(j.state), j.submitted_at, counts(j)) for j in listing.jobs]
        table(["id", "name", "state", "submitted", "tasks"], rows)
        for job in listing.jobs:
            if job.why and not job.finished_at:
                say(f"{job.name} is not running, because {job.why}.", style="yellow")


@app.command()
def show(
    job_id: JobId,
    export: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="Print every task's result instead.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a job's counts, or export its results."""
    jobs = connect().jobs
    job = jobs.get(job_id)
    if export is None:
        _show(job, as_json)
    elif export is Format.csv:
        jobs_export.export_csv(jobs.tasks(job.id))
    else:
        jobs_export.export_json(jobs.tasks(job.id))


@app.command()
def watch(job_id: JobId, as_json: AsJson = False) -> None:
    """Wait for a job, with progress and an estimate. Exits 1 unless every task succeeded."""
    job = follow(connect().jobs, job_id)
    _show(job, as_json)
    if job.why:
        raise Failed(f"The job did not start, because {job.why}.")
    if job.state != "succeeded":
        raise Failed(
            f"Not every task succeeded. `fleetkeeper jobs tasks {job.id} --state {job.state}` lists them."
        )


@app.command()
def cancel(job_id: JobId, reason: Reason = None, as_json: AsJson = False) -> None:
    """Cancel a job's queued tasks, and stop those that run."""
    _show(connect().jobs.cancel(job_id, reason=reason), as_json)


@app.command()
def retry(
    job_id: JobId,
    index: Annotated[
        int | None, typer.Argument(metavar="[TASK]", min=0, help="Only this failed task.")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Queue a job's failed and cancelled tasks again."""
    _show(connect().jobs.retry(job_id, index, reason=reason), as_json)


@app.command()
def tasks(
    job_id: JobId,
    state: Annotated[
        TaskState | None,
        typer.Option(case_sensitive=False, help="Only those in this state. A failing task has retries left."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List a job's tasks, each with how its last attempt went."""
    jobs = connect().jobs
    found = list(jobs.tasks(job_id, state=state.value if state else None))
    if as_json:
        emit_json({"tasks": found})
    elif not found:
        say(f"No task has the state {state}.")
        _advise(jobs.get(job_id))
    else:
        table(
            ["task", "state", "attempts", "node", "ending", "last line"],
            [_task_row(task) for task in found],
        )


@app.command()
def fetch(
    job_id: JobId,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Each task's files go to DIR/INDEX/.")],
    as_json: AsJson = False,
) -> None:
    """Download the files that --output kept. Run it again to resume, or to get what has finished since."""
    jobs = connect().jobs
    job = jobs.get(job_id)
    with transfer("Downloaded") as progress:
        fetched = jobs.fetch(job.id, folder, progress=progress)
    if as_json:
        emit_json(fetched._asdict())
    else:
        there = fetched.tasks - fetched.downloaded
        already = f"; those of {there:,} were already there" if there else ""
        say(f"{counted(fetched.files, 'file')} of {counted(fetched.tasks, 'task')} in {folder}{already}.")
    if job.tasks.succeeded < job.count:
        note(f"Only tasks that succeeded have outputs: {counts(job)}.")
    if fetched.tasks < job.tasks.succeeded:
        note(f"{counted(job.tasks.succeeded - fetched.tasks, 'task')} left no file that matches an --output.")


@app.command()
def trace(job_id: JobId, index: Index, as_json: AsJson = False) -> None:
    """Tell one task's story: each attempt, where it ran, and how it ended."""
    task = connect().jobs.task(job_id, index)
    if as_json:
        emit_json(task)
        return
    say(f"Task {task.index}: ", _state(task.state), f"; {task.why}" if task.why else "")
    for name, value in task.parameters.items():
        say(f"  {name} = {value}")
    if task.attempts and task.attempts[0].number > 1:
        say(f"{counted(task.attempts[0].number - 1, 'earlier attempt')} no longer kept", style="dim")
    for attempt in task.attempts:
        _tell(attempt)


@app.command()
def logs(
    job_id: JobId,
    index: Index,
    attempt: Annotated[
        int | None, typer.Option(help="Which attempt to print. By default, the last that has a log.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--follow", "-f", help="Print output as it comes, until the task ends.")
    ] = False,
) -> None:
    """Print a task's output: with --follow as it runs, or afterwards for a job submitted with --keep-logs."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    for data in connect().jobs.logs(job_id, index, attempt=attempt, follow=live):
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.buffer.write(data)
        else:
            lines = without_terminal_codes(decoder.decode(data)).split("\n")
            sys.stdout.write("\n".join(map(plain, lines)))
        sys.stdout.flush()


def _task_row(task: TaskView) -> tuple[object, ...]:
    if not task.attempts:
        return task.index, _state(task.state), 0, "", "", ""
    latest = task.attempts[-1]
    # A running attempt has no output yet, so a task that is being retried shows how it last ended.
    ended = next((attempt for attempt in reversed(task.attempts) if attempt.ended_at), latest)
    line = ended.output.strip().rpartition("\n")[2][-100:] or ended.why or ""
    return task.index, _state(task.state), latest.number, latest.node, ended.exit_text or "", line


def _state(state: str) -> object:
    return styled(state, _STYLES.get(state, ""))


def _show(job: JobView, as_json: bool) -> None:
    if as_json:
        emit_json(job)
        return
    say(
        styled(job.name, "bold"),
        f" ({job.id}) in pool {job.pool}: ",
        _state(job.state),
    )
    if job.why:
        say(f"It is not running, because {job.why}.")
    say(f"Tasks: {counts(job)}")
    say(f"Attempts: {job.attempts.lost:,} lost, {job.attempts.failed:,} failed")
    say(
        f"Submitted {job.submitted_at}",
        f" by {job.submitted_by}" if job.submitted_by else "",
        f", finished {job.finished_at}" if job.finished_at else "",
    )
    if job.takes_nodes_down:
        named = ", ".join(map(str, job.takes_nodes_down))
        say(f"Stopped because nodes kept failing under them: tasks {named}", style="red")
    _advise(job)


def _advise(job: JobView) -> None:
    for entry in job.notes:
        say(entry.text, style="yellow")
        if entry.command:
            say(f"  {entry.help}")
            say("  Run: ", styled(entry.command, "bold"))


def _tell(attempt: AttemptView) -> None:
    span = (
        f"{attempt.started_at} to {attempt.ended_at}" if attempt.ended_at else f"since {attempt.started_at}"
    )
    why = f", {attempt.why}" if attempt.why else ""
    say(f"Attempt {attempt.number} on {attempt.node}, {span}: ", _state(attempt.outcome), why)
    if attempt.late_report:
        say(f"  Reported late ({attempt.late_report}), and not counted.", style="yellow")
    if attempt.exit_text:
        say(f"  {attempt.exit_text[0].upper()}{attempt.exit_text[1:]}")
    for line in attempt.output.splitlines():
        say(styled("  | ", "dim"), line)
