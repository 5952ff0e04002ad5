"""AKS's clusters and node pools as they truly are. Each node pool has an ordinary scale set beneath it."""

from dataclasses import dataclass, field
from typing import Literal

from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.resources import AZURE, GROUP, REGION, SUBSCRIPTION, Json, ScaleSet, Vm
from fleetkeeper.simulator.cloud.settings import Drawn, either

SPOT_TAINT = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"


@dataclass(frozen=True, kw_only=True)
class AksSwitches(Drawn):
    """Facts about AKS that no source settles. The product must work under every setting."""

    delete_lowers_count: bool = either(True, False)
    """`deleteMachines` takes its machines off the count of a node pool that is built on a scale set."""
    eviction_lowers_count: bool = either(True, False)
    one_operation_per: Literal["node_pool", "cluster"] = either("node_pool", "cluster")
    quota_wording: Literal["aks", "compute"] = either("aks", "compute")
    """Whether AKS refuses a count that is over a quota in its own words, or passes Compute's on."""


@dataclass(eq=False, kw_only=True)
class Cluster:
    name: str
    subscription: str = SUBSCRIPTION
    group: str = GROUP
    region: str = REGION
    switches: AksSwitches = field(default_factory=AksSwitches)
    stopped: bool = False
    private: bool = False
    entra: bool = True
    """Callers may sign in with Entra ID."""
    address: str = "https://127.0.0.1:9"
    ca_certificate: str = ""
    node_pools: list["NodePool"] = field(default_factory=list, init=False)

    @property
    def id(self) -> str:
        group = f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"
        return f"{group}/providers/Microsoft.ContainerService/managedClusters/{self.name}"

    @property
    def node_group(self) -> str:
        return f"MC_{self.group}_{self.name}_{self.region}"


@dataclass(eq=False, kw_only=True)
class NodePool:
    cluster: Cluster
    name: str
    scale_set: ScaleSet
    settings: Json
    """The properties that a PUT replaces, without the count."""
    upgrading: bool = False
    _left_before_write: tuple[int, int] = field(default=(0, 0), init=False)
    """How many VMs had been deleted and evicted when the count was last written."""

    @property
    def id(self) -> str:
        return f"{self.cluster.id}/agentPools/{self.name}"

    @property
    def count(self) -> int:
        scale_set, switches = self.scale_set, self.cluster.switches
        deleted_before, evicted_before = self._left_before_write
        count = scale_set.capacity
        if not switches.delete_lowers_count:
            count = scale_set.target + len(scale_set.deleted) - deleted_before
        if not switches.eviction_lowers_count and scale_set.eviction_policy == "Delete":
            count += len(scale_set.evicted) - evicted_before
        return count

    def count_written(self) -> None:
        self._left_before_write = len(self.scale_set.deleted), len(self.scale_set.evicted)

    def machine(self, name: str) -> Vm | None:
        return next((vm for vm in self.scale_set.vms if vm.computer_name.lower() == name.lower()), None)

    def check_turn(self, caller: str) -> None:
        """Refuse a write unless the cluster runs and nothing else is under way. AKS itself needs no turn."""
        if caller == AZURE:
            return
        if self.cluster.stopped:
            raise errors.ArmError(400, "OperationNotAllowed", "Managed Cluster is in stopped state.")
        one_for_all = self.cluster.switches.one_operation_per == "cluster"
        for pool in self.cluster.node_pools if one_for_all else [self]:
            if pool.upgrading or pool.scale_set.operations:
                state = "Upgrading" if pool.upgrading else "Scaling"
                raise errors.not_allowed(
                    f"Operation is not allowed: Another operation ({pool.name} - {state}) is in progress, "
                    "please wait for it to finish before starting a new operation."
                )


def first_settings(scale_set: ScaleSet) -> Json:
    """The properties of a new user node pool, as AKS fills them in."""
    settings: Json = {
        "vmSize": scale_set.size.name,
        "osDiskSizeGB": 128,
        "osDiskType": "Managed",
        "kubeletDiskType": "OS",
        "maxPods": 110,
        "type": "VirtualMachineScaleSets",
        "enableAutoScaling": False,
        "scaleDownMode": "Delete",
        "orchestratorVersion": "1.34",
        "mode": "User",
        "osType": "Linux",
        "osSKU": "Ubuntu",
        "upgradeSettings": {} if scale_set.spot else {"maxSurge": "10%"},
        "enableFIPS": False,
    }
    if scale_set.zones:
        settings["availabilityZones"] = list(scale_set.zones)
    if scale_set.spot:
        settings |= {"scaleSetPriority": "Spot", "scaleSetEvictionPolicy": scale_set.eviction_policy}
    return settings
