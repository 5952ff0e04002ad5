"""Machines when spot is scarce, when the sizes on offer change, and when leftovers cannot be listed."""

import json

import pytest

from fleetkeeper.common.errors import Refused
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.parse import parse_config
from fleetkeeper.control import machines as use_cases
from fleetkeeper.control.operator.models import models, refresh
from fleetkeeper.simulator.cloud import Timings
from fleetkeeper.simulator.cloud.errors import ArmError
from fleetkeeper.simulator.cloud.standalone import MachineSwitches
from tests.compute.test_machines import configure, start
from tests.support.world import simulated


@pytest.mark.parametrize("strategy", ["ordered", "balanced"])
@pytest.mark.parametrize("timings", [Timings(allocation_failure=40)])
@simulated
async def test_work_waits_for_only_three_spot_sizes_that_are_slow_to_fail(world, timings, strategy):
    machines, ci = await start(world, max_jobs=1, strategy=strategy)
    await world.run_for(30)
    for size in world.cloud.sizes.values():
        world.cloud.stock_out(size=size.name, spot=True)
    ci.submit(1, 10)
    await world.wait_for(lambda: any(not vm.spot for vm in machines.created), by=200)
    assert [vm.spot for vm in machines.created] == [True, True, True, False]

    await world.wait_for(lambda: len(ci.done) == 1, by=400)
    world.cloud.restock()
    await world.run_for(700)
    ci.submit(1, 10)
    await world.run_for(20)
    assert machines.created[-1].spot


@simulated
async def test_a_size_that_azure_has_just_granted_is_found_within_the_quarter_hour(world):
    world.add_machines("p")
    size = world.cloud.sizes.pop("Standard_D4as_v5")
    section = Machines(sizes=(size.name,))
    assert (await use_cases.describe(world.app, section)).problem
    world.cloud.sizes[size.name] = size
    await world.run_for(901)
    assert (await use_cases.describe(world.app, section)).problem is None


@simulated
async def test_a_pools_own_vms_take_nothing_from_the_number_that_can_run_at_once(world):
    machines = world.add_machines("p")
    world.add_ci("p", machines)
    world.cloud.standalone.limit_like_a_new_subscription(spot_cpus=0)
    before = await use_cases.describe(world.app, Machines(cpus=2))
    # Without the Usage API, the pool's passes learn no quota.
    refusal = world.cloud.refuse(ArmError(500, "InternalServerError", "Something broke."), ["usages"])
    await configure(world, nodes=2, section={"cpus": 2, "spot": "never", "sizes": ["Standard_D2s_v3"]})
    await world.wait_for(lambda: len(machines.running) == 2, by=400)
    with pytest.raises(Refused, match="Try again"):
        await use_cases.describe(world.app, Machines(cpus=2))
    refusal.times = 0
    assert (await use_cases.describe(world.app, Machines(cpus=2))).at_once == before.at_once == 3


@simulated
async def test_no_vm_is_created_in_a_group_that_has_long_been_unreadable(world):
    machines, ci = await start(world)
    await world.run_for(30)
    world.cloud.refuse(ArmError(500, "InternalServerError", "Try later."), ["list_flexible_vms"], seconds=200)
    await world.run_for(130)
    ci.submit(1, 10)
    await world.run_for(60)
    assert not machines.created
    await world.wait_for(lambda: ci.done, by=900)


@pytest.mark.parametrize("eviction_leaves", ["nothing", "vm"])
@simulated
async def test_an_evicted_vm_that_a_listing_leaves_out_counts_toward_the_ceiling(world, eviction_leaves):
    switches = MachineSwitches(eviction_leaves=eviction_leaves)
    machines, _ = await start(world, nodes=12, max_nodes=12, switches=switches)
    await world.run_for(205)
    evicted = list(machines.running)
    for vm in evicted:
        world.cloud.evict(vm)
    world.cloud.faults.partial_list = 1
    for _ in range(12):
        await world.run_for(6)
        await refresh(world.app, "p", "machines")
        assert len(machines.vms) <= 12
    world.cloud.faults.partial_list = 0
    await world.wait_for(lambda: len(set(machines.running) - set(evicted)) == 12, by=900)


@simulated
async def test_leftovers_are_swept_even_if_they_could_not_be_listed_for_a_long_while(world):
    machines, _ = await start(world, nodes=1, switches=MachineSwitches(eviction_leaves="parts"))
    await world.run_for(900)
    world.cloud.refuse(ArmError(500, "InternalServerError", "Try later."), ["list_parts"], seconds=900)
    world.cloud.evict(machines.running[0], notice=False)
    await world.run_for(900)
    assert machines.leftovers
    await world.wait_for(lambda: not machines.leftovers, by=world.time + 300)


