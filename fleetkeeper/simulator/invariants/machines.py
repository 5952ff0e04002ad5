"""Checks on the VMs that Fleetkeeper creates by name, and on what it touches in their resource group."""

from fleetkeeper.simulator.boot_settings import own_join_token
from fleetkeeper.simulator.cloud import FLEETKEEPER, Call, Operation
from fleetkeeper.simulator.cloud.standalone import MachinePool, StandaloneVm
from fleetkeeper.simulator.invariants.base import Check, Scene

_INVARIANT = 18
_OWNER_TAGS = ("fleetkeeper-app", "fleetkeeper-pool", "fleetkeeper-vm")


class MachinesCheck(Check):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._by_token: dict[str, StandaloneVm] = {}

    def call_arrived(self, call: Call) -> None:
        pool = call.scale_set
        if call.caller != FLEETKEEPER or not call.is_write or not isinstance(pool, MachinePool):
            return
        name = call.path.rpartition("/")[2]
        if pool.is_of_strangers:
            self.broke(_INVARIANT, f"a {call.kind} named {name}, which is not tagged as Fleetkeeper's")
        if call.kind == "create_vm" and call.body.get("identity"):
            self.broke(_INVARIANT, f"{name} was given a managed identity")

    def write_accepted(self, operation: Operation) -> None:
        for vm in operation.vms:
            if isinstance(vm, StandaloneVm) and (operation.caller, operation.kind) == (FLEETKEEPER, "create"):
                self._check_new(vm)

    def _check_new(self, vm: StandaloneVm) -> None:
        token = own_join_token(vm)
        if token is None or self._by_token.setdefault(token, vm).name != vm.name:
            self.broke(_INVARIANT, f"{vm.name} has no join token of its own")
        for part in vm.parts:
            if any(tag not in part.tags or part.tags[tag] != vm.tags.get(tag) for tag in _OWNER_TAGS):
                self.broke(_INVARIANT, f"{part} lacks the tags of its VM, so no sweep would find it")
            if not part.goes_with_vm:
                self.broke(_INVARIANT, f"{part} is not set to be deleted with its VM")
