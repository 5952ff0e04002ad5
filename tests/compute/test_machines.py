"""Machines that Fleetkeeper owns, through the whole loop: what is bought, and that nothing is left behind."""

import json
from contextlib import suppress

import pytest

from fleetkeeper.common.errors import Refused, StateConflict
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.parse import normalised_json, parse_config
from fleetkeeper.control import machines as use_cases
from fleetkeeper.control.cost import read as cost_report
from fleetkeeper.control.operator import removal
from fleetkeeper.core.cloud import Failure
from fleetkeeper.simulator.cloud import FLEETKEEPER, SUBSCRIPTION, Switches
from fleetkeeper.simulator.cloud.standalone import Image, MachineSwitches
from tests.support.world import pool, simulated

CHEAPEST_SPOT = ["Standard_D4ads_v5", "Standard_D4as_v5"]


async def start(world, *, nodes="push", switches=None, section=None, network=None, **settings):
    machines = world.add_machines("p", switches, **network or {})
    ci = world.add_ci("p", machines)
    await configure(world, nodes=nodes, section=section, **settings)
    return machines, ci


async def configure(world, *, nodes="push", section=None, **settings):
    await world.configure(p=pool(demand=nodes, machines={"cpus": 4} | (section or {}), **settings))


async def why(world):
    return " ".join(each.text for each in (await world.status()).pools["p"].why)


def kinds(vms):
    return {(vm.size.name, vm.spot) for vm in vms}


@simulated
async def test_each_job_gets_the_cheapest_spot_vm_and_nothing_is_left(world):
    machines, ci = await start(world, max_jobs=1)
    await world.run_for(30)
    ci.submit(3, 60)
    await world.wait_for(lambda: len(ci.done) == 3, by=300)
    assert kinds(machines.created) == {(CHEAPEST_SPOT[0], True)}
    await world.run_for(200)
    assert (len(machines.created), machines.resource_group.contents()) == (3, [])


@simulated
async def test_a_vm_has_no_identity_and_a_token_of_its_own(world):
    machines, _ = await start(world, nodes=2)
    await world.run_for(30)
    bodies = [call.body for call in world.cloud.calls_of("create_vm")]
    assert [set(body) for body in bodies] == [{"location", "tags", "properties"}] * 2
    assert len({vm.custom_data.split(b"JOIN_TOKEN=")[1].split()[0] for vm in machines.vms}) == 2


@pytest.mark.parametrize(("outbound", "addresses"), [("public_ip", 1), ("nat_gateway", 0)])
@simulated
async def test_a_vm_gets_an_address_only_where_its_subnet_has_no_other_way_out(world, outbound, addresses):
    machines, _ = await start(world, nodes=1, network={"outbound": outbound})
    await world.run_for(30)
    assert (
        sum(each.startswith("publicIPAddresses/") for each in machines.resource_group.contents()) == addresses
    )


@pytest.mark.parametrize("fails", ["at_once", "in_operation"])
@simulated
async def test_a_stock_out_moves_to_another_spot_size_and_the_next_job_goes_straight_there(world, fails):
    machines, ci = await start(world, switches=MachineSwitches(stock_out_fails=fails), max_jobs=1)
    await world.run_for(30)
    for size in CHEAPEST_SPOT:
        world.cloud.stock_out(size=size, spot=True)
    ci.submit(2, 10)
    await world.wait_for(lambda: len(ci.done) == 2, by=300)
    assert {spot for _, spot in kinds(machines.created)} == {True}
    await world.run_for(300)
    creates = len(world.cloud.calls_of("create_vm"))
    ci.submit(1, 10)
    await world.wait_for(lambda: len(ci.done) == 3, by=world.time + 140)
    assert len(world.cloud.calls_of("create_vm")) == creates + 1


@simulated
async def test_a_subscription_without_spot_is_asked_for_it_once_and_gets_regular_vms(world):
    world.cloud.standalone.offers_spot = False
    machines, _ = await start(world, nodes=2)
    await world.run_for(30)
    assert [vm.spot for vm in machines.vms] == [False, False]
    assert len(world.cloud.calls_of("create_vm")) == 3


