"""What every compute driver must do. To add a driver, add a row to `DRIVERS`.

The first tests call the `NodeGroup` port directly. The others run the whole loop over it.
"""

import functools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from fleetkeeper import core
from fleetkeeper.control.ports import AzureError, ReadRequest
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.control.store.sets import load_set
from fleetkeeper.core.intents import Launch
from fleetkeeper.core.ledger import Books
from fleetkeeper.settings import PRICES_ENDPOINT
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import ENDPOINT, ScaleSet, Switches
from fleetkeeper.simulator.cloud.sizes import SIZES
from tests.support.world import pool, simulated


class Group(NamedTuple):
    settings: dict
    """The keys that a user writes to give a pool this group."""
    machines: ScaleSet
    """The simulated set that holds the group's VMs."""


def scale_set(world, spot=False, *, flexible):
    made = world.add_set("a", spot=spot, flexible=flexible)
    return Group({"scale_sets": [made.id]}, made)


def node_pool(world, spot=False):
    made = world.add_node_pool("a", spot=spot)
    return Group({"scale_sets": [made.entry_id]}, made)


def own_machines(world, spot=False):
    section = {"sizes": ["Standard_D4s_v5"], "spot": "only" if spot else "never"}
    return Group({"scale_sets": [], "machines": section}, world.add_machines("p"))


def spot_then_regular(world, make):
    """Return the settings of a pool that prefers spot, and the simulated sets of its VMs."""
    if make is own_machines:
        return {"scale_sets": [], "machines": {"sizes": ["Standard_D4s_v5"]}}, [world.add_machines("p")]
    add = world.add_node_pool if make is node_pool else functools.partial(world.add_set, **make.keywords)
    made = [add("spot", spot=True), add("regular")]
    return {"scale_sets": [each.entry_id for each in made]}, made


DRIVERS = {
    "uniform": functools.partial(scale_set, flexible=False),
    "flexible": functools.partial(scale_set, flexible=True),
    "aks": node_pool,
    "machines": own_machines,
}
every_driver = pytest.mark.parametrize("make", DRIVERS.values(), ids=DRIVERS)


async def manage(world, group, *, nodes, **settings):
    if not world.cis:
        world.add_ci("p", group.machines)
    await world.configure(p=pool(demand=nodes, **group.settings | settings))


async def with_vms(world, make, count, spot=False, **settings):
    """Return a group whose pool has bought so many VMs."""
    group = make(world, spot)
    await manage(world, group, nodes=count, **settings)
    await world.wait_for(lambda: len(group.machines.running) == count, by=400)
    await world.run_for(60)
    return group


async def observed(world, group):
    """The group's driver, and what a pool that only observes has learnt of the group."""
    await manage(world, group, nodes=0, mode="observe")
    await world.run_for(10)
    (entry,) = (await world.app.fleet.read()).pools["p"].scale_sets
    state = await load_set(world.app, "p", entry.ref.key)
    return world.app.group(entry), Books(state, await list_nodes(world.app, "p"), [])


@every_driver
@simulated
async def test_a_read_a_survey_and_an_inspection_agree(world, make):
    group = await with_vms(world, make, 2)
    driver, books = await observed(world, group)
    spec, vms = await driver.read(ReadRequest())
    assert {vm.vm_id for vm in vms} == {vm.vm_id for vm in group.machines.vms}
    assert (await driver.survey())[books.nodes[0].set_key].model_key == spec.model_key
    assert [vm.vm_id for vm in (await driver.inspect([vms[0].vm_id])).vms] == [vm.vm_id for vm in vms]


@every_driver
@simulated(settings={PRICES_ENDPOINT: ENDPOINT})
async def test_an_empty_group_says_what_it_offers_and_at_what_price(world, make):
    group = make(world, spot=True)
    driver, books = await observed(world, group)
    offering = driver.ledger.offerings(books.state)[0]
    size = SIZES[offering.sizes[0].name]
    assert (offering.sizes[0].cpus, offering.spot) == (size.cpus, True)
    assert offering.hourly_price == pytest.approx(size.hourly_price(spot=True), abs=1e-5)
    assert "remove" in driver.ledger.traits(books.state).batch_sizes


