"""Progress on the screen: of a job to its end, with an estimate, and of its files."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, DownloadColumn, Progress, ProgressColumn, TextColumn

from fleetkeeper.cli.output import console, note
from fleetkeeper.client.jobs import Jobs
from fleetkeeper.common.durations import format_duration
from fleetkeeper.jobs.rules.views import JobView

_NOTE_EVERY = 3.0
_WINDOW = 900.0
"""The estimate follows the pace of the last so many seconds."""


class Pace:
    def __init__(self) -> None:
        self._seen: deque[tuple[float, int]] = deque()

    def seconds_left(self, now: float, left: int) -> float | None:
        """None until the count of tasks left has been seen to fall."""
        self._seen.append((now, left))
        while len(self._seen) > 2 and now - self._seen[0][0] > _WINDOW and self._seen[1][1] > left:
            self._seen.popleft()
        then, left_then = self._seen[0]
        return left * (now - then) / (left_then - left) if left_then > left else None


def counts(job: JobView) -> str:
    tasks = job.tasks
    others = {
        "running": tasks.running,
        "queued": tasks.queued,
        "failed": tasks.failed,
        "cancelled": tasks.cancelled,
    }
    parts = [f"{tasks.succeeded:,} of {job.count:,} succeeded"]
    text = ", ".join(parts + [f"{count:,} {state}" for state, count in others.items() if count])
    return (
        f"{text} ({job.failing:,} failing, with retries left)"
        if job.failing and not job.finished_at
        else text
    )


def follow(jobs: Jobs, job_id: str) -> JobView:
    """The job once it has finished. An outage of the app is waited out, as the job itself does."""
    job, pace, shown = jobs.get(job_id), Pace(), ""
    with _progress(TextColumn("{task.description}", markup=False)) as progress:
        bar = progress.add_task("", total=job.count)
        for view in jobs.watch(job.id):
            job = view or job
            if job.finished_at:
                break
            left = job.tasks.queued + job.tasks.running
            seconds = pace.seconds_left(time.monotonic(), left)
            news = (
                "; ".join(filter(None, [counts(job), job.why]))
                if view
                else "The app is not answering; still trying."
            )
            line = news + (f"; about {format_duration(seconds)} left" if view and seconds else "")
            progress.update(bar, completed=job.count - left, description=line)
            if progress.disable and shown != (shown := news):
                note(line)
    return job


@contextmanager
def transfer(verb: str) -> Iterator[Callable[[int, int], None]]:
    """Shows bytes as they move: in a bar, or as a line every few seconds where there is no terminal."""
    with _progress(DownloadColumn(binary_units=True)) as progress:
        bar, noted_at = progress.add_task("", total=None, visible=False), time.monotonic()

        def moved(done: int, total: int) -> None:
            nonlocal noted_at
            progress.update(bar, completed=done, total=total, visible=True)
            if progress.disable and time.monotonic() - noted_at > _NOTE_EVERY:
                noted_at = time.monotonic()
                note(f"{verb} {done / 2**20:,.0f} of {total / 2**20:,.0f} MiB")

        yield moved


def _progress(column: ProgressColumn) -> Progress:
    screen = console(stderr=True)
    return Progress(BarColumn(), column, console=screen, transient=True, disable=not screen.is_terminal)
