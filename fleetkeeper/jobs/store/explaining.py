"""Adds to jobs' views what only their pools' status knows: why a job that may start has no node."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.status import status
from fleetkeeper.jobs.rules.advice import why_queued
from fleetkeeper.jobs.rules.views import JobView


async def explained(app: App, jobs: Sequence[JobView]) -> list[JobView]:
    if not any(map(_waits_for_node, jobs)):
        return list(jobs)
    pools = (await status(app)).pools
    return [
        replace(job, why=why_queued(job.pool, pools.get(job.pool))) if _waits_for_node(job) else job
        for job in jobs
    ]


def _waits_for_node(job: JobView) -> bool:
    """A task that has just failed waits for its retry's delay, and not for a node."""
    return job.why is None and job.tasks.running == 0 and job.tasks.queued > job.failing