@every_driver
@simulated
async def test_a_launch_is_open_from_its_plan_on_and_preparing_it_writes_nothing(world, make):
    group = await with_vms(world, make, 1)
    driver, books = await observed(world, group)
    launch = Launch(id="l", set_key=books.nodes[0].set_key, created_at=now(), count=2)
    launch = replace(launch, notes=driver.ledger.notes_for(launch, books))
    config = (await world.app.fleet.read()).pools["p"]
    estimate = driver.ledger.estimate(books._replace(intents=[launch]), config, now())
    assert (estimate.open_launches, sum(estimate.pending.values())) == ({"l": 2}, 2)
    assert (await driver.prepare(launch)).sent_count == 2
    assert len(group.machines.vms) == 1


@every_driver
@simulated
async def test_a_group_that_cannot_be_read_raises_and_returns_no_part_of_a_list(world, make):
    driver, _ = await observed(world, await with_vms(world, make, 2))
    world.cloud.deny("*/read")
    with pytest.raises(AzureError):
        await driver.read(ReadRequest())


@every_driver
@simulated
async def test_each_new_vm_is_bound_to_its_launch(world, make):
    group = await with_vms(world, make, 1)
    await manage(world, group, nodes=4)
    await world.run_for(300)
    nodes = await list_nodes(world.app, "p")
    assert sorted(Counter(node.origin for node in nodes if node.origin).values()) == [1, 3]
    assert {node.phase for node in nodes} == {"ready"}


@every_driver
@pytest.mark.parametrize("switches", [Switches(set_read_lag=55, vm_list_lag=55)])
@simulated
async def test_lost_replies_and_lagging_reads_buy_no_vm_twice(world, make, switches):
    group = make(world)
    world.cloud.faults.lost_reply = 0.3
    await manage(world, group, nodes=4, max_nodes=8)
    await world.run_for(900)
    assert (len(group.machines.created), len(group.machines.running)) == (4, 4)


@every_driver
@simulated
async def test_a_removal_takes_just_the_vms_that_it_names(world, make):
    group = await with_vms(world, make, 3)
    busy = group.machines.vms[-1]
    world.cis["p"].occupy([busy])
    await world.run_for(30)
    await manage(world, group, nodes=1)
    await world.run_for(400)
    assert group.machines.vms == [busy]


@every_driver
@simulated
async def test_a_stock_out_sends_the_launch_to_the_next_offering(world, make):
    settings, sets = spot_then_regular(world, make)
    world.add_ci("p", *sets)
    world.cloud.stock_out(sets[0], spot=True)
    await world.configure(p=pool(demand=3, **settings))
    await world.run_for(400)
    assert [vm.spot for each in sets for vm in each.running] == [False] * 3


@every_driver
@simulated
async def test_an_evicted_vm_is_replaced(world, make):
    group = await with_vms(world, make, 2, spot=True)
    world.cloud.evict(group.machines.vms[0], notice=False, events=False)
    await world.run_for(400)
    assert (len(group.machines.created), len(group.machines.running)) == (3, 2)


@every_driver
@simulated
async def test_a_used_up_node_gives_way_to_a_clean_one_by_whatever_call_the_group_has(world, make):
    await with_vms(world, make, 1, max_jobs=1)
    ci = world.cis["p"]
    ci.submit(2, 30)
    await world.wait_for(lambda: len(ci.done) == 2, by=900)
    first, second = (job.starts[0] for job in ci.done)
    assert second - first > world.cloud.timings.boot


def test_the_core_never_asks_which_driver_it_has():
    """These words belong to one driver each, so a decision that used one would not hold for the others."""
    sources = Path(core.__file__).parent.glob("**/*.py")
    private = re.compile(
        r"\.flexible\b|\.ephemeral\b|\.etag\b|spec\.ceiling\b|\.notes\[|fleetkeeper\.compute|is_machines|MachinesSet|pool\.machines"
    )
    assert [path.name for path in sources if private.search(path.read_text())] == []
