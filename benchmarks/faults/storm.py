"""What goes wrong: steady chances of small faults, and a larger blow every minute or so."""

import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import fields
from functools import partial

from benchmarks.faults.changes import Changes
from benchmarks.faults.fleet import Tenant
from benchmarks.faults.machines import publish_image
from fleetkeeper.common.errors import Refused
from fleetkeeper.control.operator import orders, overrides
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.simulator.batch.pool import Batch
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.clock import later
from fleetkeeper.simulator.cloud import (
    FLEETKEEPER,
    READS,
    REGION,
    SUBSCRIPTION,
    WRITES,
    ArmError,
    ScaleSet,
    Vm,
)
from fleetkeeper.simulator.cloud.quotas import AMPLE, NAMES
from fleetkeeper.simulator.cloud.resources import Broken
from fleetkeeper.simulator.world import World

WORST_CHANCES = {
    "crash": 0.01,
    "pause": 0.01,
    "storage_error": 0.02,
    "short_page": 0.3,
    "doubled_message": 0.3,
    "dropped_message": 0.2,
    "lost_reply": 0.15,
    "server_error": 0.15,
    "partial_list": 0.15,
    "dropped_event": 1.0,
    "doubled_event": 0.5,
    "late_event": 0.5,
    "slow_vm": 0.3,
    "stuck_operation": 0.05,
}
_IMAGE_FAULTS: tuple[Broken | None, ...] = (None, None, None, None, "silent", "provisioning")


