"""A pool as a model sees it. The queue and the workers reach it at once and for nothing."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fleetkeeper.core.node.handshake import Answer, CheckIn
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.clock import later, now
from fleetkeeper.simulator.cloud import Cloud, ScaleSet, Vm, Watcher
from fleetkeeper.simulator.cloud.wire import StopCause
from fleetkeeper.simulator.instance import Unreachable
from fleetkeeper.simulator.worker import Job, Worker

CALLER = "model"


class _Bell(Watcher):
    """Rings when the queue changes or an eviction is announced."""

    def __init__(self) -> None:
        self.rung = asyncio.Event()
        self.noticed_at: dict[Vm, float] = {}

    async def join(self, pool: str, vm_id: str, join_token: str, proposed: str) -> None:
        raise Unreachable("A model has no agents.")

    async def check_in(self, pool: str, node: str, call: CheckIn) -> Answer:
        raise Unreachable("A model takes no check-ins.")

    async def put_demand(self, pool: str, body: dict[str, Any]) -> None:
        self.rung.set()

    def vm_noticed(self, vm: Vm) -> None:
        self.noticed_at[vm] = now()
        self.rung.set()


class View(Ci):
    def __init__(self, cloud: Cloud, pool: str, sets: list[ScaleSet], seed: int) -> None:
        self._bell = _Bell()
        super().__init__(self._bell, pool, checks_in=False, pushes=True, seed=seed)
        self.cloud, self.sets = cloud, sets
        self._free_since: dict[Worker, float] = {}
        self.requeue_delay: Callable[[Vm], float] = lambda vm: 0
        """How long the jobs of a VM that has stopped take to be back in the queue."""
        cloud.watchers.append(self._bell)

    def hire(self, vm: Vm) -> Worker | None:
        worker = super().hire(vm)
        if worker:
            self._free_since[worker] = now()
        return worker

    def finished(self, worker: Worker, job: Job) -> None:
        self._free_since[worker] = now()
        super().finished(worker, job)

    def stopped(self, worker: Worker, cause: StopCause) -> None:
        super().stopped(worker, cause)
        if delay := self.requeue_delay(worker.vm):
            for job in worker.jobs:
                self._hold_back(job, delay)

    def _hold_back(self, job: Job, seconds: float) -> None:
        shape = job.cpus, job.memory_gb
        self._queues[shape].remove(job)
        if not self._queues[shape]:
            del self._queues[shape]

        def requeue() -> None:
            self._queues.setdefault(shape, deque()).appendleft(job)
            self._queue_changed()

        later(seconds, requeue)

    def doomed_since(self) -> list[float]:
        """For each job on a VM that is under an eviction notice, when the notice came."""
        return [self._bell.noticed_at[vm] for vm in self.noticed() for _ in self.workers[vm].jobs]

    def share_news_with(self, other: "View") -> None:
        """From now on, the other view's `news` returns for this pool's too."""
        self._bell.rung = other._bell.rung

    def idle(self, seconds: float = 0, regular_seconds: float | None = None) -> list[Vm]:
        """The VMs that would take a job, and have had none for this long."""
        since = {
            True: now() - seconds,
            False: now() - (seconds if regular_seconds is None else regular_seconds),
        }
        return [
            vm
            for vm, worker in self.workers.items()
            if not worker.jobs and worker.open and self._free_since[worker] <= since[vm.scale_set.spot]
        ]

    def in_state(self, provisioning: str) -> list[Vm]:
        return [vm for scale_set in self.sets for vm in scale_set.staying if vm.provisioning == provisioning]

    def noticed(self) -> list[Vm]:
        return [vm for vm in self.workers if vm.noticed]

    def create(self, scale_set: ScaleSet, count: int) -> None:
        """Stands for creating single VMs, which no scale set's rate limit holds back."""
        self.cloud.resize(scale_set, len(scale_set.staying) + count, CALLER)

    def delete(self, vms: list[Vm]) -> None:
        for vm in vms:
            self.cloud.delete([vm], CALLER)

    async def news(self, within: float) -> None:
        """Wait for the bell, but no longer than this."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self._bell.rung.wait()
        self._bell.rung.clear()
