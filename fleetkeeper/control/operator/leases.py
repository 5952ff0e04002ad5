"""Keeps passes out of some pools while an operator's command checks and changes them."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import StorageError
from fleetkeeper.control.store import rows
from fleetkeeper.control.store.lease import Lease, LeaseHeld, leased

_TIMEOUT_SECONDS = 20
"""The lease of a pass that was killed runs out sooner than this."""

_held: ContextVar[Mapping[str, Lease]] = ContextVar("held_leases")
"""The leases that the running command holds, by partition."""


@asynccontextmanager
async def holding_leases(app: App, pools: Iterable[str]) -> AsyncIterator[dict[str, Lease]]:
    """Wait for each pool's running pass to end, and hold the pools' leases, by name.

    Calls may nest, as when a restore applies a configuration: the inner call shares the outer one's leases.
    """
    held = dict(_held.get({}))
    leases = {}
    try:
        async with AsyncExitStack() as stack:
            # Every command takes leases in the same order, so that two cannot wait for each other.
            for pool in sorted(pools, key=rows.partition):
                partition = rows.partition(pool)
                if partition not in held:
                    held[partition] = await _wait_for_lease(app, stack, pool)
                leases[pool] = held[partition]
            stack.callback(_held.reset, _held.set(held))
            yield leases
    except LeaseHeld:
        raise StorageError("Fleetkeeper was busy with the pool for too long") from None


async def _wait_for_lease(app: App, stack: AsyncExitStack, pool: str) -> Lease:
    for _ in range(_TIMEOUT_SECONDS):
        try:
            return await stack.enter_async_context(leased(app, pool))
        except LeaseHeld:
            await asyncio.sleep(1)
    raise LeaseHeld
