"""Work that fits several pools goes to one, and to the next when that one cannot grow."""

import base64
import random

import pytest

from fleetkeeper.control.operator import overrides
from fleetkeeper.control.reconcile import run
from fleetkeeper.simulator.cloud import WRITES
from fleetkeeper.simulator.cloud.errors import ArmError
from tests.support.pipelines import Agent
from tests.support.played import KINDS, SETTINGS, Played
from tests.support.rig import TOKEN
from tests.support.world import pool, simulated

SIZES = {"a": "Standard_D4s_v5", "b": "Standard_E4s_v5", "c": "Standard_E4s_v5"}


class Pools:
    """The pools a, b and c on one played scheduler, each with a scale set of its own name."""

    def __init__(self, world, monkeypatch, kind="pipelines", job_seconds=3000):
        self.world = world
        self.sets = {name: world.add_set(name, size=size) for name, size in SIZES.items()}
        self.played = Played(world, kind, self.sets["a"], monkeypatch, job_seconds)
        self.rig = self.played.rig
        world.guests.staff(self.sets.values(), lambda vm: KINDS[kind][1](self.played, vm))

    async def configure(self, **settings):
        """Each keyword names a pool, and holds the settings in which it differs from the others."""
        pools = {}
        for name, scale_set in self.sets.items():
            own = settings.get(name, {})
            demand = {**self.rig.config(), "address": "http://127.0.0.1:9", "token": TOKEN}
            pools[name] = {"mode": "manage", "scale_sets": [scale_set.id], "max_nodes": 10, **own}
            pools[name]["demand"] = demand | own.get("demand", {})
        await self.world.configure(**pools)

    @property
    def vms(self):
        return [len(scale_set.running) for scale_set in self.sets.values()]

    @property
    def working(self):
        guests = (self.world.guests.on(vm) for scale_set in self.sets.values() for vm in scale_set.running)
        return sum(guest is not None and guest.busy_since is not None for guest in guests)

    async def until_working(self, jobs, within):
        await self.world.wait_for(lambda: self.working == jobs, by=self.world.time + within, step=5)


@pytest.mark.parametrize("kind", ["github", "jenkins", "pipelines"])
@pytest.mark.parametrize("submitted_first", [False, True])
@simulated(settings=SETTINGS)
async def test_four_jobs_that_fit_three_pools_get_four_vms(world, monkeypatch, kind, submitted_first):
    pools = Pools(world, monkeypatch, kind)
    if not submitted_first:
        await pools.configure()
        await world.run_for(60)
    await pools.rig.submit(4)
    await pools.configure()
    await world.run_for(55)
    status = (await world.status()).pools
    assert [status[name].waiting for name in "abc"] == [4, 0, 0]
    assert "4 jobs that fit this pool are left to a" in " ".join(w.text for w in status["b"].why)
    await pools.until_working(4, within=300)
    await world.run_for(300)
    assert pools.vms == [4, 0, 0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"c": {"priority": 1}}, [0, 0, 4]),
        ({"a": {"max_nodes": 3}}, [3, 1, 0]),
        ({"a": {"max_nodes": 1}, "b": {"max_nodes": 2}}, [1, 2, 1]),
        ({"a": {"mode": "observe"}}, [0, 4, 0]),
        ({"a": {"demand": {"token": "FLEETKEEPER_SECRET_MISSING"}}}, [0, 4, 0]),
    ],
    ids=["priority", "ceiling", "two ceilings", "observe", "unreadable scheduler"],
)
@simulated(settings=SETTINGS)
async def test_the_configuration_decides_which_pools_buy(world, monkeypatch, settings, expected):
    pools = Pools(world, monkeypatch)
    await pools.configure(**settings)
    await pools.rig.submit(4)
    await pools.until_working(4, within=300)
    await world.run_for(600)
    assert pools.vms == expected


async def _quota(world, scale_set):
    world.cloud.quotas.set("standardDSv5Family", 4)


async def _stock_out(world, scale_set):
    world.cloud.stock_out(scale_set)


async def _pause(world, scale_set):
    await overrides.pause(world.app, "a")


async def _unreadable_set(world, scale_set):
    world.cloud.deny("*", scale_set)


async def _failing_writes(world, scale_set):
    world.cloud.refuse(ArmError(500, "InternalServerError", "Try again."), WRITES, scale_set)


@pytest.mark.parametrize(
    ("obstacle", "on_first"),
    [(_quota, 1), (_stock_out, 0), (_pause, 0), (_unreadable_set, 0), (_failing_writes, 0)],
)
@simulated(settings=SETTINGS)
async def test_work_goes_to_the_next_pool_and_stays_there(world, monkeypatch, obstacle, on_first):
    pools = Pools(world, monkeypatch)
    await pools.configure()
    await world.run_for(60)
    await obstacle(world, pools.sets["a"])
    await pools.rig.submit(4)
    await pools.until_working(4, within=600)
    await world.run_for(900)
    assert pools.vms == [on_first, 4 - on_first, 0]


