"""Takes a backup, while the fleet goes on running."""

from itertools import chain

from fleetkeeper.common.durations import format_time
from fleetkeeper.common.errors import StateConflict
from fleetkeeper.control.app import App
from fleetkeeper.control.backup import contents
from fleetkeeper.control.backup.contents import CopiedRows, SavedNode
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.nodes import stored_nodes
from fleetkeeper.control.store.sets import list_sets
from fleetkeeper.formats.backup import Backup, Saved, sealed

_NO_POOL = ""
"""Stands in a saved row's `pool` when the row belongs to the whole fleet."""


async def take(app: App) -> Backup:
    fleet = await app.fleet.read()
    if not fleet.record.revision:
        # A nightly job would otherwise replace the last good backup with that of a wiped account.
        raise StateConflict("There is nothing to back up: the account has no configuration. Was it wiped?")
    rows = [Saved(contents.FLEET, _NO_POOL, "", storage.encode(contents.saved_fleet(fleet.record)))]
    for kind, copied in contents.COPIED_ROWS.items():
        pools = fleet.pools if copied.is_per_pool else [_NO_POOL]
        rows += chain.from_iterable(await together(_copy_rows(app, kind, copied, pool) for pool in pools))
    rows += chain.from_iterable(await together(_save_pool(app, pool) for pool in fleet.pools))
    return sealed(rows, format_time(app.now()))


async def _copy_rows(app: App, kind: str, copied: CopiedRows, pool: str) -> list[Saved]:
    """Each row is decoded, so that a damaged one fails the backup now and not the restore later."""
    start, end = storage.prefix(copied.prefix) if copied.prefix else ("", None)
    found = await app.tables.query(*copied.address(pool), start, end, copied.limit)
    return [Saved(kind, pool, row.key, copied.in_current_format(row.text)) for row in found]


async def _save_pool(app: App, pool: str) -> list[Saved]:
    """Nodes are read before sets, so that no node names a model that its set's history lacks."""
    return await _save_nodes(app, pool) + await _save_model_histories(app, pool)


async def _save_nodes(app: App, pool: str) -> list[Saved]:
    """A gone node that has an order is saved too, because its VM may only have been missing from listings."""
    nodes = [node for node in await stored_nodes(app, pool) if not node.gone or node.order]
    return [Saved(contents.NODE, pool, node.id, storage.encode(SavedNode.of(node))) for node in nodes]


async def _save_model_histories(app: App, pool: str) -> list[Saved]:
    states = await list_sets(app, pool)
    return [Saved(contents.MODELS, pool, key, storage.encode(state.models)) for key, state in states.items()]
