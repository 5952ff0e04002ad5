"""A reimage has two steps, and only its operation tells whether it worked."""

import pytest

from fleetkeeper.simulator.cloud import Switches, Timings
from fleetkeeper.simulator.hosting import Hosting
from tests.support.stories import Story
from tests.support.world import simulated


@pytest.mark.parametrize("timings", [Timings(reimage=seconds) for seconds in range(103, 108)])
@pytest.mark.parametrize(
    "switches", [Switches(operation_lifetime=20, poll_retry_after=s) for s in (None, 45)]
)
@simulated
async def test_a_reimage_is_seen_to_end_though_azure_soon_forgets_it(world, timings, switches):
    story = await Story(world, world.add_set("linux", vms=[1, 0]), demand="target").begin(1, settle=400)
    assert len(story.writes("reimage")) == 1


@simulated(
    switches=Switches(upgrade_replaces_disk=False, batch_skips_protected=True), timings=Timings(upgrade=60)
)
async def test_a_vm_that_is_protected_for_a_while_after_its_upgrade_still_gets_its_new_disk(world):
    scale_set = world.add_set("linux", vms=[2, 0])
    story = await Story(world, scale_set, demand="external", max_unavailable=2).begin(settle=0)
    await world.wait_for(lambda: any(len(c.operation.vms) == 2 for c in story.writes("upgrade")), by=200)
    world.cloud.protect(scale_set.vms[0])
    await world.wait_for(lambda: story.writes("reimage"), by=200)
    await world.run_for(10)
    world.cloud.protect(scale_set.vms[0], None)
    await story.at(1200)
    assert [vm.disk for vm in scale_set.vms] == [scale_set.model] * 2


@pytest.mark.parametrize("timings", [Timings(reimage=seconds) for seconds in range(100, 130, 5)])
@simulated(switches=Switches(operation_lifetime=20), hosting=Hosting(skews=(-2, 2)))
async def test_a_reimage_is_seen_to_end_though_the_instances_clocks_differ(world, timings):
    story = await Story(world, world.add_set("linux", vms=[1, 0]), demand="target").begin(1, settle=600)
    assert len(story.writes("reimage")) == 1


@pytest.mark.parametrize("allowance", ["remove_lost_after", "drain_timeout"])
@simulated(timings=Timings(upgrade=150))
async def test_a_silent_node_that_returns_at_work_during_its_upgrade_is_not_wiped(world, allowance):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, demand="external", lost_after="1m", **{allowance: "5m"}).begin()
    (vm,) = scale_set.vms
    story.ci.submit(1, 280)
    story.ci.submit(1, 250)
    await story.at(30)
    story.ci.workers[vm].cut_off = True
    world.cloud.change_model(scale_set, {"osProfile": {"customData": "new"}})
    await story.order(vm, "reimage")
    await world.wait_for(lambda: story.writes("upgrade"), by=600)
    story.ci.workers[vm].cut_off = False
    await story.at(1500)
    assert len(story.writes("reimage")) == 1
    assert [len(job.starts) for job in story.ci.done] == [1, 1]


@pytest.mark.parametrize("change", [{"busy": "always"}, {"mode": "grow"}])
@simulated(switches=Switches(upgrade_replaces_disk=False), timings=Timings(upgrade=60))
async def test_a_reimage_is_not_sent_once_the_pool_forbids_it(world, change):
    story = Story(world, world.add_set("linux", vms=[1, 0]), demand="target", busy="never")
    await story.begin(1, settle=0)
    await world.wait_for(lambda: story.writes("upgrade"), by=200)
    await story.want(1, **change)
    await story.at(1200)
    assert story.writes("reimage") == []
