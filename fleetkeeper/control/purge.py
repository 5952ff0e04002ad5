"""Clears away old history, index entries of nodes that are no longer stored, and what removed pools left."""

from contextlib import suppress

from msgspec.structs import replace

from fleetkeeper.control import cost
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.operator import audit
from fleetkeeper.control.ports import Conflict, Write
from fleetkeeper.control.reconcile.node_rows import clear_marks
from fleetkeeper.control.store import history, rows, storage, timeline
from fleetkeeper.control.store.lease import LeaseHeld, leased
from fleetkeeper.control.store.nodes import prune_index
from fleetkeeper.control.wake import wake


async def purge(app: App) -> None:
    fleet = await app.fleet.read()
    for name in (*fleet.pools, *fleet.record.retired):
        # If a pass or another writer gets in the way, the rest is left for the next purge.
        with suppress(LeaseHeld, Conflict):
            kept_since = app.now() - fleet.config.history_retention
            await history.forget_before(app, name, kept_since)
            await timeline.forget_before(app, name, kept_since)
            async with leased(app, name) as lease:
                await clear_marks(app, lease, name)
                await prune_index(app, name)
    await audit.purge(app)
    await cost.purge(app)
    for name in fleet.record.retired:
        with suppress(Conflict):
            await _finish_retiring(app, name)


async def _finish_retiring(app: App, name: str) -> None:
    """Take the next step in forgetting a removed pool: its pass's rows, then its history, then the rest."""
    if await app.tables.query(*rows.of_pool(name), *rows.PASS_RANGE, limit=1):
        await wake(app, name)  # A pass over a removed pool deletes these rows.
    elif not await history.read(app, name, limit=1):
        await _drop_leftovers(app, name)
        await app.fleet.change(
            lambda old: replace(old, retired=tuple(other for other in old.retired if other != name))
        )


async def _drop_leftovers(app: App, name: str) -> None:
    """Delete whatever rows a removed pool still has.

    The rows are read before the configuration and deleted by ETag, in case the pool is being put back.
    """
    partitions = (rows.of_pool(name), rows.of_sources(name))
    left = {partition: await app.tables.query(*partition) for partition in partitions}
    await tokens.drop_node_tokens(app, name)
    if name in (await app.fleet.read()).record.retired:
        for partition, found in left.items():
            await storage.write_all(app.tables, *partition, [Write(row.key, None, row.etag) for row in found])
