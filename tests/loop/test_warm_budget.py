"""Spares that a pool has learnt to hold: what earns them, and that they are in no work's way."""

import pytest

from tests.support.stories import Story
from tests.support.world import pool, simulated

QUIET = {"lost_after": "10m"}
"""Rare check-ins keep these stories quick."""


async def _pulses(world, ci, count, jobs=3):
    for _ in range(count):
        submitted = ci.submit(jobs, seconds=240)
        await world.run_for(600)
    return submitted


@simulated
async def test_jobs_earn_the_spares_that_later_jobs_start_on(world):
    story = Story(world, world.add_set("linux", spot=True), warm_budget="300%", max_jobs=1, **QUIET)
    await story.begin()
    assert "none has run lately" in (await story.status()).forecast.text
    assert min(job.wait for job in await _pulses(world, story.ci, 1)) > 100
    assert max(job.wait for job in await _pulses(world, story.ci, 8)) < 5
    assert "hours of a spare" in (await story.status()).forecast.text


async def _holding_spares(world, *other_sets, spot=False, **settings):
    """Pool `a` has learnt to hold three spares of 4 vCPUs, and pool `b` has nothing yet."""
    own = world.add_set("first", spot=spot)
    pools = {"a": pool(own, forecast="95%", **settings), "b": pool(*other_sets, **QUIET)}
    first, second = world.add_ci("a", own), world.add_ci("b", *other_sets)
    await world.configure(**pools)
    await _pulses(world, first, 7)
    assert len(own.vms) == 3
    return own, second


@simulated
async def test_a_pool_is_not_short_while_it_replaces_a_spare(world):
    own, _ = await _holding_spares(world, world.add_set("second"), spot=True)
    world.cloud.evict(own.vms[0])
    await world.run_for(100)
    status = (await world.status()).pools["a"]
    assert (status.ready, status.upcoming, status.wanted) == (2, 1, 3)
    assert (status.short, status.short_since) == (0, None)


@simulated
async def test_idle_spot_vms_are_kept_for_a_while_when_they_could_not_be_bought_back(world):
    spot = world.add_set("spot", spot=True)
    story = Story(world, spot, forecast="95%", idle_timeout="1m", **QUIET)
    await story.begin()
    await _pulses(world, story.ci, 7)
    story.ci.submit(7, seconds=300)
    await world.wait_for(lambda: len(story.ci.running) == 7, by=world.time + 300)
    world.cloud.stock_out(spot=True)
    story.ci.submit(len(spot.vms) - 7 + 1, seconds=60)
    await world.run_for(60)
    before = len(spot.running)
    await world.run_for(600)
    assert len(spot.running) == before > (await story.status()).forecast.spares
    await world.run_for(1200)
    assert len(spot.running) == (await story.status()).forecast.spares


@pytest.mark.parametrize("settings", [{}, {"idle_timeout": "2h", "park_for": "1h"}], ids=str)
@simulated
async def test_spares_give_up_as_much_quota_as_another_pools_jobs_wait_for(world, settings):
    world.cloud.quotas.set("cores", 12)
    own, other = await _holding_spares(world, world.add_set("second"), **settings)
    jobs = other.submit(2, seconds=1200)
    await world.run_for(900)
    assert max(job.wait for job in jobs) < 240
    status = (await world.status()).pools["a"]
    assert (len(own.vms), status.short, status.why) == (1, 0, ())


@simulated
async def test_spares_give_way_to_a_job_whose_first_choice_has_no_quota_at_all(world):
    world.cloud.quotas.set("cores", 12)
    world.cloud.quotas.set("lowPriorityCores", 3)
    _, other = await _holding_spares(world, world.add_set("spot", spot=True), world.add_set("regular"))
    jobs = other.submit(1, seconds=60)
    await world.run_for(600)
    assert jobs[0].wait < 240


@simulated
async def test_spares_stay_for_a_job_that_their_quota_could_never_hold(world):
    world.cloud.quotas.set("cores", 12)
    own, other = await _holding_spares(world, world.add_set("large", size="Standard_D16s_v5"))
    other.submit(1, seconds=60)
    await world.run_for(240)
    assert len(own.vms) == 3 and (await world.status()).pools["b"].short == 1


@simulated
async def test_spare_machines_give_up_the_last_addresses_to_another_pools_job(world):
    small, large = world.add_machines("a"), world.add_machines("b")
    world.cloud.standalone.limit_like_a_new_subscription(spot_cpus=3)
    first, second = world.add_ci("a", small), world.add_ci("b", large)
    settings = {"max_jobs": 1, "max_nodes": 3, "warm_budget": "1000%"}
    await world.configure(a=pool(machines={"cpus": 2}, **settings), b=pool(machines={"cpus": 4}, **settings))
    await _pulses(world, first, 7)
    assert len(small.vms) == 3
    [job] = second.submit(1, seconds=60)
    await world.run_for(400)
    assert job.wait < 240
