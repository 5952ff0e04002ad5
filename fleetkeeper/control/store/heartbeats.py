"""When each node was last heard. Heartbeats have their own rows, and never contend with decisions.

A scale set has at most 1,000 VMs, so one partition for each set spreads a pool of any size.
"""

import asyncio
from collections.abc import Iterable

from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import ANY, Row, Write
from fleetkeeper.control.store import rows, storage
from fleetkeeper.core.node.node import Node

_MOST_REMEMBERED = 50_000
_DELETES_AT_ONCE = 50


async def record(app: App, pool: str, node: Node, at_most_every: float) -> None:
    """Store that the node was heard now, unless that was stored within the last `at_most_every` seconds."""
    now, written = app.now(), app.heartbeats_written
    last = max(written.get(node.id, 0), node.report.at if node.report else 0)
    if not 0 <= now - last < at_most_every:
        await storage.save(app.tables, storage.HEARTBEATS, _partition(pool, node.set_key), node.id, now, ANY)
        if len(written) >= _MOST_REMEMBERED:
            written.clear()
        written[node.id] = now


async def of_node(app: App, pool: str, node: Node) -> float | None:
    row = await app.tables.get(storage.HEARTBEATS, _partition(pool, node.set_key), node.id)
    return _heard_at(row) if row else None


async def of_sets(app: App, pool: str, set_keys: Iterable[str]) -> dict[str, float]:
    """Return when each node of these sets was last heard, by vmId."""
    found = await asyncio.gather(
        *(app.tables.query(storage.HEARTBEATS, _partition(pool, key)) for key in set_keys)
    )
    times = ((row.key, _heard_at(row)) for rows_of_set in found for row in rows_of_set)
    return {vm_id: at for vm_id, at in times if at}


async def forget(app: App, pool: str, nodes: Iterable[Node]) -> None:
    """Delete these nodes' rows side by side. A transaction would fail whole on one row that is missing."""

    async def delete(node: Node) -> None:
        partition = _partition(pool, node.set_key)
        await app.tables.write(storage.HEARTBEATS, partition, [Write(node.id, None, ANY)])

    may_have_rows = [
        node for node in nodes if node.report or node.incarnation.former_boots or node.booting_since
    ]
    for batch in storage.batches(may_have_rows, _DELETES_AT_ONCE):
        await together(map(delete, batch))


def _heard_at(row: Row) -> float | None:
    """A damaged row is as good as none, and the node's next call replaces it."""
    return storage.opened_or_blank(row, float).value


def _partition(pool: str, set_key: str) -> str:
    return f"{rows.partition(pool)}|{set_key}"
