"""Soft quotas as stored: one row per subscription and region, so that a claim on two quotas is atomic."""

from msgspec.structs import replace

from fleetkeeper.common.durations import format_time
from fleetkeeper.common.errors import NotFound
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Write
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.storage import Stored
from fleetkeeper.control.wake import wake
from fleetkeeper.core.nouns import quota_title
from fleetkeeper.core.quota import QuotaState, key_of, place_key, region_of, unit_of
from fleetkeeper.core.status import QuotaStatus

_PARTITION = "quotas"


async def load_quotas(app: App) -> dict[str, Stored[QuotaState]]:
    """A damaged row reads as empty: each pool claims again at its next pass, and limits are learnt again."""
    found = {
        row.key: storage.opened_or_blank(row, QuotaState)
        for row in await app.tables.query(storage.FLEET, _PARTITION)
    }
    return {place: Stored(row.value or QuotaState(), row.etag) for place, row in found.items()}


async def save_quotas(
    app: App, pool: str, stored: dict[str, Stored[QuotaState]], states: dict[str, QuotaState]
) -> None:
    """Store the quotas that changed, all or none, and wake the other pools that now have room."""
    states = {place: state.without_idle_offerings() for place, state in states.items()}
    changed = {key: state for key, state in states.items() if key not in stored or stored[key].value != state}
    if not changed:
        return
    writes = [
        Write(key, storage.encode(state), stored[key].etag if key in stored else None)
        for key, state in changed.items()
    ]
    await app.tables.write(storage.FLEET, _PARTITION, writes)
    for key, state in changed.items():
        if key in stored:
            await _wake_pools_given_room(app, stored[key].value, state, except_pool=pool)
            await _wake_pools_in_the_way(app, stored[key].value, state)


async def _wake_pools_in_the_way(app: App, old: QuotaState, new: QuotaState) -> None:
    """Wake the pools whose quota other work has just begun to wait for, since they may have idle VMs."""
    in_the_way = [
        claim.pool
        for key, claim in new.claims.items()
        if claim.nodes
        and key in old.claims
        and new.room_after_other_pools(key) < 0 <= old.room_after_other_pools(key)
    ]
    for pool in dict.fromkeys(in_the_way):
        await wake(app, pool)


async def _wake_pools_given_room(
    app: App, old: QuotaState, new: QuotaState, except_pool: str | None = None
) -> None:
    now = app.now()
    freed = [
        claim.pool
        for key, claim in new.claims.items()
        if claim.short and key in old.claims and new.room_with_probe(key, now) > old.room_with_probe(key, now)
    ]
    for pool in dict.fromkeys(freed):
        if pool != except_pool:
            await wake(app, pool)


def describe(states: dict[str, QuotaState]) -> list[QuotaStatus]:
    return [
        QuotaStatus(
            subscription=place.partition("|")[0],
            region=region_of(place),
            name=quota.name,
            title=quota_title(quota.name),
            limit=quota.limit,
            used=state.used(key),
            unit="nodes" if quota.step else unit_of(quota.name).lower(),
            next_probe=format_time(quota.probe_at) if _holds_work_up(state, key) else None,
            guessed=quota.is_guess,
            pools=tuple(sorted({claim.pool for claim in state.claims.values() if claim.weight(key)})),
        )
        for place, state in states.items()
        for key, quota in state.quotas.items()
    ]


def _holds_work_up(state: QuotaState, key: str) -> bool:
    return any(claim.short and claim.weight(key) for claim in state.claims.values())


async def reset(app: App, subscription: str, region: str, name: str | None = None) -> None:
    """Forget what was learned, so that the next growth asks for all that it wants."""
    place = place_key(subscription, region)
    before = (await load_quotas(app)).get(place)
    known = [quota.name for quota in before.value.quotas.values()] if before else []
    is_known = key_of(name) in map(key_of, known) if name else bool(known)
    if before is None or not is_known:
        raise NotFound(
            f"Fleetkeeper knows of no such quota there. It knows of: {', '.join(known) or 'none'}."
        )

    def forget(state: QuotaState | None) -> QuotaState | None:
        if state is None:
            return None
        kept = {
            key: quota for key, quota in state.quotas.items() if name and key_of(quota.name) != key_of(name)
        }
        return replace(state, quotas=kept, usage_read_at=0)

    after = await storage.update(
        app.tables, app.random, (storage.FLEET, _PARTITION, place), QuotaState, forget
    )
    await _wake_pools_given_room(app, before.value, after or QuotaState())
