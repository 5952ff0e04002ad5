"""Runs the planner against the soft quotas, which all pools share."""

import asyncio
from contextlib import suppress

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import AzureError, Deferred
from fleetkeeper.control.store import quotas, storage
from fleetkeeper.core.plan import Plan, plan
from fleetkeeper.core.quota import place_key
from fleetkeeper.core.snapshot import PoolSnapshot

_USAGE_TIMEOUT = 3.0


async def plan_and_claim_quota(app: App, snapshot: PoolSnapshot, pool: Pool) -> Plan:
    """Plan, and store the quota that the plan takes. If another pool has claimed first, plan again."""

    async def attempt(_: int) -> Plan:
        stored = await quotas.load_quotas(app)
        snapshot.quotas = {place: row.value for place, row in stored.items()}
        decided = plan(snapshot, pool, app.now())
        if await _read_usage_if_old(app, snapshot, pool, decided):
            return await attempt(0)
        await quotas.save_quotas(app, snapshot.name, stored, decided.quotas)
        return decided

    return await storage.retrying(app.random, attempt)


async def _read_usage_if_old(app: App, snapshot: PoolSnapshot, pool: Pool, decided: Plan) -> bool:
    """Before launching on old figures, ask the Usage API, and return whether it was asked.

    The app's role may not reach that API. The quota is then learnt from refusals alone.
    """
    growing = {intent.set_key for intent in decided.intents if intent.kind == "grow"}
    asked = False
    for entry in pool.scale_sets:
        spec = snapshot.sets[entry.ref.key].spec
        if spec is None or entry.ref.key not in growing:
            continue
        place = place_key(entry.ref.subscription, spec.region)
        if place in snapshot.usages:
            continue
        if app.now() - decided.quotas[place].usage_read_at < pool.retry_interval:
            continue
        snapshot.usages[place] = []
        asked = True
        takes_addresses = spec.selection is not None and spec.selection.takes_addresses
        with suppress(AzureError, Deferred, TimeoutError):
            async with asyncio.timeout(_USAGE_TIMEOUT):
                snapshot.usages[place] = await app.compute.usages(
                    entry.ref.subscription, spec.region, with_addresses=takes_addresses
                )
    return asked
