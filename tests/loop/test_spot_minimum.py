from tests.support.stories import Story
from tests.support.world import simulated


@simulated
async def test_regular_nodes_are_no_reason_to_go_below_a_spot_only_minimum(world):
    """A spot VM that is given up in a stock-out cannot be had again, so later jobs would buy regular ones."""
    spot, regular = world.add_set("spot", spot=True, vms=2), world.add_set("regular")
    world.cloud.stock_out(spot)
    story = await Story(world, spot, regular, min_nodes=2, min_nodes_on="spot", idle_timeout="1m").begin()
    story.ci.submit(2, seconds=400)
    await story.at(10)
    story.ci.submit(2, seconds=3600)
    await story.at(900)
    assert (len(spot.running), len(regular.running)) == (2, 2)
