"""What happens to one VM: it is made, boots or fails, stops, is evicted, and goes."""

import random
from dataclasses import dataclass
from itertools import count

from fleetkeeper.simulator.clock import later, now
from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.bodies import guid
from fleetkeeper.simulator.cloud.events import Events
from fleetkeeper.simulator.cloud.quotas import Quotas
from fleetkeeper.simulator.cloud.resources import AZURE, ScaleSet, Vm
from fleetkeeper.simulator.cloud.settings import Switches, Timings
from fleetkeeper.simulator.cloud.sizes import VmSize
from fleetkeeper.simulator.cloud.wire import StopCause, Watcher


def _base36(number: int) -> str:
    return "".join("0123456789abcdefghijklmnopqrstuvwxyz"[number // 36**i % 36] for i in range(5, -1, -1))


@dataclass
class Machines:
    rng: random.Random
    switches: Switches
    timings: Timings
    quotas: Quotas
    events: Events
    watchers: list[Watcher]

    def create(self, scale_set: ScaleSet, size: VmSize, caller: str, spare: bool = False) -> Vm:
        if scale_set.flexible:
            instance_id = name = f"{scale_set.name}_{self.rng.getrandbits(32):08x}"
            number = self.rng.getrandbits(31)
        else:
            number = self._free_number(scale_set)
            instance_id, name = str(number), f"{scale_set.name}_{number}"
        zones, model = scale_set.zones, scale_set.model
        vm = scale_set.members[instance_id.lower()] = Vm(
            scale_set,
            guid(self.rng),
            instance_id,
            name,
            computer_name=model.profile["osProfile"]["computerNamePrefix"] + _base36(number),
            zone=zones[number % len(zones)] if zones else "",
            size=size,
            model=model,
            disk=model,
            created_at=now(),
            created_by=caller,
            power="running" if self.switches.running_while_creating else "starting",
            spare=spare,
        )
        self.quotas.charge(vm, None if spare else size)
        return vm

    def add_standby(self, scale_set: ScaleSet) -> Vm:
        vm = self.create(scale_set, scale_set.size, AZURE)
        del scale_set.members[vm.instance_id.lower()]
        vm.standby, vm.provisioning, vm.power = True, "Succeeded", "deallocated"
        if self.switches.standby_vms_listed:
            scale_set.show_vm(vm, 0)
        return vm

    def draw_standby(self, scale_set: ScaleSet, caller: str) -> Vm:
        """The pool is not refilled."""
        vm = (scale_set.standby or []).pop()
        scale_set.members[vm.instance_id.lower()] = vm
        vm.standby, vm.created_by, vm.provisioning, vm.power = False, caller, "Creating", "starting"
        return vm

    def boot(self, vm: Vm, resumed: bool = False) -> None:
        """The guest comes up on its disk, for better or worse."""
        vm.resumed = resumed
        failed = vm.disk.broken == "provisioning"
        vm.error = errors.known("VMExtensionProvisioningError") if failed else None
        vm.provisioning, vm.power, vm.up = "Failed" if failed else "Succeeded", "running", True
        vm.scale_set.bill(vm, True)
        self.show(vm)
        for watcher in self.watchers:
            watcher.vm_started(vm)

    def fail_to_allocate(self, vm: Vm, error: errors.ArmError) -> None:
        vm.provisioning, vm.error = "Failed", error
        vm.power = "stopped" if self.switches.failed_vms_show_power else None
        if not self.switches.failed_vms_hold_quota:
            self.quotas.charge(vm, None)
        self.show(vm)

    def halt(self, vm: Vm, cause: StopCause, caller: str) -> None:
        if vm.up:
            vm.up = False
            for watcher in self.watchers:
                watcher.vm_stopped(vm, cause, caller)

    def deallocate(self, vm: Vm, cause: StopCause, caller: str) -> None:
        self.halt(vm, cause, caller)
        vm.step += 1
        self.rest(vm)

    def rest(self, vm: Vm, error: errors.ArmError | None = None) -> None:
        """The VM is deallocated. It keeps its disk and its quota."""
        vm.provisioning, vm.power, vm.error = "Failed" if error else "Succeeded", "deallocated", error
        vm.noticed = False
        vm.scale_set.bill(vm, False)
        self.show(vm)

    def remove(self, vm: Vm) -> None:
        if not vm.gone:
            vm.gone = True
            vm.step += 1
            del vm.scale_set.members[vm.instance_id.lower()]
            vm.scale_set.bill(vm, False)
            vm.scale_set.leaked_disks += vm.disk.keeps_old_disks
            self.quotas.charge(vm, None)
            self.show(vm)
            for watcher in self.watchers:
                watcher.vm_removed(vm)

    def evict(self, vm: Vm, notice: bool, events: bool) -> None:
        if vm.gone or vm.doomed or vm.spare or vm.noticed or vm.parked:
            return
        if not notice:
            self._take(vm, events)
            return
        vm.noticed = True
        for watcher in self.watchers:
            watcher.vm_noticed(vm)
        if events:
            self.events.eviction_announced(vm)
        later(self.timings.eviction_notice, self._take, vm, events)

    def show(self, vm: Vm) -> None:
        vm.scale_set.show_vm(vm, self.switches.vm_list_lag)

    def _take(self, vm: Vm, events: bool) -> None:
        scale_set = vm.scale_set
        if vm.gone or vm.doomed:
            return
        scale_set.evicted.append(vm)
        if vm.eviction_policy == "Deallocate":
            self.deallocate(vm, "eviction", AZURE)
        else:
            self.halt(vm, "eviction", AZURE)
            self.remove(vm)
            scale_set.target -= 1
            scale_set.version += self.switches.removals_move_etag
            scale_set.show(self.switches.set_read_lag)
        if events:
            self.events.evicted(vm)

    def _free_number(self, scale_set: ScaleSet) -> int:
        if self.switches.instance_ids_reused:
            return next(number for number in count() if str(number) not in scale_set.members)
        scale_set.next_id += 1
        return scale_set.next_id - 1
