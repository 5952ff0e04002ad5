"""One pass over one pool: observe, plan, store, and queue the actions.

Every trigger ends up here. `_pass` shows the steps in order, and `core.plan.plan` shows those of planning.
"""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from fleetkeeper.common.errors import NotFound
from fleetkeeper.config import Pool
from fleetkeeper.control import past
from fleetkeeper.control.actions.act import step
from fleetkeeper.control.actions.stored_intent import Act
from fleetkeeper.control.alarms import queue_alarm, with_alarm
from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import ANY, StorageError, Write
from fleetkeeper.control.reconcile.at_rest import rest_after
from fleetkeeper.control.reconcile.loading import Loaded, load
from fleetkeeper.control.reconcile.metering import meter_write
from fleetkeeper.control.reconcile.observing import observe_azure, observe_nodes
from fleetkeeper.control.reconcile.planning import plan_and_claim_quota
from fleetkeeper.control.reconcile.read_sets import Reads
from fleetkeeper.control.reconcile.reporting import report_pass, status_writes
from fleetkeeper.control.reconcile.retiring import retire
from fleetkeeper.control.reconcile.routing import wake_other_pools
from fleetkeeper.control.reconcile.scheduling import tell_scheduler
from fleetkeeper.control.reconcile.storing import Store
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.lease import Lease, leased
from fleetkeeper.control.wake import starting_pass, wake
from fleetkeeper.core.intents import Intent, adds_nodes
from fleetkeeper.core.node.seldom_calls import seldom_offerings
from fleetkeeper.core.observe.relisting import next_listing
from fleetkeeper.core.snapshot import PoolSnapshot

_OVERDUE_AFTER = 20.0
"""An intent that nobody has looked at for this long after it was due has lost its message."""


async def reconcile(app: App, pool_name: str, *, paced: bool = False, deadline: float | None = None) -> bool:
    """Run one pass. Return True if a growth that it sent has already ended, so that another pass is needed.

    `deadline` is by the event loop's clock. Waiting past it for Azure or a source raises `TimeoutError`.
    """
    async with leased(app, pool_name, paced=paced, hurried=deadline is not None) as lease:
        await starting_pass(app, pool_name)
        fleet = await app.fleet.read()
        loaded = await load(app, lease, pool_name)
        lease.charge(len(loaded.nodes))
        try:
            name, pool = fleet.find(pool_name)
        except NotFound:
            await retire(app, lease, pool_name, loaded)
            return False
        try:
            return await _pass(app, lease, name, pool, loaded, deadline)
        except TimeoutError:
            lease.note_timeout()
            raise


async def _pass(
    app: App, lease: Lease, name: str, pool: Pool, loaded: Loaded, deadline: float | None
) -> bool:
    snapshot = loaded.snapshot(name, app.new_id())
    store = Store(app, lease, loaded, snapshot, pool)
    make_scheduler = app.schedulers.get(pool.demand.type)
    scheduler = make_scheduler(app, name, pool) if make_scheduler else None
    snapshot.scheduled = scheduler is not None

    # Observe. Each listing goes through `core.models.record_models`.
    async with asyncio.timeout_at(deadline):
        reads, heartbeats_read = await observe_azure(app, snapshot, pool, loaded)
    await store.save_models_and_sizes()
    async with asyncio.timeout_at(deadline):
        silence_at = await observe_nodes(app, snapshot, pool, scheduler, heartbeats_read)
        # Plan. Its steps include `learn_quota`, `replace_evicted` and `refresh_stale`.
        now = app.now()
        decided = await plan_and_claim_quota(app, snapshot, pool)

    # Store the plan before anything is done about it.
    await store.save_slots_and_nodes(decided)
    looks = [decided.wake_at, silence_at, *_next_reads(snapshot, pool, reads, now)]
    memory = replace(decided.memory, passed_at=now, seldom_offerings=seldom_offerings(snapshot))
    memory = with_alarm(memory, looks, now)
    summaries, memory = await status_writes(app, name, decided.status, memory)
    memory, timeline_writes = await past.record(app, name, decided.status, memory, loaded.memory.passed_at)
    summaries += timeline_writes
    summaries.append(Write(rows.MEMORY, storage.encode(memory), ANY))
    summaries.append(await meter_write(app, snapshot, pool, now, loaded.meter, loaded.nodes, loaded.sets))
    # The lease is kept for as long as a scheduler has yet to be told of the closings.
    await store.save_sets_and_intents(decided, reads.answered, summaries, release=scheduler is None)
    report_pass(app, name, decided, now)
    waits_for_nothing = all(at is None for at in looks)
    if waits_for_nothing and (rest := rest_after(snapshot, pool, decided, loaded.memory, memory)):
        app.rests[name] = rest

    # Act.
    if memory.wake_at != loaded.memory.wake_at:
        await queue_alarm(app, name, memory)
    lost_their_message = [intent for intent in snapshot.intents if now - intent.due_at >= _OVERDUE_AFTER]
    any_ended = await queue_actions(app, name, decided.intents, lost_their_message, deadline)
    await wake_other_pools(app, snapshot, memory.shares)
    any_confirmed = False
    if scheduler and not snapshot.scheduler_unreachable:
        async with asyncio.timeout_at(deadline):
            any_confirmed = await tell_scheduler(app, name, scheduler, store.nodes.values())
    if any_confirmed or store.contested:
        await wake(app, name)
    return any_ended


async def queue_actions(
    app: App, name: str, new: list[Intent], overdue: list[Intent], deadline: float | None
) -> bool:
    """Queue a message for each stored intent, and say whether any intent has ended at once.

    Work is waiting for a new launch or start, so the pass sends that itself and skips the queue.
    """

    async def start(intent: Intent) -> bool:
        if adds_nodes(intent) and intent in new:
            with suppress(StorageError):
                return await step(app, Act(name, intent.id), deadline)
        await storage.post(app.queues, storage.ACTIONS, Act(name, intent.id))
        return False

    return any(await together(map(start, (*new, *overdue))))


def _next_reads(snapshot: PoolSnapshot, pool: Pool, reads: Reads, now: float) -> list[float]:
    """Return when each set is to be read again, which is no sooner than the rate limit allows."""
    soonest = max([now + 1, *reads.deferred_until])
    due = (
        next_listing(snapshot.books_of(key), ledger, pool, now) for key, ledger in snapshot.ledgers.items()
    )
    return [*reads.again_at, *(max(at, soonest) for at in due if at is not None)]
