"""How many listings a rollout takes from the subscription's rate limit."""

from tests.support.stories import Story
from tests.support.world import simulated


@simulated
async def test_an_upgrade_and_a_reimage_each_take_one_listing_before_and_one_after(world):
    scale_set = world.add_set("linux", vms=6)
    story = Story(world, scale_set, demand="target", max_unavailable=1, resync_interval="1h")
    await story.begin(6)
    world.cloud.change_model(scale_set)
    await world.wait_for(lambda: len(story.writes("upgrade")) == 3, by=900)
    before = len(world.cloud.calls_of("list_vms"))
    await world.wait_for(lambda: len(story.writes("upgrade")) == 6, by=1500)
    assert len(world.cloud.calls_of("list_vms")) - before <= 3 * 4
