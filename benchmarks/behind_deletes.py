"""How much longer a job waits because its set is deleting a VM, when a second set could take it."""

import math
from functools import partial

from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.world import World

PRICE_RATIOS = (1, 1.25, 4)
"""The second set's price, as a multiple of the first's."""
DELETES = {"usual": 0, "stuck": math.inf}


async def wait_of_a_job(world: World, price_ratio: float, stuck_for: float | None) -> float:
    """Return the wait of a job that arrives as a delete begins. With `stuck_for` None there is no delete."""
    first, second = world.add_set("first", vms=0 if stuck_for is None else 1), world.add_set("second")
    ci = world.add_ci("ci", first, second)
    sets = [{"id": first.id, "hourly_price": 0.1}, {"id": second.id, "hourly_price": 0.1 * price_ratio}]
    pool = {"mode": "manage", "demand": {"type": "push"}, "busy": "check-in", "max_nodes": 10}
    if stuck_for:
        world.cloud.stick_in_deleting(first.vms[0], stuck_for)
    await world.configure(ci=pool | {"scale_sets": sets, "idle_timeout": "1m"})
    await world.run_for(30)
    if stuck_for is not None:
        await world.wait_for(lambda: world.cloud.calls_of("delete"), by=300)
    await world.run_for(2)
    submitted_at = world.time
    ci.submit(1, 10)
    await world.wait_for(lambda: ci.done, by=1200)
    return world.time - submitted_at


def _measure(seed: int, price_ratio: float, stuck_for: float | None) -> float:
    async def play() -> float:
        async with World(seed=seed) as world:
            return await wait_of_a_job(world, price_ratio, stuck_for)

    return run_virtual(play())


def main() -> None:
    seeds = range(10)
    plain = [_measure(seed, 1, None) for seed in seeds]
    for price_ratio in PRICE_RATIOS:
        for name, stuck_for in DELETES.items():
            waits = map(partial(_measure, price_ratio=price_ratio, stuck_for=stuck_for), seeds)
            added = [wait - usual for wait, usual in zip(waits, plain, strict=True)]
            print(
                f"Second set at {price_ratio} times the price, {name} delete: "
                f"{sum(added) / len(added):.0f} s added on average, {max(added):.0f} s at most."
            )


if __name__ == "__main__":
    main()
