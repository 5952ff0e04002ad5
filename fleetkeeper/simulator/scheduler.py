"""A scheduler for the simulated CI, behind the product's `Scheduler` port.

It is as awkward as the real ones: it knows workers by name alone, a worker starts open on every boot, and a
call may fail before or after it has taken effect.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence

from fleetkeeper.config import Pool
from fleetkeeper.control.binding.binding import may_go_while_silent
from fleetkeeper.control.ports import SourceError
from fleetkeeper.core.demand import Demand, Work
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.resources import Resources
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.worker import Worker

_ROUND_TRIP = 0.05


class CiScheduler:
    def __init__(self, ci: Ci, pool: Pool) -> None:
        self._ci, self._pool = ci, pool

    async def demand(self, nodes: Sequence[Node]) -> Demand:
        await self._travel()
        heard = {
            n.id: worker for n in nodes if not n.gone and (worker := self._worker(n)) and not worker.cut_off
        }
        loads = {vm_id: worker.report().load for vm_id, worker in heard.items()}
        shapes = Counter(
            (job.cpus and Resources(job.cpus, job.memory_gb)) or None for job in self._ci.waiting
        )
        await self._travel()
        for worker in heard.values():
            worker.heard_at = now()
        return Demand(waiting=tuple(Work(count, needs) for needs, count in shapes.items()), loads=loads)

    async def close(self, node: Node) -> bool:
        await self._travel()
        worker = self._worker(node)
        if worker:
            worker.cordoned = True
        idle = may_go_while_silent(node, self._pool) if worker and worker.cut_off else True
        idle = idle and not (worker and worker.jobs)
        await self._travel()
        return idle

    async def reopen(self, node: Node) -> None:
        await self._travel()
        if worker := self._worker(node):
            worker.cordoned = False
            worker.wake()
        await self._travel()

    async def evict(self, node: Node) -> None:
        await self.close(node)

    async def forget(self, node: Node) -> None:
        await self._travel()

    def _worker(self, node: Node) -> Worker | None:
        """A newer VM of the same name is left alone, as the port demands."""
        for vm, worker in self._ci.workers.items():
            if vm.name == node.vm.name and abs(vm.created_at - (node.vm.created_at or vm.created_at)) < 1:
                return worker
        return None

    async def _travel(self) -> None:
        await asyncio.sleep(_ROUND_TRIP / 2)
        if self._ci.scheduler_down or self._ci.rng.random() < self._ci.lost_replies / 2:
            raise SourceError("The scheduler did not answer")
