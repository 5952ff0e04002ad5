"""Delayed messages that bring a pass at the time when the pool's last pass wanted to look again.

A message cannot be taken back, and later passes often move that time or drop it. So the pool's memory says
which message counts and when a pass is wanted, and a message that brings nothing new costs only one read.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.wake import Reconcile
from fleetkeeper.core.sets import PoolState

_FARTHEST = 3600.0
"""A time that is further off than this gets its message from a later pass."""
_CLOSE_ENOUGH = 1.0


def with_alarm(memory: PoolState, times: Iterable[float | None], now: float) -> PoolState:
    """Return the memory with the earliest of these times. If `wake_at` changes, call `queue_alarm`."""
    at = min((time for time in times if time is not None), default=None)
    if at is None or at - now > _FARTHEST:
        return replace(memory, look_at=None)
    earlier_one_is_queued = now < memory.wake_at <= at + _CLOSE_ENOUGH
    if earlier_one_is_queued:
        return replace(memory, look_at=at)
    return replace(memory, look_at=at, wake_at=max(at, now))


async def queue_alarm(app: App, pool: str, memory: PoolState) -> None:
    assert memory.look_at is not None
    message = Reconcile(pool, alarm=memory.wake_at)
    await storage.post(app.queues, storage.RECONCILE, message, delay=memory.look_at - app.now())


async def needs_pass(app: App, message: Reconcile) -> bool:
    """Whether the message is to bring a pass now. An alarm that has come too early is queued again."""
    if message.alarm is None:
        return True
    memory = await storage.recall(app.tables, *rows.memory(message.pool), PoolState)
    if memory is None:
        return True
    if memory.look_at is None or memory.wake_at != message.alarm:
        return False
    if memory.look_at > app.now() + _CLOSE_ENOUGH:
        await queue_alarm(app, message.pool, memory)
        return False
    return True