@pytest.mark.parametrize("timings", [Timings(allocation_failure=40)])
@simulated
async def test_no_regular_vm_is_moved_to_spot_while_spot_is_scarce(world, timings):
    machines, _ = await start(world, nodes=0)
    for size in world.cloud.sizes.values():
        world.cloud.stock_out(size=size.name, spot=True)
    await configure(world, nodes=2)
    await world.wait_for(lambda: len(machines.running) == 2, by=400)
    await world.run_for(200)
    assert machines.created[-2:] == machines.running

    world.cloud.restock()
    await world.wait_for(lambda: [vm.spot for vm in machines.vms] == [True, True], by=world.time + 1500)


@simulated
async def test_an_evicted_vm_whose_power_cannot_be_read_never_counts_as_ready_again(world):
    machines, _ = await start(world, nodes=1, max_nodes=1, switches=MachineSwitches(eviction_leaves="vm"))
    await world.run_for(200)
    world.cloud.refuse(ArmError(500, "InternalServerError", "Try later."), ["get_vm"], seconds=600)
    evicted = machines.running[0]
    world.cloud.evict(evicted)
    await world.run_for(500)
    assert "reopen" not in [decision.action for decision in world.journal.decisions]
    await world.wait_for(lambda: evicted.gone, by=1200)


@simulated
async def test_a_stopped_vm_is_read_within_its_rate_limit_however_often_its_group_is_listed(world):
    machines, _ = await start(world, nodes=1, mode="grow")
    await world.run_for(200)
    world.cloud.deallocate(machines.running[0])
    await world.run_for(100)
    before = len(world.cloud.calls_of("get_vm"))
    for _ in range(60):
        await refresh(world.app, "p", "machines")
        await world.run_for(2)
    assert 0 < len(world.cloud.calls_of("get_vm")) - before <= 24


@simulated
async def test_the_currency_does_not_change_which_sizes_are_chosen(world, monkeypatch):
    world.add_machines("p")
    in_dollars = await use_cases.describe(world.app, Machines(cpus=4))
    of_region = world.app.prices.of_region

    async def in_yen(region, currency):
        return {key: price * 150 for key, price in (await of_region(region, "USD")).items()}

    monkeypatch.setattr(world.app.prices, "of_region", in_yen)
    await world.configure(parse_config(json.dumps({"currency": "JPY", "pools": {}})))
    report = await use_cases.describe(world.app, Machines(cpus=4))
    assert [each.size for each in report.offerings] == [each.size for each in in_dollars.offerings]
    assert report.offerings[0].hourly_price == pytest.approx(150 * in_dollars.offerings[0].hourly_price)


@simulated
async def test_parts_that_cannot_be_listed_are_named_and_keep_no_others_from_being_swept(world):
    world.cloud.deny("*/disks/read")
    machines, _ = await start(world, nodes=1, switches=MachineSwitches(eviction_leaves="parts"))
    await world.run_for(200)
    world.cloud.evict(machines.running[0], notice=False)
    await configure(world, nodes=0)
    await world.run_for(400)
    assert {each.partition("/")[0] for each in machines.resource_group.contents()} <= {"disks"}
    [warning] = (await world.status()).pools["p"].why
    assert (warning.code, "disks/read" in warning.text) == ("leftovers_unknown", True)


@simulated
async def test_lists_of_parts_that_are_not_served_are_no_trouble(world):
    world.cloud.refuse(ArmError(404, "NotFound", "No such route."), ["list_parts", "network_usages"])
    machines, _ = await start(world, nodes=1)
    await world.run_for(150)
    assert (len(machines.running), (await world.status()).pools["p"].why) == (1, ())
    assert len(world.cloud.calls_of("list_parts")) <= 9, "three kinds, once a minute"


@simulated
async def test_machines_have_no_limit_on_their_models(world):
    await start(world, nodes=0, mode="grow")
    for count in range(1, 10):
        await configure(world, nodes=count, mode="grow", section={"setup": f"echo {count}"})
        await world.run_for(20)
    shown = await models(world.app, "p", "machines")
    assert (shown.in_use.at_least, shown.limit) == (9, None)
    assert not [why for why in (await world.status()).pools["p"].why if "model" in why.code]
