"""Whether Azure accepts a write to a scale set, and what changes at the moment that it does."""

import math
from collections.abc import Sequence

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.bodies import merged
from fleetkeeper.simulator.cloud.machines import Machines
from fleetkeeper.simulator.cloud.operations import Operations
from fleetkeeper.simulator.cloud.resources import Action, Broken, Json, Model, Operation, ScaleSet, Vm
from fleetkeeper.simulator.cloud.sizes import VmSize

MODEL_LIMIT = 10
OVERPROVISION = 0.2


class Writes:
    def __init__(self, machines: Machines, operations: Operations) -> None:
        self._machines, self._operations, self._switches = machines, operations, machines.switches

    def update(
        self,
        scale_set: ScaleSet,
        caller: str,
        *,
        capacity: int | None = None,
        profile: Json | None = None,
        size: VmSize | None = None,
        tags: dict[str, str] | None = None,
        broken: Broken | None = None,
    ) -> Operation:
        """A PATCH or PUT, which is accepted or refused whole."""
        model = self._next_model(scale_set, profile or {}, size or scale_set.size, tags, broken)
        self._check_turn(scale_set, caller)
        if model or (capacity is not None and self._switches.limit_blocks_resize):
            self._check_model_limit(scale_set)
        sizes = [] if capacity is None else self._new_sizes(scale_set, model or scale_set.model, capacity)
        scale_set.version += 1
        scale_set.tags = scale_set.tags if tags is None else tags
        if model:
            current = [vm for vm in scale_set.vms if not vm.stale]
            scale_set.model = model
            for vm in current:
                self._machines.show(vm)
        vms = [] if capacity is None else self._resize(scale_set, capacity, sizes, caller)
        if capacity is not None and scale_set.node_pool:
            scale_set.node_pool.count_written()
        return self._operations.start("update" if capacity is None else "resize", scale_set, vms, caller)

    def act(
        self,
        kind: Action,
        scale_set: ScaleSet,
        instance_ids: Sequence[str] | None,
        caller: str,
    ) -> Operation:
        """A call to the set, which names its VMs or means them all."""
        switches = self._switches
        served = switches.flexible_upgrades if kind == "upgrade" else switches.flexible_batch_calls
        if scale_set.flexible and kind != "delete" and not served:
            verb = "manualUpgrade" if kind == "upgrade" else kind
            raise errors.not_on_flexible(f"{verb}.POST", scale_set.name)
        vms = self._named(scale_set, instance_ids)
        self._check_power(kind, scale_set, vms)
        alone = self._overlaps(kind, scale_set, vms)
        if not alone:
            self._check_turn(scale_set, caller)
        if {"delete": switches.limit_blocks_delete, "reimage": switches.limit_blocks_reimage}.get(kind):
            self._check_model_limit(scale_set)
        if kind == "delete":
            vms = [vm for vm in vms if not vm.doomed]
            for vm in vms:
                self._doom(vm)
                vm.in_capacity = not (switches.capacity_drops_early or vm.spare)
                scale_set.target -= not vm.spare
            scale_set.version += switches.removals_move_etag
        elif switches.batch_skips_protected:
            vms = [vm for vm in vms if vm.protection != "actions"]
        return self._operations.start(kind, scale_set, vms, caller, alone)

    def act_on_vm(self, kind: Action, vm: Vm, caller: str) -> Operation:
        """A call to one VM, which protection does not block. A Flexible set's VM is a resource apart."""
        scale_set = vm.scale_set
        self._check_power(kind, scale_set, [vm])
        needs_os_profile = self._switches.single_vm_reimage == "needs_os_profile" and not vm.model.ephemeral
        if kind == "reimage" and scale_set.flexible and needs_os_profile:
            raise errors.reimage_needs_custom_data()
        alone = scale_set.flexible or self._overlaps(kind, scale_set, [vm])
        if not alone:
            self._check_turn(scale_set, caller)
        return self._operations.start(kind, scale_set, [vm], caller, alone)

    def _overlaps(self, kind: Action, scale_set: ScaleSet, vms: list[Vm]) -> bool:
        running = scale_set.operations
        apart = all(other.kind == "deallocate" and set(vms).isdisjoint(other.vms) for other in running)
        return kind == "start" and self._switches.start_overlaps_deallocation and bool(running) and apart

    def _check_power(self, kind: Action, scale_set: ScaleSet, vms: list[Vm]) -> None:
        if kind == "deallocate" and scale_set.model.ephemeral:
            raise errors.not_allowed(
                "Operation 'deallocate' is not supported for VMs or VM Scale Set instances using an "
                "ephemeral OS disk."
            )
        deleting_spot = scale_set.spot and scale_set.eviction_policy == "Delete"
        if kind == "deallocate" and deleting_spot and not self._switches.spot_delete_policy_parks:
            raise errors.not_allowed("Operation 'deallocate' is not supported with eviction policy 'Delete'.")
        for vm in vms:
            if kind in ("deallocate", "start") and (vm.doomed or vm.provisioning == "Creating"):
                raise errors.wrong_state(
                    kind, vm.name, "marked for deletion" if vm.doomed else "not provisioned yet"
                )
            if kind == "reimage" and vm.parked and self._switches.reimage_of_parked == "refused":
                raise errors.wrong_state(kind, vm.name, "either deallocated or marked to be deallocated")

    def _next_model(
        self,
        scale_set: ScaleSet,
        changes: Json,
        size: VmSize,
        tags: dict[str, str] | None,
        broken: Broken | None,
    ) -> Model | None:
        old = scale_set.model
        profile = merged(old.profile, changes)
        names_disk = "osDisk" in (changes.get("storageProfile") or {})
        retagged = self._switches.tags_make_model and tags not in (None, scale_set.tags)
        if (profile, size) == (old.profile, old.size) and not (old.ephemeral and names_disk) and not retagged:
            return None
        same_image = profile["storageProfile"]["imageReference"] == old.image
        broken = broken or (old.broken if same_image else None)
        return Model(old.number + 1, size, profile, now(), broken, old.mix if size == old.size else ())

    def _resize(self, scale_set: ScaleSet, capacity: int, sizes: list[VmSize], caller: str) -> list[Vm]:
        staying = scale_set.staying
        scale_set.target = capacity
        for vm in scale_set.members.values():
            vm.in_capacity = False
        missing = capacity - len(staying)
        if missing < 0:
            newest = [vm for vm in reversed(staying) if not vm.protection][:-missing]
            for vm in newest:
                self._doom(vm)
            scale_set.target = len(staying) - len(newest)
            return newest
        spares = (
            math.ceil(missing * OVERPROVISION) if scale_set.overprovision and not scale_set.flexible else 0
        )
        vms = [self._machines.draw_standby(scale_set, caller) for _ in range(missing - len(sizes))]
        vms += [self._machines.create(scale_set, size, caller) for size in sizes]
        vms += [self._machines.create(scale_set, scale_set.size, caller, spare=True) for _ in range(spares)]
        scale_set.created += vms[:missing]
        for vm in vms:
            self._machines.show(vm)
        return vms

    def _doom(self, vm: Vm) -> None:
        vm.doomed = True
        vm.scale_set.deleted.append(vm)

    def _named(self, scale_set: ScaleSet, instance_ids: Sequence[str] | None) -> list[Vm]:
        if instance_ids == [] and self._switches.empty_ids_mean_all:
            return scale_set.vms
        if instance_ids is None or "*" in instance_ids:
            return scale_set.vms
        found = {name.lower(): scale_set.members.get(name.lower()) for name in instance_ids}
        missing = [name for name, vm in found.items() if vm is None]
        if missing and self._switches.gone_id_fails_batch:
            raise errors.inactive_instance(missing[0])
        return [vm for vm in found.values() if vm]

    def _check_turn(self, scale_set: ScaleSet, caller: str) -> None:
        if scale_set.node_pool:
            scale_set.node_pool.check_turn(caller)
        elif scale_set.operations and self._switches.concurrent_writes == "reject":
            raise errors.known("Conflict")

    def _check_model_limit(self, scale_set: ScaleSet) -> None:
        if scale_set.flexible and not self._switches.flexible_model_limit:
            return
        models = {vm.model for vm in scale_set.vms if self._switches.parked_vms_hold_model or not vm.parked}
        if self._switches.unused_model_counts:
            models.add(scale_set.model)
        if len(models) >= MODEL_LIMIT:
            raise errors.model_limit(self._switches.model_limit_code, scale_set.name)

    def _new_sizes(self, scale_set: ScaleSet, model: Model, capacity: int) -> list[VmSize]:
        """The size of each VM that a capacity adds. A mix takes any size that has hardware and quota."""
        in_one_group = 200 if scale_set.flexible else 100
        ceiling = in_one_group if scale_set.single_placement_group else 1000
        if capacity > ceiling:
            raise errors.not_allowed(
                f"Unable to create or update VirtualMachineScaleSet '{scale_set.name}' as it exceeds the "
                f"total limit of '{ceiling}' Virtual Machine instances."
            )
        sizes = [
            s for s in model.sizes if not self._operations.shortage(scale_set, s, scale_set.spot)
        ] or list(model.sizes)
        count = capacity - len(scale_set.staying) - len(scale_set.standby or ())
        shuffled = self._machines.rng.sample
        choices = [shuffled(sizes, len(sizes)) if model.mix else sizes for _ in range(count)]
        return self._machines.quotas.fit(scale_set, choices, scale_set.spot)
