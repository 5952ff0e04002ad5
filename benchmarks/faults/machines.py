"""The parts of a random fleet that concern `machines`: their deployment, strangers, settings and images."""

import random
from typing import Any

from fleetkeeper.compute.machines.names import MODEL_TAG, model_hash
from fleetkeeper.config import Pool
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.simulator.cloud import Cloud, Vm
from fleetkeeper.simulator.cloud.resources import Broken
from fleetkeeper.simulator.cloud.standalone import Image, MachineSwitches, ResourceGroup, StandaloneVm
from fleetkeeper.simulator.cloud.standalone.resources import PART_KINDS
from fleetkeeper.simulator.world import World


def deploy_machines(world: World, rng: random.Random) -> None:
    outbound = rng.choice(("none", "none", "nat_gateway"))
    machines = world.add_machines("a", MachineSwitches.random(rng), outbound=outbound)
    world.cloud.prices.failure = rng.choice((None, None, None, 503))
    _plant_strangers(world.cloud, machines.resource_group)


def _plant_strangers(cloud: Cloud, group: ResourceGroup) -> None:
    """Add VMs and loose parts with no tags, with the pool's tag alone, and of another deployment."""
    of_pool = {"fleetkeeper-pool": "a", "fleetkeeper-created": "0"}
    lookalikes = {
        "fk-untagged-0": {},
        "fk-no-app-0": of_pool | {"fleetkeeper-vm": "fk-no-app-0"},
        "fk-other-app-0": of_pool | {"fleetkeeper-vm": "fk-other-app-0", "fleetkeeper-app": "other"},
    }
    for name, tags in lookalikes.items():
        cloud.deallocate(cloud.standalone.add_vm(group, name, tags=tags, size="Standard_E2s_v5"))
        for kind in PART_KINDS.values():
            cloud.standalone.add_part(group, kind, f"{name}-loose", tags)


def with_machines(config: dict[str, Any], rng: random.Random) -> dict[str, Any]:
    """Turn the settings of a pool of scale sets into those of a pool of machines."""
    machines: dict[str, object] = {
        "cpus": rng.choice((2, 4)),
        "spot": rng.choice(("prefer", "prefer", "prefer", "only", "never")),
    }
    if rng.random() < 0.3:
        machines["sizes"] = rng.sample(("Standard_D4s_v5", "Standard_D4ads_v5", "Standard_F4s_v2"), 2)
    if "max_hourly_cost" in config:
        config = config | {"max_hourly_cost": config["max_nodes"] * 0.25}
    if config.get("busy") == "always":
        config = config | {"busy": "check-in"}
    if "forecast" in config:
        config = config | {"warm_budget": rng.choice(("off", "80%", "300%"))}
    kept = {key: value for key, value in config.items() if key not in ("scale_sets", "park_for")}
    return kept | {"machines": machines}


def publish_image(cloud: Cloud, broken: Broken | None) -> str:
    """Add an image to a gallery, and return its id."""
    image_id = f"/SharedGalleries/workers/images/linux/versions/1.0.{len(cloud.standalone.images)}"
    cloud.standalone.images[image_id] = Image(broken=broken)
    return image_id


def is_outdated(vm: Vm, pool: Pool) -> bool:
    """Whether the VM was made under other settings than the pool has now."""
    (entry,) = pool.scale_sets
    assert isinstance(entry, MachinesSet)
    assert isinstance(vm, StandaloneVm)
    return vm.tags[MODEL_TAG] != model_hash(entry)
