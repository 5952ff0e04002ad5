"""What heartbeats find out about nodes and a pass must report: sick nodes, and agents of another protocol."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from fleetkeeper.control.app import App
from fleetkeeper.control.checkin.tokens import Caller
from fleetkeeper.control.ports import Conflict, Row, Write
from fleetkeeper.control.store import storage
from fleetkeeper.core.node.node import Node
from fleetkeeper.jobs.rules.health import Trouble
from fleetkeeper.jobs.rules.protocol import PROTOCOL
from fleetkeeper.jobs.store.rows import TROUBLE

_REMARK_EXPIRES_AFTER = 120.0
"""Seconds after which a trouble other than sickness ends, unless a heartbeat renews it."""


async def note_other_protocol(app: App, caller: Caller, protocol: int) -> None:
    text = (
        f"{caller.name} gets no tasks: its agent speaks protocol {protocol}, and this app speaks {PROTOCOL}. "
        "Reimage the node, or give its image this release's agent."
    )

    def renewed(old: Trouble | None) -> Trouble | None:
        stands = old is not None and (old.sick or app.now() - old.at < _REMARK_EXPIRES_AFTER / 2)
        return None if stands else Trouble(app.now(), text, sick=False)

    address = (storage.JOBS, caller.pool_name.lower(), TROUBLE + caller.vm_id)
    await storage.update(app.tables, app.random, address, Trouble, renewed)


async def current(app: App, partition: str, nodes: Sequence[Node]) -> dict[str, Trouble]:
    """The troubles that still apply, by vmId."""
    return _in_force(await _rows(app, partition), nodes, app.now())


async def delete_expired(app: App, partition: str, nodes: Sequence[Node]) -> None:
    rows = await _rows(app, partition)
    for vm_id in sorted(rows.keys() - _in_force(rows, nodes, app.now()).keys()):
        with suppress(Conflict):
            await app.tables.write(storage.JOBS, partition, [Write(rows[vm_id].key, None, rows[vm_id].etag)])


async def _rows(app: App, partition: str) -> dict[str, Row]:
    rows = await app.tables.query(storage.JOBS, partition, *storage.prefix(TROUBLE))
    return {row.key.removeprefix(TROUBLE): row for row in rows}


def _in_force(rows: Mapping[str, Row], nodes: Sequence[Node], now: float) -> dict[str, Trouble]:
    """A trouble ends when its node goes or is reimaged."""
    found = ((node, storage.decode(rows[node.id].text, Trouble)) for node in nodes if node.id in rows)
    return {
        node.id: trouble
        for node, trouble in found
        if node.born_at <= trouble.at and (trouble.sick or now - trouble.at < _REMARK_EXPIRES_AFTER)
    }