@simulated(settings=SETTINGS)
async def test_a_pool_that_can_grow_again_leaves_the_work_that_vms_are_booting_for(world, monkeypatch):
    pools = Pools(world, monkeypatch)
    pools.played.start_up = 400
    await pools.configure(a={"max_nodes": 1})
    await pools.rig.submit(4)
    await world.wait_for(lambda: pools.vms == [1, 3, 0], by=200)
    await pools.configure()
    await pools.until_working(4, within=600)
    assert pools.vms == [1, 3, 0]
    await pools.rig.submit(2)
    await pools.until_working(6, within=700)
    assert pools.vms == [3, 3, 0]


@simulated(settings=SETTINGS)
async def test_a_halted_pool_holds_no_work_back_for_the_vm_that_it_tries(world, monkeypatch):
    pools = Pools(world, monkeypatch)
    world.cloud.change_model(pools.sets["a"], broken="silent")
    await pools.configure(a={"boot_timeout": "4m"})
    await pools.rig.submit(2)
    await pools.until_working(2, within=600)
    assert (await world.status()).pools["a"].scale_sets["a"].halted
    await world.run_for(900)
    await pools.rig.submit(2)
    await pools.until_working(4, within=200)


@simulated(settings=SETTINGS)
async def test_a_full_pool_keeps_its_room_for_work_that_fits_it_alone(world, monkeypatch):
    pools = Pools(world, monkeypatch, "github")
    pools.played.start_up = 400
    labels = pools.rig.config()["labels"]
    await pools.configure(a={"max_nodes": 2, "demand": {"labels": [*labels, "gpu"]}})
    await pools.rig.submit(3)
    await pools.rig.submit(2, labels=["gpu"])
    await world.run_for(300)
    assert pools.vms == [2, 3, 0]


@simulated(settings=SETTINGS)
async def test_an_outage_of_the_scheduler_buys_nothing_twice(world, monkeypatch):
    pools = Pools(world, monkeypatch)
    await pools.configure()
    pools.played.down = True
    await pools.rig.submit(4)
    await world.run_for(600)
    pools.played.down = False
    await pools.until_working(4, within=300)
    assert pools.vms == [4, 0, 0]


@simulated(settings=SETTINGS)
async def test_a_pool_whose_passes_have_stopped_holds_no_work_back(world, monkeypatch):
    pools, real_pass = Pools(world, monkeypatch), run._pass

    async def all_but_a(app, lease, name, *rest):
        return name != "a" and await real_pass(app, lease, name, *rest)

    await pools.configure()
    await world.run_for(60)
    monkeypatch.setattr(run, "_pass", all_but_a)
    await pools.rig.submit(4)
    await pools.until_working(4, within=300)
    assert pools.vms == [0, 4, 0]


@simulated(settings=SETTINGS)
async def test_work_that_the_scheduler_keeps_off_one_pool_gets_nodes_in_the_next(world, monkeypatch):
    pools, meets = Pools(world, monkeypatch), Agent.meets
    monkeypatch.setattr(Agent, "meets", lambda agent, needs: agent.name[0] != "a" and meets(agent, needs))
    await pools.configure()
    await pools.rig.submit(3)
    await pools.until_working(3, within=900)
    assert pools.vms[1:] == [3, 0]


@simulated(settings=SETTINGS)
async def test_work_that_the_scheduler_holds_back_everywhere_is_not_bought_for_again(world, monkeypatch):
    pools = Pools(world, monkeypatch)
    pools.rig.parallel_jobs = 1
    await pools.configure()
    await pools.rig.submit(8)
    await world.run_for(1800)
    assert max(pools.vms[1:]) <= 2


@simulated(settings=SETTINGS)
async def test_a_stream_of_jobs_over_a_full_first_pool_finishes_without_reaching_the_third(
    world, monkeypatch
):
    pools, rng = Pools(world, monkeypatch, job_seconds=200), random.Random(0)
    await pools.configure(a={"max_nodes": 3}, b={"max_nodes": 50})
    for _ in range(40):
        await pools.rig.submit(1)
        await world.run_for(rng.uniform(5, 50))
    await world.wait_for(lambda: pools.played.finished == 40, by=world.time + 400, step=5)
    assert not pools.sets["c"].created


@simulated
async def test_two_pools_on_one_storage_queue_divide_its_messages_as_they_come_and_go(world):
    first, second = world.add_set("first"), world.add_set("second")
    demand, settings = {"type": "queue", "name": "builds"}, {"busy": "never", "idle_timeout": "1m"}
    await world.configure(
        a=pool(first, demand=demand | {"messages_per_node": 2}, max_nodes=3, **settings),
        b=pool(second, demand=demand, **settings),
    )
    sizes = []
    for change in (+4, +6, -3, -3, -4):
        for _ in range(change):
            await world.queues.send("builds", base64.b64encode(b"build").decode())
        for message in await world.queues.receive("builds", -change, 60) if change < 0 else ():
            await world.queues.delete("builds", message)
        await world.run_for(400)
        sizes.append((first.capacity, second.capacity))
    assert sizes == [(2, 0), (3, 4), (3, 1), (2, 0), (0, 0)]
