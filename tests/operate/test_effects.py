"""What an operator's commands do to a running fleet, in virtual time, and what `why NODE` says on the way."""

import pytest

from fleetkeeper.common.errors import NotFound, StateConflict
from fleetkeeper.config.parse import parse_config
from fleetkeeper.control.operator import models, orders, overrides, revisions, views
from fleetkeeper.formats.views import OverrideRequest
from fleetkeeper.simulator.cloud import OUTSIDER, WRITES
from fleetkeeper.simulator.cloud.events import app_id
from tests.support.world import pool, simulated


async def fleet(world, nodes=3, **settings):
    linux = world.add_set("linux", nodes)
    ci = world.add_ci("ci", linux)
    await world.configure(ci=pool(linux, demand=nodes, **settings))
    await world.run_for(60)
    return linux, ci


async def why(world, vm):
    return " ".join((await views.node(world.app, None, vm.name)).why)


@pytest.mark.parametrize(("order", "call"), [("reimage", "reimage"), ("remove", "delete")])
@simulated
async def test_an_ordered_node_finishes_its_job_first(world, order, call):
    linux, ci = await fleet(world)
    [job] = ci.occupy([vm := linux.vms[0]])
    await orders.give(world.app, "ci", vm.name, order)
    await world.run_for(600)
    assert world.cloud.calls_of(call) == []
    assert "once it confirms that it is closed and idle" in await why(world, vm)

    ci.finish(job)
    await world.wait_for(lambda: world.cloud.calls_of(call), by=world.time + 60)
    with pytest.raises(StateConflict, match="too late"):
        await orders.give(world.app, "ci", vm.name, "hold")
    await world.run_for(600)
    assert [sent.instance_ids for sent in world.cloud.calls_of(call)] == [[vm.instance_id]]
    assert [(n.phase, n.order) for n in (await views.nodes(world.app, "ci")).nodes] == [("ready", None)] * 3


@simulated
async def test_a_drained_node_is_replaced_and_kept_until_it_is_released(world):
    linux, _ = await fleet(world)
    await orders.give(world.app, "ci", (vm := linux.vms[0]).name, "drain")
    await world.run_for(1200)
    assert (len(linux.running), world.guests.on(vm).open) == (4, False)
    assert "until `fleetkeeper node release`" in await why(world, vm)
    await orders.give(world.app, "ci", vm.name, None)
    await world.wait_for(lambda: len(linux.vms) == 3, by=world.time + 900)


@simulated
async def test_a_held_node_is_kept_although_it_is_stopped_and_stale(world):
    linux, _ = await fleet(world)
    await orders.give(world.app, "ci", (vm := linux.vms[0]).name, "hold")
    world.cloud.deallocate(vm)
    world.cloud.change_model(linux)
    await world.run_for(1800)
    assert (linux.stale, len(linux.running)) == ([vm], 3)
    assert "deallocated, so it holds no work" in await why(world, vm)


@simulated
async def test_an_override_outlasts_a_new_configuration_and_lapses_by_itself(world):
    linux, _ = await fleet(world, max_nodes=3)
    await overrides.override(world.app, "ci", OverrideRequest(duration="20m", nodes=6, max_nodes=6))
    await world.configure(ci=pool(linux, demand=2, max_nodes=3))
    await world.run_for(1190)
    assert len(linux.running) == 6
    await world.wait_for(lambda: len(linux.vms) == 2, by=world.time + 300)
    assert (await overrides.listing(world.app)).overrides == {}


@simulated
async def test_a_paused_pool_writes_nothing_and_its_nodes_keep_working(world):
    linux, _ = await fleet(world)
    await overrides.pause(world.app, "ci")
    world.cloud.change_model(linux)
    world.cloud.delete(linux.vms[:1])
    await world.run_for(900)
    assert world.cloud.calls_of(*WRITES) == []
    assert all(world.guests.on(vm).open for vm in linux.vms)
    assert "paused" in await why(world, linux.vms[0])
    await overrides.resume(world.app, "ci")
    await world.wait_for(lambda: len(linux.running) == 3 and not linux.stale, by=world.time + 1200)


@simulated
async def test_models_name_the_change_its_author_and_the_job_that_holds_the_old_one(world):
    linux, ci = await fleet(world, drain_timeout="2h")
    [job] = ci.occupy([vm := linux.vms[0]])
    await world.run_for(30)
    world.cloud.change_model(linux)
    await world.run_for(1500)
    new, old = (await models.models(world.app, "ci", "linux")).models
    assert (new.nodes, new.proven, new.changes) == (
        2,
        True,
        ("storageProfile.imageReference.version: 1.0.1 -> 1.0.2",),
    )
    assert new.caller == app_id(OUTSIDER)
    assert [(holder.name, holder.job) for holder in old.holders] == [(vm.name, job.name)]
    assert f"running 1 job ({job.name})" in await why(world, vm)


@simulated
async def test_a_halted_rollout_shows_on_its_model_and_on_the_nodes_that_it_spares(world):
    linux, _ = await fleet(world, 10, boot_timeout="5m")
    world.cloud.change_model(linux, broken="silent")
    await world.run_for(900)
    seen = await models.models(world.app, "ci", "linux")
    assert (seen.halted, seen.models[0].bad, seen.models[1].nodes) == (True, True, 9)
    assert "the new image does not start" in await why(world, linux.stale[0])


@simulated
async def test_a_name_that_two_pools_share_must_be_qualified(world):
    first, second = world.add_set("linux", 1), world.add_set("linux", 1, group="other")
    await world.configure(a=pool(first, demand="external"), b=pool(second, demand="external"))
    await world.run_for(10)
    with pytest.raises(StateConflict, match="write a/linux/linux_0 or b/linux/linux_0"):
        await views.node(world.app, None, "linux_0")
    assert (await views.node(world.app, "b", "linux_0")).node.vm_id == second.vms[0].vm_id


@simulated
async def test_only_the_last_revisions_are_kept(world, monkeypatch):
    monkeypatch.setattr(revisions, "KEPT", 3)
    for days in range(1, 6):
        await revisions.apply(world.app, parse_config(f"pools: {{}}\nhistory_retention: {days}d"))
    assert [entry.revision for entry in (await revisions.listing(world.app)).revisions] == [5, 4, 3]
    with pytest.raises(NotFound):
        await revisions.roll_back(world.app, 2)


@simulated
async def test_status_calls_azure_for_nothing_and_reads_no_more_for_more_nodes(world):
    linux, costs = world.add_set("linux"), []
    for nodes in (3, 300):
        await world.configure(ci=pool(linux, demand=nodes, busy="never"))
        await world.run_for(317)
        calls, counts = len(world.cloud.calls), world.tables.counts.copy()
        assert (await world.status()).pools["ci"].ready == nodes
        costs.append((len(world.cloud.calls) - calls, world.tables.counts - counts))
    assert costs[0] == costs[1]
    assert costs[0][0] == 0