@pytest.mark.parametrize("spot_cpus", [3, 0])
@pytest.mark.parametrize("may_read_quotas", [True, False])
@simulated
async def test_a_new_subscription_runs_as_many_jobs_as_it_has_addresses(world, spot_cpus, may_read_quotas):
    machines, ci = await start(world, section={"cpus": 2}, max_jobs=1, mode="observe")
    world.cloud.standalone.limit_like_a_new_subscription(spot_cpus=spot_cpus)
    if not may_read_quotas:
        world.cloud.deny("*/usages/read")
    await configure(world, section={"cpus": 2}, max_jobs=1)
    ci.submit(6, 300)
    await world.wait_for(lambda: len(ci.running) == 3, by=400)
    assert sum(vm.spot for vm in machines.running) == (spot_cpus > 0)
    await world.run_for(30)
    assert "address" in await why(world)
    await world.wait_for(lambda: len(ci.done) == 6, by=1300)
    await world.run_for(600)
    assert machines.resource_group.contents() == []


@pytest.mark.parametrize("honoured", [True, False])
@pytest.mark.parametrize("switches", [Switches(vm_list_lag=40)])
@simulated
async def test_a_lost_reply_never_makes_two_vms(world, switches, honoured):
    machines, _ = await start(world, nodes=0, switches=MachineSwitches(if_none_match_honoured=honoured))
    await world.run_for(30)
    world.cloud.faults.lost_reply = 0.4
    await configure(world, nodes=10)
    await world.run_for(600)
    assert (len(machines.created), len(machines.running)) == (10, 10)


@pytest.mark.parametrize("leaves", ["parts", "vm"])
@simulated
async def test_what_an_eviction_or_a_failed_create_leaves_is_swept_and_strangers_are_left_alone(
    world, leaves
):
    switches = MachineSwitches(eviction_leaves=leaves, failed_create_leaves_parts=True)
    world.cloud.stock_out(size="Standard_D4as_v5", spot=True)
    section = {"sizes": ["Standard_D4as_v5", "Standard_D4s_v5"]}
    machines, _ = await start(world, nodes=2, switches=switches, section=section)
    group, standalone = machines.resource_group, world.cloud.standalone
    await world.wait_for(lambda: len(machines.running) == 2, by=400)
    ours = machines.running[0].tags
    standalone.add_part(group, "disks", "untagged", {})
    standalone.add_part(group, "networkInterfaces", "of-another-app", ours | {"fleetkeeper-app": "other"})
    standalone.add_vm(group, "fk-0123-0-0", tags={})
    strangers = set(group.contents()) - set(group.contents(made_by=FLEETKEEPER))

    await world.run_for(60)
    world.cloud.evict(machines.running[0], notice=False, events=False)
    await configure(world, nodes=0, section=section)
    await world.run_for(900)
    assert set(group.contents()) == strangers


@pytest.mark.parametrize("switches", [Switches(vm_list_lag=60)])
@simulated
async def test_one_listing_that_leaves_new_vms_out_buys_none_twice(world, switches):
    machines, _ = await start(world, nodes=12)
    await world.wait_for(lambda: len(machines.created) == 12, by=60)
    await world.run_for(3)
    world.host.outage(70)
    await world.run_for(69)
    listings = len(world.cloud.calls_of("list_flexible_vms"))
    world.cloud.faults.partial_list = 1
    await world.wait_for(lambda: len(world.cloud.calls_of("list_flexible_vms")) > listings, by=300, step=0.1)
    world.cloud.faults.partial_list = 0
    await world.run_for(300)
    assert len(machines.created) == 12


@pytest.mark.parametrize("switches", [Switches(vm_list_lag=60)])
@simulated
async def test_a_failed_vm_that_is_not_listed_yet_counts_against_the_ceiling(world, switches):
    world.cloud.stock_out(spot=True)
    machines, _ = await start(world, nodes=4, max_nodes=4)
    await world.run_for(60)
    assert len(machines.vms) == 4


@simulated
async def test_an_evicted_vm_that_azure_leaves_deallocated_is_deleted_though_it_never_said_it_was_idle(world):
    machines, ci = await start(world, nodes=1, switches=MachineSwitches(eviction_leaves="vm"))
    await world.run_for(200)
    [evicted] = machines.vms
    ci.occupy([evicted])
    world.cloud.evict(evicted)
    await world.wait_for(lambda: evicted.gone, by=400)


@simulated
async def test_a_sweep_that_finds_its_leftovers_gone_is_not_planned_again(world):
    machines, _ = await start(world, nodes=1, switches=MachineSwitches(eviction_leaves="parts"))
    await world.run_for(200)
    await configure(world, nodes=0, mode="observe")
    world.cloud.evict(machines.vms[0], notice=False)
    await world.run_for(300)
    looks = len(world.cloud.calls_of("list_parts"))
    await world.wait_for(lambda: len(world.cloud.calls_of("list_parts")) > looks, by=700)
    for part in machines.leftovers:
        world.cloud.standalone.parts.delete(part, "outsider")
        await world.run_for(11)
    await configure(world, nodes=0)
    await world.run_for(60)
    assert sum(decision.action == "dropped" for decision in world.journal.decisions) <= 1


