"""A CI system for one pool: a queue of jobs, a worker on every VM, and reports of what waits."""

import asyncio
import math
import random
from collections import deque
from collections.abc import Callable, Iterable

from fleetkeeper.simulator.clock import Tasks, later, now
from fleetkeeper.simulator.cloud import Vm
from fleetkeeper.simulator.cloud.wire import StopCause
from fleetkeeper.simulator.instance import Unreachable
from fleetkeeper.simulator.links import Link
from fleetkeeper.simulator.worker import Job, Worker

REPEAT_DEMAND = 60.0


class Ci:
    def __init__(
        self, link: Link, pool: str, *, checks_in: bool = True, pushes: bool = False, seed: int = 0
    ) -> None:
        """Give `hire` to `Guests.staff`, and end with `close`."""
        self.link, self.pool, self.checks_in, self.pushes = link, pool, checks_in, pushes
        self.rng = random.Random(f"{seed}/ci/{pool}")
        self.jobs: list[Job] = []
        self.workers: dict[Vm, Worker] = {}
        self.never_register: float = 0
        """This many of the next VMs to boot start no worker."""
        self.lost_replies = self.stalled_calls = 0.0
        """The chances that a check-in meets with either."""
        self.retry_after = 5.0
        self.sends_boot_ids = True
        self.scheduler_down = False
        self.last_freed_first = False
        """Call the worker that was freed or booted last. Otherwise the one that called in longest ago."""
        self._successors: dict[Job, Callable[[], float]] = {}
        self._queues: dict[tuple[float | None, float], deque[Job]] = {}
        self._free: dict[Worker, None] = {}
        self._called: set[Worker] = set()
        self.tasks = Tasks()
        self._busy, self._busy_offset, self._began = 0, 0.0, now()
        self._changed = asyncio.Event()
        self._sent = asyncio.Event()
        self.tasks.spawn(self._push())

    @property
    def waiting(self) -> list[Job]:
        return [job for queue in self._queues.values() for job in queue]

    @property
    def running(self) -> list[Job]:
        return [job for worker in self.workers.values() for job in worker.jobs]

    @property
    def done(self) -> list[Job]:
        return [job for job in self.jobs if job.finished_at is not None]

    @property
    def interruptions(self) -> int:
        """Attempts that were ended by anything but an eviction."""
        return sum(cause != "eviction" for job in self.jobs for cause in job.stops)

    @property
    def busy_hours(self) -> float:
        """Node-time with at least one job."""
        return (self._busy_offset + self._busy * (now() - self._began)) / 3600

    def submit(
        self, count: int = 1, seconds: float = math.inf, *, cpus: float | None = None, memory_gb: float = 0
    ) -> list[Job]:
        jobs = [self._new_job(seconds, cpus, memory_gb) for _ in range(count)]
        if jobs:
            self._queues.setdefault((cpus, memory_gb), deque()).extend(jobs)
            self._queue_changed()
        return jobs

    def sustain(
        self, count: int, seconds: Callable[[], float], *, cpus: float | None = None, memory_gb: float = 0
    ) -> None:
        """Keep this many jobs queued or running: each that finishes is followed by another."""
        for _ in range(count):
            self._successors[self.submit(1, seconds(), cpus=cpus, memory_gb=memory_gb)[0]] = seconds

    def occupy(self, vms: Iterable[Vm], seconds: float = math.inf) -> list[Job]:
        """Put a job on each VM directly, as if it had been there before the story began."""
        jobs = []
        for vm in vms:
            jobs.append(self._new_job(seconds, None, 0))
            self.workers[vm].start(jobs[-1])
            self.workers[vm].wake()
        return jobs

    def finish(self, job: Job) -> None:
        """End a running job now."""
        next(worker for worker in self.workers.values() if job in worker.jobs).finish(job)

    def follow(self, checks_in: bool, pushes: bool) -> None:
        """Take up the habits that a new configuration asks for."""
        if checks_in != self.checks_in:
            for worker in self.workers.values():
                worker.wake()
        self.checks_in, self.pushes = checks_in, pushes
        self._queue_changed()

    def hire(self, vm: Vm) -> Worker | None:
        if self.never_register > 0:
            self.never_register -= 1
            return None
        self.workers[vm] = Worker(self, vm)
        return self.workers[vm]

    async def close(self) -> None:
        await self.tasks.close()

    # What follows is for workers.

    def serve(self, worker: Worker) -> bool:
        """Give a worker that has just called in all that fits, and say whether there was anything."""
        self._called.discard(worker)
        self._free.pop(worker, None)
        took = False
        while worker.open and (job := self._next_for(worker)):
            queue = self._queues[job.cpus, job.memory_gb]
            queue.popleft()
            if not queue:
                del self._queues[job.cpus, job.memory_gb]
            worker.start(job)
            took = True
        if took:
            self._queue_changed()
        else:
            if worker.open and all(job.cpus is not None for job in worker.jobs):
                self._free[worker] = None
            self._call_workers()
        return took

    async def reported(self) -> None:
        """Return once the queue as it stands has been reported, or the attempt has failed."""
        if self.pushes:
            await self._sent.wait()

    def started(self, worker: Worker) -> None:
        self._count_busy(0 if worker.jobs else 1)

    def finished(self, worker: Worker, job: Job) -> None:
        self._count_busy(0 if worker.jobs else -1)
        if seconds := self._successors.pop(job, None):
            self.sustain(1, seconds, cpus=job.cpus, memory_gb=job.memory_gb)

    def stopped(self, worker: Worker, cause: StopCause) -> None:
        del self.workers[worker.vm]
        self._called.discard(worker)
        self._free.pop(worker, None)
        self._count_busy(-1 if worker.jobs else 0)
        for job in worker.jobs:
            job.stops.append(cause)
            self._queues.setdefault((job.cpus, job.memory_gb), deque()).appendleft(job)
        if worker.jobs:
            self._queue_changed()
        else:
            self._call_workers()

    def _new_job(self, seconds: float, cpus: float | None, memory_gb: float) -> Job:
        self.jobs.append(Job(f"job-{len(self.jobs) + 1}", seconds, cpus, memory_gb, now()))
        return self.jobs[-1]

    def _count_busy(self, change: int) -> None:
        self._busy += change
        self._busy_offset -= change * (now() - self._began)

    def _next_for(self, worker: Worker) -> Job | None:
        heads = (queue[0] for queue in self._queues.values() if worker.fits(queue[0]))
        return min(heads, key=lambda job: job.submitted_at, default=None)

    def _call_workers(self) -> None:
        """Wake one free worker for each waiting job. One that turns out to be closed passes the call on."""
        wanted = sum(map(len, self._queues.values()))
        free = list(self._free) if len(self._called) < wanted else []
        if self.last_freed_first:
            free.sort(key=lambda worker: -worker.freed_at)
        for worker in free:
            if len(self._called) < wanted and self._next_for(worker):
                del self._free[worker]
                self._called.add(worker)
                worker.wake()

    def _queue_changed(self) -> None:
        self._changed.set()
        self._call_workers()

    async def _push(self) -> None:
        timer = None
        while True:
            await self._changed.wait()
            self._changed.clear()
            sent, self._sent = self._sent, asyncio.Event()
            pause = await self._report() if self.pushes else None
            sent.set()
            if timer:
                timer.cancel()
            timer = None if pause is None else later(pause, self._changed.set)

    async def _report(self) -> float | None:
        """Send what waits, and return when to send it again."""
        waiting = [
            {"count": len(queue)} | ({} if cpus is None else {"cpus": cpus, "memory_gb": memory_gb})
            for (cpus, memory_gb), queue in self._queues.items()
        ]
        try:
            await self.link.put_demand(self.pool, {"waiting": waiting})
        except Unreachable:
            return self.retry_after
        return REPEAT_DEMAND if waiting else None
