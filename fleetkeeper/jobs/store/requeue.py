"""Putting the tasks of nodes that are gone, or have been silent for too long, back in the queue."""

from collections.abc import Collection, Mapping, Sequence

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Row
from fleetkeeper.control.store import rows as pool_rows
from fleetkeeper.control.store import storage
from fleetkeeper.control.wake import hint, wake
from fleetkeeper.core.demand import awaited_until
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.observe.liveness import has_been_listening
from fleetkeeper.core.sets import PoolState, SetState
from fleetkeeper.jobs.rules import losses
from fleetkeeper.jobs.rules.tasks import Cause
from fleetkeeper.jobs.store.assignments import NodeAssignments, NodeTransaction
from fleetkeeper.jobs.store.rows import NODE

_TIME_LIMIT = 10.0
"""Seconds that requeueing may take from one pass. The next pass does the rest."""


async def requeue_lost(
    app: App, pool_name: str, pool: Pool, nodes: Sequence[Node], sets: Mapping[str, SetState]
) -> None:
    """End the attempts that are lost, and ask for the listings that may show more of them to be."""
    by_id, began = {node.id: node for node in nodes}, app.now()
    may_judge_silence = any(map(losses.is_only_silent, nodes)) and await _has_listened(app, pool_name, pool)
    sets_to_list: dict[str, None] = {}
    needs_pass = False
    for row in await app.tables.query(storage.JOBS, pool_name.lower(), *storage.prefix(NODE)):
        node = by_id.get(row.key.removeprefix(NODE))
        if node and not (node.lost or node.work_is_lost):
            continue
        now = app.now()
        if now - began > _TIME_LIMIT:
            needs_pass = True
            break
        assigned = storage.decode(row.text, NodeAssignments)
        state = sets.get(assigned.set_key, SetState())
        spot = state.is_spot(node.vm) if node else bool(state.spec and state.spec.spot)
        listed_at = state.listed_at or 0
        if node is None or not losses.is_only_silent(node):
            await vacate(app, pool_name, row, losses.cause_of_certain_loss(node, spot=spot))
            continue

        cause = losses.cause_of_silence(node, pool, spot=spot, listed_at=listed_at, now=now)
        listing_would_decide = cause is None and now >= losses.eviction_listed_by(node, pool)
        if assigned.held and (listing_would_decide or now - listed_at >= pool.lost_after):
            sets_to_list[assigned.set_key] = None
            needs_pass |= listing_would_decide
        if cause and may_judge_silence and not _was_just_given_work(assigned, pool, began):
            await vacate(app, pool_name, row, cause, still_awaited(node, assigned, now))

    for set_key in sets_to_list:
        await hint(app, pool_name, set_key)
    if needs_pass:
        await wake(app, pool_name)


def still_awaited(node: Node, assigned: NodeAssignments, now: float) -> set[str]:
    """The attempts on a silent node that have run for too long to be given up yet."""
    heard_at = losses.last_heard_at(node)
    return {
        attempt for attempt, held in assigned.held.items() if now < awaited_until(held.started_at, heard_at)
    }


async def vacate(app: App, pool_name: str, row: Row, cause: Cause, keep: Collection[str] = ()) -> None:
    """End a node's attempts other than those in `keep`, and drop the node's row if none is kept.

    Nothing is done if the node has reported or taken a task since `row` was read.
    """
    rows = NodeTransaction(app, pool_name, row.key.removeprefix(NODE))
    as_read = storage.decode(row.text, NodeAssignments)
    rows.assume(row.key, as_read, row.etag)

    async def step() -> bool:
        assigned = await rows.assigned()
        if (assigned.session, assigned.sequence) != (as_read.session, as_read.sequence):
            return True
        for attempt in assigned.held:
            if not rows.has_room:
                return False
            if attempt not in keep:
                await rows.end(attempt, cause)
        if not keep:
            rows.put(row.key, None)
        return True

    await rows.run_to_end(step)


async def _has_listened(app: App, pool_name: str, pool: Pool) -> bool:
    memory = await storage.recall(app.tables, *pool_rows.memory(pool_name), PoolState)
    return memory is not None and has_been_listening(memory, pool, app.now())


def _was_just_given_work(assigned: NodeAssignments, pool: Pool, now: float) -> bool:
    """If so, the node has come back since the pass read it as silent."""
    return any(now - held.started_at < pool.lost_after for held in assigned.held.values())
