"""A node whose job fills it calls seldom, and nothing that matters is found later for that."""

import pytest

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.checkin.check_in import check_in
from fleetkeeper.core.node.handshake import CheckIn
from fleetkeeper.jobs.rules.protocol import PROTOCOL, Call
from fleetkeeper.jobs.store.heartbeat import heartbeat
from fleetkeeper.simulator.cloud import Switches
from fleetkeeper.simulator.hosting import Hosting
from tests.support.stories import Story
from tests.support.world import play, pool, simulated

OFTEN, SELDOM = 20, 140
TICK = 31
EVERY_NODE_CALLS_OFTEN = {"lost_after": "1m"}
NO_JITTER = Hosting(queue_polling=0, storage_latency=0)
NOMAD = {"type": "nomad", "address": "http://127.0.0.1:4646"}


async def busy_pool(world, busy, idle=0, set_options=None, **settings):
    nodes = busy + idle
    scale_set = world.add_set("linux", vms=nodes, **(set_options or {}))
    story = Story(world, scale_set, demand="target", **settings)
    story.ci.occupy(scale_set.vms[:busy])
    return await story.begin(nodes, settle=151), scale_set


def cut_off(story, vms):
    for vm in vms:
        story.ci.workers[vm].cut_off = True


async def longest_wait(world, call):
    """Return the longest wait that any of several calls is given. A round's place cuts some short."""
    waits = []
    for _ in range(10):
        waits.append(await call())
        await world.run_for(17)
    return max(waits)


@pytest.mark.parametrize(
    ("settings", "spot", "call", "calls_seldom"),
    [
        ({}, False, CheckIn(1), True),
        ({"lost_after": "1m", "busy_lost_after": "7m"}, False, CheckIn(1), True),
        ({}, False, CheckIn(0), False),
        ({}, True, CheckIn(1), False),
        ({}, False, CheckIn(1, used_cpus=1), False),
        ({}, False, CheckIn(1, maintenance=True), False),
        ({"lost_after": "1m"}, False, CheckIn(1), False),
        ({"remove_lost_after": "10m"}, False, CheckIn(1), False),
        ({"resync_interval": "1h"}, False, CheckIn(1), False),
    ],
)
@simulated
async def test_which_nodes_call_seldom(world, settings, spot, call, calls_seldom):
    await world.configure(p=pool(world.add_set("linux", vms=1, spot=spot), demand=1, **settings))
    await world.run_for(35)

    async def wait():
        return (await check_in(world.app, "p", "linux_0", call)).next_check_in

    assert (await longest_wait(world, wait) > OFTEN) == calls_seldom


@simulated
async def test_a_busy_node_calls_often_where_pushed_work_may_fit_beside_its_job(world):
    story = Story(world, world.add_set("linux", vms=1), max_nodes=1)
    story.ci.submit(1, cpus=0.5)
    await story.begin()

    async def wait():
        return (await check_in(world.app, "p", "linux_0", CheckIn(1))).next_check_in

    assert await longest_wait(world, wait) <= OFTEN


@simulated
async def test_a_closed_node_calls_often_once_it_knows(world):
    story, scale_set = await busy_pool(world, 1)
    await story.order(scale_set.vms[0], "drain")
    await story.at(SELDOM + 1)
    before = world.host.invoked["check_in"]
    await world.run_for(10 * OFTEN)
    assert world.host.invoked["check_in"] - before >= 9


async def join(world, demand):
    """Return a function that makes one call of a new agent, and one that tries to take its place."""
    scale_set = world.add_set("linux", vms=1)
    if demand == NOMAD:
        world.add_ci("p", scale_set)
        world.stand_in_for("nomad")
    settings = pool(scale_set, demand=demand, min_nodes=1)
    await world.configure(p=settings if demand == "push" else settings | {"busy": None})
    await world.run_for(35)
    vm_id, join_token = scale_set.vms[0].vm_id, await tokens.new_join_token(world.app, "p")
    token = await tokens.join(world.app, "p", vm_id, join_token)

    async def call(**fields):
        caller = await tokens.authenticate(world.app, "p", vm_id, token)
        body = Call(session="s", sequence=1, protocol=PROTOCOL, cpus=2, **fields)
        return (await heartbeat(world.app, caller, body)).next_call

    return call, lambda: tokens.join(world.app, "p", vm_id, join_token)


