"""A node's check-in. The rules are in `core.node.handshake`, and this module stores what they decide."""

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.drive import reconcile_now
from fleetkeeper.control.ports import Write
from fleetkeeper.control.store import heartbeats, history, rows, storage
from fleetkeeper.control.store.nodes import load_node, marked_write_of, nodes_called, the_one
from fleetkeeper.control.store.rows import RelistRequest
from fleetkeeper.control.store.sets import list_intents
from fleetkeeper.control.store.storage import Stored
from fleetkeeper.control.store.ticks import fleet_size
from fleetkeeper.control.wake import wake
from fleetkeeper.core.node import handshake, seldom_calls
from fleetkeeper.core.node.handshake import Answer, CheckIn
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan.closing_history import closing_decisions
from fleetkeeper.core.sets import DisruptionSlots, PoolState

_CONFIG_MAX_AGE = 1.0
_MEMORY_MAX_AGE = 20.0


async def check_in(app: App, pool_name: str, node_name: str, call: CheckIn) -> Answer:
    fleet = await app.fleet.read(_CONFIG_MAX_AGE)
    if pool_name not in fleet.pools:
        fleet = await app.fleet.read()  # The pool may have been added a moment ago.
    pool_name, pool = fleet.find(pool_name)
    namesakes = await nodes_called(app, pool_name, node_name)
    found = the_one(namesakes, node_name)
    gone = [stored.value for stored in namesakes if stored.value.gone]
    if found is None:
        await _ask_for_listing(app, pool_name)
        # Even in observe mode, a VM that listings have missed stays closed while an action may still hit it.
        still_targeted = next(filter(_action_may_still_land, gone), None)
        return handshake.answer(still_targeted, pool, app.now())

    fleet_nodes = await fleet_size(app)

    async def answer(attempt: int) -> Answer:
        stored = await load_node(app, pool_name, found.value.id) if attempt else found
        if stored is None:
            return handshake.answer(None, pool, app.now())
        challenge = handshake.challenge(stored.value, gone, call)
        if challenge:
            return challenge
        node = await _store_report(app, pool_name, pool, stored, call)
        await _wake_pool_if_needed(app, pool_name, pool, stored.value, node)
        seldom_interval = node.seldom_interval
        if _is_scheduled(app, pool) and seldom_calls.notifier_may_call_seldom(node, call):
            seldom_interval = seldom_calls.interval(pool)
        return handshake.answer(node, pool, app.now(), fleet_nodes, seldom_interval)

    return await storage.retrying(app.random, answer)


def _action_may_still_land(node: Node) -> bool:
    if node.commitment is None:
        return False
    result = node.commitment.result
    return result is None or not result.succeeded


async def _store_report(app: App, pool_name: str, pool: Pool, stored: Stored[Node], call: CheckIn) -> Node:
    """Apply the call to the node, and return the node. Its row is written only if the call changed it."""
    old, now = stored.value, app.now()
    writes: list[Write] = []
    if _is_scheduled(app, pool):
        # The scheduler says who is busy. The node only passes on Azure's notices.
        node = handshake.with_notices(old, call, now)
    else:
        take_slot = await _free_slot(app, pool_name, old) if handshake.wants_slot(old, call, pool) else None
        node = handshake.hear(old, call, pool, now, app.new_id(), take_slot is not None)
        if take_slot and node.disruption_slot:
            writes.append(take_slot)
        seldom_interval = await _seldom_interval(app, pool_name, pool, node, call)
        node = handshake.with_seldom_interval(node, seldom_interval, now)
        if node.report is not None and node.report is old.report:
            # The call said nothing new, so only its time is stored.
            await heartbeats.record(app, pool_name, node, handshake.heartbeat(pool) / 3)
    if node != old:
        decisions = closing_decisions(pool_name, pool, now, [(old, node)])
        writes += [*marked_write_of(node, stored.etag), *history.writes(app, decisions)]
        await app.tables.write(*rows.of_pool(pool_name), writes)
        await history.announce(app, decisions)
    return node


def _is_scheduled(app: App, pool: Pool) -> bool:
    return pool.demand.type in app.schedulers


async def _seldom_interval(app: App, pool_name: str, pool: Pool, node: Node, call: CheckIn) -> float:
    """Return the seconds between the calls of a node that may call seldom, and 0 for any other node."""
    interval = seldom_calls.interval(pool)
    if not interval or not seldom_calls.worker_may_call_seldom(node, call, pool):
        return 0
    read_at, offerings = app.seldom_offerings.get(pool_name, (0, ()))
    if abs(app.now() - read_at) >= _MEMORY_MAX_AGE:
        app.seldom_offerings[pool_name] = app.now(), offerings  # Calls that come meanwhile do not read too.
        memory = await storage.recall(app.tables, *rows.memory(pool_name), PoolState) or PoolState()
        offerings = memory.seldom_offerings
        app.seldom_offerings[pool_name] = app.now(), offerings
    return interval if node.offering_key in offerings else 0


async def _free_slot(app: App, pool_name: str, node: Node) -> Write | None:
    """Return the write that would take a disruption slot for this node, or None if no slot is free."""
    row = await storage.load_or_blank(app.tables, *rows.slots(pool_name), DisruptionSlots)
    if row is None or row.value is None:
        return None
    if not row.value.free(node.set_key):
        return None
    return Write(rows.SLOTS, storage.encode(row.value.taken(node.set_key)), row.etag)


async def _wake_pool_if_needed(app: App, pool_name: str, pool: Pool, old: Node, new: Node) -> None:
    """Bring the next pass forward, if what the call told should not wait for the timer."""
    if new == old:
        if old.parked:
            await wake(app, pool_name, [old.set_key])  # Someone else may have started the VM.
    elif old.stopped and not old.commitment:
        await wake(app, pool_name, [old.set_key])  # The listing that showed the VM as stopped is out of date.
    elif old.evicted_at is None and new.evicted_at is not None:
        await reconcile_now(app, pool_name)
    elif _changes_the_plan(old, new, pool) or await _became_ready_for_action(app, pool_name, old, new):
        await wake(app, pool_name)


def _changes_the_plan(old: Node, new: Node, pool: Pool) -> bool:
    maintenance_changed = old.maintenance != new.maintenance
    health_changed = type(old.health) is not type(new.health)
    spare_was_taken = old.idle and not new.idle and _keeps_spares(pool)
    last_job_began_or_ended = new.closed_for == "max_jobs" and new.idle != old.idle
    slot_was_freed = old.disruption_slot and not new.disruption_slot
    return any(
        (maintenance_changed, health_changed, spare_was_taken, last_job_began_or_ended, slot_was_freed)
    )


def _keeps_spares(pool: Pool) -> bool:
    return pool.spare_nodes > 0 or bool(pool.schedules) or pool.learns_spares


async def _became_ready_for_action(app: App, pool_name: str, old: Node, new: Node) -> bool:
    """Whether the node has just confirmed its closing, and no action on its set is in the way.

    An action that is in the way brings a pass of its own when it ends.
    """
    if new.closing is None or new.closing == old.closing:
        return False
    if not new.closing.confirmed:
        return False
    intents = await list_intents(app, pool_name)
    return not any(intent.set_key == new.set_key and intent.state == "running" for intent in intents)


async def _ask_for_listing(app: App, pool_name: str) -> None:
    """Ask for a listing of all the pool's sets, since an unknown VM may be in any. The pass spaces these."""
    request = RelistRequest(app.now())
    stored = await storage.update_or_replace(
        app.tables, app.random, rows.unknown_node(pool_name), RelistRequest, lambda old: old or request
    )
    if stored is request:
        await wake(app, pool_name)
