"""A scale set behind the `NodeGroup` port."""

import asyncio
import random
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from fleetkeeper.compute.counted import last_look
from fleetkeeper.compute.counted.capacity import CapacityWrite
from fleetkeeper.compute.scale_set.ledger import ScaleSetLedger
from fleetkeeper.compute.scale_set.reader import PROTECTION_TIMEOUT, AzureCompute
from fleetkeeper.compute.scale_set.writer import Writer
from fleetkeeper.config import SetConfig
from fleetkeeper.config.set_ids import SetRef, parse_set_id
from fleetkeeper.control.ports import GroupView, ReadRequest
from fleetkeeper.core.cloud import Progress, ScaleSet, Vm
from fleetkeeper.core.intents import Call, Launch, Trim

_PROTECTION_READS = 24
"""How many protected VMs, and how many closed ones, have their protection read with one listing."""


class ScaleSetGroup:
    def __init__(self, compute: AzureCompute, rng: random.Random, entry: SetConfig) -> None:
        self._compute, self._rng, self._ref = compute, rng, entry.ref
        self.ledger = ScaleSetLedger(entry)

    @property
    def survey_key(self) -> str:
        return f"{self._ref.subscription}/{self._ref.group.lower()}"

    async def survey(self) -> Mapping[str, ScaleSet]:
        found = await self._compute.scale_sets(self._ref.subscription, self._ref.group)
        return {parse_set_id(spec.id).key: spec for spec in found}

    async def read(self, request: ReadRequest) -> GroupView:
        async with asyncio.timeout(request.timeout) as limit:
            spec = request.surveyed or await self._compute.scale_set(self._ref)
            if not spec.flexible:
                vms = await self._compute.vms(self._ref, flexible=False)
            else:
                if (ends_at := limit.when()) is not None:
                    limit.reschedule(ends_at + PROTECTION_TIMEOUT)
                vms = await self._flexible_vms(request)
        return GroupView(_never_backwards(request.state.spec, spec), vms)

    async def _flexible_vms(self, request: ReadRequest) -> list[Vm]:
        """List a Flexible set, where each VM's protection costs a call.

        A listing reads a sample of the VMs whose protection could matter, and the others keep what was last
        known. That only guides the plan: an action reads the protection of each VM that it takes.
        """
        protected = {node.id: node.vm for node in request.nodes if node.protected}
        asked = {*self._sample(list(protected)), *self._sample(request.may_be_acted_on())}

        def with_known_protection(vm: Vm) -> Vm:
            if vm.vm_id in asked and not vm.protection_error:
                return vm
            last = protected.get(vm.vm_id, vm)
            return replace(
                vm,
                protected_from_scale_in=last.protected_from_scale_in,
                protected_from_actions=last.protected_from_actions,
                protection_error=None,
            )

        return [with_known_protection(vm) for vm in await self._compute.vms(self._ref, True, asked)]

    def _sample(self, vm_ids: list[str]) -> list[str]:
        return self._rng.sample(vm_ids, _PROTECTION_READS) if len(vm_ids) > _PROTECTION_READS else vm_ids

    async def inspect(self, vm_ids: Collection[str]) -> GroupView:
        spec = await self._compute.scale_set(self._ref)
        return GroupView(spec, await self._compute.vms(self._ref, spec.flexible, vm_ids))

    async def prepare(self, write: Launch | Trim) -> Launch | Trim | None:
        return await last_look.prepare(
            write,
            read_set=lambda: self._compute.scale_set(self._ref),
            list_vms=lambda spec: self._compute.vms(self._ref, spec.flexible),
        )

    def may_resend(self, launch: Launch) -> bool:
        return last_look.may_resend(launch)

    async def poll(self, url: str) -> Progress:
        return await self._compute.operation(self._ref.subscription, url)

    def writer(self, deadline: float | None = None) -> "ScaleSetWriter":
        return ScaleSetWriter(self._compute.writer(), self._ref)


class ScaleSetWriter:
    def __init__(self, writer: Writer, ref: SetRef) -> None:
        self._writer, self._ref = writer, ref

    async def launch(self, launch: Launch) -> Progress:
        return await self._resize(CapacityWrite.of(launch))

    async def trim(self, trim: Trim) -> Progress:
        return await self._resize(CapacityWrite.of(trim))

    async def act(self, call: Call, instance_ids: Sequence[str]) -> Progress:
        writer = self._writer
        send = {
            "upgrade": writer.upgrade,
            "reimage": writer.reimage,
            "remove": writer.delete,
            "park": writer.deallocate,
            "start": writer.start,
        }[call]
        return await send(self._ref, instance_ids)

    async def _resize(self, write: CapacityWrite) -> Progress:
        return await self._writer.resize(self._ref, write.capacity, write.etag or None)


def _never_backwards(last: ScaleSet | None, spec: ScaleSet) -> ScaleSet:
    """A lagging read may show an older profile than the last read did. The newer profile is then kept."""
    if last is None or last.profile_time is None or spec.profile_time is None:
        return spec
    if spec.profile_time >= last.profile_time:
        return spec
    return replace(last, capacity=spec.capacity, etag=spec.etag, updating=spec.updating)
