"""Which paths Resource Manager serves, and the right that each needs."""

import re
from typing import NamedTuple

from fleetkeeper.simulator.cloud.errors import ArmError

_SUBSCRIPTION = r"/subscriptions/(?P<subscription>[^/]+)"
_GROUP = rf"{_SUBSCRIPTION}/resourceGroups/(?P<group>[^/]+)"
_ANY_SCOPE = rf"{_SUBSCRIPTION}(?:/resourceGroups/(?P<group>[^/]+))?"
_COMPUTE = "/providers/Microsoft.Compute"
_LOCATION = rf"{_SUBSCRIPTION}{_COMPUTE}/locations/(?P<region>[^/]+)"
_SET = rf"{_GROUP}{_COMPUTE}/virtualMachineScaleSets/(?P<set>[^/]+)"
_MEMBER = rf"{_SET}/virtualMachines/(?P<vm>[^/]+)"
_PLAIN_VM = rf"{_GROUP}{_COMPUTE}/virtualMachines/(?P<vm>[^/]+)"
_PERMISSIONS = "/providers/Microsoft.Authorization/permissions"
_OPERATION = rf"{_LOCATION}/operations/(?P<operation>[^/]+)"
_AUTOSCALE = "Microsoft.Insights/autoscalesettings"
_STANDBY = "Microsoft.StandbyPool/standbyVirtualMachinePools"
_STANDBY_VIEW = rf"{_GROUP}/providers/{_STANDBY}/(?P<pool>[^/]+)/runtimeViews/latest"
_FEATURES = "Microsoft.Features/providers"
_FEATURE = rf"{_SUBSCRIPTION}/providers/{_FEATURES}/(?P<namespace>[^/]+)/features/(?P<name>[^/]+)"
_SETS = "Microsoft.Compute/virtualMachineScaleSets"
_VMS = "Microsoft.Compute/virtualMachines"
_AKS = "Microsoft.ContainerService"
_CLUSTERS = f"{_AKS}/managedClusters"
_CLUSTER = rf"{_GROUP}/providers/{_CLUSTERS}/(?P<cluster>[^/]+)"
_NODE_POOL = rf"{_CLUSTER}/agentPools/(?P<pool>[^/]+)"
_AKS_OPERATION = rf"{_SUBSCRIPTION}/providers/{_AKS}/locations/[^/]+/operations/(?P<operation>[^/]+)"
_NETWORK = "Microsoft.Network"
_VIRTUAL_NETWORK = rf"{_GROUP}/providers/{_NETWORK}/virtualNetworks/[^/]+"
_SUBNET = rf"{_VIRTUAL_NETWORK}/subnets/[^/]+"
_NETWORK_LOCATION = rf"{_SUBSCRIPTION}/providers/{_NETWORK}/locations/(?P<region>[^/]+)"
_PARTS = ((_NETWORK, "networkInterfaces"), (_NETWORK, "publicIPAddresses"), ("Microsoft.Compute", "disks"))
_KUBECONFIG = "listClusterUserCredential"


class Route(NamedTuple):
    kind: str
    action: str
    parts: dict[str, str]


