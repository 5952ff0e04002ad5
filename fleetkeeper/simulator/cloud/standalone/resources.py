"""Standalone VMs, their parts, and the resource group and network that they live in, as they truly are."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fleetkeeper.simulator.cloud.resources import (
    REGION,
    SUBSCRIPTION,
    Broken,
    Delayed,
    Json,
    Meter,
    Operation,
    ScaleSet,
    Vm,
)

POOL_TAG, MODEL_TAG = "fleetkeeper-pool", "fleetkeeper-model"
PartKind = Literal["networkInterfaces", "publicIPAddresses", "disks"]
CARD: PartKind = "networkInterfaces"
ADDRESS: PartKind = "publicIPAddresses"
DISK: PartKind = "disks"
PART_KINDS = {kind.lower(): kind for kind in (CARD, ADDRESS, DISK)}
"""By their spelling in a path that has been put in lower case."""


class Image(NamedTuple):
    architecture: str = "x64"
    size_gb: int = 30
    broken: Broken | None = None


@dataclass(eq=False, kw_only=True)
class Network:
    """A virtual network with one subnet."""

    name: str
    subnet: str = "machines"
    subscription: str = SUBSCRIPTION
    group: str = "network"
    region: str = REGION
    prefix_length: int = 20
    outbound: Literal["none", "nat_gateway", "route_table", "default"] = "none"
    """How a VM with no public address reaches the internet."""

    @property
    def id(self) -> str:
        group_id = f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"
        return f"{group_id}/providers/Microsoft.Network/virtualNetworks/{self.name}"

    @property
    def subnet_id(self) -> str:
        return f"{self.id}/subnets/{self.subnet}"

    @property
    def room(self) -> int:
        """Azure keeps five addresses of each subnet for itself."""
        return (1 << (32 - self.prefix_length)) - 5


@dataclass(eq=False, repr=False, kw_only=True)
class Part:
    """A network card, a public address or a managed disk."""

    kind: PartKind
    name: str
    pool: "MachinePool"
    tags: dict[str, str]
    created_at: float
    created_by: str
    vm: "StandaloneVm | None" = None
    """The VM that holds it, or that holds its card."""
    card: "Part | None" = None
    """The card that an address was made on."""
    network: Network | None = None
    """The network of a card."""
    goes_with_vm: bool = False
    reserved_until: float = 0
    deletion: Operation | None = None
    gone: bool = False

    def __repr__(self) -> str:
        return f"<{self.kind}/{self.name}>"

    @property
    def resource_type(self) -> str:
        return f"Microsoft.{'Compute' if self.kind == DISK else 'Network'}/{self.kind}"

    @property
    def id(self) -> str:
        return f"{self.pool.group_id}/providers/{self.resource_type}/{self.name}"


@dataclass(eq=False, repr=False, kw_only=True)
class StandaloneVm(Vm):
    """Its `model.profile` holds the properties of the PUT that made it."""

    pool: "MachinePool"
    tags: dict[str, str]
    custom_data: bytes = b""
    stays_when_evicted: bool = False
    parts: list[Part] = field(default_factory=list)
    operation: Operation | None = None
    """Its latest creation or deletion."""

    @property
    def spot(self) -> bool:
        return bool(self.model.profile.get("priority") == "Spot")

    @property
    def eviction_policy(self) -> str:
        return "Deallocate" if self.stays_when_evicted else "Delete"

    @property
    def stale(self) -> bool:
        """Whether the pool's newest VM has another model."""
        return self.tags.get(MODEL_TAG) != self.pool.newest_model

    @property
    def top_level_id(self) -> str:
        return self.id


