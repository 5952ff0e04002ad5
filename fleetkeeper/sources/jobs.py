"""Demand from Fleetkeeper's own batch jobs. Nodes report their loads themselves, through the agent."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.common.wording import counted
from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import NeedsUpkeep
from fleetkeeper.core.demand import Demand
from fleetkeeper.core.node.handshake import used_up
from fleetkeeper.core.node.node import Node
from fleetkeeper.jobs.rules import placement
from fleetkeeper.jobs.rules.advice import job_troubles
from fleetkeeper.jobs.store import troubles
from fleetkeeper.jobs.store.cache import JobCache
from fleetkeeper.jobs.store.sizes import SizeCache
from fleetkeeper.jobs.store.upkeep import upkeep


class JobsSource(NeedsUpkeep):
    def __init__(self, app: App, pool_name: str, pool: Pool) -> None:
        self._app, self._name, self._pool = app, pool_name, pool

    async def upkeep(self, nodes: Sequence[Node]) -> None:
        await upkeep(self._app, self._name, self._pool, nodes)

    async def demand(self, nodes: Sequence[Node]) -> Demand:
        app, name, pool = self._app, self._name, self._pool
        supply = await SizeCache.of(app, name).supply(app, pool)
        jobs = list((await JobCache.of(app, name).jobs(app)).values())
        demand = placement.demand(jobs, supply)
        found = await troubles.current(app, name.lower(), nodes)
        remarks = _one_for_all([trouble.text for trouble in found.values() if not trouble.sick])
        if demand.waiting and pool.mode != "manage" and any(used_up(node, pool) for node in nodes):
            remarks.append(
                "Nodes that reached max_jobs take no more tasks, and only mode manage reimages them."
            )
        sick = {vm_id: trouble.text for vm_id, trouble in found.items() if trouble.sick}
        return replace(demand, sick=sick, remarks=tuple(remarks), job_troubles=job_troubles(jobs))


def _one_for_all(remarks: Sequence[str]) -> list[str]:
    """The first node's remark, with the number of nodes that share it."""
    if len(remarks) < 2:
        return list(remarks)
    return [f"{remarks[0]} The same goes for {counted(len(remarks) - 1, 'other node[s]')}."]
