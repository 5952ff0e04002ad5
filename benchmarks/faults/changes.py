"""What operators do to a fleet's configuration and to its scale sets while the faults go on."""

import copy
import random
from collections.abc import Callable
from typing import Any

from benchmarks.faults.fleet import Tenant, apply
from fleetkeeper.common.errors import Refused
from fleetkeeper.simulator.cloud import ScaleSet
from fleetkeeper.simulator.world import World

_LARGER = "Standard_D8s_v5"


class Changes:
    def __init__(self, world: World, fleet: list[Tenant], rng: random.Random) -> None:
        self._world, self._fleet, self._rng = world, fleet, rng

    async def retarget(self, tenant: Tenant, _: ScaleSet) -> None:
        if tenant.config["demand"]["type"] == "target":
            await self._edit(tenant, lambda config: config["demand"].update(nodes=self._rng.randint(1, 6)))

    async def reconfigure(self, tenant: Tenant, _: ScaleSet) -> None:
        rng, config = self._rng, tenant.config
        edits: list[Callable[[dict[str, Any]], object]] = [
            lambda config: config.get("scale_sets", []).reverse(),
            lambda config: config.update(strategy=rng.choice(("ordered", "balanced"))),
            lambda config: config.update(mode=rng.choices(("manage", "grow", "observe"), (8, 1, 1))[0]),
        ]
        if "max_hourly_cost" not in config:
            edits.append(lambda config: config.update(max_nodes=rng.choice((7, 8, 12))))
        may_push = config["demand"]["type"] in ("push", "target") and config["busy"] == "check-in"
        if may_push and "spare_nodes" not in config:
            other = {"type": "target", "nodes": 3} if config["demand"]["type"] == "push" else {"type": "push"}
            edits.append(lambda config: config.update(demand=other))
        await self._edit(tenant, rng.choice(edits))

    async def respell(self, tenant: Tenant, _: ScaleSet) -> None:
        tenant.name = tenant.name.swapcase()
        await apply(self._world, self._fleet)

    async def change_machines(self, tenant: Tenant, **settings: object) -> None:
        await self._edit(tenant, lambda config: config["machines"].update(settings))

    def delete_a_set(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        """It stays in the configuration. The last set is spared, as it is the one without a ceiling."""
        if scale_set is not tenant.sets[-1]:
            self._world.cloud.remove_set(scale_set)
            tenant.sets.remove(scale_set)
            tenant.deleted.append(scale_set)

    def resize_a_set(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        if "machines" in tenant.config:
            self._world.tasks.spawn(self.change_machines(tenant, cpus=4))
        elif not scale_set.node_pool and scale_set.size.cpus < 8 and scale_set.models_in_use < 8:
            self._world.cloud.change_size(scale_set, _LARGER)
            self._world.tasks.spawn(self._follow_size(tenant, scale_set))

    async def _follow_size(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        """The configuration's `cpus` describe the size that Fleetkeeper sees, so they change after it."""
        while (await self._world.status()).pools[tenant.name].scale_sets[scale_set.name].size != _LARGER:
            await self._world.run_for(60)
        entry = next(each for each in tenant.config["scale_sets"] if each["id"] == scale_set.id)
        entry.update(cpus=scale_set.size.cpus, memory_gb=scale_set.size.memory_gb)
        await apply(self._world, self._fleet)

    async def _edit(self, tenant: Tenant, edit: Callable[[dict[str, Any]], object]) -> None:
        before = copy.deepcopy(tenant.config)
        edit(tenant.config)
        try:
            await apply(self._world, self._fleet)
        except Refused:
            tenant.config = before
