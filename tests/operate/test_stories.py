"""An operator's three days, through the CLI against a real `fleetkeeper serve` on Azurite."""

import asyncio
import contextlib

import pytest

from fleetkeeper.simulator.cloud import GROUP, SUBSCRIPTION, WRITES
from tests.support.served import on_azurite
from tests.support.terminal import Terminal
from tests.support.waiting import eventually
from tests.support.world import pool


@pytest.fixture
async def served(cloud, tmp_path, monkeypatch):
    async with on_azurite(cloud, tmp_path) as site:
        api = (await site.serve()).api
        yield Terminal(site.stage, api, tmp_path, monkeypatch), api


@contextlib.asynccontextmanager
async def checking_in(api, scale_set, jobs):
    """Every running VM checks in, and is busy for as long as `jobs` names it."""

    async def call_in_turn():
        close_ids = {}
        while True:
            for vm in list(scale_set.running):
                job = jobs.get(vm.name, "")
                call = {"running": int(bool(job)), "job": job, "close_id": close_ids.get(vm.name)}
                answer = await api.call("POST", f"/pools/ci/nodes/{vm.name}/check-in", call)
                close_ids[vm.name] = answer["close_id"]
            await asyncio.sleep(0.3)

    task = asyncio.create_task(call_in_turn())
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def is_removable(api, pool_name):
    return (await api.call("GET", f"/pools/{pool_name}/removal"))["ready"]


async def test_day_0_adopts_a_fleet_without_touching_it(cloud, served):
    terminal, api = served
    linux = cloud.add_set("linux", vms=[2, 1])
    cloud.add_set("scaled", vms=[1], autoscale=True)

    findings = await terminal.run(f"doctor {GROUP} --subscription {SUBSCRIPTION}")
    assert "autoscale" in findings.out.lower()
    await terminal.out(f"init {GROUP} --subscription {SUBSCRIPTION}")
    assert "+ pools.linux: mode observe" in await terminal.out("config diff fleet.yaml")
    await terminal.out("config apply fleet.yaml")
    await terminal.until("status", "3 ready")
    seen = (await terminal.json("status"))["pools"]["linux"]["scale_sets"]["linux"]
    assert (seen["nodes"], seen["stale"], seen["models"]) == (3, 2, {"at_least": 2, "at_most": 3})
    assert "under busy: always no running VM is disturbed" in await terminal.out("why linux")

    await terminal.apply(linux=pool(linux, demand=4, mode="observe", busy="always"))
    await terminal.until("history", "would grow 1")
    assert cloud.calls_of(*WRITES) == []

    changed = await terminal.apply(linux=pool(linux, demand=4, mode="grow", busy="always"))
    assert "~ pools.linux.mode: observe -> grow" in changed
    await terminal.until("status", "4 ready")
    refused = await terminal.run(f"node remove {linux.vms[0].name}")
    assert (refused.code, "set mode: manage" in refused.err) == (2, True)

    await terminal.out("config rollback")
    assert (await terminal.json("config show"))["pools"]["linux"]["mode"] == "observe"
    assert "rolled back to 2" in await terminal.out("config history")
    await eventually(lambda: is_removable(api, "linux"))
    assert "any VMs in it are left running" in await terminal.apply()
    assert (len(linux.running), [call.kind for call in cloud.calls_of(*WRITES)]) == (4, ["resize"])


async def test_3_am_says_what_blocks_the_pool_and_is_put_right_without_a_redeploy(cloud, served):
    terminal, _ = served
    spot, regular = cloud.add_set("spot", vms=[4], spot=True), cloud.add_set("regular", vms=[0])
    await terminal.apply(ci=pool(spot, {"id": regular.id, "max_nodes": 1}, demand=4, busy="never"))
    await terminal.until("status", "4 ready")

    cloud.stock_out(spot, room=0)
    cloud.quotas.set("cores", 8)
    for vm in list(spot.vms):
        cloud.evict(vm, notice=False)
    await terminal.until("why ci", "AllocationFailed")
    why = await terminal.until("why ci", "3 nodes short")
    assert "Next try in" in why
    assert "max_nodes" in why

    assert "max_nodes of regular 4" in await terminal.out(
        "override ci --scale-set regular --max-nodes 4 --for 2h"
    )
    assert "lapses in" in await terminal.out("status")
    await terminal.until("quota", "cores")
    await eventually(lambda: len(regular.running) == 2)
    cloud.quotas.set("cores", 100)
    await terminal.out("quota reset cores")
    await eventually(lambda: len(regular.running) == 4)
    await terminal.until("status", "4 ready")

    kept = regular.vms[0]
    await terminal.out("pause --all")
    await terminal.out(f"node hold {kept.name}")
    await terminal.out("override ci --nodes 0 --for 1h")
    assert "paused" in await terminal.until(f"why {kept.name}", "operator's order (hold)")
    await terminal.until("history ci", "would remove")
    assert len(regular.running) == 4
    await terminal.out("resume --all")
    await eventually(lambda: regular.vms == [kept])

    timeline = {entry["action"] for entry in (await terminal.json("history ci -n 200"))["decisions"]}
    assert timeline >= {"failed", "grow", "override", "quota_reset", "pause", "order", "resume", "remove"}
    await terminal.out("history")


async def test_a_rollout_spares_a_long_job_and_the_gate_keeps_a_slot_for_rollback(cloud, served):
    terminal, api = served
    linux = cloud.add_set("linux", vms=[3])
    await terminal.apply(ci=pool(linux, demand="external", max_unavailable=2))
    slow = linux.vms[0]
    jobs = {slow.name: "six-hour-build"}

    async with checking_in(api, linux, jobs):
        await terminal.until("status", "3 ready")
        assert "9 slots surely free" in await terminal.out("models check linux --changes 8")
        cloud.change_model(linux)
        refused = await terminal.run("models check linux --changes 8")
        assert (refused.code, "2 of 10 models" in refused.err) == (1, True)
        await terminal.out("models check linux --changes 8 --rollback")

        await eventually(lambda: linux.stale == [slow])
        models = await terminal.until("models linux", "Model 1: 1 node,")
        assert "imageReference" in models
        assert "running six-hour-build" in models
        assert "It will be reimaged" in await terminal.out(f"why {slow.name}")
        await terminal.out("nodes")

        del jobs[slow.name]
        assert "1 of 10 models" in await terminal.out("models wait linux --changes 8 --timeout 2m")
    assert linux.stale == []
