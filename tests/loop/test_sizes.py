"""Each VM has its own size, which need not be its set's."""

import pytest

from fleetkeeper.simulator.hosting import WARM
from tests.support.stories import Story
from tests.support.world import pool, simulated


@simulated
async def test_a_resized_set_buys_for_work_that_its_old_vms_cannot_hold(world):
    scale_set = world.add_set("linux", vms=3)
    story = await Story(world, scale_set).begin()
    story.ci.submit(3, cpus=1)
    await story.at(30)
    world.cloud.change_size(scale_set, "Standard_D8s_v5")
    await story.at(90)
    large = story.ci.submit(3, cpus=6)
    await story.at(600)
    assert [job.vm.size.cpus for job in large] == [8] * 3


@simulated
async def test_no_task_is_handed_to_a_vm_too_small_for_it(world):
    scale_set = world.add_set("batch", vms=3)
    batch = world.add_batch("p", scale_set)
    await world.configure(p=pool(scale_set, demand="jobs"))
    await world.run_for(60)
    await batch.submit(3, 3600, cpus=3)
    await world.run_for(90)
    world.cloud.change_size(scale_set, "Standard_D8s_v5")
    await world.run_for(60)
    await batch.submit(3, 600, cpus=6)
    await world.run_for(400)
    assert len(scale_set.created) == 3 and [job.tasks.running for job in await batch.jobs()] == [3, 3]


@pytest.mark.parametrize("seconds", [5, 15, 25])
@simulated(hosting=WARM)
async def test_a_new_cpus_override_is_not_taken_for_the_old_size(world, seconds):
    scale_set = world.add_set("batch", vms=1)
    batch = world.add_batch("p", scale_set)
    await world.configure(p=pool({"id": scale_set.id, "cpus": 4}, demand="jobs", max_nodes=1))
    await world.run_for(60)
    await batch.submit(2, 3600, cpus=3)
    await world.run_for(seconds)
    world.cloud.change_size(scale_set, "Standard_D8s_v5")
    await world.run_for(5)
    await world.configure(p=pool({"id": scale_set.id, "cpus": 8}, demand="jobs", max_nodes=1, mode="grow"))
    await world.run_for(120)
    assert sum(job.tasks.running for job in await batch.jobs()) == 1


@simulated
async def test_an_instance_mix_set_buys_for_shaped_work(world):
    scale_set = world.add_set("mix", mix=["Standard_D4s_v5", "Standard_D8s_v5"])
    story = await Story(world, scale_set).begin()
    story.ci.submit(6, cpus=2)
    await story.at(400)
    assert len(story.ci.running) == 6 and len(scale_set.created) <= 3