@dataclass(eq=False, repr=False, kw_only=True)
class MachinePool(ScaleSet):
    """The standalone VMs in one resource group that carry one pool's tag.

    Azure knows no such resource. The simulator keeps these VMs as it keeps a Flexible set's, so that they
    boot, fail and are evicted by the same code, and so that a test can treat them alike.
    """

    resource_group: "ResourceGroup"
    flexible: bool = True
    newest_model: str | None = field(default=None, init=False)
    _billed_at_price: defaultdict[float, Meter] = field(
        default_factory=lambda: defaultdict(Meter), init=False
    )

    @property
    def id(self) -> str:
        return self.group_id

    @property
    def entry_id(self) -> str:
        """The id that Fleetkeeper makes up for a pool's machines."""
        return f"{self.group_id}/providers/Fleetkeeper/machines/{self.name}"

    @property
    def is_of_strangers(self) -> bool:
        return not self.name

    @property
    def leftovers(self) -> list[Part]:
        """The pool's cards, addresses and disks that no VM holds."""
        return [part for part in self.resource_group.parts.values() if part.pool is self and not part.vm]

    @property
    def label(self) -> str:
        return "machines"

    @property
    def subnet_id(self) -> str:
        return self.resource_group.network.subnet_id

    @property
    def capacity(self) -> int:
        return len(self.members)

    @property
    def models_in_use(self) -> int:
        return len({vm.tags.get(MODEL_TAG) for vm in self.vms if isinstance(vm, StandaloneVm)})

    @property
    def cost(self) -> float:
        return sum(price * meter.hours for price, meter in self._billed_at_price.items())

    def app_settings(self, cloud_url: str, app_url: str) -> dict[str, str]:
        """The settings of a deployment that made this pool's resource group and network."""
        return {
            "FLEETKEEPER_MACHINES_GROUP": self.group_id,
            "FLEETKEEPER_MACHINES_SUBNET": self.subnet_id,
            "FLEETKEEPER_PRICES_ENDPOINT": cloud_url,
            "FLEETKEEPER_URL": app_url,
        }

    def bill(self, vm: Vm, billed: bool) -> None:
        super().bill(vm, billed)
        self._billed_at_price[vm.size.hourly_price(vm.spot)].count(vm, billed)

    def show(self, lag: float) -> None:
        """No read shows the pool itself."""


@dataclass(eq=False, kw_only=True)
class ResourceGroup:
    name: str
    network: Network
    """The network that was made with it. Its VMs may name any other."""
    pools: dict[str, MachinePool] = field(default_factory=dict, init=False)
    """By the pool's tag. What others made, and what has no such tag, is under the empty name."""
    parts: dict[tuple[PartKind, str], Part] = field(default_factory=dict, init=False)
    """By kind and name in lower case."""
    _part_changes: Delayed[tuple[Part, Json | None]] = field(default_factory=Delayed, init=False)
    _part_bodies: dict[Part, Json] = field(default_factory=dict, init=False)

    @property
    def id(self) -> str:
        return f"/subscriptions/{self.network.subscription}/resourceGroups/{self.name}"

    @property
    def vms(self) -> list[Vm]:
        return [vm for pool in self.pools.values() for vm in pool.vms]

    def contents(self, made_by: str | None = None) -> list[str]:
        """Everything in the group, or all that one caller made, as `type/name`."""
        vms = [f"virtualMachines/{vm.name}" for vm in self.vms if made_by in (None, vm.created_by)]
        parts = [part for part in self.parts.values() if made_by in (None, part.created_by)]
        return vms + [f"{part.kind}/{part.name}" for part in parts]

    def vm(self, name: str) -> StandaloneVm | None:
        found = (pool.named(name) for pool in self.pools.values())
        return next((vm for vm in found if isinstance(vm, StandaloneVm)), None)

    def part(self, kind: str, name: str) -> Part | None:
        return self.parts.get((PART_KINDS[kind.lower()], name.lower()))

    def show_part(self, part: Part, body: Json | None, lag: float) -> None:
        self._part_changes.add((part, body), lag)

    def shown_parts(self, kind: PartKind) -> list[Json]:
        for part, body in self._part_changes.due():
            if body:
                self._part_bodies[part] = body
            else:
                self._part_bodies.pop(part, None)
        return [body for part, body in self._part_bodies.items() if part.kind == kind]
