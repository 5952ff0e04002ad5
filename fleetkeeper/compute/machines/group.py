"""A pool's own machines behind the `NodeGroup` port."""

import asyncio
import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from fleetkeeper.compute.machines import power
from fleetkeeper.compute.machines.deployment import Deployment
from fleetkeeper.compute.machines.failures import with_addresses_as_a_quota
from fleetkeeper.compute.machines.ledger import SWEEP_EVERY, MachinesLedger, may_have_leftovers
from fleetkeeper.compute.machines.leftovers import Leftover, Search, find_leftovers
from fleetkeeper.compute.machines.names import Owner, model_fields, model_hash
from fleetkeeper.compute.machines.reader import GroupListing, list_group, not_proved_gone, with_power
from fleetkeeper.compute.machines.selection import current_selection
from fleetkeeper.compute.machines.writer import MachinesWriter
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.control.ports import AzureError, Deferred, GroupView, ReadRequest
from fleetkeeper.core.cloud import Leftovers, Progress, ScaleSet, Vm
from fleetkeeper.core.intents import Launch, Trim
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState

_SWEEP_IF_IN_DOUBT_AFTER = SWEEP_EVERY - 5
"""This is a little under the time between two listings, so that an early listing does not skip a look."""
_SWEEP_ANYWAY_EVERY = 6 * 3600.0
"""Leftovers are looked for this often even if nothing has happened, in case a stored row was lost."""
_LISTING_GOOD_FOR = 60.0


