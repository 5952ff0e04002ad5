"""A set whose capacity stands above its VMs, because Azure withdrew those that failed."""

from fleetkeeper.simulator.cloud import READS, Switches
from tests.support.stories import Story
from tests.support.world import simulated


@simulated(switches=Switches(failed_vms="vanish"))
async def test_a_lost_vm_that_has_gone_from_a_set_with_empty_capacity_is_not_bought_twice(world):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target", lost_after="1m", mode="observe").begin(2)
    world.cloud.stock_out(scale_set)
    world.cloud.resize(scale_set, 4)
    await story.at(200)
    world.cloud.restock()
    world.cloud.throttle(200, 10, READS)
    world.cloud.delete(scale_set.vms[:1])
    await story.want(6, mode="manage")
    await story.at(1200)
    assert (len(scale_set.vms), len(scale_set.deleted)) == (6, 1)


@simulated(switches=Switches(failed_vms="vanish", vm_list_lag=60, capacity_drops_early=True))
async def test_empty_capacity_is_not_cleared_to_a_count_that_has_a_deleted_vm(world):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target", mode="observe").begin(1)
    world.cloud.stock_out(scale_set)
    world.cloud.resize(scale_set, 5)
    await story.at(200)
    world.cloud.restock()
    world.cloud.stick_in_deleting(scale_set.vms[0], 200)
    world.cloud.delete(scale_set.vms[:1])
    world.cloud.operations.preempt(scale_set)
    await story.at(270)
    await story.want(1, mode="grow")
    await story.at(1200)
    assert (len(scale_set.vms), scale_set.capacity) == (1, 1)
