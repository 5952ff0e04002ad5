"""The first half of a pass: bring the snapshot up to date with Azure, with the nodes and with the demand."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import NeedsUpkeep, Source, SourceError
from fleetkeeper.control.reconcile.loading import Loaded
from fleetkeeper.control.reconcile.read_sets import Reads, read_sets
from fleetkeeper.control.reconcile.retiring import drop_unconfigured
from fleetkeeper.control.reconcile.routing import read_other_pools
from fleetkeeper.control.store import heartbeats, rows, storage
from fleetkeeper.core.demand import Demand
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.observe import liveness
from fleetkeeper.core.observe.outcomes import log_ended, take_outcomes
from fleetkeeper.core.observe.queue_outages import note_queue_outage
from fleetkeeper.core.sets import PoolState, SetState
from fleetkeeper.core.snapshot import PoolSnapshot


async def observe_azure(app: App, snapshot: PoolSnapshot, pool: Pool, loaded: Loaded) -> tuple[Reads, bool]:
    """Take in heartbeats, listings and ended actions.

    Return what became of the reads of the sets, and whether every node's heartbeat was read.
    """
    snapshot.currency = (await app.fleet.read(max_age=30)).config.currency_of(pool)
    for entry in pool.scale_sets:
        snapshot.sets.setdefault(entry.ref.key, SetState())
        snapshot.ledgers[entry.ref.key] = app.group(entry).ledger
    log_ended(snapshot, app.now())
    # A VM that is heard from has not gone, whatever Azure's reads say.
    in_doubt = {key for key, state in snapshot.sets.items() if "read" in state.backoffs}
    in_doubt |= {node.set_key for node in snapshot.nodes.values() if not (node.listed or node.gone)}
    read_all_heartbeats = liveness.needs_heartbeats(snapshot, pool, app.now())
    sets_to_hear = {
        node.set_key: None
        for node in snapshot.nodes.values()
        if node.report and (read_all_heartbeats or node.set_key in in_doubt)
    }
    if sets_to_hear and not snapshot.scheduled:
        snapshot.heartbeats = await heartbeats.of_sets(app, snapshot.name, sets_to_hear)
    snapshot.heartbeats_at = app.now()
    reads = await read_sets(app, snapshot, pool, loaded.hints)
    _hold_damaged(snapshot, pool, loaded.damaged_nodes, app.now())
    take_outcomes(snapshot, pool, app.now())
    drop_unconfigured(snapshot, pool)
    return reads, read_all_heartbeats


def _hold_damaged(snapshot: PoolSnapshot, pool: Pool, vm_ids: set[str], now: float) -> None:
    """A damaged row may have held an order or a commitment, so its node is held until a person has looked."""
    for node in (snapshot.nodes[vm_id] for vm_id in sorted(vm_ids) if vm_id in snapshot.nodes):
        snapshot.nodes[node.id] = replace(node, order="hold")
        reason = "Its stored row was damaged, so it is held until an operator releases it."
        snapshot.note_change(pool, now, "failed", reason, [node])


async def observe_nodes(
    app: App, snapshot: PoolSnapshot, pool: Pool, scheduler: Source | None, heartbeats_read: bool
) -> float | None:
    """Take in demand and silence, and return when a silent node should be looked at again.

    A scheduler is read first, because it reports for the nodes. Any other source is read last, because it
    needs to know which nodes are lost.
    """
    if scheduler is not None:
        snapshot.demand = await read_demand(scheduler, list(snapshot.nodes.values()))
        liveness.take_loads(snapshot, pool, snapshot.demand.loads or {}, app.now())
    liveness.take_creations(snapshot, pool, app.now())
    others_silent = snapshot.memory.all_nodes_silent and await _others_are_silent(app, snapshot)
    again_at = liveness.mark_lost_nodes(
        snapshot, pool, app.now(), heartbeats_read=heartbeats_read, others_silent=others_silent
    )
    if make_source := app.sources.get(pool.demand.type):
        source = make_source(app, snapshot.name, pool)
        snapshot.demand = await read_demand(source, list(snapshot.nodes.values()))
    note_queue_outage(snapshot, pool, app.now())
    snapshot.other_pools = await read_other_pools(app, snapshot)
    liveness.take_health(snapshot, pool)
    return again_at


async def read_demand(source: Source, nodes: Sequence[Node]) -> Demand:
    try:
        if isinstance(source, NeedsUpkeep):
            await source.upkeep(nodes)
        return await source.demand(nodes)
    except SourceError as error:
        return Demand(problem=str(error))
    except storage.UnreadableData as error:
        return Demand(problem=f"A row that the source keeps cannot be read ({error})")


async def _others_are_silent(app: App, snapshot: PoolSnapshot) -> bool:
    """Whether another pool has fallen silent too, and none has been heard from since this one was."""
    fleet = await app.fleet.read(max_age=30)
    names = [name for name in fleet.pools if name != snapshot.name]
    found = await asyncio.gather(
        *(storage.recall(app.tables, *rows.memory(name), PoolState) for name in names)
    )
    others = [memory for memory in found if memory]
    if not any(other.all_nodes_silent for other in others):
        return False
    since = snapshot.memory.last_heard_at + liveness.MASS_SILENCE / 2
    return all(other.last_heard_at < since for other in others)
