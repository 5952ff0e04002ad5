"""Batch jobs. Wherever a path says `{job}`, an id or a name that only one job has will do."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from fleetkeeper.agent.bundle import PART_BYTES
from fleetkeeper.api.route import Call, Number, Routes
from fleetkeeper.common.errors import Forbidden, Refused
from fleetkeeper.jobs.rules.spec import MAX_TASKS, Submission
from fleetkeeper.jobs.rules.tasks import AttemptId
from fleetkeeper.jobs.rules.views import JobList, JobView, Submitted, TaskFilter, TaskPage, TaskView
from fleetkeeper.jobs.store import files, logs, reading, steer, submit
from fleetkeeper.jobs.store.explaining import explained
from fleetkeeper.jobs.store.parameters import Page
from fleetkeeper.jobs.store.rows import locate

_MAX_BODY = 16 * 2**20

Limit = Annotated[int, Meta(ge=1, le=1000)]
Search = Annotated[str, Meta(max_length=200)]
Index = Annotated[int, Meta(ge=0, le=MAX_TASKS)]

routes = Routes()


async def _visible(call: Call, job: str) -> str:
    """The job's id, if it is in a pool that the caller may see."""
    job_id = await reading.resolve(call.app, job, call.caller.covers)
    call.caller.require_pool(locate(job_id)[0])
    return job_id


async def _owned(call: Call, job: str) -> str:
    """The job's id, if the caller may change it."""
    job_id = await _visible(call, job)
    if not call.caller.has("operator") and await reading.owner_of(call.app, job_id) != call.caller.id:
        raise Forbidden(
            f"{call.caller.name} did not submit job {job_id}; changing it needs the role operator."
        )
    return job_id


@routes.add("POST", "jobs", "submitter", limit=_MAX_BODY, checks_pools=True)
async def submit_job(call: Call, body: Submission) -> Submitted:
    """Submit a job."""
    call.caller.require_pool(body.pool.strip())
    if key := call.headers.get("idempotency-key", "").strip():
        if body.idempotency_key not in (None, key):
            raise Refused("The Idempotency-Key header and idempotency_key differ; give one of them.")
        body = replace(body, idempotency_key=key)
    if body.after is not None:
        body = replace(body, after=await _visible(call, body.after))
    job_id = await submit.submit(call.app, body, call.caller)
    pool, _ = (await call.app.fleet.read(max_age=60)).find(body.pool.strip())
    await call.record(pool, "submit", f"Submitted job {job_id}.")
    return Submitted(job_id)


@routes.add(
    "PUT", "jobs/{job}/parameters/{page}", "submitter", limit=_MAX_BODY, checks_pools=True, audited=False
)
async def put_job_parameters(call: Call, job: str, page: Number, body: Page) -> None:
    """Send 1,000 rows of a job's parameters."""
    await submit.put_parameters(call.app, await _owned(call, job), page, body.rows)


@routes.add(
    "PUT", "jobs/{job}/workdir/{part}", "submitter", limit=PART_BYTES, checks_pools=True, audited=False
)
async def put_job_workdir(call: Call, job: str, part: Number, body: bytes) -> None:
    """Send 4 MiB of a job's workdir."""
    await submit.put_workdir(call.app, await _owned(call, job), part, body)


@routes.add("GET", "jobs", "reader", checks_pools=True)
async def list_jobs(
    call: Call, *, pool: str | None = None, name: str | None = None, search: Search = "", limit: Limit = 100
) -> JobList:
    """List jobs: the unfinished, then the newest. `search` finds words in a job's name or id."""
    pool = (pool or "").strip() or None
    if pool:
        call.caller.require_pool(pool)
    found = await reading.list_jobs(
        call.app, pool, limit, name=name, search=search, visible=call.caller.covers
    )
    return JobList(await explained(call.app, found.jobs))


@routes.add("GET", "jobs/{job}", "reader", checks_pools=True)
async def get_job(call: Call, job: str) -> JobView:
    """A job's state and counts."""
    view = await reading.get_job(call.app, await _visible(call, job))
    return (await explained(call.app, [view]))[0]


@routes.add("POST", "jobs/{job}/cancel", "submitter", checks_pools=True)
async def cancel_job(call: Call, job: str) -> JobView:
    """Start no more of a job's tasks, and stop those that run."""
    view = await steer.cancel(call.app, await _owned(call, job))
    await call.record(view.pool, "cancel", f"Cancelled job {view.id}.")
    return view


@routes.add("POST", "jobs/{job}/retry", "submitter", checks_pools=True)
async def retry_job(call: Call, job: str) -> JobView:
    """Queue a job's failed and cancelled tasks again."""
    view = await steer.retry(call.app, await _owned(call, job))
    await call.record(view.pool, "retry", f"Retried job {view.id}.")
    return view


@routes.add("GET", "jobs/{job}/tasks", "reader", checks_pools=True)
async def list_tasks(
    call: Call, job: str, *, start: Index = 0, limit: Limit = 100, state: TaskFilter | None = None
) -> TaskPage:
    """A page of a job's tasks with their attempts; go on from `next` until it is null."""
    return await reading.list_tasks(call.app, await _visible(call, job), start, limit, state)


@routes.add("GET", "jobs/{job}/tasks/{index}", "reader", checks_pools=True)
async def get_task(call: Call, job: str, index: Number) -> TaskView:
    """One task with its attempts."""
    return await reading.get_task(call.app, await _visible(call, job), index)


@routes.add("POST", "jobs/{job}/tasks/{index}/retry", "submitter", checks_pools=True)
async def retry_task(call: Call, job: str, index: Index) -> JobView:
    """Queue one failed task again."""
    view = await steer.retry_task(call.app, await _owned(call, job), index)
    await call.record(view.pool, "retry", f"Retried task {index} of job {view.id}.")
    return view


@routes.add("POST", "jobs/{job}/tasks/{index}/follow", "reader", checks_pools=True, audited=False)
async def follow_task(call: Call, job: str, index: Index) -> TaskView:
    """Have a running task's log uploaded as it grows, for the next minute or two."""
    return await logs.follow(call.app, await _visible(call, job), index)


@routes.add("GET", "jobs/{job}/tasks/{index}/logs/{attempt}/{part}", "reader", checks_pools=True)
async def get_task_log(
    call: Call, job: str, index: Number, attempt: Number, part: Number, *, offset: Number = 0
) -> bytes:
    """One 4 MiB part of an attempt's log, from `offset` within that part."""
    return (await logs.get_log(call.app, AttemptId(await _visible(call, job), index, attempt), part))[offset:]


@routes.add("GET", "jobs/{job}/tasks/{index}/outputs/{part}", "reader", checks_pools=True)
async def get_task_outputs(call: Call, job: str, index: Index, part: Number) -> bytes:
    """One 4 MiB part of the gzipped tar file that holds a task's outputs."""
    return await files.get_outputs(call.app, await _visible(call, job), index, part)
