"""The self-test's own VMs in a resource group: creating them as the driver does, and removing every trace."""

import asyncio
import secrets
import time
from typing import NamedTuple

from azure.core.rest import HttpRequest

from fleetkeeper.adoption.waiting import Pace, Waiting
from fleetkeeper.compute.machines.leftovers import Part, list_parts
from fleetkeeper.compute.machines.names import VM_TAG, Owner
from fleetkeeper.compute.machines.reader import list_group, with_power
from fleetkeeper.compute.machines.request import Json, Order, vm_body
from fleetkeeper.compute.scale_set.terminal import TerminalCompute
from fleetkeeper.compute.scale_set.urls import arm_url, plain_vms
from fleetkeeper.compute.scale_set.writer import started
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Choice, Progress, Vm
from fleetkeeper.core.market import Market

_MODEL = "selftest"
_CUSTOM_DATA = "#cloud-config\n"
_NOT_YET = ("NicReservedForAnotherVm", "NicInUse", "PublicIPAddressCannotBeDeleted", "OperationNotAllowed")
"""Azure refuses to delete a part with these codes until what held the part has let go."""


class Traces(NamedTuple):
    """What the resource group holds of this test."""

    vms: dict[str, Vm]
    """By name."""
    parts: list[Part]

    def parts_of(self, vm_name: str) -> list[Part]:
        return [p for p in self.parts if p.name.startswith(f"{vm_name}-") or p.tags.get(VM_TAG) == vm_name]

    def has_any_of(self, vm_name: str) -> bool:
        return vm_name in self.vms or bool(self.parts_of(vm_name))


class ScratchMachines(Waiting[Traces]):
    def __init__(self, azure: TerminalCompute, machines: Machines, market: Market, pace: Pace) -> None:
        self.machines, self.market = machines, market
        self.ref = MachinesSet.of("selftest", machines).ref
        super().__init__(azure, self.ref.subscription, pace)
        # No deployment has this name, so none takes these VMs for its own.
        self.owner = Owner(f"selftest-{secrets.token_hex(4)}", self.ref.name)
        self._bodies: dict[str, Json] = {}
        """By name: the request for each VM that may have been created."""

    async def look(self) -> Traces:
        """Parts are found by name too, since whether they carry their tags is under test."""
        arm = self.azure.arm
        listed = (await list_group(arm, self.ref)).of(self.owner, _MODEL)
        everyones = await list_parts(arm, self.ref)
        parts = [part for part in everyones if self.owner.owns(part.tags) or self.owner.app in part.name]
        return Traces({vm.name: vm for vm in await with_power(arm, self.ref, listed)}, parts)

    def new_vm(self, choice: Choice) -> str:
        """Write the request for a VM, and return the VM's name."""
        name = f"fk-{self.owner.app}-{len(self._bodies)}"
        order = Order(self.machines, _MODEL, choice, self.market.region, self.market.takes_addresses)
        self._bodies[name] = vm_body(order, name, self.owner.tags(name, time.time()), _CUSTOM_DATA)
        return name

    async def put(self, name: str) -> Progress:
        headers = {"If-None-Match": "*"}
        url = arm_url(self._path(name))
        return await self._send(HttpRequest("PUT", url, json=self._bodies[name], headers=headers))

    async def delete(self, name: str) -> Progress:
        return await self._send(HttpRequest("DELETE", f"{arm_url(self._path(name))}&forceDeletion=true"))

    async def evict(self, name: str) -> Progress:
        return await self._send(HttpRequest("POST", arm_url(f"{self._path(name)}/simulateEviction")))

    async def remove_all(self) -> None:
        """Delete every VM that was asked for, and then whatever is left. Raises `Unexpected` if it cannot."""
        if self._bodies:
            await self._insist(self._delete_vms)
            await self._insist(self._sweep)

    async def _delete_vms(self) -> None:
        """A VM is deleted by name, because no listing may show it yet."""
        for deletion in [await self.delete(name) for name in self._bodies]:
            if failure := (await self.ended(deletion)).failure:
                raise AzureError(failure)

    async def _sweep(self) -> None:
        traces = await self.settled()
        while traces.vms or traces.parts:
            for part in traces.parts:
                await self._delete_if_free(part)
            await asyncio.sleep(self.pace.poll)
            traces = await self.look()

    async def _delete_if_free(self, part: Part) -> None:
        try:
            if part.is_free:
                await self._send(HttpRequest("DELETE", part.url))
        except AzureError as error:
            if error.failure.code not in _NOT_YET:
                raise

    def _path(self, name: str) -> str:
        return f"{plain_vms(self.ref)}/{name}"

    async def _send(self, request: HttpRequest) -> Progress:
        arm = self.azure.arm
        return started(
            arm, await arm.call(self.subscription, "act_on_vm", None, lambda c: c.send_request(request))
        )
