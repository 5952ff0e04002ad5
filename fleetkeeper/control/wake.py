"""Asks for passes over a pool.

Many wake-ups coalesce into one queue message, through the pool's wake row. A wake-up that comes during a pass
brings another pass.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Conflict
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.lease import rest_of
from fleetkeeper.control.store.rows import RelistRequest
from fleetkeeper.core.cloud import ScaleSet

_TRUSTED_FOR = 10.0
"""A wake-up that is still waiting after this long may have lost its message, so another is sent."""
_CLAIM_TRUSTED_FOR = 1.0
_WRITERS_KEPT = 5


class Reconcile(Struct, frozen=True):
    pool: str
    sent_at: float | None = None
    """The wake row holds the same time for as long as this is the message that the pool waits for."""
    alarm: float | None = None
    """The pool's `wake_at`, if a pass queued this message for a later time. See `alarms`."""


class Wake(Struct, frozen=True):
    sent_at: float | None = None
    """When a message was sent that no pass has started on."""
    claimed_at: float | None = None
    """When an invocation began to wait for the lease, to run the next pass itself."""


async def wake(app: App, pool: str, relist: Iterable[str] = ()) -> None:
    """Have a pass start after this call. The caller must already have stored what that pass should see."""
    for set_key in relist:
        await hint(app, pool, set_key)
    await wake_again(app, Reconcile(pool))


async def wake_again(app: App, spent: Reconcile, delay: float = 0) -> None:
    """Replace a message that brought no pass, unless another is on its way, so that copies die out."""
    address = rows.wake(spent.pool)
    stored, now = await storage.load_or_blank(app.tables, *address, Wake), app.now()
    sent_at = stored.value.sent_at if stored and stored.value else None
    if sent_at is not None and sent_at != spent.sent_at:
        other_is_on_its_way = abs(now - sent_at) < _TRUSTED_FOR
        if other_is_on_its_way:
            return
    try:
        await storage.save(app.tables, *address, Wake(now), stored.etag if stored else None)
    except Conflict:
        # Someone has taken the next pass on, or one has just started. Either comes after what we stored.
        return
    delay = delay or await rest_of(app, spent.pool)
    await storage.post(app.queues, storage.RECONCILE, Reconcile(spent.pool, now), delay)


async def claim_next_pass(app: App, pool: str) -> bool:
    """Offer to run the next pass. On True the caller must run it or call `wake`. On False another will."""
    address = rows.wake(pool)
    stored, now = await storage.load_or_blank(app.tables, *address, Wake), app.now()
    old = (stored.value if stored else None) or Wake()
    if old.claimed_at is not None and abs(now - old.claimed_at) < _CLAIM_TRUSTED_FOR:
        return False
    try:
        await storage.save(
            app.tables, *address, replace(old, claimed_at=now), stored.etag if stored else None
        )
    except Conflict:
        return False
    return True


async def starting_pass(app: App, pool: str) -> None:
    """Clear the wake row as a pass starts, so that any later wake-up brings another pass."""
    await storage.save(app.tables, *rows.wake(pool), Wake(), ANY)


async def hint(
    app: App, pool: str, set_key: str, spec: ScaleSet | None = None, writer: tuple[float, str] | None = None
) -> None:
    """Ask the next pass to list a set again. The caller must then wake the pool.

    `spec` is the set as it was just read, and `writer` says when an event showed a write to it, and by whom.
    """

    def renewed(old: RelistRequest | None) -> RelistRequest:
        new = replace(old or RelistRequest(0), at=app.now(), spec=spec)
        return replace(new, writers=(*new.writers, writer)[-_WRITERS_KEPT:]) if writer else new

    await storage.update_or_replace(
        app.tables, app.random, rows.relist(pool, set_key), RelistRequest, renewed
    )