@pytest.mark.parametrize(
    ("demand", "fields", "calls_seldom"),
    [
        (NOMAD, {}, True),
        (NOMAD, {"leaving": True}, False),
        (NOMAD, {"evicted": True}, False),
        (NOMAD, {"busy": True}, False),
        ("push", {"busy": True}, False),
        ("push", {}, False),
        ("jobs", {"busy": True}, False),
    ],
)
@simulated
async def test_an_agent_calls_seldom_only_if_it_just_passes_on_notices(world, demand, fields, calls_seldom):
    call, _ = await join(world, demand)
    assert (await longest_wait(world, lambda: call(**fields)) > OFTEN) == calls_seldom


@simulated
async def test_nobody_takes_the_place_of_an_agent_between_two_seldom_calls(world):
    call, take_over = await join(world, NOMAD)
    await call()
    await world.run_for(2 * SELDOM + 1)
    with pytest.raises(StateConflict, match="Another agent"):
        await take_over()
    await world.run_for(SELDOM)
    assert await take_over()


@pytest.mark.parametrize("policy", ["Delete", "Deallocate"])
@pytest.mark.parametrize("notice", [True, False])
@pytest.mark.parametrize("lag", [0, 60])
def test_an_eviction_is_replaced_no_later_than_if_every_node_called_often(policy, notice, lag):
    def seconds_to_replace(**settings):
        async def story_of(world):
            options = {"spot": True, "eviction_policy": policy}
            _, scale_set = await busy_pool(world, 3, set_options=options, **settings)
            world.cloud.evict(scale_set.vms[0], notice=notice, events=False)
            began = world.time
            return await world.wait_for(lambda: scale_set.created, by=began + 300) - began

        return play(story_of, switches=Switches(vm_list_lag=lag), hosting=NO_JITTER)

    assert seconds_to_replace() <= seconds_to_replace(**EVERY_NODE_CALLS_OFTEN)


@pytest.mark.parametrize("dies_at", [0, 50, 100])
def test_a_dead_idle_node_is_lost_no_later_than_if_every_node_called_often(dies_at):
    def seconds_to_lose(**settings):
        async def story_of(world):
            story, scale_set = await busy_pool(world, 6, idle=1, **settings)
            await story.at(dies_at)
            cut_off(story, scale_set.vms[-1:])
            began = world.time
            return await world.wait_for(lambda: story.decisions("lost"), by=began + 60 + TICK) - began

        return play(story_of, hosting=NO_JITTER)

    assert seconds_to_lose() <= seconds_to_lose(**EVERY_NODE_CALLS_OFTEN)


@simulated
async def test_a_node_that_dies_just_after_its_job_is_lost_as_an_idle_one(world):
    story, scale_set = await busy_pool(world, 2)
    await story.at(65)
    story.ci.finish(story.ci.running[0])
    await story.at(66)
    cut_off(story, scale_set.vms[:1])
    await story.at(66 + 60 + TICK)
    assert [decision.count for decision in story.decisions("lost")] == [1]


@simulated
async def test_a_busy_node_is_lost_after_busy_lost_after_and_not_for_one_missed_call(world):
    story, scale_set = await busy_pool(world, 6)
    cut_off(story, scale_set.vms[:1])
    await story.at(2 * SELDOM - 1)
    assert not story.decisions("lost")
    await story.at(3 * SELDOM + TICK)
    assert [decision.reason for decision in story.decisions("lost")] == ["Silent for 7m."]


@simulated
async def test_new_settings_do_not_delete_a_node_that_was_told_to_call_seldom(world):
    story, scale_set = await busy_pool(world, 2)
    await story.want(2, lost_after="15s", remove_lost_after="15s")
    await story.at(400)
    assert not story.decisions("lost") and not scale_set.deleted


@simulated
async def test_after_an_outage_a_busy_node_gets_until_its_next_call(world):
    story, _ = await busy_pool(world, 2)
    story.ci.retry_after = SELDOM
    world.host.outage(4 * SELDOM + 10)
    await story.at(7 * SELDOM)
    assert not story.decisions("lost")


@simulated
async def test_the_silence_of_a_whole_pool_of_busy_nodes_is_excused_for_a_while_only(world):
    story, scale_set = await busy_pool(world, 6)
    cut_off(story, scale_set.vms)
    await story.at(900)
    assert not story.decisions("lost") and (await story.status()).ready == 0
    await story.at(1300)
    assert sum(decision.count for decision in story.decisions("lost")) == 6


@simulated(hosting=Hosting(tick=120))
async def test_a_busy_node_is_lost_even_where_each_wait_for_a_tick_looks_like_an_outage(world):
    story, scale_set = await busy_pool(world, 2)
    cut_off(story, scale_set.vms[:1])
    await story.at(3 * SELDOM + 120 + 60 + SELDOM + TICK)
    assert story.decisions("lost")
