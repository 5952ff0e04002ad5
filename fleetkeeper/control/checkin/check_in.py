"""The check-in use case. The rules are in `core.model.handshake`; this stores what they decide."""

from fleetkeeper.control.app import App
from fleetkeeper.control.drive import hurry
from fleetkeeper.control.ports import Write
from fleetkeeper.control.store import heartbeats, history, rows, storage
from fleetkeeper.control.store.nodes import load_node, marked_write_of, nodes_called, the_one
from fleetkeeper.control.store.rows import Hint
from fleetkeeper.control.store.sets import list_intents
from fleetkeeper.control.store.storage import Stored
from fleetkeeper.control.store.ticks import fleet_size
from fleetkeeper.control.wake import wake
from fleetkeeper.core.config import Pool
from fleetkeeper.core.model import handshake
from fleetkeeper.core.model.handshake import Answer, CheckIn
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.model.sets import DisruptionSlots
from fleetkeeper.core.plan.reasons import closing_decisions

_CONFIG_AGE = 1.0


async def check_in(app: App, pool_name: str, node_name: str, call: CheckIn) -> Answer:
    fleet = await app.fleet.read(_CONFIG_AGE)
    name, pool = (fleet if pool_name in fleet.pools else await app.fleet.read()).find(pool_name)
    called = await nodes_called(app, name, node_name)
    found = the_one(called, node_name)
    earlier = [stored.value for stored in called if stored.value.gone]
    if found is None:
        await _look_for_stranger(app, name)
        # Even in observe mode, a VM that listings have missed stays closed while an action may still hit it.
        return handshake.answer(next(filter(_may_be_hit, earlier), None), pool, app.now())

    fleet_nodes = await fleet_size(app)

    async def answer(attempt: int) -> Answer:
        stored = await load_node(app, name, found.value.id) if attempt else found
        if stored is None:
            return handshake.answer(None, pool, app.now())
        challenge = handshake.challenge(stored.value, earlier, call)
        if challenge:
            return challenge
        node = await _hear(app, name, pool, stored, call)
        return handshake.answer(node, pool, app.now(), fleet_nodes)

    return await storage.retrying(app.random, answer)


def _may_be_hit(node: Node) -> bool:
    commitment = node.commitment
    return commitment is not None and not (commitment.result and commitment.result.succeeded)


async def _hear(app: App, name: str, pool: Pool, stored: Stored[Node], call: CheckIn) -> Node:
    old, now, partition = stored.value, app.now(), rows.partition(name)
    writes: list[Write] = []
    if pool.demand.type in app.schedulers:
        # The scheduler says who is busy. The node only passes on Azure's notices.
        node = handshake.with_notices(old, call, now)
    else:
        row, address = None, (storage.POOLS, partition, rows.SLOTS)
        if handshake.wants_slot(old, call, pool):
            row = await storage.load_or_blank(app.tables, *address, DisruptionSlots)
        slots = row.value if row else None
        node = handshake.hear(old, call, pool, now, app.new_id(), bool(slots and slots.free(old.set_key)))
        if row and slots and node.disruption_slot and not old.disruption_slot:
            writes.append(Write(rows.SLOTS, storage.encode(slots.taken(old.set_key)), row.etag))
        if node.report is not None and node.report is old.report:
            await heartbeats.record(app, name, node, handshake.heartbeat(pool) / 3)
    if node == old:
        if old.parked:
            await wake(app, name, [old.set_key])  # Someone else may have started it.
        return node
    decisions = closing_decisions(name, pool, now, [(old, node)])
    writes += [*marked_write_of(node, stored.etag), *history.writes(app, decisions)]
    await app.tables.write(storage.POOLS, partition, writes)
    await history.announce(app, decisions)
    if old.stopped and not old.commitment:
        await wake(app, name, [old.set_key])
    elif old.evicted_at is None and node.evicted_at is not None:
        await hurry(app, name)
    elif _is_news(old, node, pool) or (_confirms(old, node) and not await _set_is_taken(app, name, node)):
        await wake(app, name)
    return node


def _is_news(old: Node, new: Node, pool: Pool) -> bool:
    """Whether a pass should not wait for the tick."""
    noticed = old.maintenance != new.maintenance
    keeps_spares = pool.spare_nodes > 0 or bool(pool.schedules) or pool.forecast is not None
    spare_taken = old.idle and not new.idle and keeps_spares
    used_up = new.closed_for == "max_jobs" and new.idle != old.idle
    slot_freed = old.disruption_slot and not new.disruption_slot
    return noticed or type(old.health) is not type(new.health) or spare_taken or used_up or slot_freed


def _confirms(old: Node, new: Node) -> bool:
    return new.closing is not None and new.closing.confirmed and new.closing != old.closing


async def _set_is_taken(app: App, name: str, node: Node) -> bool:
    """Nothing can be done with the node before that action ends, and its end brings a pass."""
    return any(i.set_key == node.set_key and i.state == "running" for i in await list_intents(app, name))


async def _look_for_stranger(app: App, name: str) -> None:
    """Any of the sets may hold it. The pass decides how often that is worth a listing."""
    address = (storage.POOLS, rows.partition(name), rows.STRANGER)
    mine = Hint(app.now())
    if (
        await storage.update_or_replace(app.tables, app.random, address, Hint, lambda old: old or mine)
        is mine
    ):
        await wake(app, name)
