"""A node pool behind the `NodeGroup` port."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from fleetkeeper.compute.aks.bodies import describe
from fleetkeeper.compute.aks.ledger import NodePoolLedger
from fleetkeeper.compute.aks.reader import AksReader, cluster_key
from fleetkeeper.compute.counted import last_look
from fleetkeeper.config import SetConfig
from fleetkeeper.control.ports import GroupView, GroupWriter, ReadRequest
from fleetkeeper.core.cloud import Progress, ScaleSet
from fleetkeeper.core.intents import Launch, Trim


class NodePoolGroup:
    def __init__(self, aks: AksReader, entry: SetConfig) -> None:
        self._aks, self._ref = aks, entry.ref
        self.ledger = NodePoolLedger(entry)
        self._prepared_with: dict[str, Any] = {}
        """The node pool's properties as `prepare` last read them. The write has to send them all back."""

    @property
    def survey_key(self) -> str:
        return cluster_key(self._ref)

    async def survey(self) -> Mapping[str, ScaleSet]:
        cluster = await self._aks.cluster(self._ref)
        return {ref.key: describe(ref, pool, cluster) for ref, pool in cluster.node_pools.items()}

    async def read(self, request: ReadRequest) -> GroupView:
        async with asyncio.timeout(request.timeout):
            spec = request.surveyed
            if spec is None:
                cluster = await self._aks.cluster(self._ref)
                spec = describe(self._ref, cluster.node_pool(self._ref), cluster)
            return GroupView(spec, await self._aks.vms(spec))

    async def inspect(self, vm_ids: Collection[str]) -> GroupView:
        return await self.read(ReadRequest())

    async def prepare(self, write: Launch | Trim) -> Launch | Trim | None:
        return await last_look.prepare(write, self._read_for_a_write, self._aks.vms)

    async def _read_for_a_write(self) -> ScaleSet:
        cluster = await self._aks.cluster(self._ref)
        pool, self._prepared_with = await self._aks.node_pool(self._ref)
        return describe(self._ref, pool, cluster)

    def may_resend(self, launch: Launch) -> bool:
        return last_look.may_resend(launch)

    async def poll(self, url: str) -> Progress:
        return await self._aks.compute.operation(self._ref.subscription, url, "poll_node_pool")

    def writer(self, deadline: float | None = None) -> GroupWriter:
        # AKS's SDK takes a third of a second to load, which no other start of the app should pay.
        from fleetkeeper.compute.aks.writer import NodePoolWriter

        return NodePoolWriter(self._aks.compute.arm, self._ref, self._prepared_with)
