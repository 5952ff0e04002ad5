"""Node rows, and the index from a VM's names to its vmId."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence

from fleetkeeper.common.errors import Refused, StateConflict
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.store import heartbeats, history, rows, storage
from fleetkeeper.control.store.storage import Stored
from fleetkeeper.core.node.handshake import with_heartbeat
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.status import Decision

LONGEST_NAME = 256
_CONFIG_MAX_AGE = 1.0
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SAFE_IN_A_KEY = re.compile(r"[a-z0-9_.-]{1,100}")


async def stored_nodes(app: App, pool: str) -> list[Node]:
    """Return all the pool's nodes as their rows have them, including those that have lately gone."""
    found = await app.tables.query(*rows.of_pool(pool), *storage.prefix(rows.NODE))
    opened = (storage.opened_or_blank(row, Node).value for row in found)
    return [node for node in opened if node]


async def list_nodes(app: App, pool: str) -> list[Node]:
    """Like `stored_nodes`, with each node's report dated by its last heartbeat."""
    nodes = await stored_nodes(app, pool)
    heard = await heartbeats.of_sets(app, pool, {node.set_key: None for node in nodes if node.report})
    return [with_heartbeat(node, heard.get(node.id)) for node in nodes]


async def load_node(app: App, pool: str, vm_id: str) -> Stored[Node] | None:
    return await storage.load(app.tables, *rows.node(pool, vm_id), Node)


async def nodes_called(app: App, pool: str, name: str) -> list[Stored[Node]]:
    """Return every node with this vmId, name or computer name, even one that has lately gone.

    A prefix `SET:` or `SET/` narrows the search to one scale set.
    """
    if len(name) > LONGEST_NAME:
        raise Refused(f"A node's name has at most {LONGEST_NAME} characters.")
    label, _, name = name.strip().lower().replace(":", "/").rpartition("/")
    if label:
        _, config = (await app.fleet.read(_CONFIG_MAX_AGE)).find(pool)
        keys = {entry.ref.key for entry in config.scale_sets if entry.label.lower() == label}
        return [stored for stored in await nodes_called(app, pool, name) if stored.value.set_key in keys]
    if _GUID.fullmatch(name):
        stored = await load_node(app, pool, name)
        if stored:
            return [stored]
    start = _name_key(name)
    entries = await app.tables.query(storage.NAMES, rows.partition(pool), *storage.prefix(start))
    found = [await load_node(app, pool, entry.key.removeprefix(start)) for entry in entries]
    return [stored for stored in found if stored and name in (stored.value.id, *stored.value.names)]


async def find_node(app: App, pool: str, name: str) -> Stored[Node] | None:
    """Return the node of this name as last heard, or None if there is none."""
    found = the_one(await nodes_called(app, pool, name), name)
    if found is None or found.value.report is None:
        return found
    heard_at = await heartbeats.of_node(app, pool, found.value)
    return Stored(with_heartbeat(found.value, heard_at), found.etag)


def the_one(called: Sequence[Stored[Node]], name: str) -> Stored[Node] | None:
    """Return the only one of these nodes that has not gone. A VM that a listing has missed still counts."""
    live = [stored for stored in called if not stored.value.gone]
    if len(live) > 1:
        raise StateConflict(f"{len(live)} nodes of this pool are called {name!r}. Use the vmId, or SET:NAME.")
    return live[0] if live else None


def write_of(node: Node, etag: str | None) -> Write:
    """Return the write that stores a node. Only the holder of the pool's lease may use this one."""
    return Write(rows.NODE + node.id, storage.encode(node), etag)


def marked_write_of(node: Node, etag: str) -> list[Write]:
    """Return the writes that store a node without the lease. A large pool's pass needs the mark."""
    return [write_of(node, etag), Write(rows.CHANGED + node.id, storage.encode(None), ANY)]


async def change_node(
    app: App, pool: str, vm_id: str, change: Callable[[Node], Node], decision: Decision | None = None
) -> Node | None:
    """Update a node by ETag, with the decision in the same transaction. Return the node, if there is one."""
    decisions = [decision] if decision else []

    async def step(_: int) -> Node | None:
        stored = await load_node(app, pool, vm_id)
        if stored is None:
            return None
        node = change(stored.value)
        if node != stored.value or decisions:
            writes = [*marked_write_of(node, stored.etag), *history.writes(app, decisions)]
            await app.tables.write(*rows.of_pool(pool), writes)
            await history.announce(app, decisions)
        return node

    return await storage.retrying(app.random, step)


async def index(app: App, pool: str, nodes: Iterable[Node]) -> None:
    """Make nodes findable by name. Call this before storing them, so a crash leaves only harmless entries."""
    writes = [Write(key, storage.encode(None), ANY) for node in nodes for key in _index_keys(node)]
    await storage.write_all(app.tables, storage.NAMES, rows.partition(pool), writes)


async def prune_index(app: App, pool: str) -> None:
    """Drop entries whose nodes are no longer stored. Call it under the pool's lease."""
    partition = rows.partition(pool)
    wanted = {key for node in await list_nodes(app, pool) for key in _index_keys(node)}
    entries = await app.tables.query(storage.NAMES, partition)
    old = [Write(entry.key, None, entry.etag) for entry in entries if entry.key not in wanted]
    await storage.write_all(app.tables, storage.NAMES, partition, old)


def _index_keys(node: Node) -> list[str]:
    names = node.names if _GUID.fullmatch(node.id) else node.names | {node.id}
    return [_name_key(name) + node.id for name in sorted(names)]


def _name_key(name: str) -> str:
    """Return how a name's index keys begin. A name with characters that are unsafe in a key is hashed."""
    if _SAFE_IN_A_KEY.fullmatch(name):
        return f"{name}|"
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]
    return f"={digest}|"
