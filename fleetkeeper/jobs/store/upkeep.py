"""What a pass does for jobs before it asks for demand: requeue lost attempts, and file finished jobs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.core.cloud import Size
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState
from fleetkeeper.jobs.rules.losses import is_only_silent
from fleetkeeper.jobs.rules.shards import JobWithShards, Shard, new_shards, totals
from fleetkeeper.jobs.rules.spec import MAX_OPEN_JOBS, Job
from fleetkeeper.jobs.rules.supply import SAMPLED_NODES, PoolSummary
from fleetkeeper.jobs.rules.tasks import node_mark
from fleetkeeper.jobs.store import changes, following, requeue, troubles
from fleetkeeper.jobs.store.assignments import NodeAssignments
from fleetkeeper.jobs.store.cache import JobCache
from fleetkeeper.jobs.store.rows import NODE, Done, Resting, Transaction, shard_key
from fleetkeeper.jobs.store.sizes import SUMMARY, SizeCache

_TIME_LIMIT = 10.0
"""Seconds that one step of upkeep may take from a pass. The next pass does the rest."""


async def upkeep(app: App, pool_name: str, pool: Pool, nodes: Sequence[Node]) -> None:
    partition, sets = pool_name.lower(), await SizeCache.of(app, pool_name).sets(app, pool, fresh=True)
    await requeue.requeue_lost(app, pool_name, pool, nodes, sets)
    await troubles.delete_expired(app, partition, nodes)
    unfinished = await _advance_jobs(app, partition)
    await _summarise(app, partition, _sample_nodes(pool, nodes, sets), full=unfinished >= MAX_OPEN_JOBS)


async def finish_leftover_jobs(app: App, partition: str, pool: Pool | None) -> None:
    """Let the last attempts and jobs end in a pool that no longer takes jobs, and so gets no upkeep.

    Attempts on a node that still reports tasks are left to finish, and those on a silent node are awaited.
    """
    nodes = await list_nodes(app, partition) if pool else []
    working = {node.id for node in nodes if node.report and node.report.load.job and not node.work_is_lost}
    silent = {node.id: node for node in nodes if is_only_silent(node)}
    for row in await app.tables.query(storage.JOBS, partition, *storage.prefix(NODE)):
        vm_id = row.key.removeprefix(NODE)
        if vm_id in silent:
            awaited = requeue.still_awaited(
                silent[vm_id], storage.decode(row.text, NodeAssignments), app.now()
            )
            await requeue.vacate(app, partition, row, "silent", awaited)
        elif vm_id not in working:
            await requeue.vacate(app, partition, row, "removed")
    await troubles.delete_expired(app, partition, [])
    await _advance_jobs(app, partition)


async def _advance_jobs(app: App, partition: str) -> int:
    """Release the jobs whose wait is over, file the finished ones, and return how many are unfinished."""
    jobs = await JobCache.of(app, partition).jobs(app, fresh=True)
    await following.release(app, partition, jobs)
    finished = [each for each in jobs.values() if totals(*each).finished_at is not None]
    unfinished = len(jobs) - len(finished)
    await _move_all_to_done(app, partition, finished)
    await changes.prune(app, partition, app.now() + _TIME_LIMIT)
    return unfinished


def _sample_nodes(
    pool: Pool, nodes: Sequence[Node], sets: Mapping[str, SetState]
) -> tuple[tuple[int, Size], ...]:
    """The oldest nodes of each size that are open or booting, so that the choice seldom changes."""
    marks: defaultdict[Size, list[int]] = defaultdict(list)
    entries = {entry.ref.key: entry for entry in pool.scale_sets}
    for node in sorted(nodes, key=lambda node: (node.born_at, node.id)):
        if node.phase in ("ready", "booting") and node.set_key in entries and node.set_key in sets:
            marks[sets[node.set_key].size_of(entries[node.set_key], node.vm)].append(node_mark(node.id))
    return tuple((mark, size) for size, each in marks.items() for mark in each[:SAMPLED_NODES])


async def _summarise(app: App, partition: str, sampled: tuple[tuple[int, Size], ...], *, full: bool) -> None:
    def renewed(stored: PoolSummary | None) -> PoolSummary:
        old = stored or PoolSummary()
        gone = {size for _, size in old.nodes if not size.gpus} - {size for _, size in sampled}
        return PoolSummary(
            nodes=sampled, cpu_nodes_lost_at=app.now() if gone else old.cpu_nodes_lost_at, full=full
        )

    summary = await storage.update(
        app.tables, app.random, (storage.JOBS, partition, SUMMARY), PoolSummary, renewed
    )
    SizeCache.of(app, partition).saw_summary(summary or PoolSummary(), app.now())


async def _move_all_to_done(app: App, partition: str, jobs: Iterable[JobWithShards]) -> None:
    deadline = app.now() + _TIME_LIMIT
    for job, _ in jobs:
        if app.now() < deadline:
            rows = Transaction(app, partition)
            await rows.run(partial(_move_to_done, rows, job.id))


async def _move_to_done(rows: Transaction, job_id: str) -> None:
    """Deleting each shard by its ETag proves that none has started a task since it was read."""
    await rows.read_all(f"open|{job_id}|", Shard)
    job = await rows.get(f"open|{job_id}", Job)
    if job is None:
        return
    shards = new_shards(job)
    stored = range(len(shards) if job.split else 0)
    for number in stored:
        shard = await rows.get(shard_key(job_id, number), Shard)
        if shard is None:
            return
        shards[number] = shard.in_round(job.round)
        rows.cache.saw_shard(job_id, number, shard)
    final = totals(job, shards)
    if final.finished_at is None:
        return
    for key in (f"open|{job_id}", *(shard_key(job_id, number) for number in stored)):
        rows.put(key, None)
    rows.put(f"done|{job_id}", Done(replace(job, split=True), final))
    rows.put(f"rest|{job_id}", Resting([shard.for_finished_job() for shard in shards]))
