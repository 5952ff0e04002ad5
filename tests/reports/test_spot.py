"""Failures that users of other autoscalers reported: evictions, growth from zero, and fallback."""

import pytest

from fleetkeeper.simulator.cloud import Switches
from tests.support.stories import Story, both_demands
from tests.support.world import simulated


@both_demands
@simulated
async def test_r08_unannounced_evictions_are_replaced(world, demand):
    """kubernetes/autoscaler#7373"""
    spot = world.add_set("spot", vms=9, spot=True)
    story = Story(world, spot, demand=demand)
    story.ci.occupy(spot.vms)
    await story.begin(9)
    for vm in spot.vms[:2]:
        world.cloud.evict(vm, notice=False, events=False)
    await story.at(90)
    assert spot.capacity == 9
    await story.at(240)
    assert (sum(len(job.stops) for job in story.ci.jobs), len(story.ci.running), len(spot.created)) == (
        2,
        9,
        2,
    )


@simulated
async def test_r10_a_pool_that_starts_at_zero_grows(world):
    """Azure/AKS#1957"""
    spot = world.add_set("spot", spot=True)
    story = await Story(world, spot, max_nodes=10).begin(settle=0)
    story.ci.submit(3, 300, cpus=4, memory_gb=8)
    await story.at(30)
    assert spot.capacity == 3
    await story.at(180)
    assert len(story.ci.running) == 3
    await story.at(1200)
    assert (spot.capacity, len(story.ci.done)) == (0, 3)


@pytest.mark.parametrize(
    "switches", [Switches(failed_vms=fate) for fate in ("listed", "vanish", "rolled_back")]
)
@simulated
async def test_r11_a_late_allocation_error_falls_back_at_once(world, switches):
    """kubernetes/autoscaler#8323"""
    spot, regular = world.add_set("spot", spot=True), world.add_set("regular")
    world.cloud.stock_out(spot, code="OverconstrainedAllocationRequest")
    story = await Story(world, spot, regular).begin()
    story.ci.submit(5)
    await story.at(90)
    assert regular.capacity == 5
    await story.at(140)  # Before the first probe, which takes the capacity to 1 for a moment.
    assert spot.capacity == 0
    await story.at(240)
    assert len(story.ci.running) == 5
    error = (await story.status()).scale_sets["spot"].last_error
    assert (error.kind, error.code) == ("capacity", "OverconstrainedAllocationRequest")


@pytest.mark.parametrize(
    "switches",
    [Switches(), *(Switches(subscription_reads=False, quota_figures=told) for told in ("named", "none"))],
)
@simulated
async def test_r12_spot_quota_covers_part_of_the_demand(world, switches):
    """Azure/karpenter-provider-azure#91"""
    spot, regular = world.add_set("spot", spot=True), world.add_set("regular")
    world.cloud.quotas.set("lowPriorityCores", 3 * 4)
    story = await Story(world, spot, regular).begin()
    story.ci.submit(4)
    await story.at(300)
    assert (len(spot.vms), len(regular.vms)) == (3, 1)
    assert sum(call.error is not None for call in story.writes()) <= 3

    await story.at(600)
    world.cloud.quotas.set("lowPriorityCores", 10 * 4)
    await story.at(1200)
    story.ci.submit(2)
    await story.at(1500)
    assert (len(spot.vms), len(regular.vms), len(story.ci.running)) == (5, 1, 6)