class MachinesGroup:
    ledger = MachinesLedger()

    def __init__(self, deployment: Deployment, entry: MachinesSet) -> None:
        self._deployment, self._entry, self._ref = deployment, entry, entry.ref
        self._arm = deployment.compute.arm
        self._owner = Owner(deployment.name, entry.ref.name)
        self._to_sweep: list[Leftover] = []

    @property
    def survey_key(self) -> str:
        return f"{self._ref.group_id.lower()}/machines"

    async def survey(self) -> Mapping[str, ScaleSet]:
        """One listing of the resource group shows every pool whether its VMs have changed."""
        listing = await list_group(self._arm, self._ref)
        groups = [MachinesGroup(self._deployment, entry) for entry in await self._deployment.all_sets()]
        neighbours = [group for group in groups if group.survey_key == self.survey_key]
        return {group._ref.key: group._spec(group._own(listing)) for group in neighbours}

    async def read(self, request: ReadRequest) -> GroupView:
        async with asyncio.timeout(request.timeout):
            listed = await self._list()
            selection = await current_selection(self._deployment, self._entry, request.state, listed)
            vms = await self._with_power(request, listed)
            vms += await self._left_out_by_mistake(request, listed)
            leftovers = await self._count_leftovers(request.state, listed)
        sizes = tuple(dict.fromkeys(choice.size for choice in selection.choices))
        spec = replace(
            self._spec(listed),
            region=selection.region,
            selection=selection,
            size=sizes[0] if sizes else "",
            mix=sizes,
            leftovers=leftovers,
        )
        return GroupView(spec, vms)

    async def _with_power(self, request: ReadRequest, listed: Sequence[Vm]) -> list[Vm]:
        """Read the power states that matter, and presume the others. If the reads fail, all are presumed."""
        nodes = {node.id: node for node in request.nodes}
        may_repeat = power.may_read_again(request.state.listed_at or 0, self._deployment.now())
        asked = power.worth_reading(listed, nodes, self._deployment.random, may_repeat=may_repeat)
        try:
            read = await with_power(self._arm, self._ref, asked)
        except (AzureError, Deferred):
            asked, read = [], []
        unread = [vm for vm in listed if vm not in asked]
        return [*(power.presumed(vm, nodes.get(vm.vm_id), read) for vm in unread), *read]

    async def _left_out_by_mistake(self, request: ReadRequest, listed: Sequence[Vm]) -> list[Vm]:
        """Ask by name for each VM whose absence would at once be believed, and return those that exist.

        A listing may be partial. The planner doubts it, unless the VM was evicted or was being created.
        """
        listed_ids = {vm.vm_id for vm in listed}
        absent = [node for node in request.nodes if not node.gone and node.id not in listed_ids]
        believed = [node.vm for node in absent if _may_vanish_unasked(node)]
        spec = request.state.spec
        if spec and spec.profile_hash != model_hash(self._entry):
            believed = [replace(vm, latest_model=False) for vm in believed]
        return await not_proved_gone(self._arm, self._ref, believed)

    async def _list(self) -> list[Vm]:
        return self._own(await list_group(self._arm, self._ref))

    def _own(self, listing: GroupListing) -> list[Vm]:
        return listing.of(self._owner, model_hash(self._entry))

    def _spec(self, listed: Sequence[Vm]) -> ScaleSet:
        """Describe the machines as a set. Its ETag changes when a VM comes, goes or fails."""
        states = sorted((vm.vm_id, vm.provisioning == "failed") for vm in listed)
        return ScaleSet(
            id=self._entry.id,
            region="",
            capacity=len(listed),
            etag=f"{zlib.crc32(repr(states).encode()):x}",
            profile_hash=model_hash(self._entry),
            profile=model_fields(self._entry),
        )

    async def _count_leftovers(self, state: SetState, listed: Sequence[Vm]) -> Leftovers:
        """Count the leftovers if that is due. A failure here never keeps the pool from getting VMs."""
        now = self._deployment.now()
        last_count = state.spec.leftovers if state.spec else Leftovers()
        # An old count would have a sweep that finds nothing planned again and again.
        is_due_for_a_sweep = last_count.deletable > 0
        # An empty pool may be removed at once, so it must not go by a count from before its last VM went.
        has_just_emptied = not listed and bool(state.spec and state.spec.capacity)
        interval = _SWEEP_IF_IN_DOUBT_AFTER if may_have_leftovers(state) else _SWEEP_ANYWAY_EVERY
        is_recent = now - last_count.counted_at < interval
        if is_recent and not is_due_for_a_sweep and not has_just_emptied:
            return last_count
        try:
            found, refusal = await self._search(listed)
        except (AzureError, Deferred):
            # Until a count succeeds, the last VM is presumed to have left something.
            return replace(last_count, count=last_count.count or int(has_just_emptied))
        deletable = sum(each.can_go_now for each in found)
        return Leftovers(count=len(found), deletable=deletable, counted_at=now, refusal=refusal)

    async def _search(self, listed: Sequence[Vm]) -> Search:
        names = {vm.name for vm in listed}
        return await find_leftovers(self._arm, self._ref, self._owner, names, self._deployment.now())

    async def inspect(self, vm_ids: Collection[str]) -> GroupView:
        listed = await self._list()
        read = await with_power(self._arm, self._ref, [vm for vm in listed if vm.vm_id in vm_ids])
        return GroupView(self._spec(listed), [*read, *(vm for vm in listed if vm.vm_id not in vm_ids)])

    async def prepare(self, write: Launch | Trim) -> Launch | Trim | None:
        if isinstance(write, Launch):
            # If the section has changed since the last listing, the launch's size may not fit it any more.
            if write.notes["model"] != model_hash(self._entry):
                return None
            if self._deployment.now() - float(write.notes["listed_at"]) > _LISTING_GOOD_FOR:
                # This raises if the group cannot be read. New VMs there could not be watched or deleted.
                await self._list()
            return replace(write, sent_count=write.count)
        self._to_sweep = (await self._search(await self._list())).found
        return write if any(each.can_go_now for each in self._to_sweep) else None

    def may_resend(self, launch: Launch) -> bool:
        """The writer repeats its own calls. A second sender would bring other tokens, which Azure refuses."""
        return False

    async def poll(self, url: str) -> Progress:
        progress = await self._deployment.compute.operation(self._ref.subscription, url)
        return replace(progress, failure=progress.failure and with_addresses_as_a_quota(progress.failure))

    def writer(self, deadline: float | None = None) -> MachinesWriter:
        return MachinesWriter(
            arm=self._arm,
            entry=self._entry,
            owner=self._owner,
            boot_documents=partial(self._deployment.boot_documents, self._ref.name),
            leftovers=self._to_sweep,
            now=self._deployment.now,
            deadline=deadline,
        )


def _may_vanish_unasked(node: Node) -> bool:
    return node.evicted_at is not None or node.vm.provisioning == "creating"
