"""One `fleetkeeper serve` process: real triggers, Azurite and the compute SDK, on the simulated Azure."""

import base64
import dataclasses

from fleetkeeper import settings
from fleetkeeper.control.store import storage
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.guests import Guests
from fleetkeeper.simulator.http_link import HttpLink
from tests.support.served import NO_TICK, on_azurite
from tests.support.waiting import eventually
from tests.support.world import pool


async def test_events_alone_get_a_stale_node_reimaged_and_an_evicted_one_replaced(cloud, tmp_path):
    linux = cloud.add_set("linux", 1, spot=True)
    async with on_azurite(cloud, tmp_path, **{settings.SCHEDULE: NO_TICK}) as site:
        copy = await site.serve()
        api, config = copy.api, {"pools": {"linux": pool(linux, demand=2, max_unavailable=2)}}
        assert (await dataclasses.replace(api, key="wrong").send("PUT", "/config", config)).status == 401
        await api.call("PUT", "/config", config)
        ci = Ci(HttpLink(api.session, api.url, api.key), "linux")
        ci.retry_after = 0.5
        Guests(cloud).staff([linux], ci.hire)
        await eventually(lambda: sum(worker.open for worker in ci.workers.values()) == 2)

        busy, idle = linux.vms
        [job] = ci.occupy([busy])
        cloud.change_model(linux)
        await eventually(lambda: idle.up and idle.disk is linux.model and cloud.calls_of("reimage"))
        assert busy.stale and ci.running == [job]
        ci.finish(job)
        await eventually(lambda: busy.up and busy.disk is linux.model and len(cloud.calls_of("reimage")) == 2)

        cloud.evict(idle)
        await eventually(lambda: idle.gone and len(linux.running) == 2)

        async def settled():
            shown = (await api.call("GET", "/status"))["pools"]["linux"]["scale_sets"]["linux"]
            return (shown["nodes"], shown["stale"], shown["models"]) == (2, 0, {"at_least": 1, "at_most": 1})

        await eventually(settled)
        await ci.close()
    assert (len(linux.created), linux.deleted, ci.interruptions) == (2, [], 0)
    assert not copy.logged("failed") and not copy.logged("error")


async def test_a_malformed_event_is_poisoned_with_its_cause_and_blocks_nothing(cloud, tmp_path):
    spot = cloud.add_set("spot", 1, spot=True)
    malformed = ["%%% not base64", base64.b64encode(b"not JSON").decode(), '{"id": "no type"}']
    async with on_azurite(cloud, tmp_path, **{settings.SCHEDULE: NO_TICK}) as site:
        copy, queues = await site.serve(), site.stage.app.queues
        await copy.api.call("PUT", "/config", {"pools": {"spot": pool(spot, demand=1, busy="always")}})
        await eventually(lambda: copy.logged("pass"))
        for text in malformed:
            await queues.send(storage.EVENTS, text)
        cloud.evict(spot.vms[0])

        await eventually(lambda: spot.evicted and spot.running)
        await eventually(lambda: len(copy.logged("poison")) == len(malformed))
        assert sorted(each.text for each in await queues.peek("events-poison", 32)) == sorted(malformed)
        assert (await copy.api.call("GET", "/poison"))["counts"]["events"] == len(malformed)
    causes = {line["cause"] for line in copy.logged("poison") if line["queue"] == "events"}
    assert len(causes) == len(malformed)
    assert "Refused: The message is neither base64 nor JSON." in causes
