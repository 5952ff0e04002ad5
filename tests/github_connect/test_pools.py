"""The pools that the command writes, in the simulator."""

from fleetkeeper.config.runner_pools import SIZES, runner_pool
from tests.support.played import SETTINGS, Played
from tests.support.rig import TOKEN
from tests.support.world import simulated


@simulated(settings=SETTINGS)
async def test_why_names_the_quota_for_a_label_that_fits_none(world, monkeypatch):
    played = Played(world, "github", world.add_machines("ci"), monkeypatch)
    world.cloud.standalone.limit_like_a_new_subscription()
    demand = {"owner": "octo-org", "address": "http://127.0.0.1:9", "token": TOKEN}
    await world.configure(ci=runner_pool(SIZES[3], 1, demand))
    await played.rig.submit(1, labels=["fleetkeeper-16cpu"])
    await world.run_for(120)
    status = (await world.status()).pools["ci"]
    assert "Total Regional vCPUs" in " ".join(why.text for why in status.why)
