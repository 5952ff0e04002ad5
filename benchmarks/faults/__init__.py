"""The whole product under faults, in virtual time. One seed picks the fleet, the faults and the switches."""

import random
from dataclasses import replace

from benchmarks.faults.fleet import build_fleet
from benchmarks.faults.machines import deploy_machines
from benchmarks.faults.settling import unsettled
from benchmarks.faults.storm import Storm
from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.cloud import Switches
from fleetkeeper.simulator.cloud.clusters import AksSwitches
from fleetkeeper.simulator.hosting import FLEX
from fleetkeeper.simulator.world import World

STORM = 1200.0
"""Seconds of faults."""
CALM = 3600.0
"""The longest that the fleet may take to settle afterwards."""
FIRST_AKS_SEED = 1_000_000
"""From this seed on, most of a fleet's sets are node pools of AKS."""
FIRST_MACHINES_SEED = 2_000_000
"""From this seed on, most pools have `machines` instead."""
_LOOK_EVERY = 60.0


def run_seed(seed: int) -> list[str]:
    """Everything that went wrong, as sentences."""
    return run_virtual(_play(seed))


async def _play(seed: int) -> list[str]:
    rng = random.Random(f"{seed}/faults")
    hosting = replace(FLEX, skews=[rng.uniform(-2, 2) for _ in range(rng.randint(1, 3))])
    switches = Switches.random(rng, long_lags=True, flexible_limits=True)
    if seed >= FIRST_MACHINES_SEED:
        # No size can be chosen without the SKU API, so machines need the role that reads it.
        switches = replace(switches, subscription_reads=True)
    async with World(seed, switches=switches, hosting=hosting) as world:
        if seed >= FIRST_MACHINES_SEED:
            deploy_machines(world, rng)
        elif seed >= FIRST_AKS_SEED:
            world.cloud.aks.add_cluster(switches=AksSwitches.random(rng))
        fleet = await build_fleet(world, rng)
        storm = Storm(world, fleet, rng)
        await storm.rage(STORM)
        await storm.pass_over()
        settled = 0
        while settled < 2:
            await world.run_for(_LOOK_EVERY)
            left = await unsettled(world, fleet)
            settled = 0 if left else settled + 1
            if left and world.time > STORM + CALM:
                return [*await world.problems(), *(f"An hour after the faults, {line}" for line in left)]
        return await world.problems()