_TABLE = [
    (method, re.compile(path, re.IGNORECASE), kind, action)
    for method, path, kind, action in (
        ("GET", _OPERATION, "poll", "Microsoft.Compute/locations/operations/read"),
        ("GET", _SET, "get_set", f"{_SETS}/read"),
        ("GET", f"{_SET}/virtualMachines", "list_vms", f"{_SETS}/virtualMachines/read"),
        ("GET", f"{_ANY_SCOPE}{_COMPUTE}/virtualMachineScaleSets", "list_sets", f"{_SETS}/read"),
        ("GET", f"{_GROUP}{_COMPUTE}/virtualMachines", "list_flexible_vms", f"{_VMS}/read"),
        ("GET", f"{_MEMBER}(?P<view>/instanceView)?", "get_vm", f"{_SETS}/virtualMachines/read"),
        ("GET", f"{_PLAIN_VM}(?P<view>/instanceView)?", "get_vm", f"{_VMS}/read"),
        ("GET", f"{_LOCATION}/usages", "usages", "Microsoft.Compute/locations/usages/read"),
        ("GET", f"{_SUBSCRIPTION}{_COMPUTE}/skus", "skus", "Microsoft.Compute/skus/read"),
        ("GET", f"{_ANY_SCOPE}/providers/{_AUTOSCALE}", "autoscale", f"{_AUTOSCALE}/read"),
        ("GET", f"{_SET}{_PERMISSIONS}", "permissions", "Microsoft.Authorization/permissions/read"),
        ("GET", f"{_GROUP}{_PERMISSIONS}", "permissions", "Microsoft.Authorization/permissions/read"),
        ("GET", f"{_ANY_SCOPE}/providers/{_STANDBY}", "standby_pools", f"{_STANDBY}/read"),
        ("GET", _STANDBY_VIEW, "standby_view", f"{_STANDBY}/runtimeViews/read"),
        ("GET", _FEATURE, "feature", f"{_FEATURES}/features/read"),
        ("GET", _CLUSTER, "get_cluster", f"{_CLUSTERS}/read"),
        ("GET", f"{_GROUP}/providers/{_CLUSTERS}", "list_clusters", f"{_CLUSTERS}/read"),
        ("GET", _NODE_POOL, "get_node_pool", f"{_CLUSTERS}/agentPools/read"),
        ("GET", f"{_NODE_POOL}{_PERMISSIONS}", "permissions", "Microsoft.Authorization/permissions/read"),
        ("GET", _AKS_OPERATION, "poll", f"{_AKS}/locations/operations/read"),
        ("POST", f"{_CLUSTER}/{_KUBECONFIG}", "get_kubeconfig", f"{_CLUSTERS}/{_KUBECONFIG}/action"),
        ("PUT", _NODE_POOL, "update", f"{_CLUSTERS}/agentPools/write"),
        ("POST", f"{_NODE_POOL}/deleteMachines", "delete", f"{_CLUSTERS}/agentPools/deleteMachines/action"),
        ("PATCH", _SET, "update", f"{_SETS}/write"),
        ("PUT", _SET, "update", f"{_SETS}/write"),
        ("PUT", _MEMBER, "protect", f"{_SETS}/virtualMachines/write"),
        ("POST", f"{_SET}/delete", "delete", f"{_SETS}/delete/action"),
        ("POST", f"{_SET}/manualupgrade", "upgrade", f"{_SETS}/manualUpgrade/action"),
        ("POST", f"{_SET}/reimage", "reimage", f"{_SETS}/reimage/action"),
        ("POST", f"{_SET}/reimageall", "reimage", f"{_SETS}/reimageAll/action"),
        ("POST", f"{_SET}/deallocate", "deallocate", f"{_SETS}/deallocate/action"),
        ("POST", f"{_SET}/start", "start", f"{_SETS}/start/action"),
        *(
            ("POST", f"{path}/{verb}", verb, f"{resource}/{verb}/action")
            for path, resource in ((_MEMBER, f"{_SETS}/virtualMachines"), (_PLAIN_VM, _VMS))
            for verb in ("reimage", "deallocate", "start")
        ),
        ("POST", f"{_MEMBER}/simulateEviction", "evict", f"{_SETS}/virtualMachines/simulateEviction/action"),
        ("POST", f"{_PLAIN_VM}/simulateEviction", "evict", f"{_VMS}/simulateEviction/action"),
        ("PUT", _PLAIN_VM, "create_vm", f"{_VMS}/write"),
        ("DELETE", _PLAIN_VM, "delete_vm", f"{_VMS}/delete"),
        ("GET", _VIRTUAL_NETWORK, "get_network", f"{_NETWORK}/virtualNetworks/read"),
        ("GET", _SUBNET, "get_network", f"{_NETWORK}/virtualNetworks/subnets/read"),
        ("GET", f"{_NETWORK_LOCATION}/usages", "network_usages", f"{_NETWORK}/locations/usages/read"),
        ("GET", f"{_NETWORK_LOCATION}/operations/(?P<operation>[^/]+)", "poll",
         f"{_NETWORK}/locations/operations/read"),
        *(
            (method, f"{_GROUP}/providers/{provider}/(?P<kind>{parts}){name}", kind,
             f"{provider}/{parts}/{verb}")
            for provider, parts in _PARTS
            for method, name, kind, verb in (
                ("GET", "", "list_parts", "read"),
                ("DELETE", "/(?P<part>[^/]+)", "delete_part", "delete"),
            )
        ),
    )
]  # fmt: skip
READS = (*dict.fromkeys(kind for method, _, kind, _ in _TABLE if method == "GET"), "get_kubeconfig")
WRITES = ("resize", *dict.fromkeys(kind for _, _, kind, _ in _TABLE if kind not in READS))
AKS_READS = ("get_cluster", "list_clusters", "get_node_pool", "get_kubeconfig")
ONLY_STANDALONE = ("create_vm", "delete_vm", "list_parts", "delete_part", "get_network", "network_usages")
ALSO_STANDALONE = ("get_vm", "list_flexible_vms", "evict")
"""These calls are about standalone VMs if they go to a resource group that was made for such VMs."""


def find_route(method: str, path: str) -> Route:
    for its_method, pattern, kind, action in _TABLE:
        if its_method == method and (match := pattern.fullmatch(path)):
            return Route(
                kind, action, {name: part.lower() for name, part in match.groupdict().items() if part}
            )
    raise ArmError(404, "InvalidResourceType", f"The simulator does not serve {method} {path}.")