@simulated
async def test_observe_mode_sweeps_nothing(world):
    machines, _ = await start(world, nodes=1, switches=MachineSwitches(eviction_leaves="parts"))
    await world.run_for(200)
    await configure(world, nodes=1, mode="observe")
    world.cloud.evict(machines.running[0])
    await world.run_for(600)
    assert machines.resource_group.contents()
    assert not world.cloud.calls_of("delete_part")


@simulated
async def test_a_vm_that_was_switched_off_from_inside_is_replaced(world):
    machines, _ = await start(world, nodes=1, section={"spot": "never"})
    await world.run_for(200)
    world.cloud.deallocate(first := machines.running[0])
    await world.run_for(400)
    assert first not in machines.vms
    assert len(machines.running) == 1


@simulated
async def test_a_new_script_is_a_new_model_that_canaries_try_first(world):
    machines, _ = await start(world, nodes=6, max_unavailable="100%")
    await world.run_for(200)
    old = list(machines.vms)
    await configure(world, nodes=6, max_unavailable="100%", section={"setup": "echo new"})
    await world.run_for(60)
    assert len(machines.created) == 6 + 3
    await world.run_for(600)
    assert len(machines.vms) == 6
    assert not set(old) & set(machines.vms)


@simulated
async def test_an_image_that_never_boots_costs_no_working_vm(world):
    machines, _ = await start(world, nodes=4, boot_timeout="5m")
    await world.run_for(200)
    old = list(machines.vms)
    world.cloud.standalone.images["acme:ci:broken"] = Image("x64", 30, broken="silent")
    await configure(world, nodes=4, boot_timeout="5m", section={"image": "acme:ci:broken:latest"})
    await world.run_for(1200)
    assert set(old) <= set(machines.running)
    assert (await world.status()).pools["p"].scale_sets["machines"].halted


@simulated
async def test_an_image_that_does_not_exist_is_named_and_tried_with_one_size_only(world):
    await start(world, nodes=1, section={"image": "acme:ci:missing:latest"})
    await world.run_for(50)
    assert "PlatformImageNotFound" in await why(world)
    assert len(world.cloud.calls_of("create_vm")) == 1


@simulated
async def test_pools_work_without_prices_and_take_them_in_later(world):
    world.cloud.prices.failure = 503
    machines, _ = await start(world, nodes=1)
    await world.run_for(200)
    assert len(machines.running) == 1
    assert (await world.status()).pools["p"].hourly_cost is None
    world.cloud.prices.failure = None
    await world.run_for(2200)
    (vm,) = machines.running
    status = (await world.status()).pools["p"]
    assert (status.hourly_cost, status.currency) == (
        pytest.approx(vm.size.hourly_price(True), abs=1e-4),
        "USD",
    )


@simulated
async def test_a_cost_ceiling_holds_with_list_prices_and_the_report_uses_them(world):
    machines, _ = await start(world, nodes=10, section={"spot": "never"}, max_hourly_cost=0.6)
    await world.run_for(1800)
    assert 0.4 < sum(vm.size.hourly_price(False) for vm in machines.vms) <= 0.6
    report = await cost_report(world.app)
    assert report.costs == {"USD": pytest.approx(machines.cost, rel=0.03)}


@pytest.mark.parametrize(("currency", "expected"), [(None, {"", "USD"}), ("EUR", {"EUR"})])
@simulated
async def test_typed_prices_and_list_prices_share_a_sum_only_in_a_named_currency(world, currency, expected):
    world.add_machines("unused")
    typed, bare, alone = (world.add_set(name, vms=1) for name in ("typed", "bare", "alone"))
    quiet = {"demand": {"type": "external"}}
    pools = {
        "mixed": quiet | {"scale_sets": [{"id": typed.id, "hourly_price": 5}, bare.id]},
        "listed": quiet | {"scale_sets": [alone.id]},
    }
    await world.configure(parse_config(json.dumps({"currency": currency, "pools": pools})))
    await world.run_for(600)
    assert set((await cost_report(world.app)).costs) == expected
    assert ((await world.status()).pools["mixed"].scale_sets["bare"].hourly_cost is None) == (
        currency is None
    )


