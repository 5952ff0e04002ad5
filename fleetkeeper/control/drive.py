"""Decides where a pass runs: in the invocation that learns of the need, or behind the queue.

A queue's function may take many seconds to wake, so whoever can runs the pass and sends its growth itself.
Whatever that leaves undone goes to the queue, and the tick makes up for an invocation that dies.
"""

import asyncio

from fleetkeeper.control import alarms
from fleetkeeper.control.actions.act import step
from fleetkeeper.control.actions.stored_intent import Act
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import StorageError
from fleetkeeper.control.reconcile.run import reconcile
from fleetkeeper.control.reconcile.storing import StalePlan
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.history import log
from fleetkeeper.control.store.lease import LeaseHeld, LeftToQueue, TooSoon
from fleetkeeper.control.store.prices import ReadPrices, fetch_prices, is_about_prices, stored_prices
from fleetkeeper.control.wake import Reconcile, claim_next_pass, wake, wake_again

HTTP_TIMEOUT = 1.5
"""Seconds that an HTTP caller may be kept waiting for reads. A write that has begun gets a little longer."""
BACKGROUND_TIMEOUT = 15.0
"""The same limit where nobody waits. One slow pool must not hold up the tick that all pools share."""
_MOST_PASSES_IN_A_ROW = 3
_LEASE_WAIT = 1.0
_LEASE_POLL = 0.1


async def on_reconcile(app: App, body: str | bytes) -> None:
    """Run the pass that a message on the reconcile queue asks for, or queue it again if it cannot run now."""
    message = storage.decode(body, Reconcile)
    if not await alarms.needs_pass(app, message):
        return
    try:
        needs_another_pass = await reconcile(app, message.pool, paced=True)
        if needs_another_pass:
            await reconcile_now(app, message.pool, BACKGROUND_TIMEOUT)
    except TooSoon as early:
        await wake_again(app, message, delay=early.seconds)
    except LeaseHeld:
        await wake_again(app, message, delay=1)
    except StalePlan:
        await wake_again(app, message)


async def on_action(app: App, body: str | bytes) -> None:
    """Take the next step of the intent that a message names, and run a pass if the intent has ended."""
    if is_about_prices(body):
        return await _read_prices(app, storage.decode(body, ReadPrices))
    message = storage.decode(body, Act)
    has_ended = await step(app, message)
    if has_ended:
        await reconcile_now(app, message.pool, BACKGROUND_TIMEOUT)
    return None


async def _read_prices(app: App, message: ReadPrices) -> None:
    """Fetch a region's prices. If they are its first, have the pools take them in at once."""
    had_none = not await stored_prices(app, message.region, message.currency)
    if await fetch_prices(app, message.region, message.currency) and had_none:
        for name, pool in (await app.fleet.read()).pools.items():
            await wake(app, name, [entry.ref.key for entry in pool.scale_sets if entry.hourly_price is None])


async def reconcile_now(app: App, pool: str, timeout: float = HTTP_TIMEOUT) -> None:
    """Like `wake`, but run the pass here if that can be done within `timeout` seconds."""
    deadline = asyncio.get_running_loop().time() + timeout
    try:
        for _ in range(_MOST_PASSES_IN_A_ROW):
            needs_another_pass = await _pass_when_lease_is_free(app, pool, deadline)
            if not needs_another_pass:
                return
    except (LeaseHeld, LeftToQueue, TooSoon, StalePlan, TimeoutError, StorageError):
        pass
    except Exception:
        # The caller's own work is done, and must not fail for the pass's sake. The queue retries and poisons.
        log.exception("A pass over pool %s failed, and is left to the queue.", pool)
    await wake(app, pool)


async def _pass_when_lease_is_free(app: App, pool: str, deadline: float) -> bool:
    """Run a pass, and return whether another is needed. Only one caller waits for a lease that is held."""
    clock, claimed = asyncio.get_running_loop().time, False
    waits_until = min(deadline, clock() + _LEASE_WAIT)
    while clock() < waits_until:
        try:
            return await reconcile(app, pool, paced=True, deadline=deadline)
        except LeaseHeld:
            claimed = claimed or await claim_next_pass(app, pool)
            if not claimed:
                return False
        await asyncio.sleep(_LEASE_POLL)
    raise LeaseHeld
