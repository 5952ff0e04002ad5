"""Long-running operations: how accepted writes meet each other, and what each does to its VMs over time."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from fleetkeeper.simulator.clock import later, now
from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.bodies import guid
from fleetkeeper.simulator.cloud.machines import Machines
from fleetkeeper.simulator.cloud.resources import Operation, ScaleSet, Vm, WriteKind
from fleetkeeper.simulator.cloud.settings import Faults
from fleetkeeper.simulator.cloud.sizes import VmSize
from fleetkeeper.simulator.cloud.stuck import Stuck


@dataclass(eq=False)
class Shortage:
    """Hardware has run out for the sets that match. `room` more VMs can still be had."""

    scale_set: ScaleSet | None
    size: str | None
    spot: bool | None
    room: int
    code: str

    def covers(self, scale_set: ScaleSet, size: VmSize, spot: bool) -> bool:
        return (
            self.scale_set in (None, scale_set)
            and self.size in (None, size.name)
            and self.spot in (None, spot)
        )

    def concerns(self, scale_set: ScaleSet) -> bool:
        """Whether it names the set, or covers one of the sizes that the set would make."""
        sizes = scale_set.model.sizes
        return self.scale_set is scale_set or any(self.covers(scale_set, s, scale_set.spot) for s in sizes)


class Operations:
    def __init__(self, machines: Machines, rng: random.Random, faults: Faults) -> None:
        self._machines, self._rng, self._faults = machines, rng, faults
        self._switches, self._timings = machines.switches, machines.timings
        self._by_id: dict[str, Operation] = {}
        self.shortages: list[Shortage] = []
        self.stuck = Stuck(rng, faults)

    def shortage(self, scale_set: ScaleSet, size: VmSize, spot: bool) -> Shortage | None:
        return next((shortage for shortage in self.shortages if shortage.covers(scale_set, size, spot)), None)

    def find(self, operation_id: str) -> Operation:
        operation = self._by_id.get(operation_id)
        if not operation or now() - (operation.ended_at or now()) > self._switches.operation_lifetime:
            raise errors.known("NotFound")
        return operation

    def start(
        self,
        kind: WriteKind,
        scale_set: ScaleSet,
        vms: list[Vm],
        caller: str,
        alone: bool = False,
        failure: errors.ArmError | None = None,
    ) -> Operation:
        """With a `failure`, the operation creates none of its VMs, and ends with that error."""
        operation = Operation(guid(self._rng), kind, scale_set, caller, now(), vms, alone=alone)
        operation.stuck_for = self.stuck.seconds_for(operation)
        self._by_id[operation.id] = operation
        for watcher in self._machines.watchers:
            watcher.write_accepted(operation)
        if failure:
            for vm in vms:
                self._refuse(operation, vm, failure)
            return operation
        if alone:
            self._begin(operation)
            return operation
        if self._switches.concurrent_writes == "preempt":
            self.preempt(scale_set)
        scale_set.operations.append(operation)
        if len(scale_set.operations) == 1:
            self._begin(operation)
        scale_set.show(self._switches.set_read_lag)
        return operation

    def start_without_vms(
        self, kind: WriteKind, scale_set: ScaleSet, caller: str, seconds: float, then: Callable[[], None]
    ) -> Operation:
        """An operation on a card, an address or a disk. It calls `then` as it ends."""
        operation = Operation(guid(self._rng), kind, scale_set, caller, now(), [], alone=True)
        self._by_id[operation.id] = operation

        def done() -> None:
            then()
            self._finish(operation)

        later(seconds, done)
        return operation

    def preempt(self, scale_set: ScaleSet) -> None:
        for operation in list(scale_set.operations):
            self.cancel(operation)

    def cancel(self, operation: Operation) -> None:
        operation.error, operation.status = errors.known("OperationPreempted"), "Canceled"
        self._end(operation)

    def _begin(self, operation: Operation) -> None:
        operation.begun = True
        vms = [vm for vm in operation.vms if not vm.gone]
        if operation.kind in ("upgrade", "reimage"):
            for vm in vms:
                if not vm.doomed:
                    self._refresh(operation, vm)
        elif operation.kind == "deallocate":
            for vm in vms:
                if not vm.doomed and vm.power != "deallocated":
                    self._deallocate(operation, vm)
        elif operation.kind == "start":
            self._allocate(operation, [vm for vm in vms if not (vm.doomed or vm.power == "running")])
        else:
            for vm in vms:
                if vm.doomed and vm.provisioning != "Deleting":
                    self._delete(operation, vm)
            self._allocate(operation, [vm for vm in vms if vm.provisioning == "Creating"])
        if not operation.unfinished:
            self._finish(operation)

    def _work(self, operation: Operation, vm: Vm, seconds: float, then: Callable[[], None]) -> None:
        """Call `then` after a while, unless other work has taken the VM over by that time."""
        vm.step += 1
        operation.unfinished += 1
        step = vm.step

        def done() -> None:
            if vm.step == step:
                then()
            operation.unfinished -= 1
            if not operation.unfinished:
                self._finish(operation)

        slow = self._faults.slow_vm and self._rng.random() < self._faults.slow_vm
        seconds *= self._rng.uniform(1, 3) if slow else 1
        stuck_for = max(operation.stuck_for, vm.delete_stuck_for if vm.provisioning == "Deleting" else 0)
        self.stuck.hold(stuck_for, lambda: later(seconds, done))

    def _allocate(self, operation: Operation, vms: list[Vm]) -> None:
        for size, spot in dict.fromkeys((vm.size, vm.spot) for vm in vms):
            shortage = self.shortage(operation.scale_set, size, spot)
            self._allocate_size(operation, [vm for vm in vms if vm.size == size], shortage)

    def _allocate_size(self, operation: Operation, vms: list[Vm], shortage: Shortage | None) -> None:
        granted = len(vms)
        if shortage:
            if shortage.room < granted:
                granted = shortage.room if self._switches.partial_allocation else 0
            shortage.room -= granted
            for vm in vms[granted:]:
                self._refuse(operation, vm, errors.known(shortage.code))
        for vm in vms[:granted]:
            (self._start if operation.kind == "start" else self._create)(operation, vm)

    def _deallocate(self, operation: Operation, vm: Vm) -> None:
        self._machines.halt(vm, "deallocate", operation.caller)
        vm.provisioning, vm.power = "Updating", "deallocating"
        vm.scale_set.bill(vm, False)
        self._machines.show(vm)
        self._work(operation, vm, self._timings.deallocate, lambda: self._machines.rest(vm))

    def _start(self, operation: Operation, vm: Vm) -> None:
        if self._switches.start_applies_model:
            vm.model = vm.scale_set.model
        vm.provisioning, vm.power = "Updating", "starting"
        vm.scale_set.bill(vm, True)
        self._machines.quotas.charge(vm, vm.size)
        self._machines.show(vm)
        self._work(operation, vm, self._timings.start, lambda: self._boot(operation, vm, resumed=True))

    def _create(self, operation: Operation, vm: Vm) -> None:
        def booted() -> None:
            if vm.spare:
                self._machines.remove(vm)
            else:
                self._boot(operation, vm)

        vm.scale_set.bill(vm, not vm.spare)
        self._work(operation, vm, self._timings.boot, booted)

    def _boot(self, operation: Operation, vm: Vm, resumed: bool = False) -> None:
        self._machines.boot(vm, resumed)
        operation.error = operation.error or vm.error

    def _refuse(self, operation: Operation, vm: Vm, error: errors.ArmError) -> None:
        def failed() -> None:
            operation.error = operation.error or error
            if operation.kind == "start":
                self._machines.rest(vm, error if self._switches.failed_start_leaves == "failed" else None)
                return
            if vm.doomed or (self._switches.failed_vms == "listed" and not vm.spare):
                self._machines.fail_to_allocate(vm, error)
                return
            self._machines.remove(vm)
            for watcher in self._machines.watchers:
                watcher.vm_withdrawn(vm)
            if self._switches.failed_vms == "rolled_back" and not vm.spare:
                vm.scale_set.target -= 1

        vm.allocated = operation.kind == "start"
        self._work(operation, vm, self._timings.allocation_failure, failed)

    def _delete(self, operation: Operation, vm: Vm) -> None:
        seconds = self._timings.delete_creating if vm.provisioning == "Creating" else self._timings.delete
        self._machines.halt(vm, "delete" if operation.kind == "delete" else "scale_in", operation.caller)
        vm.provisioning = "Deleting"
        self._machines.show(vm)
        self._work(operation, vm, seconds, lambda: self._machines.remove(vm))

    def _refresh(self, operation: Operation, vm: Vm) -> None:
        """Upgrade or reimage. A VM that was not running stays so, unless a switch wakes it."""
        switches, reimage = self._switches, operation.kind == "reimage"
        model = vm.scale_set.model if not reimage or switches.reimage_applies_model else vm.model
        size = vm.size if vm.size in model.sizes else model.size
        moved = (model.image, model.sizes) != (vm.disk.image, vm.disk.sizes)
        wipes = reimage or (moved and switches.upgrade_replaces_disk)
        woken = reimage and vm.parked and switches.reimage_of_parked == "wakes"
        runs = woken or vm.power in ("running", "starting")
        rests_as = "Failed" if vm.error and not runs else "Succeeded"

        def refreshed() -> None:
            if operation.status != "Canceled" or switches.preempted_work_continues:
                vm.scale_set.leaked_disks += wipes and vm.disk.keeps_old_disks
                vm.model, vm.disk, vm.size = model, model if wipes else vm.disk, size
                self._machines.quotas.charge(vm, vm.charged and size)
                if reimage and not switches.reimage_keeps_vm_id:
                    vm.vm_id = guid(self._rng)
            if runs and not vm.up:
                self._boot(operation, vm)
            else:
                vm.provisioning = "Failed" if rests_as == "Failed" else "Succeeded"
                vm.power = "deallocated" if vm.parked else vm.power
                self._machines.show(vm)

        if wipes:
            self._machines.halt(vm, "reimage" if reimage else "upgrade", operation.caller)
        vm.provisioning = "Updating"
        self._machines.show(vm)
        self._work(operation, vm, self._timings.reimage if reimage else self._timings.upgrade, refreshed)

    def _finish(self, operation: Operation) -> None:
        scale_set = operation.scale_set
        if operation.status == "InProgress":
            operation.status = "Failed" if operation.error else "Succeeded"
            scale_set.failed = operation.error is not None
            self._end(operation)
        scale_set.show(self._switches.set_read_lag)
        if scale_set.operations and not scale_set.operations[0].begun:
            self._begin(scale_set.operations[0])

    def _end(self, operation: Operation) -> None:
        operation.ended_at = now()
        if not operation.alone:
            operation.scale_set.operations.remove(operation)
        self._machines.events.operation_ended(operation)
