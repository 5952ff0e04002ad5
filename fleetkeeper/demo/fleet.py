"""The demo's fleet: a simulated Azure where minutes take seconds, its pools, and what runs on their VMs."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from fleetkeeper.demo.stage import Api
from fleetkeeper.simulator.batch.processes import real_agents
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.cloud import Cloud, ScaleSet, Switches, Timings
from fleetkeeper.simulator.guests import Guests
from fleetkeeper.simulator.http_link import HttpLink

TIMINGS = Timings(
    boot=2,
    reimage=1,
    upgrade=0.2,
    delete=1,
    delete_creating=2,
    allocation_failure=1,
    eviction_notice=4,
    event=0.1,
    health_event=1,
    request=0.01,
    start=1,
    deallocate=1,
)
_POOLS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "ci": (["ci"], {"demand": {"type": "target", "nodes": 4}, "busy": "check-in", "max_unavailable": 2}),
    "warm": (
        ["warm"],
        {"demand": {"type": "push"}, "busy": "check-in", "idle_timeout": "2s", "park_for": "1h"},
    ),
    "spot": (["spot"], {"demand": {"type": "target", "nodes": 3}}),
    "large": (["large"], {"demand": {"type": "push"}, "busy": "check-in", "retry_interval": "5s"}),
    "arm": (["arm-spot", "arm-regular"], {"demand": {"type": "push"}, "busy": "check-in"}),
    "aks": (
        ["armspot", "armregular"],
        {"demand": {"type": "push"}, "busy": "check-in", "idle_timeout": "2s"},
    ),
    "batch": (["batch"], {"demand": {"type": "jobs"}}),
}


def new_cloud() -> Cloud:
    """Its role has no subscription-wide reads, so a quota can be learned only from a refusal."""
    cloud = Cloud(switches=Switches(poll_retry_after=1, subscription_reads=False), timings=TIMINGS)
    cloud.add_set("ci", 4)
    cloud.add_set("warm", 1)
    cloud.add_set("spot", 3, spot=True)
    cloud.add_set("large", size="Standard_E8s_v5")
    cloud.add_set("arm-spot", size="Standard_D4ps_v5", spot=True)
    cloud.add_set("arm-regular", size="Standard_D4ps_v5")
    cloud.add_set("batch", size="Standard_D2s_v5", spot=True)
    cloud.aks.add_node_pool("armspot", size="Standard_D8ps_v5", spot=True)
    cloud.aks.add_node_pool("armregular", size="Standard_D8ps_v5")
    return cloud


@dataclass(frozen=True)
class Fleet:
    cloud: Cloud
    api: Api
    ci: Ci
    """The workers of pool `ci`, which check in."""
    warm_ci: Ci
    """Those of pool `warm`, whose queue is pushed to the app."""
    aks_ci: Ci
    """Those of pool `aks`. The demo has no Kubernetes, so this queue is pushed too."""

    def __getitem__(self, name: str) -> ScaleSet:
        return next(scale_set for scale_set in self.cloud.sets if scale_set.label == name)

    async def pool_status(self, pool: str) -> Any:
        return (await self.api.call("GET", "/status"))["pools"][pool]

    async def push(self, pool: str, jobs: int) -> None:
        await self.api.call("PUT", f"/pools/{pool}/demand", {"waiting": [{"count": jobs}] if jobs else []})

    def config(self) -> dict[str, Any]:
        def entry(scale_set: ScaleSet) -> dict[str, Any]:
            size, price = scale_set.size, round(scale_set.hourly_price, 3)
            facts = {"cpus": size.cpus, "memory_gb": size.memory_gb, "family": size.family}
            return {"id": scale_set.entry_id, "hourly_price": price, **facts}

        common = {"mode": "manage", "max_nodes": 10, "idle_timeout": "2m"}
        pools = {
            name: {"scale_sets": [entry(self[each]) for each in sets], **common, **own}
            for name, (sets, own) in _POOLS.items()
        }
        return {"pools": pools}


@contextlib.asynccontextmanager
async def managed(cloud: Cloud, api: Api) -> AsyncIterator[Fleet]:
    """Hand the cloud's sets to the app, and put workers and agents on their VMs."""
    link = HttpLink(api.session, api.url, api.key)
    fleet = Fleet(cloud, api, Ci(link, "ci"), Ci(link, "warm", pushes=True), Ci(link, "aks", pushes=True))
    workers = {"ci": fleet.ci, "warm": fleet.warm_ci, "aks": fleet.aks_ci}
    workers |= {pool: Ci(link, pool) for pool in ("large", "arm")}
    try:
        await api.call("PUT", "/config", fleet.config())
        for pool in ("warm", "aks"):
            await fleet.push(pool, 0)
        guests = Guests(cloud)
        for pool, ci in workers.items():
            guests.staff([fleet[name] for name in _POOLS[pool][0]], ci.hire)
        token = (await api.call("POST", "/pools/batch/join-token"))["token"]
        async with real_agents(cloud, [fleet["batch"]], api.url, "batch", token):
            yield fleet
    finally:
        for ci in workers.values():
            await ci.close()
