"""A random fleet: scale sets as they might be found, and pools with any mix of settings."""

import random
from dataclasses import dataclass, field
from typing import Any

from benchmarks.faults.machines import with_machines
from fleetkeeper.simulator.batch.pool import Batch
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.ci_queue import keep_queue
from fleetkeeper.simulator.cloud import ScaleSet
from fleetkeeper.simulator.cloud.standalone import MachinePool
from fleetkeeper.simulator.world import World

_SIZES = ("Standard_D2s_v5", "Standard_D4s_v5", "Standard_D4s_v5", "Standard_E8s_v5")
_DEMANDS = ("target", "target", "push", "push", "push", "jobs", "external", "nomad", "queue")


@dataclass
class Tenant:
    """A pool, with its configuration as a user would write it, and whatever gives it work."""

    name: str
    sets: list[ScaleSet]
    config: dict[str, Any]
    work: Ci | Batch
    deleted: list[ScaleSet] = field(default_factory=list)
    """Sets that no longer exist, and are still configured."""


async def build_fleet(world: World, rng: random.Random) -> list[Tenant]:
    world.stand_in_for("nomad")
    fleet = [_tenant(world, rng, name) for name in "abc"[: rng.choice((1, 1, 1, 2, 2, 3))]]
    await apply(world, fleet)
    return fleet


async def apply(world: World, fleet: list[Tenant]) -> None:
    await world.configure(**{tenant.name: tenant.config for tenant in fleet})


def _tenant(world: World, rng: random.Random, name: str) -> Tenant:
    has_machines = bool(world.cloud.standalone.groups) and rng.random() < 0.85
    sets: list[ScaleSet] = [world.add_machines(name)] if has_machines else _scale_sets(world, rng, name)
    demand = rng.choice(_DEMANDS)
    if demand == "external" and (has_machines or any(each.node_pool for each in sets)):
        # Neither kind of node is ever reimaged, so a pool that may not delete could do nothing there.
        demand = "nomad"
    config = _config(rng, demand, sets)
    if has_machines:
        config = with_machines(config, rng)
    if demand == "jobs":
        return Tenant(name, sets, config, world.add_batch(name, *sets))
    ci = world.add_ci(name, *sets)
    ci.sends_boot_ids = rng.random() < 0.8
    if demand == "queue":
        world.tasks.spawn(keep_queue(world, ci, config["demand"]["name"]))
    return Tenant(name, sets, config, ci)


def _scale_sets(world: World, rng: random.Random, name: str) -> list[ScaleSet]:
    count = rng.choice((1, 1, 2, 2, 3))
    return [_scale_set(world, rng, f"{name}{n}", last=n == count - 1) for n in range(count)]


def _scale_set(world: World, rng: random.Random, name: str, last: bool) -> ScaleSet:
    policy = rng.choice(("Delete", "Delete", "Deallocate"))
    spot_chance = 0.4 if last else 0.9
    if world.cloud.aks.clusters and rng.random() < 0.85:
        vms, size, spot = rng.choice((0, 0, 2, 4)), rng.choice(_SIZES), rng.random() < spot_chance
        return world.add_node_pool(name, vms, size=size, spot=spot, eviction_policy=policy)
    return world.add_set(
        name,
        rng.choice(([0], [0], [2], [4], [2, 1], [1, 1, 0], [1] * 10 if rng.random() < 0.3 else [3, 0])),
        size=rng.choice(_SIZES),
        spot=rng.random() < spot_chance,
        flexible=rng.random() < 0.25,
        eviction_policy=policy,
        ephemeral=policy == "Delete" and rng.random() < 0.15,
        group=rng.choice(("ci", "ci", "Batch")),
    )


def _config(rng: random.Random, demand: str, sets: list[ScaleSet]) -> dict[str, Any]:
    most = rng.choice((6, 8, 12))
    details: dict[str, dict[str, object]] = {
        "target": {"nodes": rng.randint(1, 6)},
        "nomad": {"address": "http://127.0.0.1:9"},
        "queue": {"name": f"work-{sets[0].name if isinstance(sets[0], MachinePool) else sets[0].label}"},
    }
    config: dict[str, Any] = {
        "mode": rng.choices(("manage", "grow", "observe"), (8, 1, 1))[0],
        "scale_sets": [
            {
                "id": s.entry_id,
                "hourly_price": s.hourly_price,
                "cpus": s.size.cpus,
                "memory_gb": s.size.memory_gb,
            }
            for s in sets
        ],
        "demand": {"type": demand} | details.get(demand, {}),
        "max_nodes": most,
        "max_unavailable": rng.choice((2, 3, "50%")),
        "strategy": rng.choice(("ordered", "ordered", "balanced")),
        "priority": rng.randrange(2),
        "idle_timeout": "3m",
        "boot_timeout": "8m",
        "lost_after": rng.choice(("1m", "2m", "3m")),
        "busy_lost_after": "7m",
        "retry_interval": rng.choice(("2m", "5m")),
        "resync_interval": rng.choice(("2m", "5m")),
    }
    if demand not in ("jobs", "nomad"):
        config["busy"] = rng.choices(("check-in", "never", "always"), (8, 1, 1))[0]
    if demand == "push":
        config["busy"] = "check-in"
    if len(sets) > 1 and rng.random() < 0.2:
        config["scale_sets"][0]["max_nodes"] = rng.randint(1, 4)
    extras: dict[str, object] = {
        "max_age": "25m",
        "max_hourly_cost": most * max(s.hourly_price for s in sets),
    }
    if demand != "external":
        extras["min_nodes"] = rng.randint(1, 3)
        extras |= (
            {"min_nodes_on": "spot"} if sets[0].spot and "max_nodes" not in config["scale_sets"][0] else {}
        )
    if config.get("busy", "check-in") == "check-in":
        extras |= {"max_jobs": rng.randint(1, 3), "drain_timeout": "4m", "remove_lost_after": "5m"}
        config |= (
            {"park_for": rng.choice(("4m", "12m"))} if demand != "external" and rng.random() < 0.3 else {}
        )
        if demand in ("push", "jobs", "nomad"):
            extras |= {"spare_nodes": 1}
            config["forecast"] = rng.choice(("off", "off", "50%", "90%", "99%"))
    return config | {key: value for key, value in extras.items() if rng.random() < 0.15}
