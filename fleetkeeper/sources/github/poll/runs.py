"""Reads a run's jobs into the rows of the pools that they belong to."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from fleetkeeper.control.app import App
from fleetkeeper.sources.github.api import GitHubApi, RepositoryUnreadable
from fleetkeeper.sources.github.assignments import NodeAssignments
from fleetkeeper.sources.github.jobs import Job, JobRows, Stage, after
from fleetkeeper.sources.github.organization import Organization
from fleetkeeper.sources.github.poll.state import RunState
from fleetkeeper.sources.github.runners import RunnerListing
from fleetkeeper.sources.github.wire import seconds

LISTED_WITHIN = 120.0
"""A webhook can be ahead of the API. A job still unlisted after this long has been deleted or superseded."""
_SETTLES_WITHIN = 15.0
"""The jobs that a run's start or a job's end releases take a moment to appear."""
_MAX_UNFINISHED_KEPT = 50

RunKey = tuple[str, int]


class RunReader:
    def __init__(self, app: App, organization: Organization, pools: Collection[str]) -> None:
        self._app, self._organization = app, organization
        self._rows = {pool: JobRows(app, pool, organization) for pool in pools}
        self._jobs: dict[str, dict[int, Job]] = {}
        self.unfinished: dict[RunKey, list[tuple[str, Job]]] = {}
        """The rows of each run that were not done when the round began, with their pools."""
        self.changed_pools: set[str] = set()

    async def load(self) -> None:
        for pool, rows in self._rows.items():
            self._jobs[pool] = await rows.read()
            for job in self._jobs[pool].values():
                if job.stage != Stage.DONE:
                    self.unfinished.setdefault((job.repository, job.run_id), []).append((pool, job))

    async def still_running(self, listing: RunnerListing) -> set[int]:
        """The jobs whose one-job runner was busy in the listing, which proves that they had not ended."""
        one_job: set[int | None] = set()
        for pool in self._rows:
            one_job |= {a.runner_id for a in (await NodeAssignments(self._app, pool).read_all()).values()}
        busy = one_job & {runner.id for runner in listing.runners if runner.busy}
        return {job.id for rows in self.unfinished.values() for _, job in rows if job.runner_id in busy}

    async def read(self, api: GitHubApi, key: RunKey, state: RunState, public: bool | None) -> bool:
        """Update the run's rows and `state`, and return whether the run may still need a runner.

        `public` says whether the repository is. Where the poll does not know yet, webhooks have said so.
        """
        now, rows = self._app.now(), self.unfinished.get(key, [])
        if public is None:
            public = any(job.public for _, job in rows)
        # An unchanged list can still correct a row that a late or repeated webhook has written since.
        doubted = any(job.unconfirmed or job.noted_at > state.checked_at for _, job in rows)
        try:
            listed, etag = await api.jobs(*key, "" if doubted else state.etag)
        except RepositoryUnreadable as error:
            if not error.gone:
                raise
            await self._drop_missing(rows, now, at_once=error.moved)
            state.checked_at, state.etag, state.unfinished = now, "", ()
            return any(now - job.noted_at <= LISTED_WITHIN for _, job in rows) and not error.moved
        state.checked_at = now
        if listed is None:
            return True
        for pool, job in self._news(Job.of(key[0], each, now, public=public) for each in listed):
            self._jobs[pool][job.id] = await self._rows[pool].record(job, polled=True)
            self.changed_pools.add(pool)
        ids = {job.id for job in listed}
        missing = [(pool, job) for pool, job in rows if job.id not in ids]
        await self._drop_missing(missing, now)
        unfinished = tuple(job.id for job in listed if job.status != "completed")
        last_change = max((seconds(job.completed_at or job.created_at) for job in listed), default=now)
        settled = now - last_change >= _SETTLES_WITHIN and not missing
        state.etag = etag if not missing and (unfinished or not listed) else ""
        state.unfinished = unfinished if settled and len(unfinished) <= _MAX_UNFINISHED_KEPT else ()
        return bool(unfinished) or not settled

    def _news(self, listed: Iterable[Job]) -> Iterator[tuple[str, Job]]:
        for job in listed:
            for pool in self._organization.recorders(job.repository, job.labels):
                known: Mapping[int, Job] | None = self._jobs.get(pool)
                if known is not None and after(known.get(job.id), job, polled=True):
                    yield pool, job

    async def _drop_missing(self, rows: list[tuple[str, Job]], now: float, at_once: bool = False) -> None:
        """They are deleted rather than marked done: a renamed repository lists them under its new name."""
        for pool, job in rows:
            if at_once or now - job.noted_at > LISTED_WITHIN:
                await self._rows[pool].drop(job)
                if self._jobs[pool].get(job.id) == job:
                    del self._jobs[pool][job.id]
                self.changed_pools.add(pool)
