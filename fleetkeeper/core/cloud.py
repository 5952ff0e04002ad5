"""What Azure says about scale sets, cut down to what decisions need."""

import math
from typing import Literal

from msgspec import Struct

from fleetkeeper.core.resources import Resources


class NodeSettings(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a set's new VMs will register with in Kubernetes, where the set itself says so."""

    labels: dict[str, str] = {}
    taints: tuple[str, ...] = ()
    """Each as `key=value:Effect`."""
    max_pods: int = 0


class Choice(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One kind of VM that a pool's own machines may be."""

    size: str
    spot: bool = False
    local_disk: str = ""
    """Where on the host the OS disk goes, as Azure names that place. Empty for a managed disk."""
    premium_disk: bool = False
    withdrawn_at: float | None = None
    """Since when no new VM is to be of this kind. It stays in the list while VMs of it may exist."""

    @property
    def name(self) -> str:
        return offering_name(self.size, self.spot)


class Selection(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The kinds of VM that Fleetkeeper has chosen for a pool's own machines, best first."""

    region: str
    takes_addresses: bool = False
    choices: tuple[Choice, ...] = ()
    problem: str = ""
    """Why no size fits, with the next step. Empty if one does."""
    priced: bool = False
    """Prices were known when the choice was made."""
    chosen_at: float = 0


class Leftovers(Struct, frozen=True, omit_defaults=True):
    """The cards, addresses and disks that have outlived a set's VMs."""

    count: int = 0
    deletable: int = 0
    counted_at: float = 0
    refusal: "Failure | None" = None
    """Why Azure would not list some kind of part, which is then missing from the count."""


class ScaleSet(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    region: str
    """The region's name, in lower case and without spaces."""
    capacity: int | None = None
    """This is None for a Flexible set without a `sku`, which cannot be grown."""
    etag: str | None = None
    updating: bool = False
    """Some operation, of anyone's, is running or queued."""
    size: str = ""
    """`sku.name`, which is `Mix` in an instance-mix set."""
    mix: tuple[str, ...] = ()
    """The sizes of an instance-mix set, from its `skuProfile`."""
    flexible: bool = False
    spot: bool = False
    ephemeral: bool = False
    """The set's OS disks live on the host, so its VMs cannot be deallocated."""
    zones: tuple[str, ...] = ()
    ceiling: int = 1000
    """Azure's limit on the set's VMs. With a single placement group it is 100, or 200 in a Flexible set."""
    owner: str | None = None
    """The service that runs this set (AKS, Azure DevOps), if its tags show one."""
    vm_group: str = ""
    """The resource group of its VMs, where that is not the set's own."""
    off_limits: str = ""
    """The driver's own word for why the set takes no writes at present. Empty if it takes them."""
    node_settings: NodeSettings | None = None
    selection: Selection | None = None
    """This is set where Fleetkeeper chooses the size of each VM. `mix` then has the sizes that it names."""
    leftovers: Leftovers = Leftovers()
    profile_hash: str = ""
    """A hash of what makes a model: the VM profile without `timeCreated`, the size and the zones."""
    profile_time: float | None = None
    profile: dict[str, str] = {}
    """The hashed fields, by dotted path. A value that could be secret is replaced by a short digest."""

    @property
    def runs_windows(self) -> bool:
        return self.profile.get("storageProfile.osDisk.osType", "").lower() == "windows"

    @property
    def model_key(self) -> str:
        return f"{self.profile_hash}@{self.profile_time}"


Provisioning = Literal["creating", "updating", "deleting", "succeeded", "failed"]
Power = Literal["running", "starting", "stopping", "stopped", "deallocating", "deallocated", "unknown"]


class Vm(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    vm_id: str
    """The vmId in lower case. It is the only lasting identity, because instance ids and names are reused."""
    instance_id: str
    """The id by which actions name the VM: a number in a Uniform set, and its name in a Flexible one."""
    name: str
    computer_name: str = ""
    size: str = ""
    """The VM's own size, if Azure gave one. After a resize or in a mix, this differs from the set's size."""
    provisioning: Provisioning = "succeeded"
    power: Power = "running"
    failure_code: str = ""
    """The code in a `ProvisioningState/failed/CODE` status."""
    latest_model: bool = True
    """Azure's `latestModelApplied`, which counts as true where Azure leaves it out."""
    image: str = ""
    """The image's exact version, or else its id. This is only ever compared with an earlier listing's."""
    profile_time: float | None = None
    """A Flexible VM's `VirtualMachineProfileTimeCreated` tag."""
    created_at: float | None = None
    zone: str = ""
    offering: str = ""
    """The name of the offering that the VM came from. Empty in a set that has only one."""
    spot: bool = False
    """The VM is spot in a set that is not wholly spot. `SetState.is_spot` answers for every set."""
    protected_from_scale_in: bool = False
    """In a Flexible set no listing shows protection, so both kinds are read only for the VMs asked about."""
    protected_from_actions: bool = False
    protection_error: "Failure | None" = None
    """Why the VM's protection could not be read. Such a VM must be taken as protected."""


def offering_name(size: str, spot: bool) -> str:
    return f"{size} spot" if spot else size


def price_key(size: str, spot: bool, windows: bool = False) -> str:
    """Return the key of a kind of VM in a list of prices."""
    return offering_name(size, spot).lower() + (" windows" if windows else "")


def offering_key(set_key: str, offering: str) -> str:
    """Return a key that is unique across sets. A set's only offering has no name, and takes the set's key."""
    return f"{set_key}|{offering}" if offering else set_key


def set_key_of(offering_key: str) -> str:
    return offering_key.partition("|")[0]


class Size(Struct, frozen=True, omit_defaults=True):
    """A VM size. Zero and the empty string mean unknown."""

    name: str = ""
    cpus: int = 0
    memory_gb: float = 0
    family: str = ""
    architecture: str = ""
    """`x64` or `arm64`."""
    gpus: int = 0

    @property
    def resources(self) -> Resources:
        """The room on an empty VM of this size. Memory that is unknown counts as unlimited."""
        return Resources(self.cpus, self.memory_gb or math.inf, self.gpus)


class Sku(Struct, frozen=True, array_like=True, kw_only=True):
    """A VM size as one subscription may use it in one region."""

    size: Size
    usable_cpus: int
    """A constrained size has fewer of these than a quota is charged for."""
    is_restricted: bool = False
    is_generation_2: bool = True
    sold_as_spot: bool = True
    takes_premium_disks: bool = False
    local_disk: str = ""
    """The place on the host that has the most room for an OS disk, as Azure names it."""
    local_disk_gb: int = 0


class Subnet(Struct, frozen=True):
    region: str
    has_way_out: bool
    """Its VMs reach the internet without addresses of their own."""

    def gives_addresses(self, public_ip: bool | None) -> bool:
        """Whether each VM gets a public address, given what the pool's `public_ip` says."""
        return not self.has_way_out if public_ip is None else public_ip


class Usage(Struct, frozen=True):
    """A quota's figures. `name` is a family or one of those in `core.quota`, and empty if Azure gave none."""

    name: str
    limit: int
    used: int


FailureKind = Literal[
    "quota",
    "capacity",
    "sku_unavailable",
    "spot_price",
    "model_limit",
    "throttled",
    "conflict",
    "network_limit",
    "provisioning",
    "auth",
    "config",
    "transient",
    "unknown",
]


class Failure(Struct, frozen=True, omit_defaults=True):
    kind: FailureKind
    code: str
    message: str
    """Azure's message in at most 1,000 characters, without links or an extension's own output."""
    status: int | None = None
    """The HTTP status of a refusal; None for a failed operation, or when no reply came."""
    retry_after: float | None = None
    usage: Usage | None = None
    """The figures in a quota refusal."""
    cpus_asked: int | None = None
    """The refusal's "Additional Required"."""

    @property
    def is_refusal(self) -> bool:
        """Whether Azure's answer shows that the call changed nothing. After a 408 or a 5xx it may have."""
        return self.status is not None and 400 <= self.status < 500 and self.status != 408


class Progress(Struct, frozen=True):
    """How a write stands. `unknown` is an operation that Azure no longer remembers."""

    state: Literal["running", "succeeded", "failed", "canceled", "unknown"]
    url: str | None = None
    """Where to poll the operation. The URL is opaque and signed: keep it out of logs and pages."""
    retry_after: float | None = None
    failure: Failure | None = None
    sent_count: int | None = None
    """How many of a launch's VMs were really asked for, where that can be fewer than were meant to be."""


class Signal(Struct, frozen=True, kw_only=True):
    """An Event Grid event about a scale set or a VM."""

    kind: Literal["changed", "evicted"]
    """`evicted` is a notice or a report of an eviction. `changed` is only a reason to list the set."""
    subscription: str
    group: str
    """The resource group. Like `subscription`, it is in lower case."""
    scale_set: str | None = None
    """The set's name. None for a plain VM, which may be a Flexible set's member."""
    vm_names: tuple[str, ...] = ()
    """The VMs that the event is about. A Uniform set's members are named `{set}_{instance id}`."""
    operation: str = ""
    """The event's operation name, annotation or scheduled event type."""
    wrote_set: bool = False
    """A PUT or PATCH of the set itself succeeded, so the model may have changed."""
    caller: str | None = None
    """The caller's app id or object id. This is never a person's name."""
    at: float | None = None