@simulated
async def test_the_report_says_how_many_vms_fit_and_which_quota_to_raise(world):
    world.add_machines("p")
    world.cloud.standalone.limit_like_a_new_subscription(spot_cpus=3)
    small, large = [await use_cases.describe(world.app, Machines(cpus=cpus)) for cpus in (2, 8)]
    assert (small.at_once, small.spot_at_once, small.limited_by.unit) == (3, 1, "addresses")
    assert (large.at_once, large.spot_at_once, large.limited_by.name) == (1, 0, "cores")
    assert all(offering.hourly_price for offering in small.offerings)


@simulated
async def test_a_configuration_that_no_size_fits_is_refused_and_if_stored_is_explained(world):
    await start(world, nodes=1, section={"cpus": 512})
    await world.run_for(30)
    assert "No D, E or F size" in await why(world)
    typo = parse_config(
        json.dumps({"pools": {"q": pool(demand=1, machines={"sizes": ["Standard_D4as_v55"]})}})
    )
    with pytest.raises(Refused, match=r"pools\.q\.machines: Azure has no size Standard_D4as_v55"):
        await use_cases.check_new_machines(world.app, typo)


@simulated
async def test_a_deployment_without_machines_refuses_such_a_pool(world):
    with pytest.raises(Refused, match="no resource group and network for machines"):
        await configure(world)


def test_the_stored_configuration_holds_only_what_the_user_wrote():
    config = parse_config("pools: {p: {machines: {}, demand: {type: jobs}, max_nodes: 1}}")
    text = normalised_json(config.with_machine_defaults("/subscriptions/s/resourceGroups/g", "subnet"))
    assert "scale_sets" not in text
    assert parse_config(text) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"demand": {"type": "external"}}, "demand cannot be external"),
        ({"park_for": "1h"}, "never parked"),
        (
            {
                "scale_sets": [
                    "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/a"
                ]
            },
            "either machines or scale_sets",
        ),
        ({"machines": None}, "list at least one, or give machines"),
        ({"machines": {"image": "ubuntu-latest"}}, "PUBLISHER:OFFER:SKU:VERSION"),
        ({"machines": {"sizes": ["D4as_v5"]}}, "full name"),
        ({"machines": {"subnet": "default"}}, "a subnet's id"),
        ({"machines": {"setup": "é" * 8001}}, "16,000 bytes"),
    ],
)
def test_bad_input_is_refused_with_its_cause(settings, message):
    written = {"machines": {}, "demand": {"type": "jobs"}, "max_nodes": 1} | settings
    with pytest.raises(Refused, match=message):
        parse_config(json.dumps({"pools": {"p": written}}))


@simulated
async def test_a_batch_job_needs_no_scale_set_and_outlives_an_eviction(world):
    machines = world.add_machines("p")
    batch = world.add_batch("p", machines)
    await world.configure(p=pool(demand="jobs", machines={"cpus": 4}, max_nodes=2, idle_timeout="1m"))
    await batch.submit(8, 120)
    await world.wait_for(lambda: len(batch.runs) == 8, by=300)
    world.cloud.evict(machines.running[0], notice=False)
    [job] = await batch.finish(by=1200)
    assert (job.tasks.succeeded, len(batch.runs)) == (8, 12)
    await world.run_for(300)
    assert machines.resource_group.contents() == []


@simulated
async def test_a_drained_pool_can_be_removed_only_once_its_leftovers_have_gone(world):
    machines, _ = await start(world, nodes=1, switches=MachineSwitches(eviction_leaves="parts"))
    await world.run_for(200)
    world.cloud.evict(machines.running[0], notice=False)
    await removal.drain(world.app, "p")
    while True:
        await world.run_for(10)
        with suppress(StateConflict):
            await world.configure()
            break
        assert world.time < 900
    assert machines.resource_group.contents() == []


@simulated
async def test_a_launch_just_after_a_change_gets_a_size_of_the_new_section(world):
    machines, _ = await start(world, nodes=0)
    await world.run_for(35)
    await configure(world, nodes=1, section={"cpus": 8})
    await world.run_for(5)
    assert [vm.size.cpus for vm in machines.created] == [8]


@simulated
async def test_once_the_network_has_refused_a_call_creates_go_at_its_pace(world):
    machines, _ = await start(world, nodes=0)
    await world.run_for(30)
    failure = Failure("throttled", "RetryableErrorDueToTooManyCalls", "", 429, retry_after=1)
    await world.app.compute.arm.gate.throttled(SUBSCRIPTION, failure)
    await configure(world, nodes=30)
    await world.run_for(20)
    assert 5 < len(machines.created) < 20
    await world.run_for(30)
    assert len(machines.created) == 30
