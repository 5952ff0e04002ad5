"""Reading jobs and tasks. A job's counts come from its shards, never from its tasks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import chain, islice

from fleetkeeper.common.errors import NotFound
from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.store import storage
from fleetkeeper.jobs.rules.ids import is_job_id
from fleetkeeper.jobs.rules.shards import JobWithShards, Shard, shard_of, totals
from fleetkeeper.jobs.rules.spec import Job, Program
from fleetkeeper.jobs.rules.tasks import Task
from fleetkeeper.jobs.rules.views import JobList, JobView, TaskFilter, TaskPage, TaskView, job_view, task_view
from fleetkeeper.jobs.store.cache import JobCache, open_jobs
from fleetkeeper.jobs.store.parameters import Parameters
from fleetkeeper.jobs.store.rows import (
    Done,
    Draft,
    Resting,
    Transaction,
    locate,
    no_such_job,
    pages,
    pools_with_jobs,
    task_key,
)

_PARALLEL_READS = 25
_ROWS_A_SEARCH_PAGE = 1000
"""Table storage returns at most this many rows for one request."""
_KNOWN_TO_SHARDS: dict[TaskFilter | None, Callable[[Shard], list[int]]] = {
    "failed": Shard.failed_tasks,
    "failing": Shard.failing_tasks,
}

Visible = Callable[[str], bool]
"""Whether the caller may see a pool."""


async def resolve(app: App, job: str, visible: Visible) -> str:
    """The id of the job that has this id or name."""
    if is_job_id(job):
        return locate(job)[1]
    return (await list_jobs(app, name=job, visible=visible)).the_one(job).id


async def get_job(app: App, job_id: str) -> JobView:
    job, shards = await find(app, job_id)
    partition = locate(job_id)[0]
    return job_view((await _pool_names(app)).get(partition, partition), job, totals(job, shards))


async def owner_of(app: App, job_id: str) -> str:
    draft = await Transaction(app, locate(job_id)[0]).get(f"draft|{job_id}", Draft)
    return (draft or await find(app, job_id)).job.owner


async def list_jobs(
    app: App,
    pool: str | None = None,
    limit: int = 100,
    *,
    name: str | None = None,
    search: str = "",
    visible: Visible = bool,
) -> JobList:
    """Unfinished jobs first, then the newest. Letter case does not matter in `name` or `search`.

    `name` is a job's whole name. Each word of `search` must occur in the job's name or id.
    """
    pool_names, partitions = await _pool_names(app), await pools_with_jobs(app)
    if pool is not None:
        wanted = pool.lower() if pool.lower() in partitions else (await app.fleet.read()).find(pool)[0]
        partitions = [wanted.lower()]

    words = search.casefold().split()

    def matches(job: Job) -> bool:
        has_name = name is None or job.name.casefold() == name.strip().casefold()
        return has_name and all(word in f"{job.name.casefold()} {job.id}" for word in words)

    # Without a filter every row is wanted. With one, any number of rows may have to be looked at.
    page_size = limit if name is None and not words else _ROWS_A_SEARCH_PAGE

    async def views_in(partition: str) -> list[JobView]:
        views: dict[str, JobView] = {}
        pool_name = pool_names.get(partition, partition)
        for job, shards in (await JobCache.of(app, partition).jobs(app, fresh=True)).values():
            if matches(job):
                views[job.id] = job_view(pool_name, job, totals(job, shards))
        async for done in _finished(app, partition, matches, limit, page_size):
            views[done.job.id] = job_view(pool_name, done.job, done.totals)
        return list(views.values())

    found = chain.from_iterable(await together(map(views_in, filter(visible, partitions))))
    ordered = sorted(found, key=lambda v: (v.finished_at is None, v.submitted_at), reverse=True)
    return JobList(ordered[:limit])


async def _finished(
    app: App, partition: str, matches: Callable[[Job], bool], limit: int, page_size: int
) -> AsyncIterator[Done]:
    async for page in pages(app, partition, "done|", page_size):
        for row in page:
            if matches((done := storage.decode(row.text, Done)).job):
                yield done
                if (limit := limit - 1) == 0:
                    return


async def list_tasks(
    app: App, job_id: str, start: int, limit: int, state: TaskFilter | None = None
) -> TaskPage:
    """Shards know the failed and failing tasks. For other states, `limit` tasks are read and filtered."""
    job, shards = await find(app, job_id)
    if start >= job.count:
        raise NotFound(f"Job {job.id} has no task {start}; its tasks are numbered 0 to {job.count - 1}.")
    program = await Transaction(app, locate(job_id)[0]).get(f"program|{job.id}", Program)
    if program is None:
        raise no_such_job(job_id)
    wanted: Sequence[int] = range(start, min(start + limit + 1, job.count))
    if state in _KNOWN_TO_SHARDS:
        indexes = (index for shard in shards for index in _KNOWN_TO_SHARDS[state](shard) if index >= start)
        wanted = list(islice(indexes, limit + 1))
    tasks, values = await read_tasks(app, job.id, wanted[:limit]), Parameters(app)
    views = [
        task_view(job, shards[shard_of(job, index)], index, task, await values.of(job.id, program, index))
        for index, task in tasks.items()
    ]
    matching = [view for view in views if state in (None, "failing", view.state)]
    return TaskPage(matching, wanted[limit] if wanted[limit:] else None)


async def get_task(app: App, job_id: str, index: int) -> TaskView:
    return (await list_tasks(app, job_id, index, 1)).tasks[0]


async def read_tasks(app: App, job_id: str, indexes: Sequence[int]) -> dict[int, Task]:
    """`indexes` must be sorted. Neighbours are read in one query, and scattered tasks one by one."""
    partition, keys = locate(job_id)[0], [task_key(job_id, index) for index in indexes]
    if keys and indexes[-1] - indexes[0] < 2 * len(indexes):
        rows = await app.tables.query(storage.JOBS, partition, keys[0], task_key(job_id, indexes[-1] + 1))
    else:
        rows = []
        for first in range(0, len(keys), _PARALLEL_READS):
            reads = (
                app.tables.get(storage.JOBS, partition, key) for key in keys[first : first + _PARALLEL_READS]
            )
            rows += filter(None, await asyncio.gather(*reads))
    texts = {row.key: row.text for row in rows}
    return {
        index: storage.decode(texts[key], Task) if key in texts else Task()
        for index, key in zip(indexes, keys, strict=True)
    }


async def find(app: App, job_id: str) -> JobWithShards:
    partition, job_id = locate(job_id)
    # The search runs twice, because a job may move between open and done during it.
    for _ in range(2):
        found = await app.tables.query(storage.JOBS, partition, *storage.prefix(f"open|{job_id}"))
        if sharded := open_jobs(found).get(job_id):
            return sharded
        rows = Transaction(app, partition)
        done, resting = await rows.get(f"done|{job_id}", Done), await rows.get(f"rest|{job_id}", Resting)
        if done and resting:
            return JobWithShards(done.job, resting.shards)
    raise no_such_job(job_id)


async def _pool_names(app: App) -> dict[str, str]:
    """Pools' names as configured, by partition."""
    return {name.lower(): name for name in (await app.fleet.read(max_age=60)).pools}
