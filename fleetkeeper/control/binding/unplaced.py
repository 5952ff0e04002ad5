"""Workers that look like the pool's own, but are named after none of its VMs.

Such a worker may run on any VM that existed when the worker was first seen. That rules out a standing machine
with the pool's labels for every VM bought since, so first sightings are stored.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.binding.placement import Roster
from fleetkeeper.control.binding.port import Worker
from fleetkeeper.control.ports import ANY
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.core.node.node import Node

_ROW = "unplaced-workers"
_MOST_REMEMBERED = 1000
_CONFIG_MAX_AGE = 5.0
_LISTED_WITHIN = 600.0
"""A worker can join before its own pool has listed its VM, so other pools are searched for this long."""


class Sighting(Struct, frozen=True, array_like=True):
    first_seen_at: float
    in_another_pool: bool = False


class Sightings(Struct, frozen=True):
    workers: dict[str, Sighting] = {}


class Unplaced(NamedTuple):
    worker: Worker[Any]
    first_seen_at: float

    def may_run_on(self, node: Node) -> bool:
        return (node.vm.created_at or 0) <= self.first_seen_at


async def find_unplaced(
    app: App, pool_name: str, pool: Pool, roster: Roster, workers: Sequence[Worker[Any]]
) -> list[Unplaced]:
    """Return the unplaced workers that can take work or have some, and are not on another pool's VMs."""
    active = (worker for worker in workers if worker.contact == "connected" or worker.running)
    unknown = {
        _key(worker): worker for worker in active if worker.matches_pool and not roster.namesakes(worker)
    }
    address, now = (*rows.of_sources(pool_name), _ROW), app.now()
    before = await storage.recall(app.tables, *address, Sightings) or Sightings()
    sightings = {key: before.workers.get(key, Sighting(now)) for key in unknown}

    recent = [key for key, seen in sightings.items() if _is_worth_a_search(seen, now)]
    others = await _other_pools(app, pool_name, pool) if recent else Roster(())
    for key in recent:
        sightings[key] = Sighting(sightings[key].first_seen_at, bool(others.namesakes(unknown[key])))

    after = Sightings(dict(list(sightings.items())[:_MOST_REMEMBERED]))
    if after != before:
        await storage.save(app.tables, *address, after, ANY)
    return [
        Unplaced(unknown[key], seen.first_seen_at)
        for key, seen in sightings.items()
        if not seen.in_another_pool
    ]


def _key(worker: Worker[Any]) -> str:
    return f"{worker.id} {worker.session}"[:200]


def _is_worth_a_search(sighting: Sighting, now: float) -> bool:
    return not sighting.in_another_pool and now - sighting.first_seen_at < _LISTED_WITHIN


async def _other_pools(app: App, pool_name: str, pool: Pool) -> Roster:
    """Return the VMs of every other pool with the same kind of scheduler."""
    nodes: list[Node] = []
    for name, other in (await app.fleet.read(_CONFIG_MAX_AGE)).pools.items():
        if other.demand.type == pool.demand.type and name.lower() != pool_name.lower():
            nodes += await list_nodes(app, name)
    return Roster(nodes)
