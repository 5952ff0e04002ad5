"""Scale sets, their models and their VMs as they truly are, and as lagging reads show them."""

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud.errors import ArmError
from fleetkeeper.simulator.cloud.sizes import VmSize

if TYPE_CHECKING:
    from fleetkeeper.simulator.cloud.clusters import NodePool

SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"
GROUP = "ci"
REGION = "eastus"
FLEETKEEPER = "fleetkeeper"
OUTSIDER = "outsider"
AZURE = "azure"

Json = dict[str, Any]
Broken = Literal["silent", "provisioning"]
"""A broken image's VMs run but never start a worker; with `provisioning` they also read Failed."""
Action = Literal["delete", "upgrade", "reimage", "deallocate", "start"]
WriteKind = Literal["resize", "update", "create"] | Action

T = TypeVar("T")


class Delayed(Generic[T]):
    """Changes that readers may not see yet, in the order in which they happened."""

    def __init__(self) -> None:
        self._pending: deque[tuple[float, T]] = deque()

    def add(self, change: T, lag: float) -> None:
        self._pending.append((now() + lag, change))

    def due(self) -> list[T]:
        moment, changes = now(), []
        while self._pending and self._pending[0][0] <= moment:
            changes.append(self._pending.popleft()[1])
        return changes


@dataclass(frozen=True, eq=False)
class Model:
    number: int
    size: VmSize
    profile: Json
    created_at: float
    broken: Broken | None = None
    mix: tuple[VmSize, ...] = ()
    """The sizes of an instance-mix set. `size` is then the first of them."""

    @property
    def sizes(self) -> tuple[VmSize, ...]:
        return self.mix or (self.size,)

    @property
    def image(self) -> Json:
        image: Json = self.profile["storageProfile"]["imageReference"]
        return image

    @property
    def ephemeral(self) -> bool:
        return "diffDiskSettings" in self.profile["storageProfile"]["osDisk"]

    @property
    def keeps_old_disks(self) -> bool:
        return bool(self.profile["storageProfile"]["osDisk"].get("deleteOption") == "Detach")


@dataclass(eq=False, repr=False)
class Vm:
    scale_set: "ScaleSet"
    vm_id: str
    instance_id: str
    name: str
    computer_name: str
    zone: str
    size: VmSize
    model: Model
    disk: Model
    """The model that the guest runs, which an upgrade in place does not change."""
    created_at: float
    created_by: str
    provisioning: Literal["Creating", "Updating", "Deleting", "Succeeded", "Failed"] = "Creating"
    power: Literal["starting", "running", "stopped", "deallocating", "deallocated"] | None = "starting"
    error: ArmError | None = None
    protection: Literal["scale_in", "actions"] | None = None
    up: bool = False
    """The guest has booted, so it can hold work."""
    spare: bool = False
    """Overprovisioned: Azure will take it back."""
    doomed: bool = False
    """Its deletion has been accepted."""
    in_capacity: bool = False
    """Doomed, and still shown in `sku.capacity`."""
    gone: bool = False
    noticed: bool = False
    """An eviction has been announced."""
    charged: VmSize | None = None
    """The size for which it holds quota."""
    billed: bool = False
    resumed: bool = False
    """It last booted from the disk that it was deallocated with."""
    standby: bool = False
    """It waits in the set's standby pool, and is no member yet."""
    allocated: bool = True
    """This turns false if its creation is going to fail, for want of hardware or of an address."""
    delete_stuck_for: float = 0
    step: int = 0
    """Rises whenever new work on the VM supersedes the old."""

    def __repr__(self) -> str:
        return f"<{self.name} {'gone' if self.gone else self.provisioning} model {self.model.number}>"

    @property
    def stale(self) -> bool:
        return self.model is not self.scale_set.model

    @property
    def spot(self) -> bool:
        return self.scale_set.spot

    @property
    def eviction_policy(self) -> str:
        return self.scale_set.eviction_policy

    @property
    def top_level_id(self) -> str:
        """The resource under which Azure announces its eviction."""
        return self.scale_set.id

    @property
    def parked(self) -> bool:
        return not self.gone and self.power in ("deallocating", "deallocated")

    @property
    def id(self) -> str:
        if self.scale_set.flexible:
            return f"{self.scale_set.group_id}/providers/Microsoft.Compute/virtualMachines/{self.name}"
        return f"{self.scale_set.id}/virtualMachines/{self.instance_id}"


class Meter:
    """Adds up the time for which VMs are counted."""

    def __init__(self) -> None:
        self._vms: set[Vm] = set()
        self._began, self._seconds_offset = now(), 0.0

    @property
    def hours(self) -> float:
        return (self._seconds_offset + len(self._vms) * (now() - self._began)) / 3600

    def count(self, vm: Vm, counted: bool) -> None:
        self._seconds_offset -= (counted - (vm in self._vms)) * (now() - self._began)
        (self._vms.add if counted else self._vms.discard)(vm)


class VmView(NamedTuple):
    """A VM at one moment. `state` is a copy that nothing changes, so its JSON can be kept."""

    state: Vm
    stale: bool
    bodies: dict[bool, bytes]


class SetView(NamedTuple):
    capacity: int
    etag: str
    provisioning: str
    model: Model
    pool_count: int | None = None
    """The count of the node pool above the set, once the set has one."""


@dataclass(eq=False)
class Operation:
    id: str
    kind: WriteKind
    scale_set: "ScaleSet"
    caller: str
    started_at: float
    vms: list[Vm]
    status: Literal["InProgress", "Succeeded", "Failed", "Canceled"] = "InProgress"
    ended_at: float | None = None
    error: ArmError | None = None
    unfinished: int = 0
    begun: bool = False
    alone: bool = False
    """It runs apart from its set's `operations`: it waits for none of them, and preempts none."""
    stuck_for: float = 0
    """Seconds for which its work on each VM hangs."""


