"""A run as one HTML file: the dashboard, with a slider over what it would have shown at each moment."""

from collections.abc import Mapping, Sequence

import msgspec

from fleetkeeper.common.durations import format_time
from fleetkeeper.control.app import App
from fleetkeeper.control.marks import marks_of
from fleetkeeper.control.operator import views
from fleetkeeper.control.operator.models import models
from fleetkeeper.control.status import status
from fleetkeeper.control.store import history
from fleetkeeper.core.status import Mark, PoolStatus, Sample
from fleetkeeper.dashboard.page import report_page
from fleetkeeper.jobs.rules.views import JobView, TaskFilter, TaskPage
from fleetkeeper.jobs.store.explaining import explained
from fleetkeeper.jobs.store.reading import list_jobs, list_tasks

MOST_FRAMES = 120
DECISIONS = 300
JOBS = 100
FAILED_TASKS = 20


class Check(msgspec.Struct, frozen=True):
    text: str
    held: bool
    after: float
    """The seconds from the start of the run at which it was judged, or broke."""


def render_report(title: str, summary: str, recordings: Sequence[bytes]) -> str:
    """The page, from what `Recorder.finish` gave for each case."""
    report = {"title": title, "summary": summary, "cases": [msgspec.Raw(each) for each in recordings]}
    return report_page(msgspec.json.encode(report)).html


class Recorder:
    """Reads what the live dashboard reads, and writes nothing. The run starts when the recorder is made."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._started_at = app.now()
        self._frames: list[msgspec.Raw] = []
        self._samples: dict[str, dict[int, Sample]] = {}
        self._queue_unknown_at: dict[str, set[int]] = {}
        """By pool and moment. The app keeps only its last few hours, and a report shows the whole run."""
        self._captures = 0
        self._stride = 1
        self._marks: dict[str, list[Mark]] = {}
        self._marked_until = 0.0

    async def capture(self) -> None:
        """Record this moment. A long run keeps evenly spaced frames, and always its first and last."""
        frame = await self._frame()
        await self._collect_marks()
        await self._collect_samples()
        if self._frames and (self._captures - 1) % self._stride:
            self._frames.pop()
        if len(self._frames) == MOST_FRAMES:
            self._frames, self._stride = self._frames[::2], self._stride * 2
        self._frames.append(frame)
        self._captures += 1

    def finish(self, name: str, checks: Sequence[Check], events: Mapping[str, Sequence[Mark]]) -> bytes:
        """The recording as JSON, after at least one capture. `events` are further marks, by pool."""
        recording = {
            "name": name,
            "started_at": format_time(self._started_at),
            "checks": checks,
            "frames": self._frames,
            "marks": {pool: [*events.get(pool, ()), *marks] for pool, marks in self._marks.items()},
            "samples": {pool: list(samples.values()) for pool, samples in self._samples.items()},
            "queue_unknown_at": {pool: sorted(times) for pool, times in self._queue_unknown_at.items()},
        }
        return msgspec.json.encode(recording)

    async def _collect_samples(self) -> None:
        for name in (await self._app.fleet.read()).pools:
            recent = await views.samples(self._app, name)
            self._queue_unknown_at.setdefault(name, set()).update(recent.queue_unknown_at)
            self._samples.setdefault(name, {}).update((sample.at, sample) for sample in recent.samples)

    async def _collect_marks(self) -> None:
        """They are kept for the whole run, whichever frames are dropped. The last minute is read again."""
        start, self._marked_until = self._marked_until, self._app.now() // 60 * 60
        for name in (await self._app.fleet.read()).pools:
            earlier = [mark for mark in self._marks.get(name, []) if mark.at < format_time(start)]
            self._marks[name] = earlier + marks_of(await history.since(self._app, name, start))

    async def _frame(self) -> msgspec.Raw:
        fleet = await status(self._app)
        pools = {name: await self._detail(name, pool) for name, pool in fleet.pools.items()}
        jobs = await explained(self._app, (await list_jobs(self._app, limit=JOBS)).jobs)
        tasks = {job.id: await self._troubled_tasks(job) for job in jobs}
        frame = {"status": fleet, "pools": pools, "jobs": jobs, "tasks": tasks}
        return msgspec.Raw(msgspec.json.encode(frame))

    async def _troubled_tasks(self, job: JobView) -> dict[TaskFilter, TaskPage]:
        counts: dict[TaskFilter, int] = {"failed": job.tasks.failed, "failing": job.failing}
        return {
            state: await list_tasks(self._app, job.id, 0, FAILED_TASKS, state)
            for state, count in counts.items()
            if count
        }

    async def _detail(self, name: str, pool: PoolStatus) -> dict[str, object]:
        app = self._app
        changing = [label for label, each in pool.scale_sets.items() if each.stale or each.halted]
        return {
            "nodes": (await views.nodes(app, name)).nodes,
            "decisions": (await views.history(app, name, DECISIONS)).decisions,
            "models": [(label, (await models(app, name, label)).models) for label in changing],
        }
