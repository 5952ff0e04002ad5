"""The ids of a configuration's sets: scale sets, node pools of AKS, and own machines."""

import hashlib
import re
import shlex
from functools import lru_cache
from typing import NamedTuple

_SCALE_SETS = "providers/Microsoft.Compute/virtualMachineScaleSets"
CLUSTERS = "providers/Microsoft.ContainerService/managedClusters"
GROUP_ID = r"/subscriptions/([\w-]{1,64})/resourceGroups/([\w.()-]{1,90})"
_MACHINES = "providers/Fleetkeeper/machines"
"""A pool's own machines are no resource in Azure. Their id is made up of their group and the pool's name."""
_MACHINES_ID = re.compile(rf"{GROUP_ID}/{_MACHINES}/([\w.-]{{1,64}})", re.IGNORECASE)
_NO_GROUP = "/subscriptions/unknown/resourceGroups/unknown"
_SET_ID = re.compile(
    rf"{GROUP_ID}"
    rf"/(?:{re.escape(_SCALE_SETS)}|{re.escape(CLUSTERS)}/(\w[\w-]{{0,62}})/agentPools)/(\w[\w.-]{{0,63}})/?",
    re.IGNORECASE,
)
_NAME_BENEATH_A_NODE_POOL = re.compile(r"aks-(\w+)-\d+-vmss", re.IGNORECASE)
_USUAL_NODE_GROUP = re.compile(r"MC_([^_]+)_([^_]+)_[^_]+", re.IGNORECASE)
"""AKS keeps a cluster's scale sets in a resource group that it names after the cluster's group and name."""


class SetRef(NamedTuple):
    """Where a scale set, a node pool or a pool's machines live. Ids vary in case, so compare by `key`."""

    subscription: str
    group: str
    name: str
    key: str
    """Stands for the id in storage keys, which cannot hold slashes."""
    cluster: str = ""
    """The name of a node pool's cluster. Empty for a scale set."""
    is_machines: bool = False
    """The set is a pool's own machines, and `name` is that pool's name in lower case."""

    @property
    def id(self) -> str:
        if self.cluster:
            return f"{self.cluster_id}/agentPools/{self.name}"
        return f"{self.group_id}/{_MACHINES if self.is_machines else _SCALE_SETS}/{self.name}"

    @property
    def cluster_id(self) -> str:
        return f"{self.group_id}/{CLUSTERS}/{self.cluster}"

    @property
    def group_id(self) -> str:
        return f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"

    @property
    def node_pool_above(self) -> str:
        """The id of the node pool behind a scale set that AKS runs. Capitals stand for what no name shows."""
        beneath = _NAME_BENEATH_A_NODE_POOL.fullmatch(self.name)
        node_group = _USUAL_NODE_GROUP.fullmatch(self.group)
        group, cluster = node_group.groups() if node_group else ("GROUP", "CLUSTER")
        return self._replace(group=group, cluster=cluster, name=beneath[1] if beneath else "NODE_POOL").id

    def may_hold(self, subscription: str, group: str, scale_set: str | None) -> bool:
        """Whether a VM of that resource group and scale set may be one of this set's."""
        if subscription != self.subscription:
            return False
        if self.cluster:
            beneath = _NAME_BENEATH_A_NODE_POOL.fullmatch(scale_set or "")
            return beneath is not None and beneath[1].lower() == self.name.lower()
        if group.lower() != self.group.lower():
            return False
        if self.is_machines:
            return scale_set is None
        return scale_set is None or scale_set.lower() == self.name.lower()

    def delete_command(self, instance_id: str) -> str:
        """The command with which a person deletes one of the set's VMs."""
        if self.is_machines:
            place = ["--subscription", self.subscription, "-g", self.group]
            return shlex.join(["az", "vm", "delete", *place, "-n", instance_id])
        if self.cluster:
            return f"{az_node_pool('delete-machines', self)} --machine-names {instance_id}"
        return f"{az_vmss('delete-instances', self)} --instance-ids {instance_id}"


def az_vmss(verb: str, ref: SetRef) -> str:
    """The start of a command. `--ids` will not do, because `az vmss` wants an instance id in it."""
    return shlex.join(
        ["az", "vmss", verb, "--subscription", ref.subscription, "-g", ref.group, "-n", ref.name]
    )


def az_node_pool(verb: str, ref: SetRef) -> str:
    """The start of a command about a node pool."""
    place = f"--subscription {ref.subscription} --resource-group {shlex.quote(ref.group)}"
    return f"az aks nodepool {verb} {place} --cluster-name {ref.cluster} --name {ref.name}"


def subscription_of(resource_id: str) -> str:
    return resource_id.split("/")[2].lower()


def machines_id(group_id: str | None, pool_name: str) -> str:
    """Return the id of a pool's machines. Where no deployment has been asked, their group may be unknown."""
    return f"{group_id or _NO_GROUP}/{_MACHINES}/{pool_name.lower()}"


@lru_cache(maxsize=4096)
def parse_any_set_id(set_id: str) -> SetRef:
    """Parse an id that a user wrote, or one that `machines_id` made."""
    match = _MACHINES_ID.fullmatch(set_id)
    if not match:
        return parse_set_id(set_id)
    subscription, group, name = match.groups()
    return SetRef(subscription.lower(), group, name, _key(set_id), is_machines=True)


@lru_cache(maxsize=4096)
def parse_set_id(resource_id: str) -> SetRef:
    match = _SET_ID.fullmatch(resource_id.strip())
    if not match or match[2].endswith("."):
        raise ValueError(
            f"not a scale set id; expected /subscriptions/ID/resourceGroups/GROUP/{_SCALE_SETS}/NAME, or "
            f"for an AKS node pool /subscriptions/ID/resourceGroups/GROUP/{CLUSTERS}/CLUSTER/agentPools/NAME"
        )
    subscription, group, cluster, name = match.groups(default="")
    path = "/".join(part for part in (subscription, group, cluster, name) if part)
    return SetRef(subscription.lower(), group, name, _key(path), cluster)


def _key(path: str) -> str:
    return hashlib.sha256(path.lower().encode()).hexdigest()[:16]
