"""Before an uninstall, which deletes their group, machines are drained while scale sets are handed back."""

from fleetkeeper.control.operator import removal
from tests.support.world import pool, simulated


@simulated
async def test_detaching_every_pool_lets_work_on_machines_end_and_then_leaves_none(world):
    scale_set, machines = world.add_set("linux", vms=1), world.add_machines("own")
    ci = world.add_ci("own", machines)
    own = {"mode": "manage", "machines": {}, "demand": {"type": "target", "nodes": 2}, "busy": "check-in"}
    await world.configure(own=own | {"max_nodes": 2}, linux=pool(scale_set, demand=1, busy="never"))
    await world.run_for(300)
    jobs = ci.occupy(machines.vms[:1], 900)
    await world.run_for(60)

    done = await removal.detach(world.app, None)
    assert "Draining pool own" in done.message
    await world.run_for(400)
    assert (len(machines.vms), ci.running) == (1, jobs)
    assert "running work" in " ".join((await removal.readiness(world.app, None)).obstacles)

    await world.run_for(900)
    assert (await removal.readiness(world.app, None)).ready
    assert (len(machines.vms), len(scale_set.vms)) == (0, 1)


@simulated
async def test_machines_that_the_pool_may_not_delete_hold_an_uninstall_up(world):
    machines = world.add_machines("own")
    await world.configure(own=pool(demand=1, machines={}, mode="grow"))
    await world.run_for(200)
    await removal.detach(world.app, None)
    await world.run_for(100)
    [obstacle] = (await removal.readiness(world.app, None)).obstacles
    assert "az vm delete" in obstacle
    assert machines.vms[0].name in obstacle

    world.cloud.delete(machines.vms)
    await world.run_for(200)
    assert (await removal.readiness(world.app, None)).ready
