"""The tick skips the pass over an empty pool, and nothing that is due comes later for that."""

import json
import logging
from datetime import datetime

import pytest
from msgspec.structs import replace

from fleetkeeper.control.status import samples
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.fleet import Override
from fleetkeeper.control.wake import hint
from fleetkeeper.core.demand import Demand, Work
from fleetkeeper.simulator.clock import now
from fleetkeeper.sources.push import LastPush
from tests.support.world import pool, simulated

ONE_TICK = 31


async def resting(world, **settings):
    """Return the set of a pool that has come to rest, in a world where only the tick brings a pass."""
    scale_set = world.add_set("linux")
    await world.configure(linux=pool(scale_set, **settings))
    await world.run_for(100)
    world.cloud.faults.dropped_event = 1
    return scale_set


def passes(caplog):
    return sum(json.loads(line)["event"] == "pass" for line in caplog.messages)


@pytest.mark.parametrize("demand", ["push", 0])
@pytest.mark.parametrize("resync_interval", ["5m", "24h"])
@simulated
async def test_an_empty_pool_has_a_pass_every_five_minutes(world, caplog, demand, resync_interval):
    await resting(world, demand=demand, resync_interval=resync_interval)
    with caplog.at_level(logging.INFO, "fleetkeeper"):
        await world.run_for(1000)
    assert passes(caplog) == 3


@simulated
async def test_status_samples_and_metrics_go_on_at_each_tick(world):
    await resting(world)
    measured = []
    world.journal.on_pass.append(lambda name, status: measured.append(name))
    for _ in range(20):
        await world.run_for(30)
        updated_at = (await world.status()).pools["linux"].updated_at
        assert now() - datetime.fromisoformat(updated_at).timestamp() <= ONE_TICK
    assert len(measured) == 20
    assert len((await samples(world.app, "linux")).samples) >= 700 // 90


@simulated
async def test_a_resync_comes_on_time_when_the_survey_fails(world):
    scale_set = await resting(world, resync_interval="2m")
    world.cloud.refuse("InternalExecutionError", ["list_sets"])
    before = len(world.cloud.calls_of("list_vms", to=scale_set))
    await world.run_for(300)
    assert len(world.cloud.calls_of("list_vms", to=scale_set)) - before == 2


@simulated
async def test_a_schedule_begins_at_the_next_tick(world):
    scale_set = await resting(world, schedules=[{"start": "09:03", "end": "10:00", "min_nodes": 1}])
    await world.wait_for(lambda: scale_set.capacity == 1, by=180 + ONE_TICK)


@simulated
async def test_a_push_whose_invocation_died_is_found_by_the_next_tick(world):
    scale_set = await resting(world)
    pushed = LastPush(now(), Demand(waiting=(Work(1),)))
    await storage.update_or_replace(
        world.app.tables, world.app.random, rows.pushed_demand("linux"), LastPush, lambda _: pushed
    )
    await world.wait_for(lambda: scale_set.capacity == 1, by=world.time + ONE_TICK)


@simulated
async def test_a_queue_is_polled_at_each_tick(world):
    scale_set = await resting(world, demand={"type": "queue", "name": "work"})
    await world.queues.send("work", "a job")
    await world.wait_for(lambda: scale_set.capacity == 1, by=world.time + ONE_TICK)


@simulated
async def test_an_override_that_lapses_is_followed_at_the_next_tick(world):
    scale_set = world.add_set("linux")
    await world.configure(linux=pool(scale_set, demand=0))
    overrides = {"linux": Override(nodes=0, until=now() + 130)}
    await world.app.fleet.change(lambda record: replace(record, overrides=overrides))
    await world.configure(linux=pool(scale_set, demand=1))
    assert await world.wait_for(lambda: scale_set.capacity == 1, by=130 + ONE_TICK) >= 130


@simulated
async def test_a_vm_that_someone_else_adds_is_listed_by_the_next_tick(world):
    scale_set = await resting(world)
    world.cloud.resize(scale_set, 1)
    await world.run_for(ONE_TICK)
    assert (await world.status()).pools["linux"].scale_sets["linux"].nodes == 1


@simulated
async def test_a_hint_whose_wake_up_was_lost_is_answered_by_the_next_tick(world):
    scale_set = await resting(world)
    (entry,) = (await world.app.fleet.read()).pools["linux"].scale_sets
    before = len(world.cloud.calls_of("list_vms", to=scale_set))
    await hint(world.app, "linux", entry.ref.key)
    await world.run_for(ONE_TICK)
    assert len(world.cloud.calls_of("list_vms", to=scale_set)) == before + 1
