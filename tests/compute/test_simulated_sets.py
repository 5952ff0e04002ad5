"""What can befall a simulated scale set, as the adapter reads it."""

import json
import random
from asyncio import sleep

import pytest

from fleetkeeper.adapters.events import parse_signals
from fleetkeeper.simulator.cloud import GROUP, REGION, SUBSCRIPTION, Switches
from tests.support.wired_cloud import failure_of, ref, wired

D4, D8, E8 = "Standard_D4s_v5", "Standard_D8s_v5", "Standard_E8s_v5"


@wired
async def test_a_deleted_set_is_gone_from_every_read_and_is_announced(cloud, compute):
    workers, events = cloud.add_set("workers", 3), []
    cloud.events.subscribers.append(events.append)
    growth = await compute.writer().resize(ref(workers), 5, None)
    cloud.remove_set(workers)
    await sleep(600)
    reads = [await failure_of(c) for c in (compute.scale_set(ref(workers)), compute.vms(ref(workers), False))]
    assert [(f.status, f.code) for f in reads] == [(404, "ResourceNotFound"), (404, "ParentResourceNotFound")]
    assert await compute.scale_sets(SUBSCRIPTION, GROUP) == []
    assert (await compute.operation(SUBSCRIPTION, growth.url)).state == "canceled"
    assert (workers.vms, cloud.quotas.used("cores")) == ([], 0)
    assert json.loads(events[-1])["eventType"].endswith("ResourceDeleteSuccess")
    assert parse_signals(events[-1])[0].scale_set == "workers"


@pytest.mark.parametrize("flexible", [False, True])
@wired
async def test_a_vm_keeps_its_size_until_it_is_upgraded(cloud, compute, flexible):
    workers = cloud.add_set("workers", 2, flexible=flexible)
    cloud.change_size(workers, D8)
    await compute.writer().resize(ref(workers), 3, None)
    await sleep(600)
    assert [vm.size for vm in await compute.vms(ref(workers), flexible)] == [D4, D4, D8]
    await compute.writer().upgrade(ref(workers), [workers.vms[0].instance_id])
    await sleep(600)
    assert [vm.size for vm in await compute.vms(ref(workers), flexible)] == [D8, D4, D8]
    assert cloud.quotas.used("cores") == 20


@wired
async def test_a_mix_takes_the_sizes_that_have_quota(cloud, compute):
    workers = cloud.add_set("workers", mix=[D4, E8])
    cloud.quotas.set("standardDSv5Family", 8)
    cloud.quotas.set("standardESv5Family", 24)
    read = await compute.scale_set(ref(workers))
    assert (read.size, read.mix, read.flexible) == ("Mix", (D4, E8), True)
    assert (await failure_of(compute.writer().resize(ref(workers), 6, None))).kind == "quota"
    await compute.writer().resize(ref(workers), 5, None)
    assert sorted(vm.size for vm in await compute.vms(ref(workers), True)) == [D4, D4, E8, E8, E8]


@wired
async def test_a_mix_avoids_a_size_that_is_out_of_stock(cloud, compute):
    workers = cloud.add_set("workers", mix=[D4, E8])
    cloud.stock_out(size=D4)
    await compute.writer().resize(ref(workers), 8, None)
    await sleep(600)
    assert [vm.size.name for vm in workers.running] == [E8] * 8


@wired
async def test_sizes_tell_their_gpus(cloud, compute):
    gpus = {sku.size.name: sku.size.gpus for sku in await compute.skus(SUBSCRIPTION, REGION)}
    assert (gpus[D4], gpus["Standard_NC64as_T4_v3"]) == (0, 4)


@wired
async def test_a_stuck_operation_hangs_for_its_time_and_the_next_does_not(cloud, compute):
    workers = cloud.add_set("workers")
    cloud.stick("resize", workers, seconds=3000)
    cloud.resize(workers, 1)
    await sleep(3100)
    assert not workers.running
    await sleep(30)
    cloud.resize(workers, 2)
    await sleep(130)
    assert len(workers.running) == 2


@wired
async def test_a_vm_hangs_in_deleting_until_it_is_released(cloud, compute):
    workers = cloud.add_set("workers", 2)
    cloud.stick_in_deleting(workers.vms[0])
    deletion = await compute.writer().delete(ref(workers), ["0", "1"])
    await sleep(86400)
    assert [vm.provisioning for vm in await compute.vms(ref(workers), False)] == ["deleting"]
    assert (await compute.operation(SUBSCRIPTION, deletion.url)).state == "running"
    cloud.release_stuck()
    await sleep(61)
    assert (await compute.operation(SUBSCRIPTION, deletion.url)).state == "succeeded"


@wired
async def test_operations_hang_by_chance(cloud, compute):
    cloud.faults.stuck_operation = 1
    operation = cloud.resize(cloud.add_set("workers"), 1)
    await sleep(1200)
    assert operation.status == "InProgress"
    await sleep(7200)
    assert operation.status == "Succeeded"


@wired
async def test_a_wrong_capacity_is_read_once(cloud, compute):
    workers = cloud.add_set("workers", 20)
    cloud.misread_capacity(workers, 0)
    assert [(await compute.scale_set(ref(workers))).capacity for _ in range(2)] == [0, 20]


@pytest.mark.parametrize(("long_lags", "longest"), [(False, 20), (True, 60)])
def test_random_switches_draw_long_lags_on_request(long_lags, longest):
    drawn = [Switches.random(random.Random(seed), long_lags=long_lags) for seed in range(50)]
    assert max(s.set_read_lag for s in drawn) == max(s.vm_list_lag for s in drawn) == longest