@dataclass(eq=False, repr=False, kw_only=True)
class ScaleSet:
    name: str
    model: Model
    subscription: str = SUBSCRIPTION
    group: str = GROUP
    region: str = REGION
    flexible: bool = False
    spot: bool = False
    eviction_policy: Literal["Delete", "Deallocate"] = "Delete"
    zones: tuple[str, ...] = ()
    single_placement_group: bool = False
    overprovision: bool = False
    hourly_price: float = 0
    parked_hourly_price: float = 0
    tags: dict[str, str] = field(default_factory=dict)
    properties: Json = field(default_factory=dict)
    """Shown on top of the usual ones, without effect: `upgradePolicy`, `spotRestorePolicy` and the like."""
    autoscale: bool = False
    """An enabled autoscale setting names this set."""

    node_pool: "NodePool | None" = field(default=None, init=False)
    """The AKS node pool that runs this set."""
    created_at: float = field(default_factory=now, init=False)
    target: int = field(default=0, init=False)
    """The capacity once accepted deletes are taken off."""
    version: int = field(default=1, init=False)
    members: dict[str, Vm] = field(default_factory=dict, init=False)
    """By instance id in lower case."""
    created: list[Vm] = field(default_factory=list, init=False)
    """Every VM that a write has made, gone or not."""
    deleted: list[Vm] = field(default_factory=list, init=False)
    """Every VM that a write has doomed. Evictions are not among them."""
    evicted: list[Vm] = field(default_factory=list, init=False)
    operations: list[Operation] = field(default_factory=list, init=False)
    """Those in progress, oldest first."""
    failed: bool = field(default=False, init=False)
    misreads: list[int] = field(default_factory=list, init=False)
    """Wrong capacities, one for each of the next reads."""
    next_id: int = field(default=0, init=False)
    standby: list[Vm] | None = field(default=None, init=False)
    """The VMs of its standby pool, if it has one."""
    leaked_disks: int = field(default=0, init=False)
    _billed: Meter = field(default_factory=Meter, init=False)
    _parked: Meter = field(default_factory=Meter, init=False)
    _vm_changes: Delayed[tuple[Vm, VmView | None]] = field(default_factory=Delayed, init=False)
    _vm_views: dict[Vm, VmView] = field(default_factory=dict, init=False)
    _changes: Delayed[SetView] = field(default_factory=Delayed, init=False)
    _view: SetView = field(init=False)

    def __repr__(self) -> str:
        return f"<{self.name} capacity {self.capacity}>"

    @property
    def group_id(self) -> str:
        return f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"

    @property
    def id(self) -> str:
        return f"{self.group_id}/providers/Microsoft.Compute/virtualMachineScaleSets/{self.name}"

    @property
    def entry_id(self) -> str:
        """The id that a user writes in `scale_sets`."""
        return self.node_pool.id if self.node_pool else self.id

    @property
    def label(self) -> str:
        """The name under which Fleetkeeper shows the set."""
        return self.node_pool.name if self.node_pool else self.name

    def named(self, name: str) -> Vm | None:
        """The VM that a call means by this instance id, or by this machine name."""
        return self.node_pool.machine(name) if self.node_pool else self.members.get(name.lower())

    @property
    def size(self) -> VmSize:
        return self.model.size

    @property
    def etag(self) -> str:
        return f'"{self.version}"'

    @property
    def vms(self) -> list[Vm]:
        """Every VM that exists, oldest first."""
        return list(self.members.values())

    @property
    def staying(self) -> list[Vm]:
        return [vm for vm in self.members.values() if not (vm.doomed or vm.spare)]

    @property
    def running(self) -> list[Vm]:
        return [vm for vm in self.members.values() if vm.up]

    @property
    def stale(self) -> list[Vm]:
        return [vm for vm in self.members.values() if vm.stale]

    @property
    def capacity(self) -> int:
        return self.target + sum(vm.in_capacity for vm in self.members.values())

    @property
    def models_in_use(self) -> int:
        """The latest is included, whether or not a VM has it."""
        return len({vm.model for vm in self.members.values()} | {self.model})

    @property
    def vm_hours(self) -> float:
        return self._billed.hours

    @property
    def parked_hours(self) -> float:
        """Of deallocated VMs, which cost their disks alone."""
        return self._parked.hours

    @property
    def cost(self) -> float:
        return self.vm_hours * self.hourly_price + self.parked_hours * self.parked_hourly_price

    def bill(self, vm: Vm, billed: bool) -> None:
        vm.billed = billed
        self._billed.count(vm, billed)
        self._parked.count(vm, vm.parked)

    def show_vm(self, vm: Vm, lag: float) -> None:
        view = None if vm.gone else VmView(type(vm)(**vars(vm)), vm.stale, {})
        self._vm_changes.add((vm, view), lag)

    def show(self, lag: float) -> None:
        state = "Updating" if self.operations else "Failed" if self.failed else "Succeeded"
        count = self.node_pool.count if self.node_pool else None
        self._changes.add(SetView(self.capacity, self.etag, state, self.model, count), lag)

    def shown_vms(self) -> list[VmView]:
        for vm, view in self._vm_changes.due():
            if view:
                self._vm_views[vm] = view
            else:
                self._vm_views.pop(vm, None)
        return list(self._vm_views.values())

    def shown(self) -> SetView:
        for view in self._changes.due():
            self._view = view
        return self._view
