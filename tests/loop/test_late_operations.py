"""Operations that outlast their deadlines, and then end after all."""

from fleetkeeper.simulator.cloud import Switches
from tests.support.stories import Story
from tests.support.world import simulated

NOMAD = {"type": "nomad", "address": "http://127.0.0.1:9"}


@simulated(switches=Switches(vm_list_lag=60))
async def test_a_late_reimage_that_has_succeeded_needs_no_replacement(world):
    scale_set = world.add_set("linux", vms=[1, 0])
    world.cloud.stick("reimage", seconds=400)
    story = await Story(world, scale_set, demand="target", busy="never", boot_timeout="5m").begin(1)
    await story.want(1, max_nodes=1)
    await world.wait_for(lambda: story.writes("reimage")[0].operation.ended_at, by=700)
    await world.run_for(25)
    await story.want(1, max_nodes=2)
    await world.run_for(300)
    assert scale_set.created == []


@simulated(switches=Switches(concurrent_writes="queue"))
async def test_a_scheduler_s_vm_is_not_deleted_while_azure_may_yet_boot_it(world):
    world.stand_in_for("nomad")
    scale_set = world.add_set("linux")
    world.cloud.stick("resize", seconds=1500)
    story = await Story(world, scale_set, demand=NOMAD, busy=None, boot_timeout="5m", max_nodes=1).begin()
    story.ci.submit(1, 60)
    await story.at(1800)
    assert (len(story.ci.done), story.writes("delete")) == (1, [])
