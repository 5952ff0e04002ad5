"""Whether Azure accepts the PUT or the DELETE of a standalone VM, and what changes when it does."""

import random
from typing import TYPE_CHECKING

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.bodies import guid
from fleetkeeper.simulator.cloud.errors import ArmError
from fleetkeeper.simulator.cloud.resources import Json, Model, Operation
from fleetkeeper.simulator.cloud.sizes import VmSize
from fleetkeeper.simulator.cloud.standalone import validation
from fleetkeeper.simulator.cloud.standalone.put_body import PutBody
from fleetkeeper.simulator.cloud.standalone.resources import (
    ADDRESS,
    CARD,
    DISK,
    MODEL_TAG,
    Image,
    MachinePool,
    Network,
    StandaloneVm,
)

if TYPE_CHECKING:
    from fleetkeeper.simulator.cloud import Cloud
    from fleetkeeper.simulator.cloud.standalone import Standalone


class VmWrites:
    def __init__(self, cloud: "Cloud", standalone: "Standalone", rng: random.Random) -> None:
        self._cloud, self._standalone, self._rng = cloud, standalone, rng

    def create(self, pool: MachinePool, name: str, put: PutBody, profile: Json, caller: str) -> StandaloneVm:
        """`profile` is the PUT's `properties` as they were sent. The VM's `operation` is under way."""
        vm = self.admit(pool, name, put, profile, caller)
        self._allocate(vm, put, caller)
        return vm

    def admit(self, pool: MachinePool, name: str, put: PutBody, profile: Json, caller: str) -> StandaloneVm:
        """Refuse the VM, or enter it and its parts in the group."""
        cloud, switches, vm_id = self._cloud, self._standalone.switches, guid(self._rng)
        size, network = self._size(put), self._network(pool, put)
        image = self._image(put, size)
        validation.check_settings(put, size, image)
        self._check_names_are_free(pool, put, vm_id)
        cloud.quotas.fit(pool, [[size]], put.spot)
        shortage = cloud.operations.shortage(pool, size, put.spot)
        if shortage and not shortage.room and switches.stock_out_fails == "at_once":
            raise errors.known("SkuNotAvailable")
        has_address = put.address is not None and self._has_address_left(pool)
        if put.address and not has_address and switches.address_limit_fails == "at_once":
            raise self._address_limit()
        is_cut_off = put.address is None and network.outbound == "none"
        model = Model(1, size, profile, now(), "silent" if is_cut_off else image.broken)
        deallocates = put.properties.eviction_policy != "Delete" or switches.eviction_leaves == "vm"
        vm = pool.members[name.lower()] = StandaloneVm(
            pool,
            vm_id,
            instance_id=name,
            name=name,
            computer_name=put.properties.os_profile.computer_name,
            zone=put.zones[0] if put.zones else "",
            size=size,
            model=model,
            disk=model,
            created_at=now(),
            created_by=caller,
            power="running" if cloud.switches.running_while_creating else "starting",
            pool=pool,
            tags=put.tags,
            custom_data=put.properties.os_profile.custom_data,
            stays_when_evicted=deallocates,
        )
        pool.model, pool.newest_model = model, put.tags.get(MODEL_TAG)
        self._standalone.parts.make_for(vm, put, network, with_address=has_address)
        cloud.quotas.charge(vm, size)
        return vm

    def repeat(self, vm: StandaloneVm, put: PutBody, profile: Json, caller: str) -> Operation:
        """A PUT to a name that is taken. It makes Azure try again to allocate a VM that failed."""
        if vm.doomed:
            raise errors.wrong_state("PUT", vm.name, "marked for deletion")
        for key in profile | vm.model.profile:
            if profile.get(key) != vm.model.profile.get(key):
                raise ArmError(409, "PropertyChangeNotAllowed", f"Changing property '{key}' is not allowed.")
        if vm.operation and vm.operation.ended_at is None:
            return vm.operation
        if vm.allocated:
            vm.tags = put.tags
            vm.pool.show_vm(vm, self._cloud.switches.vm_list_lag)
            return self._cloud.operations.start("update", vm.pool, [], caller, alone=True)
        if vm.charged is None:
            self._cloud.quotas.fit(vm.pool, [[vm.size]], vm.spot)
            self._cloud.quotas.charge(vm, vm.size)
        vm.provisioning, vm.power, vm.error, vm.allocated = "Creating", "starting", None, True
        return self._allocate(vm, put, caller)

    def delete(self, vm: StandaloneVm, caller: str) -> Operation:
        operations = self._cloud.operations
        if vm.doomed and vm.operation:
            return vm.operation
        if vm.operation and vm.operation.ended_at is None:
            operations.cancel(vm.operation)
        vm.doomed = True
        vm.pool.deleted.append(vm)
        vm.operation = operations.start("delete", vm.pool, [vm], caller, alone=True)
        return vm.operation

    def _allocate(self, vm: StandaloneVm, put: PutBody, caller: str) -> Operation:
        lacks_address = put.address is not None and all(part.kind != ADDRESS for part in vm.parts)
        failure = self._address_limit() if lacks_address else None
        if vm not in vm.pool.created:
            vm.pool.created.append(vm)
        vm.pool.show_vm(vm, self._cloud.switches.vm_list_lag)
        vm.operation = self._cloud.operations.start("create", vm.pool, [vm], caller, True, failure)
        return vm.operation

    def _size(self, put: PutBody) -> VmSize:
        name, standalone = put.properties.hardware_profile.vm_size, self._standalone
        size = next((each for each in self._cloud.sizes.values() if each.name.lower() == name.lower()), None)
        if size is None:
            raise validation.invalid(f"The value {name} provided for the VM size is not valid.")
        restriction = self._cloud.restrictions.get(size.name)
        zones_matter = bool(put.zones) or standalone.switches.zone_restriction_blocks_all
        if restriction == "Location" or (restriction == "Zone" and zones_matter):
            raise errors.known("SkuNotAvailable")
        if put.spot and not standalone.offers_spot:
            message = "Subscription not enabled with Azure Spot Virtual Machine feature."
            raise ArmError(400, "AzureSpotFeatureNotEnabledForSubscription", message)
        return size

    def _image(self, put: PutBody, size: VmSize) -> Image:
        reference, standalone = put.properties.storage_profile.image_reference, self._standalone
        if reference.gallery_id:
            if image := standalone.image(reference.gallery_id):
                return image
            raise errors.known("GalleryImageNotFound")
        name = f"{reference.publisher}:{reference.offer}:{reference.sku}"
        urn = f"{name}:{reference.version}"
        image = standalone.image(urn) or standalone.image(name)
        if image is None or not reference.version:
            raise ArmError(404, "PlatformImageNotFound", f"The platform image '{urn}' is not available.")
        if size.nvme_only and not standalone.switches.stock_images_boot_on_nvme:
            raise validation.cannot_boot_on_controller(size)
        return image

    def _network(self, pool: MachinePool, put: PutBody) -> Network:
        networks = self._standalone.networks
        network = next((each for each in networks if each.subnet_id.lower() == put.subnet_id.lower()), None)
        if network is None or (network.subscription, network.region) != (pool.subscription, put.location):
            raise ArmError(
                400,
                "InvalidResourceReference",
                f"Resource {put.subnet_id} referenced by resource {put.card.name} was not found. Please make "
                "sure that the referenced resource exists, and that both resources are in the same region.",
            )
        if sum(card.network is network for card in self._standalone.parts.of_kind(CARD)) >= network.room:
            raise errors.known("SubnetIsFull")
        return network

    def _check_names_are_free(self, pool: MachinePool, put: PutBody, vm_id: str) -> None:
        inline_name = self._standalone.parts.inline_name
        wanted = [(CARD, inline_name(put.card.name, vm_id)), (DISK, put.os_disk.name or "")]
        if put.address:
            wanted.append((ADDRESS, inline_name(put.address.name, vm_id)))
        for kind, name in wanted:
            if (kind, name.lower()) in pool.resource_group.parts:
                message = f"The resource {kind}/{name} already exists in resource group {pool.group}."
                raise ArmError(409, "ConflictingUserInput", message)

    def _has_address_left(self, pool: MachinePool) -> bool:
        used = self._standalone.parts.addresses_in(pool.subscription, pool.region)
        return used < self._standalone.address_limit

    def _address_limit(self) -> ArmError:
        return ArmError(
            400,
            "PublicIPCountLimitReached",
            f"Cannot create more than {self._standalone.address_limit} public IP addresses for this "
            "subscription in this region.",
        )
