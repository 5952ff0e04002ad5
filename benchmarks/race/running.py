"""Runs a course with the real Fleetkeeper, or with a model in its place."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any
from unittest.mock import patch

from benchmarks.race.models.view import View
from benchmarks.race.track import Course, Track
from fleetkeeper.control.store import rows, storage
from fleetkeeper.core.forecast import DemandHistory
from fleetkeeper.core.sets import PoolState
from fleetkeeper.simulator.clock import Tasks, run_virtual
from fleetkeeper.simulator.cloud import Cloud, ScaleSet
from fleetkeeper.simulator.guests import Guests
from fleetkeeper.simulator.hosting import FLEX, WARM, Hosting
from fleetkeeper.simulator.instance import Step
from fleetkeeper.simulator.world import World
from fleetkeeper.sources import push

HOSTINGS = {"Fleetkeeper": FLEX, "Fleetkeeper, always ready": WARM}
POOL = {
    "mode": "manage",
    "demand": {"type": "push"},
    "busy": "check-in",
    "max_nodes": 2000,
    "lost_after": "10m",
}
"""All that is set in every race. The rest is default, unless a row says otherwise."""

Model = Callable[[list[View]], Coroutine[Any, Any, None]]
"""Takes a view of each pool, and returns the coroutine that controls them."""


def run_fleetkeeper(
    course: Course,
    hosting: Hosting = FLEX,
    settings: Mapping[str, object] | None = None,
    on_step: Callable[[Step], Awaitable[None]] | None = None,
    regular: Mapping[str, object] | None = None,
    history: DemandHistory | None = None,
) -> Track:
    """`regular` is for the sets that are not spot, and `history` is what each pool has learnt beforehand.

    A run that breaks an invariant has no result.
    """

    def entries(sets: list[ScaleSet]) -> list[Mapping[str, object]]:
        return [{"id": each.id, **({} if each.spot else regular or {})} for each in sets]

    async def run() -> Track:
        async with World(course.seed, hosting=hosting) as world:
            sets = course.build(world.cloud)
            track = Track(course.seed, world.cloud, sets, {p: world.add_ci(p, *sets[p]) for p in sets})
            world.hooks += [on_step] if on_step else []
            pools = {p: {**POOL, "scale_sets": entries(sets[p]), **(settings or {})} for p in sets}
            for name in pools if history else ():
                await _remember(world, name, PoolState(forecast=history))
            await world.configure(None, **pools)
            await course.story(track)
            track.stop_watch()
            if problems := await world.problems():
                raise RuntimeError(f"Fleetkeeper broke a rule with seed {course.seed}: {problems[0]}")
            return track

    return run_virtual(run())


async def _remember(world: World, pool: str, memory: PoolState) -> None:
    await storage.update(world.app.tables, world.app.random, rows.memory(pool), PoolState, lambda _: memory)


def run_fleetkeeper_unprompted(course: Course) -> Track:
    """A report of waiting work brings no pass, as with a scheduler that is only read at the tick."""

    async def ignore(*_: object) -> None:
        pass

    with patch.multiple(push, reconcile_now=ignore, wake=ignore):
        return run_fleetkeeper(course)


def run_model(course: Course, model: Model) -> Track:
    async def run() -> Track:
        cloud, tasks = Cloud(course.seed), Tasks()
        sets, guests = course.build(cloud), Guests(cloud)
        views = {pool: View(cloud, pool, sets[pool], course.seed) for pool in sets}
        for view in views.values():
            guests.staff(view.sets, view.hire)
        track = Track(course.seed, cloud, sets, views)
        controller = tasks.spawn(model(list(views.values())))
        await course.story(track)
        track.stop_watch()
        if controller.done():
            controller.result()
        await tasks.close()
        for view in views.values():
            await view.close()
        return track

    return run_virtual(run())
