"""Reads all that there is to know about scale sets, and changes nothing.

A plain Reader on one resource group cannot see everything. Each part that cannot be read is noted as a gap,
so that "nothing found" is never mistaken for "nothing there".
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from fleetkeeper.compute.aks.bodies import Cluster, describe
from fleetkeeper.compute.aks.reader import AksReader
from fleetkeeper.compute.scale_set.settings import Grant, Policies
from fleetkeeper.compute.scale_set.terminal import TerminalCompute
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core import model_history, quota
from fleetkeeper.core.cloud import Failure, ScaleSet, Size, Usage, Vm
from fleetkeeper.core.models import record_models
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation
from fleetkeeper.core.status import ModelRange

T = TypeVar("T")
Part = Literal[
    "VMs", "VMs' protection", "VMs' disks", "autoscale settings", "standby pool", "rights", "quotas",
    "VM size", "subscription's features",
]  # fmt: skip
NOTICE_FEATURES = (
    ("Microsoft.Compute", "SendScheduledEventsPolicy"),
    ("Microsoft.Maintenance", "ScheduledEventsActivity"),
)
"""What a subscription must register before Event Grid carries its notices of eviction."""

_AT_ONCE = 8
_NO_POLICIES = Policies(
    upgrade_mode="Manual",
    automatic_os_upgrades=False,
    automatic_repairs=False,
    try_and_restore=False,
    overprovision=False,
    publishes_notices=False,
    tags={},
)
"""The policies of the scale set beneath a node pool are AKS's own business."""


@dataclass(kw_only=True)
class Survey:
    ref: SetRef
    spec: ScaleSet
    policies: Policies
    cluster: Cluster | None = None
    """The cluster of a node pool."""
    nodes: list[Node] = field(default_factory=list)
    models: ModelRange | None = None
    autoscale: str | None = None
    """The id of an enabled autoscale setting that scales this set."""
    grants: list[Grant] | None = None
    standby_pool: str | None = None
    """Its id."""
    detaching: list[str] = field(default_factory=list)
    """The names of a Flexible set's VMs whose OS disks outlive a reimage or a delete."""
    missing_features: list[tuple[str, str]] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    """One, or those of an instance mix."""
    quotas: list[Usage] = field(default_factory=list)
    """Those that the set draws on."""
    gaps: dict[Part, Failure] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        if self.cluster:
            return "AKS"
        return "Flexible" if self.spec.flexible else "Uniform"

    @property
    def size_label(self) -> str:
        """Such as `Standard_NC4as_T4_v3 (1 GPU)` or `Mix of Standard_D4s_v5, Standard_E4s_v5`."""
        names = ", ".join(
            size.name + (f" ({size.gpus} GPU{'s' * (size.gpus > 1)})" if size.gpus else "")
            for size in self.sizes
        )
        return f"Mix of {names}" if self.spec.mix else names


class Surveyor:
    def __init__(self, azure: TerminalCompute) -> None:
        self._azure, self._aks = azure, AksReader(azure)
        self._shared: dict[tuple[object, ...], asyncio.Future[Any]] = {}

    async def survey_all(self, refs: Sequence[SetRef]) -> list[Survey | Failure]:
        """A set that cannot be read does not keep the others from being surveyed."""
        turns = asyncio.Semaphore(_AT_ONCE)

        async def attempt(ref: SetRef) -> Survey | Failure:
            async with turns:
                try:
                    return await self.survey(ref)
                except AzureError as error:
                    return error.failure

        return await asyncio.gather(*map(attempt, refs))

    async def survey(self, ref: SetRef) -> Survey:
        azure = self._azure
        found = await self._first_read(ref)
        spec = found.spec

        async def optional(part: Part, reading: Awaitable[T]) -> T | None:
            try:
                return await reading
            except AzureError as error:
                found.gaps[part] = error.failure
                return None

        vms = await optional("VMs", self._aks.vms(spec) if ref.cluster else azure.vms(ref, spec.flexible))
        if vms and spec.flexible:
            vms = await optional("VMs' protection", azure.with_protection(ref, vms)) or vms
            listed = await optional("VMs' disks", azure.flexible_vms(ref))
            found.detaching = [vm.name for vm in listed or () if vm.detaches_disk and not vm.in_standby_pool]
        if vms is not None:
            found.nodes, found.models = first_sight(ref, spec, vms)
        if not ref.cluster:
            attached = self._attached(azure.autoscale_settings, ref)
            found.autoscale = await optional("autoscale settings", attached)
        if spec.flexible:
            found.standby_pool = await optional("standby pool", self._attached(azure.standby_pools, ref))
        if spec.spot or found.policies.publishes_notices:
            missing = self._once(self._missing_features, ref.subscription)
            found.missing_features = await optional("subscription's features", missing) or []
        found.grants = await optional("rights", azure.grants(ref))
        skus = await optional("VM size", self._once(azure.skus, ref.subscription, spec.region))
        by_name = {sku.size.name.lower(): sku.size for sku in skus or ()}
        found.sizes = [by_name.get(name.lower(), Size(name)) for name in spec.mix or [spec.size] if name]
        usages = await optional("quotas", self._once(azure.usages, ref.subscription, spec.region))
        drawn_on = [quota.SPOT] if spec.spot else [quota.REGIONAL, *(size.family for size in found.sizes)]
        found.quotas = [u for u in usages or () if quota.key_of(u.name) in map(quota.key_of, drawn_on)]
        return found

    async def _first_read(self, ref: SetRef) -> Survey:
        if not ref.cluster:
            spec = await self._azure.scale_set(ref)
            return Survey(ref=ref, spec=spec, policies=await self._azure.policies(ref))
        cluster = await self._aks.cluster(ref)
        spec = describe(ref, cluster.node_pool(ref), cluster)
        return Survey(ref=ref, spec=spec, policies=_NO_POLICIES, cluster=cluster)

    async def _attached(self, read: Callable[..., Awaitable[dict[str, str]]], ref: SetRef) -> str | None:
        """What is attached to a set may live in any resource group, but usually lives beside it."""
        try:
            found = await self._once(read, ref.subscription)
        except AzureError:
            found = await self._once(read, ref.subscription, ref.group)
        return found.get(ref.id.lower())

    async def _missing_features(self, subscription: str) -> list[tuple[str, str]]:
        return [each for each in NOTICE_FEATURES if not await self._azure.is_registered(subscription, *each)]

    def _once(self, read: Callable[..., Awaitable[T]], *arguments: str) -> Awaitable[T]:
        """For what many sets have in common."""
        key = (read, *arguments)
        if key not in self._shared:
            self._shared[key] = asyncio.ensure_future(read(*arguments))
        return self._shared[key]


def first_sight(ref: SetRef, spec: ScaleSet, vms: Sequence[Vm]) -> tuple[list[Node], ModelRange]:
    """The nodes, and the models in use, as the loop would have them after its first listing."""
    now = time.time()
    new = [(Node(vm=vm, set_key=ref.key, incarnation=Incarnation(now)), vm) for vm in vms]
    history, nodes = record_models(model_history.ModelHistory(), (None, spec), new, {}, now)
    return nodes, model_history.model_range(history, nodes)
