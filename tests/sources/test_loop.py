"""The whole fleet loop against the played schedulers, in virtual time, with invariants watched."""

import random

import pytest

from fleetkeeper.control.binding.binding import Binding
from fleetkeeper.control.operator import orders
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.store import storage
from fleetkeeper.simulator.cloud import WRITES, Switches
from tests.support.damage import damage
from tests.support.played import SETTINGS, Played
from tests.support.world import simulated

pytestmark = pytest.mark.parametrize("kind", ["jenkins", "github", "pipelines"])

SWITCHES = [Switches(), Switches.random(random.Random(1))]


async def within(world, seconds, condition):
    await world.wait_for(condition, by=world.time + seconds, step=5)


async def pool_status(world):
    return (await world.status()).pools["ci"]


@pytest.mark.parametrize("switches", SWITCHES, ids=range(len(SWITCHES)))
@simulated(settings=SETTINGS)
async def test_a_pool_grows_from_zero_survives_an_eviction_and_a_rollout_and_ends_at_zero(
    world, monkeypatch, kind, switches
):
    spot = world.add_set("spot", spot=True)
    played = Played(world, kind, spot, monkeypatch)
    await played.configure(max_nodes=4, max_unavailable=2, idle_timeout="2m", max_jobs="unlimited")
    await played.rig.submit(60)
    await within(world, 600, lambda: played.finished >= 4)
    assert len(spot.running) == 4

    world.cloud.evict(spot.vms[0])
    await within(world, 600, lambda: played.lost and len(spot.running) == 4)
    world.cloud.change_model(spot)
    await within(world, 1500, lambda: not spot.stale)
    assert played.finished < 59, "the rollout must end while work still waits"

    await within(world, 3000, lambda: not spot.vms and not played.registered)
    assert (played.finished, played.lost) == (59, 1)


@simulated(settings=SETTINGS)
async def test_a_worker_that_joins_between_the_upgrade_and_the_reimage_keeps_its_job(
    world, monkeypatch, kind
):
    linux = world.add_set("linux", 3)
    played = Played(world, kind, linux, monkeypatch)
    played.start_up = 0
    await played.configure(max_nodes=3, max_unavailable=3, max_jobs="unlimited")
    await played.rig.submit(60)
    await world.run_for(60)
    world.cloud.change_model(linux)
    await within(world, 4000, lambda: played.finished + played.lost == 60)
    assert (played.lost, linux.stale) == (0, [])


@simulated(settings=SETTINGS)
async def test_a_scheduler_that_is_down_holds_the_size_disturbs_no_node_and_shows_in_why(
    world, monkeypatch, kind
):
    linux = world.add_set("linux", 3)
    played = Played(world, kind, linux, monkeypatch)
    await played.configure(idle_timeout="3m", remove_lost_after="5m")
    await world.run_for(120)
    played.down = True
    world.cloud.change_model(linux)
    await world.run_for(1200)
    assert world.cloud.calls_of(*WRITES) == []
    assert "status 502" in (await pool_status(world)).reason

    played.down = False
    await within(world, 900, lambda: not linux.vms and not played.registered)


@simulated(settings=SETTINGS)
async def test_a_credential_that_may_only_read_disturbs_no_node_and_shows_in_why(world, monkeypatch, kind):
    async def why():
        return " ".join(entry.text for entry in (await pool_status(world)).why)

    linux = world.add_set("linux", 1)
    played = Played(world, kind, linux, monkeypatch)
    await played.configure(idle_timeout="3m")
    await world.run_for(90)
    played.read_only = True
    await world.run_for(600)
    assert world.cloud.calls_of(*WRITES) == []
    assert "linux_0 could not be closed" in await why()
    assert (await world.status()).verdict.need_person

    played.read_only = False
    await world.run_for(300)
    assert (linux.vms, await why()) == ([], "")


@simulated(settings=SETTINGS)
async def test_observe_mode_changes_nothing_in_the_scheduler(world, monkeypatch, kind):
    spot = world.add_set("spot", 3, spot=True)
    played = Played(world, kind, spot, monkeypatch)
    await played.configure(mode="observe", idle_timeout="1m")
    await world.run_for(90)
    registered, played.read_only = played.registered, True
    world.cloud.evict(spot.vms[0])
    world.cloud.change_model(spot)
    for _ in range(6):
        await world.run_for(60)
        assert not any("could not" in entry.text for entry in (await pool_status(world)).why)
    assert played.registered == registered