class Storm:
    def __init__(self, world: World, fleet: list[Tenant], rng: random.Random) -> None:
        self._world, self._cloud, self._fleet, self._rng = world, world.cloud, fleet, rng
        self._changes = Changes(world, fleet, rng)

    async def rage(self, seconds: float) -> None:
        world, rng, changes = self._world, self._rng, self._changes
        self._set_chances(lambda worst: worst * rng.choice((0, 0, 0.2, 1)))
        blows: dict[Callable[[Tenant, ScaleSet], Awaitable[None] | None], float] = {
            self._submit: 10,
            changes.retarget: 3,
            changes.reconfigure: 2,
            changes.respell: 0.5,
            changes.delete_a_set: 0.5,
            changes.resize_a_set: 0.5,
            self._shift_a_clock: 0.5,
            self._misread_a_capacity: 0.5,
            self._take_a_scheduler_down: 1,
            self._evict: 4,
            self._change_model: 3,
            self._write_from_outside: 2,
            self._harm_a_vm: 2,
            self._cut_a_node_off: 1,
            self._run_out_of_stock: 2,
            self._change_a_quota: 2,
            self._refuse_calls: 2,
            self._take_the_app_down: 2,
            self._take_storage_down: 1,
            self._give_an_order: 2,
            self._pause_or_resume: 1,
        }
        if self._cloud.aks.clusters:
            blows |= {self._turn_an_autoscaler_on: 1, self._stop_the_cluster: 0.5}
        if self._cloud.standalone.groups:
            blows |= {self._limit_addresses: 1}
        while world.time < seconds:
            tenant = rng.choice(self._fleet)
            (blow,) = rng.choices(list(blows), list(blows.values()))
            with suppress(ArmError, Refused):
                if pending := blow(tenant, rng.choice(tenant.sets)):
                    await pending
            await world.run_for(min(rng.expovariate(len(self._fleet) / 50), seconds - world.time + 0.01))

    async def pass_over(self) -> None:
        """End every fault, and put right what only a person could."""
        world, cloud = self._world, self._cloud
        self._set_chances(lambda _: 0)
        cloud.restock()
        cloud.release_stuck()
        cloud.guards.refusals[:] = []
        for name in (*NAMES, *(size.family for size in cloud.sizes.values())):
            cloud.quotas.set(name, AMPLE)
        cloud.standalone.address_limit = AMPLE
        cloud.prices.failure = None
        await overrides.resume(world.app, None)
        for tenant in self._fleet:
            world.tasks.spawn(self._release(tenant))
            if "machines" in tenant.config:
                world.tasks.spawn(self._mend_machines(tenant))
                continue
            for scale_set in tenant.sets:
                world.tasks.spawn(self._mend(scale_set))

    async def _release(self, tenant: Tenant) -> None:
        app = self._world.app
        while held := [n for n in await list_nodes(app, tenant.name) if n.order in ("hold", "drain")]:
            for node in held:
                with suppress(Refused):
                    await orders.give(app, tenant.name, node.id, None)
            await self._world.run_for(30)

    async def _mend_machines(self, tenant: Tenant) -> None:
        image = self._cloud.standalone.image(tenant.config["machines"].get("image", ""))
        if image and image.broken:
            await self._changes.change_machines(tenant, image=publish_image(self._cloud, None))

    async def _mend(self, scale_set: ScaleSet) -> None:
        """Publish a good image, and delete the broken VMs that others made: no rule lets us touch those."""
        for vm in scale_set.vms:
            if vm.protection:
                self._cloud.protect(vm, None)
        while scale_set.model.broken or _foreign_wrecks(scale_set):
            with suppress(ArmError):
                if wrecks := _foreign_wrecks(scale_set):
                    self._cloud.delete(wrecks)
                else:
                    self._cloud.change_model(scale_set)
            await self._world.run_for(7)

    def _set_chances(self, chance: Callable[[float], float]) -> None:
        for faults in (self._world.host_faults, self._cloud.faults):
            for field in fields(faults):
                setattr(faults, field.name, chance(WORST_CHANCES[field.name]))
        for tenant in self._fleet:
            tenant.work.lost_replies, tenant.work.stalled_calls = chance(0.1), chance(0.05)
            if (
                isinstance(tenant.work, Ci)
                and not tenant.work.sends_boot_ids
                and "remove_lost_after" not in tenant.config
            ):
                # Without a boot id, a call that lands after a reimage vouches for a VM that then looks lost.
                tenant.work.stalled_calls = 0

    def _some(self, vms: list[Vm], share: float = 0) -> list[Vm]:
        return self._rng.sample(vms, min(len(vms), max(1, round(len(vms) * share))))

    async def _submit(self, tenant: Tenant, _: ScaleSet) -> None:
        rng, count = self._rng, self._rng.randint(1, 5)
        if isinstance(tenant.work, Batch):
            if sum(job.tasks.queued for job in await tenant.work.jobs()) < 5:
                await tenant.work.submit(2 * count, lambda: rng.uniform(20, 200), max_node_failures=None)
        elif len(tenant.work.waiting) < 5:
            # Within idle_timeout, which is all that keeps a node that does not report.
            tenant.work.submit(count, rng.uniform(20, 170), cpus=rng.choice((None, None, 1, 2)))

    def _evict(self, _: Tenant, scale_set: ScaleSet) -> None:
        rng = self._rng
        spot = [vm for vm in scale_set.running if vm.spot]
        for vm in self._some(spot, rng.random()) if scale_set.spot or spot else ():
            self._cloud.evict(vm, notice=rng.random() < 0.7, events=rng.random() < 0.7)

    async def _change_model(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        rng = self._rng
        if "machines" in tenant.config:
            image = publish_image(self._cloud, rng.choice(_IMAGE_FAULTS))
            await self._changes.change_machines(tenant, image=image)
        elif scale_set.node_pool:
            self._cloud.aks.upgrade(scale_set)
        elif rng.random() < 0.3:
            self._cloud.change_model(scale_set, {"osProfile": {"customData": str(rng.random())}})
        elif scale_set.models_in_use < 8:  # At the limit, Azure would refuse the good image too.
            self._cloud.change_model(scale_set, broken=rng.choice(_IMAGE_FAULTS))

    def _turn_an_autoscaler_on(self, _: Tenant, scale_set: ScaleSet) -> None:
        if scale_set.node_pool:
            change = partial(self._cloud.aks.change, scale_set)
            change(enableAutoScaling=True)
            later(self._rng.uniform(30, 400), partial(change, enableAutoScaling=False))

    def _stop_the_cluster(self, _: Tenant, scale_set: ScaleSet) -> None:
        if scale_set.node_pool:
            self._cloud.aks.stop(scale_set.node_pool.cluster)
            later(self._rng.uniform(60, 400), self._cloud.aks.start, scale_set.node_pool.cluster)

    def _write_from_outside(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        if self._rng.random() < 0.5 and "machines" not in tenant.config:
            self._cloud.resize(scale_set, max(0, scale_set.target + self._rng.choice((-1, 1, 2))))
        elif vms := self._some(scale_set.running):
            self._cloud.delete(vms)

    def _harm_a_vm(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        cloud = self._cloud
        harms: tuple[Callable[[Vm], None], ...] = (
            cloud.deallocate,
            lambda vm: cloud.fail(vm, "VMExtensionProvisioningError", running=True),
            *([] if "machines" in tenant.config else [cloud.protect]),
        )
        for vm in self._some([vm for vm in scale_set.running if vm.provisioning == "Succeeded"]):
            self._rng.choice(harms)(vm)

    def _cut_a_node_off(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        guests = tenant.work.agents if isinstance(tenant.work, Batch) else tenant.work.workers
        for vm in self._some([vm for vm in scale_set.vms if vm in guests]):
            guests[vm].cut_off = True
            later(self._rng.uniform(20, 400), setattr, guests[vm], "cut_off", False)

    def _run_out_of_stock(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        rng, size, spot = self._rng, None, None
        if "machines" in tenant.config:
            size, spot = rng.choice((None, scale_set.size.name)), rng.choice((None, True, True))
        self._cloud.stock_out(scale_set, size=size, spot=spot, room=rng.randrange(3))
        later(self._rng.uniform(60, 600), self._cloud.restock, scale_set)

    def _change_a_quota(self, _: Tenant, scale_set: ScaleSet) -> None:
        has_spot = scale_set.spot or any(vm.spot for vm in scale_set.vms[-1:])
        name = "lowPriorityCores" if has_spot else self._rng.choice(("cores", scale_set.size.family))
        self._cloud.quotas.set(name, self._cloud.quotas.used(name) + self._rng.randrange(16))

    def _limit_addresses(self, *_: object) -> None:
        standalone = self._cloud.standalone
        standalone.address_limit = standalone.parts.addresses_in(SUBSCRIPTION, REGION) + self._rng.randrange(
            4
        )

    def _refuse_calls(self, _: Tenant, scale_set: ScaleSet) -> None:
        rng = self._rng
        kinds, seconds = rng.choice((READS, WRITES, None)), rng.uniform(10, 240)
        if rng.random() < 0.5:
            self._cloud.throttle(seconds, rng.choice((10, 60)), kinds)
        else:
            code = rng.choice(("ScopeLocked", "InternalExecutionError", "RequestDisallowedByPolicy"))
            self._cloud.refuse(code, kinds, scale_set, seconds=seconds)

    def _shift_a_clock(self, *_: object) -> None:
        rng, host = self._rng, self._world.host
        host.shift_clock(
            rng.randrange(len(host.instances)), rng.choice((86400, 600, -600)), rng.uniform(10, 90)
        )

    def _misread_a_capacity(self, _: Tenant, scale_set: ScaleSet) -> None:
        self._cloud.misread_capacity(scale_set, 0)

    def _take_a_scheduler_down(self, tenant: Tenant, _: ScaleSet) -> None:
        if isinstance(tenant.work, Ci):
            tenant.work.scheduler_down = True
            later(self._rng.uniform(20, 300), setattr, tenant.work, "scheduler_down", False)

    def _take_the_app_down(self, *_: object) -> None:
        self._world.host.outage(self._rng.choice((0, 0, 30, 200)))

    def _take_storage_down(self, *_: object) -> None:
        faults = self._world.host_faults

        def restore(chance: float) -> None:
            faults.storage_error = min(chance, faults.storage_error)

        if faults.storage_error < 1:
            later(self._rng.uniform(5, 150), restore, faults.storage_error)
            faults.storage_error = 1

    async def _give_an_order(self, tenant: Tenant, scale_set: ScaleSet) -> None:
        order = self._rng.choice(("drain", "reimage", "remove", "hold"))
        for vm in self._some(scale_set.vms):
            await orders.give(self._world.app, tenant.name, vm.name, order)  # type: ignore[arg-type]

    async def _pause_or_resume(self, *_: object) -> None:
        paused = (await self._world.app.fleet.read()).record.paused
        await (overrides.resume if paused else overrides.pause)(self._world.app, None)


def _foreign_wrecks(scale_set: ScaleSet) -> list[Vm]:
    return [vm for vm in scale_set.staying if vm.disk.broken and vm.created_by != FLEETKEEPER]
