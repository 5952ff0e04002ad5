"""One row per workflow job and pool, written by webhooks and polling alike.

A row moves forward from queued to running to done, so repeats and deliveries out of order change nothing.
Only an approval takes it back: GitHub announces such a job as queued, then waiting, then queued again.
Deliveries cannot be put in order, so the poll confirms each move between those two stages.
"""

from contextlib import suppress
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import MAX_TRANSACTION, Conflict, Write
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.rows import of_sources
from fleetkeeper.sources import rows
from fleetkeeper.sources.github.organization import Organization, folded
from fleetkeeper.sources.github.wire import WorkflowJob

DONE_KEPT_FOR = 1800.0
"""A delivery later than this revives its job, until the poll corrects it."""
_PREFIX = "github-job-"
_MAX_PURGED = 1000


class Stage(IntEnum):
    WAITING = -1
    """For an approval or a concurrency group. It needs no runner yet."""
    QUEUED = 0
    RUNNING = 1
    DONE = 2


_STAGES = {"queued": Stage.QUEUED, "in_progress": Stage.RUNNING, "completed": Stage.DONE}


class Job(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    id: int
    repository: str
    run_id: int
    attempt: int = 1
    public: bool = False
    """The job's repository is public."""
    stage: Stage
    labels: tuple[str, ...]
    name: str = ""
    runner_id: int | None = None
    runner_name: str = ""
    created_at: float
    """When it began to need a runner, so after any approval."""
    noted_at: float
    started_at: float | None = None
    completed_at: float | None = None
    unconfirmed: bool = False
    """A webhook moved it between queued and waiting, and the poll has not looked since."""

    @classmethod
    def of(cls, repository: str, job: WorkflowJob, now: float, *, public: bool) -> "Job":
        stage = _STAGES.get(job.status, Stage.WAITING)
        return cls(
            id=job.id,
            repository=repository.lower(),
            run_id=job.run_id,
            attempt=job.run_attempt,
            public=public,
            stage=stage,
            labels=folded(job.labels),
            name=(job.name or "")[:100],
            runner_id=(job.runner_id or None) if stage >= Stage.RUNNING else None,
            runner_name=(job.runner_name or "")[:100],
            created_at=min(now, job.created_at.timestamp()) if job.created_at else now,
            noted_at=now,
            started_at=min(now, job.started_at.timestamp()) if job.started_at else None,
            completed_at=min(now, job.completed_at.timestamp()) if job.completed_at else None,
        )


def after(old: Job | None, new: Job, polled: bool) -> Job | None:
    """What the row becomes, or None to leave it. A poll dates `new` by when it began to read."""
    if old is None:
        return None if polled and new.stage == Stage.DONE else new
    if max(old.stage, new.stage) > Stage.QUEUED:
        return new if old.stage < new.stage else None
    if polled and old.noted_at > new.noted_at:
        return None
    if old.stage != new.stage:
        return replace(new, created_at=new.noted_at, unconfirmed=not polled)
    confirmed = replace(old, repository=new.repository, public=new.public, unconfirmed=False)
    if polled and confirmed != old:
        return confirmed
    return None


class JobRows:
    def __init__(self, app: App, pool_name: str, organization: Organization) -> None:
        self._app, self._pool, self._organization = app, pool_name, organization

    async def record(self, job: Job, polled: bool = False) -> Job:
        """Returns what the row then holds."""
        app, address = self._app, rows.address(self._pool, f"{_PREFIX}{job.id}")
        stored = await storage.update_or_replace(
            app.tables, app.random, address, Job, lambda old: after(old, job, polled)
        )
        return stored or job

    async def drop(self, job: Job) -> None:
        """Delete the row, unless it has changed since `job` was read."""
        key = f"{_PREFIX}{job.id}"
        stored = await storage.load_or_blank(self._app.tables, *rows.address(self._pool, key), Job)
        if stored and stored.value == job:
            await self._delete([Write(key, None, stored.etag)])

    async def read(self) -> dict[int, Job]:
        """By id. On the way, drops rows that are damaged, long done or no longer this pool's."""
        jobs, expired = {}, []
        for row in await self._app.tables.query(*of_sources(self._pool), *storage.prefix(_PREFIX)):
            job = storage.opened_or_blank(row, Job).value
            if job is None or self._expired(job):
                expired.append(Write(row.key, None, row.etag))
            else:
                jobs[job.id] = job
        await self._delete(expired[:_MAX_PURGED])
        return jobs

    async def _delete(self, writes: list[Write]) -> None:
        for start in range(0, len(writes), MAX_TRANSACTION):
            with suppress(Conflict):
                batch = writes[start : start + MAX_TRANSACTION]
                await self._app.tables.write(*of_sources(self._pool), batch)

    def _expired(self, job: Job) -> bool:
        if job.stage == Stage.DONE:
            return self._app.now() - job.noted_at > DONE_KEPT_FOR
        return self._pool not in self._organization.recorders(job.repository, job.labels)
