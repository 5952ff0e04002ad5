"""A pool's settings while an operator drains the pool, or some of its scale sets, to nothing."""

from collections.abc import Collection
from typing import Any

from fleetkeeper.config.demand import TargetDemand
from fleetkeeper.config.pools import Pool
from fleetkeeper.config.sets import MachinesSet, SetConfig


class DrainingSet(SetConfig):
    """A scale set that gets no new VMs, and whose VMs are deleted as their work ends.

    No file can configure one: the type stands in for the configured set while a drain is in force.
    """


class _DrainingMachines(DrainingSet, MachinesSet):
    pass


def _draining(entry: SetConfig) -> DrainingSet:
    kind = _DrainingMachines if isinstance(entry, MachinesSet) else DrainingSet
    fields: dict[str, Any] = dict(entry) | {"max_nodes": 0}
    return kind.model_construct(**fields)


def with_sets_draining(pool: Pool, set_keys: Collection[str]) -> Pool:
    """The pool keeps its wanted size, so its other sets make up for these."""
    scale_sets = tuple(_draining(entry) if entry.ref.key in set_keys else entry for entry in pool.scale_sets)
    return pool.model_copy(update={"scale_sets": scale_sets})


def with_pool_draining(pool: Pool) -> Pool:
    """The pool wants no nodes, so it counts as short only while work waits."""
    sizes: dict[str, object] = {
        "min_nodes": 0,
        "max_nodes": 0,
        "spare_nodes": 0,
        "schedules": (),
        "forecast": None,
        "warm_budget": None,
    }
    if pool.demand.type == "target":
        sizes["demand"] = TargetDemand(type="target", nodes=0)
    every_set = {entry.ref.key for entry in pool.scale_sets}
    return with_sets_draining(pool.model_copy(update=sizes), every_set)
