"""From the names that people type to the scale sets that they mean."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fleetkeeper.adoption.findings import explain, remedy
from fleetkeeper.adoption.survey import Survey
from fleetkeeper.common.errors import NotFound, Refused
from fleetkeeper.compute.aks.reader import AksReader
from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.compute.scale_set.urls import PROVIDER, group_id
from fleetkeeper.config.set_ids import CLUSTERS, SetRef, parse_set_id
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Failure

_TARGET = re.compile(
    r"(?:/?subscriptions/(?P<subscription>[\w-]{1,64})/resourceGroups/)?(?P<group>[\w.()-]{0,89}[\w()-])"
    r"(?:/(?:providers/Microsoft\.(?:Compute/virtualMachineScaleSets|ContainerService/managedClusters)/)?"
    r"(?P<name>\w[\w.-]{0,63})(?:/(?:agentPools/)?(?P<node_pool>\w{1,63}))?)?/?",
    re.IGNORECASE,
)
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Unreadable(Exception):
    """Azure would not say what is there. The message says what to do."""

    def __init__(self, what: str, failure: Failure) -> None:
        super().__init__(f"Cannot read {what}: {explain(failure)} {remedy(failure)}")


class EmptyGroup(NotFound):
    """The resource group exists, and has nothing to adopt."""


class Target(NamedTuple):
    subscription: str
    group: str
    name: str | None
    """The name of a scale set or of an AKS cluster."""
    node_pool: str | None = None

    @property
    def ref(self) -> SetRef:
        group = group_id(self.subscription, self.group)
        if self.node_pool:
            return parse_set_id(f"{group}/{CLUSTERS}/{self.name}/agentPools/{self.node_pool}")
        return parse_set_id(f"{group}/{PROVIDER}/virtualMachineScaleSets/{self.name}")


def parse_target(text: str, default_subscription: Callable[[], str]) -> Target:
    """Read `GROUP`, `GROUP/SET`, `GROUP/CLUSTER`, `GROUP/CLUSTER/NODE_POOL`, or the id of any of them."""
    match = _TARGET.fullmatch(text.strip())
    if not match or (match["node_pool"] and "/virtualmachinescalesets/" in text.lower()):
        raise Refused(f"{text[:200]!r} names no resource group or scale set; give GROUP, GROUP/SET or an id.")
    subscription = (match["subscription"] or default_subscription()).strip()
    if not _GUID.fullmatch(subscription):
        raise Refused(f"{subscription[:80]!r} is not a subscription id; `az account list` shows yours.")
    return Target(subscription.lower(), match["group"], match["name"], match["node_pool"])


async def find_sets(azure: AzureCompute, targets: Sequence[Target | SetRef]) -> list[SetRef]:
    """Each set once, in the order given. A group gives its scale sets by name, and then its node pools."""
    refs: list[SetRef] = []
    for target in targets:
        refs += [target] if isinstance(target, SetRef) else await _sets_of(azure, target)
    return list({ref.key: ref for ref in refs}.values())


async def _sets_of(azure: AzureCompute, target: Target) -> list[SetRef]:
    if target.node_pool:
        return [target.ref]
    node_pools = await _user_node_pools(azure, target)
    if target.name:
        return [ref for ref in node_pools if ref.cluster.lower() == target.name.lower()] or [target.ref]
    found = [*await _scale_sets(azure, target), *node_pools]
    if not found:
        raise EmptyGroup(f"The {_where(target)} has no scale set or user node pool that this login can see.")
    return found


async def _user_node_pools(azure: AzureCompute, target: Target) -> list[SetRef]:
    """The user node pools of the group's clusters. A login that may not list clusters has none to name."""
    try:
        clusters = await AksReader(azure).clusters(target.subscription, target.group)
    except AzureError as error:
        if target.name or error.failure.kind in ("auth", "config"):
            return []
        raise Unreadable(_where(target), error.failure) from None
    return [ref for each in clusters for ref, pool in each.node_pools.items() if not pool.is_system]


def _where(target: Target) -> str:
    return f"resource group {target.group} in subscription {target.subscription}"


async def _scale_sets(azure: AzureCompute, target: Target) -> list[SetRef]:
    where = _where(target)
    try:
        found = await azure.scale_sets(target.subscription, target.group)
    except AzureError as error:
        if error.failure.status == 404:
            raise NotFound(f"There is no {where}.") from None
        raise Unreadable(where, error.failure) from None
    return sorted((parse_set_id(spec.id) for spec in found), key=lambda ref: ref.name.lower())


def surveyed(ref: SetRef, found: Survey | Failure) -> Survey:
    """For a command that cannot go on without the set."""
    if isinstance(found, Survey):
        return found
    if found.status == 404:
        raise NotFound(f"There is no scale set {ref.id}.")
    raise Unreadable(f"scale set {ref.name}", found)
