"""What a pool's join token can and cannot do, in every kind of pool."""

import pytest

from fleetkeeper.common.errors import StateConflict, Unauthorized
from fleetkeeper.control.checkin import tokens
from fleetkeeper.sources import SCHEDULERS
from tests.support.batch import POOL, puppets
from tests.support.world import simulated

KINDS_OF_POOL = [
    {"demand": "jobs"},
    {"demand": "push"},
    {"demand": 1},
    {"demand": 1, "busy": "never"},
    {"demand": "external", "busy": "never", "max_nodes": None},
]
SCHEDULER_DEMANDS = {
    "github": {"owner": "acme", "labels": ["linux"], "token": "FLEETKEEPER_SECRET_CI"},
    "azure-pipelines": {"agent_pool": "linux", "token": "FLEETKEEPER_SECRET_CI"},
    "jenkins": {"label": "linux"},
    "kubernetes": {},
    "nomad": {},
}


async def assert_only_a_silent_agent_is_replaced(world, node, allowed_silence=60):
    join_token = await tokens.new_join_token(world.app, POOL)
    for _ in range(8):
        await world.run_for(20)
        await node.call()
        await world.run_for(1)
        with pytest.raises(StateConflict):
            await tokens.join(world.app, POOL, node.vm.vm_id, join_token)
    await world.run_for(allowed_silence / 2)
    with pytest.raises(StateConflict):
        await tokens.join(world.app, POOL, node.vm.vm_id, join_token)
    await world.run_for(allowed_silence / 2 + 1)
    await tokens.join(world.app, POOL, node.vm.vm_id, join_token)
    with pytest.raises(Unauthorized):
        await node.call()


@pytest.mark.parametrize("settings", KINDS_OF_POOL, ids=str)
@simulated
async def test_the_join_token_cannot_take_over_a_live_agent(world, settings):
    [node] = await puppets(world, **{"mode": "observe"} | settings)
    await assert_only_a_silent_agent_is_replaced(world, node)


@pytest.mark.parametrize("kind", SCHEDULERS)
@simulated
async def test_the_join_token_cannot_take_over_a_live_agent_under_a_scheduler(world, kind):
    world.add_ci(POOL)
    world.stand_in_for(kind)
    demand = {"type": kind, "address": "https://scheduler.invalid", **SCHEDULER_DEMANDS[kind]}
    [node] = await puppets(world, mode="observe", demand=demand, busy=None)
    await assert_only_a_silent_agent_is_replaced(world, node, allowed_silence=7 * 60)


@simulated
async def test_an_agent_that_has_just_renewed_its_token_is_live(world):
    [node] = await puppets(world)
    join_token = await tokens.new_join_token(world.app, POOL)
    await world.run_for(1)
    await tokens.join(world.app, POOL, node.vm.vm_id, node.token)
    with pytest.raises(StateConflict):
        await tokens.join(world.app, POOL, node.vm.vm_id, join_token)


async def test_a_replaced_join_token_stops_working_unless_an_overlap_is_asked_for(team):
    vm_id = (await team.api.call("GET", "/nodes/workers_0"))["node"]["vm_id"]

    async def by_route(**body):
        return (await team.api.call("POST", "/pools/batch/join-token", body))["token"]

    async def by_client(**options):
        return await team.client("admin", lambda client: client.join_token("batch", **options))

    for replace in (by_route, by_client):
        old = await replace()
        await replace(overlap="1h")
        assert await tokens.join(team.app, "batch", vm_id, old)
        await replace()
        with pytest.raises(Unauthorized):
            await tokens.join(team.app, "batch", vm_id, old)
