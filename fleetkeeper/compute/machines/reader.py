"""Reads the VMs of a resource group. Its listing shows no power state, which takes a call for each VM."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.compute.arm.client import Arm, no_answer, parsed
from fleetkeeper.compute.machines.names import MODEL_TAG, VM_TAG, Owner, Tags
from fleetkeeper.compute.scale_set import vms as compute_vms
from fleetkeeper.compute.scale_set.urls import arm_url, plain_vms
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import AzureError, Deferred
from fleetkeeper.core.cloud import Vm, offering_name


class GroupListing(NamedTuple):
    """Every VM of a resource group, whoever made it, with its tags."""

    tagged: list[tuple[Vm, Tags]]

    def of(self, owner: Owner, latest_model: str) -> list[Vm]:
        """Return the owner's VMs. A copy of one, which has its tags under another name, is not among them."""
        own = [
            replace(
                vm, offering=offering_name(vm.size, vm.spot), latest_model=tags.get(MODEL_TAG) == latest_model
            )
            for vm, tags in self.tagged
            if owner.owns(tags) and tags[VM_TAG] == vm.name
        ]
        try:
            return compute_vms.distinct(own)
        except ValueError as error:
            raise no_answer("UnreadableReply", str(error)) from None


async def list_group(arm: Arm, ref: SetRef) -> GroupListing:
    url = arm_url(plain_vms(ref))
    return GroupListing(await arm.get_all(ref.subscription, "list_machines", url, compute_vms.parse_tagged))


async def with_power(arm: Arm, ref: SetRef, vms: Sequence[Vm]) -> list[Vm]:
    """Read each VM's power state and failure code. A VM that has gone meanwhile is left out."""

    async def read(vm: Vm) -> Vm | None:
        url = arm_url(f"{plain_vms(ref)}/{vm.name}", expand="instanceView")
        try:
            fresh = parsed(compute_vms.parse_one, await arm.get(ref.subscription, "get_vm", url))
        except AzureError as error:
            if error.failure.status == 404:
                return None
            raise
        if fresh.vm_id != vm.vm_id:
            return None
        return replace(
            vm, provisioning=fresh.provisioning, power=fresh.power, failure_code=fresh.failure_code
        )

    return [vm for vm in await together(map(read, vms)) if vm]


async def not_proved_gone(arm: Arm, ref: SetRef, vms: Sequence[Vm]) -> list[Vm]:
    """Read each VM by name. One that cannot be read is returned as it was given."""

    async def read(vm: Vm) -> list[Vm]:
        try:
            return await with_power(arm, ref, [vm])
        except (AzureError, Deferred):
            return [vm]

    return [vm for found in await together(map(read, vms)) for vm in found]
