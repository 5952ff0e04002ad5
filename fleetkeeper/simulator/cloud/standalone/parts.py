"""What happens to a VM's card, address and disk: they are made with it, and go with it or stay behind."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud.errors import ArmError, not_allowed
from fleetkeeper.simulator.cloud.resources import Operation, Vm
from fleetkeeper.simulator.cloud.standalone import bodies
from fleetkeeper.simulator.cloud.standalone.put_body import PutBody
from fleetkeeper.simulator.cloud.standalone.resources import (
    ADDRESS,
    CARD,
    DISK,
    Network,
    Part,
    PartKind,
    StandaloneVm,
)
from fleetkeeper.simulator.cloud.wire import Watcher

if TYPE_CHECKING:
    from fleetkeeper.simulator.cloud import Cloud

CARD_RESERVATION = 180.0
"""A card that outlives its VM cannot be deleted for this many seconds."""


class Parts(Watcher):
    def __init__(self, cloud: "Cloud") -> None:
        self._cloud = cloud

    def of_kind(self, kind: PartKind) -> Iterator[Part]:
        groups = self._cloud.standalone.groups.values()
        return (part for group in groups for part in group.parts.values() if part.kind == kind)

    def addresses_in(self, subscription: str, region: str) -> int:
        pools = (part.pool for part in self.of_kind(ADDRESS))
        return sum((pool.subscription, pool.region) == (subscription, region) for pool in pools)

    def inline_name(self, asked: str, vm_id: str) -> str:
        return asked if self._cloud.standalone.switches.part_names == "as_asked" else f"{asked}-{vm_id[:8]}"

    def make_for(self, vm: StandaloneVm, put: PutBody, network: Network, *, with_address: bool) -> None:
        def make(kind: PartKind, name: str, tags: dict[str, str], delete_option: str | None) -> Part:
            part = Part(
                kind=kind, name=name, pool=vm.pool, tags=tags, created_at=now(), created_by=vm.created_by
            )
            part.vm, part.goes_with_vm = vm, delete_option == "Delete"
            vm.parts.append(part)
            return part

        card_name = self.inline_name(put.card.name, vm.vm_id)
        card = make(CARD, card_name, put.card.tags, put.card.properties.delete_option)
        card.network = network
        if with_address and put.address:
            name = self.inline_name(put.address.name, vm.vm_id)
            make(ADDRESS, name, put.address.tags, put.address.properties.delete_option).card = card
        if put.os_disk.diff_disk_settings is None:
            name = put.os_disk.name or f"{vm.name}_OsDisk_1_{vm.vm_id.replace('-', '')}"
            make(DISK, name, dict(put.tags), put.os_disk.delete_option)
        for part in vm.parts:
            self.add(part)

    def add(self, part: Part) -> None:
        part.pool.resource_group.parts[part.kind, part.name.lower()] = part
        self._show(part)

    def vm_removed(self, vm: Vm) -> None:
        if not isinstance(vm, StandaloneVm):
            return
        stay = self._parts_stay(vm)
        for part in vm.parts:
            part.vm = None
            held_by_card = part.card is not None and not part.card.gone
            if part.goes_with_vm and not stay and not held_by_card:
                self._remove(part)
            else:
                part.reserved_until = now() + CARD_RESERVATION if part.kind == CARD else 0
                self._show(part)

    def _parts_stay(self, vm: StandaloneVm) -> bool:
        switches = self._cloud.standalone.switches
        if not vm.allocated:
            return switches.failed_create_leaves_parts
        return not vm.doomed and switches.eviction_leaves == "parts"

    def delete(self, part: Part, caller: str) -> Operation:
        if part.deletion is None:
            self._check_free(part)
            part.deletion = self._cloud.operations.start_without_vms(
                "delete", part.pool, caller, self._cloud.timings.delete_part, lambda: self._remove(part)
            )
            self._show(part)
        return part.deletion

    def _check_free(self, part: Part) -> None:
        if part.kind == DISK and part.vm:
            raise not_allowed(f"Disk {part.name} is attached to VM {part.vm.id}.")
        if part.card and not part.card.gone:
            message = (
                f"Public IP address {part.id} can not be deleted since it is still allocated to resource "
                f"{part.card.id}/ipConfigurations/primary."
            )
            raise ArmError(400, "PublicIPAddressCannotBeDeleted", message)
        if part.vm:
            message = f"Network Interface {part.id} is used by existing resource {part.vm.id}."
            raise ArmError(400, "NicInUse", message)
        if now() < part.reserved_until:
            message = (
                f"Nic(s) in request is reserved for another Virtual Machine for {CARD_RESERVATION:g} "
                "seconds. Please provide another nic(s) or retry after 180 seconds."
            )
            raise ArmError(400, "NicReservedForAnotherVm", message)

    def _remove(self, part: Part) -> None:
        group = part.pool.resource_group
        part.gone = True
        del group.parts[part.kind, part.name.lower()]
        self._show(part)
        if part.kind == CARD:
            for address in (other for other in group.parts.values() if other.card is part):
                self._show(address)

    def _show(self, part: Part) -> None:
        body = None if part.gone else bodies.part_body(part)
        part.pool.resource_group.show_part(part, body, self._cloud.switches.vm_list_lag)
