"""VMs that belong to no scale set: each is made by one PUT, with its card, address and disk inline."""

import random
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud.machines import Machines
from fleetkeeper.simulator.cloud.quotas import REGIONAL, SPOT
from fleetkeeper.simulator.cloud.resources import FLEETKEEPER, OUTSIDER, Model
from fleetkeeper.simulator.cloud.sizes import MORE_SIZES
from fleetkeeper.simulator.cloud.standalone.examples import vm_request
from fleetkeeper.simulator.cloud.standalone.parts import Parts
from fleetkeeper.simulator.cloud.standalone.put_body import PutBody
from fleetkeeper.simulator.cloud.standalone.resources import (
    POOL_TAG,
    Image,
    MachinePool,
    Network,
    Part,
    PartKind,
    ResourceGroup,
    StandaloneVm,
)
from fleetkeeper.simulator.cloud.standalone.settings import MachineSwitches
from fleetkeeper.simulator.cloud.standalone.writes import VmWrites

if TYPE_CHECKING:
    from fleetkeeper.simulator.cloud import Cloud

__all__ = ["Image", "MachinePool", "MachineSwitches", "Part", "ResourceGroup", "Standalone", "StandaloneVm"]

MACHINES_GROUP = "machines"
FAMILIES_OF_A_NEW_SUBSCRIPTION = (
    "standardBSFamily",
    "standardDSv3Family",
    "standardFSv2Family",
    "standardDPSv5Family",
)
_STOCK_IMAGES = {
    "canonical:ubuntu-24_04-lts:server": Image(),
    "canonical:ubuntu-24_04-lts:server-arm64": Image("arm64"),
    "canonical:ubuntu-26_04-lts:server": Image(),
    "canonical:ubuntu-26_04-lts:server-arm64": Image("arm64"),
    "canonical:0001-com-ubuntu-server-jammy:22_04-lts-gen2": Image(),
    "canonical:0001-com-ubuntu-server-jammy:22_04-lts-arm64": Image("arm64"),
}


class Standalone:
    def __init__(self, cloud: "Cloud", machines: Machines, rng: random.Random) -> None:
        self._cloud, self._machines = cloud, machines
        self.switches = MachineSwitches()
        self.groups: dict[str, ResourceGroup] = {}
        """By id in lower case."""
        self.networks: list[Network] = []
        self.images = dict(_STOCK_IMAGES)
        """By gallery id, by `publisher:offer:sku:version`, or by `publisher:offer:sku` for any version."""
        self.address_limit = 1000
        self.offers_spot = True
        self.parts = Parts(cloud)
        self.writes = VmWrites(cloud, self, rng)
        cloud.watchers.append(self.parts)

    @property
    def pools(self) -> list[MachinePool]:
        return [pool for group in self.groups.values() for pool in group.pools.values()]

    def add_pool(self, name: str, *, group: str = MACHINES_GROUP, **network: Any) -> MachinePool:
        """The VMs that will carry this pool's tag. `network` has fields of a new group's `Network`."""
        found = next((each for each in self.groups.values() if each.name == group), None)
        return self._pool(found or self.add_group(group, **network), name.lower())

    def add_group(self, name: str = MACHINES_GROUP, **network: Any) -> ResourceGroup:
        """An empty resource group, and a network for it. `network` has fields of `Network`."""
        group = ResourceGroup(name=name, network=Network(name=f"{name}-network", **network))
        self.groups[group.id.lower()] = group
        self.networks.append(group.network)
        self._cloud.sizes.update(MORE_SIZES)
        if group.network.region not in self._cloud.prices.regions:
            self._cloud.prices.regions.append(group.network.region)
        return group

    def limit_like_a_new_subscription(self, spot_cpus: int = 3) -> None:
        """Call this once the groups have been added."""
        limits = {size.family: 0 for size in self._cloud.sizes.values()}
        limits |= dict.fromkeys((REGIONAL, *FAMILIES_OF_A_NEW_SUBSCRIPTION), 10) | {SPOT: spot_cpus}
        for network in self.networks:
            for name, limit in limits.items():
                self._cloud.quotas.set(name, limit, subscription=network.subscription, region=network.region)
        self.address_limit = 3

    def add_vm(
        self, group: ResourceGroup, name: str, *, caller: str = OUTSIDER, **options: Any
    ) -> StandaloneVm:
        """Add a VM that already runs, with its parts. `options` are for `vm_request`."""
        body = vm_request(name, group.network, **options)
        put = msgspec.convert(body, PutBody)
        vm = self.writes.admit(self._owner(group, put.tags, caller), name, put, body["properties"], caller)
        vm.provisioning, vm.power = "Succeeded", "running"
        vm.pool.show_vm(vm, 0)
        self._machines.boot(vm)
        return vm

    def add_part(
        self,
        group: ResourceGroup,
        kind: PartKind,
        name: str,
        tags: Mapping[str, str] | None = None,
        caller: str = OUTSIDER,
    ) -> Part:
        """Add a card, an address or a disk that no VM holds."""
        own_tags = dict(tags or {})
        pool = self._owner(group, own_tags, caller)
        part = Part(kind=kind, name=name, pool=pool, tags=own_tags, created_at=now(), created_by=caller)
        self.parts.add(part)
        return part

    def image(self, name: str) -> Image | None:
        return next((image for own, image in self.images.items() if own.lower() == name.lower()), None)

    def group_at(self, path_parts: Mapping[str, str]) -> ResourceGroup | None:
        subscription, group = path_parts["subscription"], path_parts.get("group")
        return self.groups.get(f"/subscriptions/{subscription}/resourcegroups/{group}")

    def pool_addressed(
        self, group: ResourceGroup, path_parts: Mapping[str, str], body: object, caller: str
    ) -> MachinePool | None:
        """The pool of the VM or part that a path names, or the one that the body of a PUT would join."""
        if "part" in path_parts:
            part = group.part(path_parts["kind"], path_parts["part"])
            return part.pool if part else None
        if vm := group.vm(path_parts.get("vm", "")):
            return vm.pool
        if not isinstance(body, dict):
            return None
        tags = body.get("tags")
        return self._owner(group, tags if isinstance(tags, dict) else {}, caller)

    def _owner(self, group: ResourceGroup, tags: Mapping[str, object], caller: str) -> MachinePool:
        return self._pool(group, str(tags.get(POOL_TAG, "")) if caller == FLEETKEEPER else "")

    def _pool(self, group: ResourceGroup, name: str) -> MachinePool:
        if name not in group.pools:
            network = group.network
            group.pools[name] = MachinePool(
                name=name,
                model=Model(1, self._cloud.sizes["Standard_D2s_v5"], {}, now()),
                subscription=network.subscription,
                group=group.name,
                region=network.region,
                resource_group=group,
            )
        return group.pools[name]
