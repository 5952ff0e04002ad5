"""What a pass does for jobs before it asks for demand: requeue lost attempts, and put finished jobs away."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Row
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.control.wake import wake
from fleetkeeper.core.config import Pool
from fleetkeeper.core.model.cloud import Size
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.model.sets import SetState
from fleetkeeper.jobs.rules.losses import loss
from fleetkeeper.jobs.rules.shards import Shard, Sharded, new_shards, totals
from fleetkeeper.jobs.rules.spec import MAX_OPEN_JOBS, Job
from fleetkeeper.jobs.rules.supply import SAMPLED_NODES, PoolSummary
from fleetkeeper.jobs.rules.tasks import Cause, node_mark
from fleetkeeper.jobs.store import changes, following, troubles
from fleetkeeper.jobs.store.assignments import NodeAssignments, NodeTransaction
from fleetkeeper.jobs.store.cache import JobCache
from fleetkeeper.jobs.store.rows import NODE, Done, Resting, Transaction, shard_key
from fleetkeeper.jobs.store.sizes import SUMMARY, SizeCache

_BUDGET = 10.0
"""Seconds that one chore may take from a pass. The next pass does the rest."""


async def upkeep(app: App, pool_name: str, pool: Pool, nodes: Sequence[Node]) -> None:
    partition, sets = pool_name.lower(), await SizeCache.of(app, pool_name).sets(app, pool, fresh=True)
    await _requeue_lost(app, pool_name, pool, nodes, sets)
    await troubles.forget_past(app, partition, nodes)
    unfinished = await _tidy(app, partition)
    await _summarise(app, partition, _takers(pool, nodes, sets), full=unfinished >= MAX_OPEN_JOBS)


async def wind_up(app: App, partition: str, pool: Pool | None) -> None:
    """For a pool that no longer takes jobs, and so has no upkeep: let its last attempts and jobs end.

    Attempts on a node that still reports tasks are left to finish.
    """
    nodes = await list_nodes(app, partition) if pool else []
    working = {node.id for node in nodes if node.report and node.report.load.job and not node.work_is_lost}
    for row in await app.tables.query(storage.JOBS, partition, *storage.prefix(NODE)):
        if row.key.removeprefix(NODE) not in working:
            await _vacate(app, partition, row, "removed")
    await troubles.forget_past(app, partition, [])
    await _tidy(app, partition)


async def _tidy(app: App, partition: str) -> int:
    """Returns the number of unfinished jobs."""
    jobs = await JobCache.of(app, partition).jobs(app, fresh=True)
    await following.release(app, partition, jobs)
    finished = [each for each in jobs.values() if totals(*each).finished_at is not None]
    unfinished = len(jobs) - len(finished)
    await _retire_all(app, partition, finished)
    await changes.prune(app, partition, app.now() + _BUDGET)
    return unfinished


def _takers(pool: Pool, nodes: Sequence[Node], sets: Mapping[str, SetState]) -> tuple[tuple[int, Size], ...]:
    """The oldest nodes of each size that are open or booting, so that the choice seldom changes."""
    marks: defaultdict[Size, list[int]] = defaultdict(list)
    entries = {entry.ref.key: entry for entry in pool.scale_sets}
    for node in sorted(nodes, key=lambda node: (node.born_at, node.id)):
        if node.phase in ("ready", "booting") and node.set_key in entries and node.set_key in sets:
            marks[sets[node.set_key].size_of(entries[node.set_key], node.vm)].append(node_mark(node.id))
    return tuple((mark, size) for size, each in marks.items() for mark in each[:SAMPLED_NODES])


async def _summarise(app: App, partition: str, takers: tuple[tuple[int, Size], ...], *, full: bool) -> None:
    def renewed(stored: PoolSummary | None) -> PoolSummary:
        old = stored or PoolSummary()
        gone = {size for _, size in old.nodes if not size.gpus} - {size for _, size in takers}
        return PoolSummary(
            nodes=takers, cpu_nodes_lost_at=app.now() if gone else old.cpu_nodes_lost_at, full=full
        )

    summary = await storage.update(
        app.tables, app.random, (storage.JOBS, partition, SUMMARY), PoolSummary, renewed
    )
    SizeCache.of(app, partition).saw_summary(summary or PoolSummary(), app.now())


async def _requeue_lost(
    app: App, pool_name: str, pool: Pool, nodes: Sequence[Node], sets: Mapping[str, SetState]
) -> None:
    by_id, began = {node.id: node for node in nodes}, app.now()
    relist: dict[str, None] = {}
    unfinished = False
    for row in await app.tables.query(storage.JOBS, pool_name.lower(), *storage.prefix(NODE)):
        node = by_id.get(row.key.removeprefix(NODE))
        if node and not (node.lost or node.work_is_lost):
            continue
        assigned = storage.decode(row.text, NodeAssignments)
        just_served = any(began - held.started_at < pool.lost_after for held in assigned.held.values())
        if node and node.phase == "lost" and just_served:
            continue  # The node has come back and been given work since this pass read it.
        state = sets.get(assigned.set_key, SetState())
        spot = bool(state.spec and state.spec.spot)
        cause = loss(node, pool, spot=spot, listed_at=state.listed_at or 0, now=app.now())
        if cause == "look":
            relist |= {assigned.set_key: None} if assigned.held else {}
        elif cause and (unfinished := app.now() - began > _BUDGET):
            break
        elif cause:
            await _vacate(app, pool_name, row, cause)
    if relist or unfinished:
        await wake(app, pool_name, relist=tuple(relist))


async def _vacate(app: App, pool_name: str, row: Row, cause: Cause) -> None:
    """End a node's attempts and drop its row, unless the node turns out to have been heard since."""
    rows, lost = (
        NodeTransaction(app, pool_name, row.key.removeprefix(NODE)),
        storage.decode(row.text, NodeAssignments),
    )
    rows.assume(row.key, lost, row.etag)

    async def step() -> bool:
        assigned = await rows.assigned()
        if (assigned.session, assigned.sequence) != (lost.session, lost.sequence):
            return True
        for attempt in assigned.held:
            if not rows.has_room:
                return False
            await rows.end(attempt, cause)
        rows.put(row.key, None)
        return True

    await rows.run_to_end(step)


async def _retire_all(app: App, partition: str, jobs: Iterable[Sharded]) -> None:
    deadline = app.now() + _BUDGET
    for job, _ in jobs:
        if app.now() < deadline:
            rows = Transaction(app, partition)
            await rows.run(partial(_retire, rows, job.id))


async def _retire(rows: Transaction, job_id: str) -> None:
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
    rows.put(f"rest|{job_id}", Resting([shard.at_rest() for shard in shards]))
