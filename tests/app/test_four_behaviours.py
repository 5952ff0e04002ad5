"""Each of the four behaviours follows from a call of its own Azure function.

The simulated host is down throughout, so nothing runs but what a test calls.
"""

import azure.functions as func
import pytest

from fleetkeeper import wiring
from fleetkeeper.compute.scale_set.group import ScaleSetGroup
from fleetkeeper.control.ports import Deferred
from fleetkeeper.control.reconcile.run import reconcile
from fleetkeeper.control.store import history, storage
from fleetkeeper.local import triggers
from fleetkeeper.simulator.cloud import Switches
from tests.support.world import pool, simulated

APP = triggers.load({})
FUNCTIONS = {
    function.code.__module__: function
    for function in (*APP.queues.values(), *(timer.function for timer in APP.timers))
}


async def start(world, monkeypatch, scale_set, **settings):
    async def current():
        return world.app

    monkeypatch.setattr(wiring, "current", current)
    await world.configure(ci=pool(scale_set, **{"demand": len(scale_set.vms), "busy": "never"} | settings))
    await world.run_for(100)
    world.host.outage(3600)
    await world.run_for(2)


async def deliver(world, queue, module):
    """Hand the queue's messages to the function in this module."""
    messages = await world.queues.receive(queue, 32, 60)
    for message in messages:
        await FUNCTIONS[module].code(message=func.QueueMessage(body=message.text))
        await world.queues.delete(queue, message)
    return len(messages)


@simulated
async def test_a_change_event_records_the_new_model(world, monkeypatch):
    linux = world.add_set("linux", 2)
    await start(world, monkeypatch, linux, mode="observe")
    world.cloud.change_model(linux)
    await world.run_for(20)
    assert await deliver(world, storage.EVENTS, "functions.models")
    status = (await world.status()).pools["ci"].scale_sets["linux"]
    assert (status.models.at_most, status.stale) == (2, 2)


@simulated
async def test_the_timer_queues_a_reimage_for_a_stale_node(world, monkeypatch):
    linux = world.add_set("linux", 1)
    await start(world, monkeypatch, linux)
    world.cloud.change_model(linux)
    await world.run_for(20)
    assert not world.queues.dump(storage.ACTIONS)
    await FUNCTIONS["functions.reimages"].code(timer=None)
    assert "upgrade" in [decision.action for decision in await history.read(world.app, "ci", 10)]
    assert len(world.queues.dump(storage.ACTIONS)) == 1


@pytest.mark.parametrize("queued_by_the_last_release", [False, True])
@simulated(switches=Switches(preempt_events=True))
async def test_an_eviction_notice_buys_a_replacement(world, monkeypatch, queued_by_the_last_release):
    spot = world.add_set("spot", 2, spot=True)
    await start(world, monkeypatch, spot)
    world.cloud.evict(spot.vms[0])
    await world.run_for(15)
    if queued_by_the_last_release:
        [notice] = world.queues.dump(storage.EVICTIONS)
        await world.queues.send(storage.EVENTS, notice.text)
        await deliver(world, storage.EVENTS, "functions.models")
    else:
        await deliver(world, storage.EVICTIONS, "functions.evictions")
    assert (len(spot.created), len(spot.vms)) == (1, 3)


@simulated(switches=Switches(subscription_reads=False))
async def test_a_failed_create_lowers_the_soft_quota(world, monkeypatch):
    linux = world.add_set("linux", 1)
    await start(world, monkeypatch, linux)
    world.cloud.quotas.set("standardDSv5Family", 12)
    await world.configure(ci=pool(linux, demand=10, busy="never"))

    def rate_limited(*_):
        raise Deferred(world.app.now() + 1)

    with monkeypatch.context() as patched:
        patched.setattr(ScaleSetGroup, "writer", rate_limited)
        await reconcile(world.app, "ci")  # This queues the create.
    await world.run_for(2)
    assert not (await world.status()).quotas
    assert await deliver(world, storage.ACTIONS, "functions.quota")
    assert [quota.limit for quota in (await world.status()).quotas] == [12]
    assert linux.capacity == 3
