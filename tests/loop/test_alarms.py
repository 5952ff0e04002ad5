"""A pass asks for the next one with a delayed message, and a later pass may move that time or drop it."""

from fleetkeeper.control.wake import wake
from fleetkeeper.simulator.hosting import Hosting
from tests.support.stories import Story
from tests.support.world import simulated

NO_TICK = Hosting(tick=86400)


async def idle_node(world):
    """Return a story of a node whose `idle_timeout` ends at 200 s, and a list of the times of its passes."""
    story = Story(world, world.add_set("linux", vms=1), idle_timeout="200s", lost_after="24h")
    await story.begin(settle=60)
    passes = []
    world.journal.on_pass.append(lambda name, status: passes.append(world.time))
    return story, passes


@simulated(hosting=NO_TICK)
async def test_a_time_that_is_no_longer_wanted_brings_no_pass(world):
    story, passes = await idle_node(world)
    story.ci.submit(1)
    await world.run_until(100)
    await wake(world.app, "p")
    await world.run_until(400)
    assert passes and max(passes) < 110


@simulated(hosting=NO_TICK)
async def test_a_time_that_was_moved_brings_one_pass_at_the_new_time(world):
    story, passes = await idle_node(world)
    story.ci.submit(1, seconds=40)
    await world.run_until(110)
    await wake(world.app, "p")
    await world.run_until(310)
    assert 300 <= min(at for at in passes if at > 120) < 305
    assert story.decisions("close")
