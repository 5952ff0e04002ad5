"""Adds to jobs' views what only their pools' status knows: why a job that may start has no node."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.common.errors import NotFound
from fleetkeeper.control.app import App
from fleetkeeper.control.status import pool_status
from fleetkeeper.core.status import PoolStatus
from fleetkeeper.jobs.rules.advice import why_queued
from fleetkeeper.jobs.rules.views import JobView


async def explained(app: App, jobs: Sequence[JobView]) -> list[JobView]:
    waiting_in = sorted({job.pool for job in jobs if _waits_for_node(job)})
    reasons = {pool: why_queued(pool, await _status(app, pool)) for pool in waiting_in}
    return [replace(job, why=reasons[job.pool]) if _waits_for_node(job) else job for job in jobs]


async def _status(app: App, pool: str) -> PoolStatus | None:
    try:
        return await pool_status(app, pool)
    except NotFound:
        return None


def _waits_for_node(job: JobView) -> bool:
    """A task that has just failed waits for its retry's delay, and not for a node."""
    return job.why is None and job.tasks.running == 0 and job.tasks.queued > job.failing
