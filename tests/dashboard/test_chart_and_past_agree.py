"""A time that is read off the chart gives the status that the chart shows there."""

from fleetkeeper.control import past, status
from tests.support.world import pool, simulated


@simulated
async def test_the_status_at_a_samples_time_has_that_samples_figures(world):
    """The two can still differ where a second holds two checks, so this story has no such second."""
    linux = world.add_set("linux")
    world.cloud.stock_out(linux)
    ci = world.add_ci("ci", linux)
    await world.configure(ci=pool(linux, max_nodes=1))
    for _ in range(5):
        await world.run_for(75.3)
        ci.submit(1, 3000)
    samples = (await status.samples(world.app, "ci")).samples
    recorded = [(await past.pools_at(world.app, ["ci"], sample.at))["ci"] for sample in samples]
    assert [each.waiting for each in recorded] == [sample.waiting for sample in samples]
    assert samples[-1].waiting > 0