@simulated(settings=SETTINGS)
async def test_a_node_that_an_operator_took_offline_outlasts_a_rollout_and_scale_in(world, monkeypatch, kind):
    linux = world.add_set("linux", 3)
    played = Played(world, kind, linux, monkeypatch)
    await played.configure(idle_timeout="5m")
    await world.run_for(90)
    kept = linux.vms[0]
    world.guests.on(kept).take_offline()
    world.cloud.change_model(linux)
    await world.run_for(1200)
    assert (linux.vms, kept.stale) == ([kept], True)


@simulated(settings=SETTINGS)
async def test_a_drained_node_takes_no_work_until_it_is_released(world, monkeypatch, kind):
    linux = world.add_set("linux", 1)
    played = Played(world, kind, linux, monkeypatch)
    await played.configure(max_nodes=1)
    await world.run_for(90)
    await orders.give(world.app, "ci", linux.vms[0].name, "drain")
    await world.run_for(10)
    await played.rig.submit(1)
    await world.run_for(400)
    assert played.finished == 0
    await orders.give(world.app, "ci", linux.vms[0].name, None)
    await within(world, 200, lambda: played.finished == 1)


@simulated(settings=SETTINGS)
async def test_going_back_to_observe_reopens_what_was_closed(world, monkeypatch, kind):
    linux = world.add_set("linux", 2)
    played = Played(world, kind, linux, monkeypatch, job_seconds=400)
    await played.configure(max_nodes=2, max_unavailable=2)
    await played.rig.submit(4)
    await world.run_for(90)
    world.cloud.change_model(linux)
    await world.run_for(120)
    await played.configure(max_nodes=2, mode="observe")
    await within(world, 800, lambda: played.finished == 4)
    assert world.cloud.calls_of(*WRITES) == []


@simulated(settings=SETTINGS)
async def test_a_broken_image_stops_at_the_canaries(world, monkeypatch, kind):
    linux = world.add_set("linux", 10)
    played = Played(world, kind, linux, monkeypatch)
    await played.configure(min_nodes=10, boot_timeout="5m")
    await world.run_for(90)
    world.cloud.change_model(linux, broken="silent")
    await world.run_for(1500)
    status = await pool_status(world)
    assert (status.ready, status.scale_sets["linux"].halted) == (9, True)


@simulated(settings=SETTINGS)
async def test_max_jobs_wipes_a_node_between_jobs(world, monkeypatch, kind):
    linux = world.add_set("linux")
    played = Played(world, kind, linux, monkeypatch)
    await played.configure(max_nodes=1, max_jobs=1)
    await played.rig.submit(3)
    await within(world, 2000, lambda: played.finished == 3)
    assert len(world.cloud.calls_of("reimage")) >= 2


@simulated(settings=SETTINGS)
async def test_calls_do_not_grow_with_idle_nodes(world, monkeypatch, kind):
    linux = world.add_set("linux", 1)
    played, costs = Played(world, kind, linux, monkeypatch), []
    for size in (1, 40):
        await played.configure(min_nodes=size, max_nodes=size)
        await world.run_for(420)
        before = played.calls
        await world.run_for(300)
        assert (await pool_status(world)).ready == size
        costs.append(played.calls - before)
    assert costs[1] <= costs[0] + 4


@simulated(settings=SETTINGS)
async def test_what_a_source_remembers_of_its_queue_is_learnt_again_if_damaged(world, monkeypatch, kind):
    played = Played(world, kind, world.add_set("linux"), monkeypatch)
    await played.configure(max_nodes=1)
    await played.rig.submit(2)
    await world.run_for(60)
    await world.tables.write(storage.SOURCES, "ci", [Write("complaint", "{", ANY)])
    await damage(world, storage.SOURCES, lambda *_: True)
    await within(world, 1500, lambda: played.finished == 2)


@simulated(settings=SETTINGS)
async def test_a_row_that_a_source_cannot_learn_again_shows_in_why(world, monkeypatch, kind):
    async def unreadable(*_):
        return storage.decode("{", float)

    played = Played(world, kind, world.add_set("linux", 1), monkeypatch)
    monkeypatch.setattr(Binding, "demand", unreadable)
    await played.configure(max_nodes=1)
    await world.run_for(60)
    assert any("cannot be read" in why.text for why in (await pool_status(world)).why)
