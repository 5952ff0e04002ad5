"""Machines beside the rest of the product, and when a part of Azure fails them."""

import msgspec

from fleetkeeper.config.runner_pools import SIZES, runner_pool
from fleetkeeper.control.backup.restore import restore
from fleetkeeper.control.backup.take import take
from fleetkeeper.control.operator import orders, removal
from fleetkeeper.control.operator.audit import NOBODY
from fleetkeeper.control.store import history
from fleetkeeper.simulator.cloud import OUTSIDER
from fleetkeeper.simulator.cloud.errors import ArmError
from tests.compute.test_machines import configure, start, why
from tests.sources.test_github_reruns import Story
from tests.support.played import SETTINGS
from tests.support.world import simulated


def shut_down_from_inside(world, vm):
    """Azure shows such a VM as stopped, and goes on billing it."""
    machines = world.cloud._machines
    machines.halt(vm, "stop", OUTSIDER)
    vm.power = "stopped"
    machines.show(vm)


@simulated
async def test_a_backup_can_be_restored_over_machines_that_run(world):
    machines, _ = await start(world, nodes=1)
    await world.run_for(150)
    backup = msgspec.json.encode(await take(world.app))
    await restore(world.app, backup, NOBODY, force=True)
    await world.run_for(60)
    assert (len(machines.created), len(machines.running)) == (1, 1)


@simulated(settings=SETTINGS)
async def test_a_job_that_shuts_its_spot_vm_down_is_no_eviction(world, monkeypatch):
    machines = world.add_machines("ci")
    story = Story(world, monkeypatch, machines)
    await world.configure(ci=runner_pool(SIZES[0], max_nodes=1, demand=story.pool()["demand"]))
    run = await story.rig.submit(1)
    await story.until(lambda: story.took)
    await world.run_for(40)
    shut_down_from_inside(world, machines.running[0])
    await world.run_for(720)
    actions = {each.action for each in await history.read(world.app, "ci", 100)}
    assert (run.attempt, actions & {"evicted", "rerun"}, machines.resource_group.contents()) == (1, set(), [])


@simulated
async def test_a_pool_grows_while_single_vms_cannot_be_read(world):
    machines, _ = await start(world, nodes=1, busy="never")
    await world.run_for(150)
    world.cloud.refuse(ArmError(500, "InternalServerError", "It failed."), ["get_vm"])
    await configure(world, nodes=1, busy="never", resync_interval="30s")
    await world.run_for(60)
    await configure(world, nodes=2, busy="never")
    await world.run_for(30)
    assert len(machines.created) == 2


@simulated
async def test_a_pool_that_must_have_spot_is_told_what_to_do_where_there_is_none(world):
    world.cloud.standalone.offers_spot = False
    await start(world, nodes=1, section={"spot": "only"})
    await world.run_for(20)
    [trouble] = (await world.status()).pools["p"].why
    assert "spot: never" in trouble.help


@simulated
async def test_a_ceiling_that_connect_wrote_names_the_command_that_refits_it(world):
    world.add_machines("ci")
    world.add_ci("ci")
    world.stand_in_for("github")
    app = {"id": 1, "installation_id": 1, "private_key": "vault:github-org-octo-key"}
    await world.configure(ci=runner_pool(SIZES[0], max_nodes=1, demand={"owner": "octo", "app": app}))
    world.cis["ci"].submit(2, 60)
    await world.run_for(40)
    commands = [each.command for each in (await world.status()).pools["ci"].why]
    assert commands == ["fleetkeeper github connect octo --fit-quotas"]


@simulated
async def test_an_order_to_reimage_a_machine_promises_and_brings_a_new_vm(world):
    machines, _ = await start(world, nodes=1)
    await world.run_for(150)
    done = await orders.give(world.app, "p", machines.vms[0].name, "reimage")
    await world.run_for(30)
    assert "replaced by a new VM" in done.message
    assert len(machines.created) == 2


@simulated
async def test_vms_are_still_deleted_after_a_change_to_a_subnet_that_does_not_exist(world):
    machines, _ = await start(world, nodes=2)
    await world.run_for(150)
    typo = machines.resource_group.network.subnet_id + "x"
    await configure(world, nodes=3, section={"subnet": typo})
    await world.run_for(40)
    assert "no subnet called" in await why(world)
    await removal.drain(world.app, "p")
    await world.run_for(150)
    assert (len(machines.created), machines.resource_group.contents()) == (2, [])
