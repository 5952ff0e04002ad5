"""Reads from Azure's Compute API.

Reads take the raw reply, because the SDK's models cost nine times as much as the JSON.
"""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from azure.core.credentials_async import AsyncTokenCredential
from msgspec.structs import replace

from fleetkeeper.compute import network
from fleetkeeper.compute.arm.client import Arm, Transport, asked_wait, no_answer, parsed
from fleetkeeper.compute.scale_set import bodies
from fleetkeeper.compute.scale_set import vms as compute_vms
from fleetkeeper.compute.scale_set.skus import parse_skus
from fleetkeeper.compute.scale_set.urls import PROVIDER, flexible_listing, group_id, skus_url
from fleetkeeper.compute.scale_set.urls import arm_url as arm_url
from fleetkeeper.compute.scale_set.writer import LINK_SEPARATOR, Writer, not_for_flexible
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import AzureError, CallKind, Deferred, Gate
from fleetkeeper.core.cloud import Failure, Progress, ScaleSet, Sku, Subnet, Usage, Vm

PROTECTION_TIMEOUT = 5.0
"""The seconds that one listing of a Flexible set may spend on reading its VMs' protection."""
_READS_AT_ONCE = 8
_OUT_OF_TIME = Failure("throttled", "NotRead", "The time or the rate limit for such reads ran out.")


def _is_no_member(failure: Failure) -> bool:
    """Whether the set has no such VM under its own path, because the VM has gone or the set serves none."""
    has_gone = failure.status == 404 or (failure.status == 400 and "not an active" in failure.message)
    return has_gone or not_for_flexible(failure)


class AzureCompute:
    """The client for reads. It cannot write until someone asks for its `writer`."""

    _arm_type = Arm

    def __init__(
        self,
        endpoint: str,
        credential: AsyncTokenCredential | None,
        gate: Gate,
        transport: Transport | None = None,
    ) -> None:
        self.arm = self._arm_type(endpoint, credential, gate, transport)

    def writer(self) -> Writer:
        return Writer(self.arm)

    async def close(self) -> None:
        await self.arm.close()

    async def scale_set(self, ref: SetRef) -> ScaleSet:
        response = await self.arm.get(ref.subscription, "get_set", arm_url(ref.id), ref.key)
        return parsed(bodies.parse_scale_set, response)

    async def scale_sets(self, subscription: str, group: str) -> list[ScaleSet]:
        url = arm_url(f"{group_id(subscription, group)}/{PROVIDER}/virtualMachineScaleSets")
        return await self.arm.get_all(subscription, "list_sets", url, bodies.parse_scale_sets)

    async def vms(self, ref: SetRef, flexible: bool, protection_of: Collection[str] = ()) -> list[Vm]:
        """In a Flexible set protection takes a call for each VM, so it is read only for these vmIds."""
        if flexible:
            url, parse = flexible_listing(ref), partial(compute_vms.parse_flexible, ref.id)
            listed = await self.arm.get_all(ref.subscription, "list_flexible_vms", url, parse, ref.key)
        else:
            # With `$select`, Azure drops the vmId and calls every VM stale.
            url = arm_url(f"{ref.id}/virtualMachines", expand="instanceView")
            listed = await self.arm.get_all(
                ref.subscription, "list_vms", url, compute_vms.parse_uniform, ref.key
            )
        try:
            vms = compute_vms.distinct(listed)
        except ValueError as error:
            raise no_answer("UnreadableReply", str(error)) from None
        if not (flexible and protection_of):
            return vms
        wanted = set(protection_of)
        read = await self._read_protection(ref, [vm for vm in vms if vm.vm_id in wanted], PROTECTION_TIMEOUT)
        return compute_vms.distinct(vms + read)

    async def with_protection(self, ref: SetRef, vms: Sequence[Vm]) -> list[Vm]:
        """Read the protection of all these VMs of a Flexible set, however long that takes, or raise."""
        read = await self._read_protection(ref, vms, seconds=None)
        for vm in read:
            if vm.protection_error:
                raise AzureError(vm.protection_error)
        return read

    async def _read_protection(self, ref: SetRef, vms: Sequence[Vm], seconds: float | None) -> list[Vm]:
        """Each VM with its protection, or with the reason why that is unknown. No failure is raised."""
        read = {vm.vm_id: replace(vm, protection_error=_OUT_OF_TIME) for vm in vms}
        waiting = iter(vms)

        async def read_in_turn() -> None:
            for vm in waiting:
                try:
                    read[vm.vm_id] = await self._protection(ref, vm)
                except AzureError as error:
                    read[vm.vm_id] = replace(vm, protection_error=error.failure)

        with suppress(TimeoutError, Deferred):
            async with asyncio.timeout(seconds):
                await together(read_in_turn() for _ in range(_READS_AT_ONCE))
        return list(read.values())

    async def _protection(self, ref: SetRef, vm: Vm) -> Vm:
        url = arm_url(f"{ref.id}/virtualMachines/{vm.instance_id}")
        try:
            response = await self.arm.get(ref.subscription, "get_vm", url, ref.key)
        except AzureError as error:
            # Protection is set on this same resource, so a VM that has no such resource has none.
            if _is_no_member(error.failure):
                return vm
            raise
        return parsed(partial(compute_vms.with_protection, vm), response)

    async def operation(self, subscription: str, url: str, kind: CallKind = "poll") -> Progress:
        """A write that went to each VM apart ends with its last operation, and fails if any did."""
        links = url.split(LINK_SEPARATOR)
        unsuccessful: dict[str, Progress] = {}
        for index, link in enumerate(links):
            progress = await self._poll(subscription, link, kind)
            if progress.state == "running":
                rest = LINK_SEPARATOR.join([*links[index:], *unsuccessful])
                return progress if rest == url else replace(progress, url=rest)
            if progress.state != "succeeded":
                unsuccessful[link] = progress
        return min(unsuccessful.values(), key=lambda p: p.failure is None, default=Progress("succeeded"))

    async def _poll(self, subscription: str, url: str, kind: CallKind) -> Progress:
        try:
            response = await self.arm.get(subscription, kind, self.arm.own_link(url))
        except AzureError as error:
            if error.failure.status in (404, 410):
                return Progress("unknown")
            raise
        if response.status_code == 202:
            return Progress("running", retry_after=asked_wait(response))
        if "monitor=true" in url and not response.content:
            return Progress("succeeded")  # How a `Location` link ends.
        return parsed(partial(bodies.parse_operation, retry_after=asked_wait(response)), response)

    async def usages(self, subscription: str, region: str, *, with_addresses: bool = False) -> list[Usage]:
        url = arm_url(f"/subscriptions/{subscription}/{PROVIDER}/locations/{region}/usages")
        usages = await self.arm.get_all(subscription, "lookup", url, bodies.parse_usages)
        if with_addresses:
            # A role may reach Compute's figures and not Network's.
            with suppress(AzureError):
                usages += await network.read_address_usage(self.arm, subscription, region)
        return usages

    async def skus(self, subscription: str, region: str) -> list[Sku]:
        return await self.arm.get_all(subscription, "lookup", skus_url(subscription, region), parse_skus)

    async def subnet(self, subnet_id: str) -> Subnet:
        return await network.read_subnet(self.arm, subnet_id)
