"""Finds the scale sets and nodes that an operator names."""

import asyncio

from fleetkeeper.common.errors import NotFound, StateConflict
from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.control.app import App
from fleetkeeper.control.store.nodes import find_node
from fleetkeeper.core.node.node import Node


def find_set(name: str, pool: Pool, label: str) -> SetConfig:
    found = next((entry for entry in pool.scale_sets if entry.label.lower() == label.strip().lower()), None)
    if found is None:
        labels = ", ".join(entry.label for entry in pool.scale_sets)
        raise NotFound(f"Pool {name} has no scale set {label[:80]!r}; it has {labels}.")
    return found


async def locate_node(app: App, pools: dict[str, Pool], name: str) -> tuple[str, Node]:
    """Find the one node in `pools` called NAME, SET/NAME, POOL/NAME or POOL/SET/NAME, and name its pool.

    A colon may stand for the slash, and a vmId for the name.
    """
    first, _, rest = name.strip().replace(":", "/").partition("/")
    searches = [(pool, name) for pool in pools]
    searches += [(pool, rest) for pool in pools if rest and pool.lower() == first.lower()]
    rows = await asyncio.gather(*(find_node(app, pool, wanted) for pool, wanted in searches))
    found = {
        (pool, row.value.id): row.value
        for (pool, _), row in zip(searches, rows, strict=True)
        if row and pools[pool].find_set(row.value.set_key)
    }
    if not found:
        raise NotFound(f"There is no node {name[:80].replace(':', '/')!r}; `fleetkeeper nodes` lists them.")
    if len(found) > 1:
        choices = (
            f"{pool}/{label_of(pools[pool], node)}/{node.vm.name}" for (pool, _), node in found.items()
        )
        raise StateConflict(f"Several nodes are called {name[:80]!r}; write {' or '.join(choices)}.")
    (pool, _), node = found.popitem()
    return pool, node


def label_of(pool: Pool, node: Node) -> str:
    """The configured name of a node's scale set."""
    return next(entry.label for entry in pool.scale_sets if entry.ref.key == node.set_key)
