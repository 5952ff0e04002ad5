"""Jobs that follow another: they wait until it has succeeded, and are abandoned if it does not."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from fleetkeeper.common.errors import NotFound
from fleetkeeper.control.app import App
from fleetkeeper.jobs.rules.shards import JobWithShards, totals
from fleetkeeper.jobs.rules.spec import Job
from fleetkeeper.jobs.rules.tasks import State
from fleetkeeper.jobs.store.reading import get_job
from fleetkeeper.jobs.store.rows import Transaction

_OBSTACLES: dict[State | None, str] = {
    "failed": "failed",
    "cancelled": "was cancelled",
    None: "has been purged",
}


def obstacle(earlier_id: str, state: State | None) -> str | None:
    """Why a job cannot follow one that is in this state. None stands for a job that no longer exists."""
    return f"job {earlier_id}, which it follows, {_OBSTACLES[state]}" if state in _OBSTACLES else None


async def release(app: App, partition: str, jobs: Mapping[str, JobWithShards]) -> None:
    """Start or abandon each waiting job whose earlier job has finished."""
    states: dict[str, State | None] = {}
    # The oldest job goes first, so that a failure passes down a whole chain in one pass.
    for job in sorted((job for job, _ in jobs.values() if job.waiting), key=lambda job: job.submitted_at):
        if job.after is None or job.cancelled_at is not None:
            continue
        if job.after not in states:
            states[job.after] = await _state(app, job.after, jobs.get(job.after))
        if states[job.after] != "running":
            rows = Transaction(app, partition)
            await rows.run(partial(_stop_waiting, rows, job, obstacle(job.after, states[job.after])))


async def _state(app: App, job_id: str, cached: JobWithShards | None) -> State | None:
    """Return how the job ended, or `running` if it has not. The cache is trusted only to say the latter."""
    if cached and totals(*cached).finished_at is None:
        return "running"
    try:
        job = await get_job(app, job_id)
    except NotFound:
        return None
    return job.state if job.finished_at else "running"


async def _stop_waiting(rows: Transaction, seen: Job, abandoned: str | None) -> None:
    key, now = f"open|{seen.id}", rows.app.now()
    if await rows.get(key, Job) == seen:
        job = replace(seen, cancelled_at=now) if abandoned else replace(seen, waiting=False, released_at=now)
        rows.put(key, replace(job, abandoned=abandoned))
        rows.cache.saw_job(replace(job, abandoned=abandoned))
