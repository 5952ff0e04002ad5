"""A CI worker that keeps its side of the check-in contract to the letter.

It starts closed, makes one call at a time, calls before it takes work and every `next_check_in` seconds,
and takes work only while its latest answer was yes. A failed call changes nothing. It calls itself by its
VM's name until that is refused as ambiguous, and then by its vmId, as the refusal advises. On one
of a pool's own machines, it first joins with the token from its custom data.
"""

import asyncio
import contextlib
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fleetkeeper.core.node.handshake import Answer, CheckIn
from fleetkeeper.simulator.boot_settings import own_join_token, proposed_node_token
from fleetkeeper.simulator.clock import later, now
from fleetkeeper.simulator.cloud import Vm
from fleetkeeper.simulator.cloud.wire import StopCause
from fleetkeeper.simulator.instance import NameRefused, Unreachable

if TYPE_CHECKING:
    from fleetkeeper.simulator.ci import Ci

CALL_TIMEOUT = 10.0
LONGEST_STALL = 300.0


@dataclass(eq=False)
class Job:
    name: str
    seconds: float
    cpus: float | None
    """None takes a whole node."""
    memory_gb: float
    submitted_at: float
    starts: list[float] = field(default_factory=list)
    """When each attempt began."""
    stops: list[StopCause] = field(default_factory=list)
    """What ended each attempt that did not finish."""
    vm: Vm | None = None
    """Where it runs, or ran last."""
    finished_at: float | None = None

    @property
    def attempts(self) -> int:
        return len(self.starts)

    @property
    def wait(self) -> float:
        """Until its first start, or until now."""
        return (self.starts[0] if self.starts else now()) - self.submitted_at


class Worker:
    def __init__(self, ci: "Ci", vm: Vm) -> None:
        self.vm = vm
        self.jobs: dict[Job, asyncio.TimerHandle | None] = {}
        self.answer: Answer | None = None
        self.heard_at: float | None = None
        self.freed_at = now()
        self.cut_off = False
        """While true, none of its calls gets through."""
        self.cordoned = False
        """Closed by its scheduler."""
        self._ci = ci
        self._name, self._boot_id = vm.name, f"{vm.vm_id[:8]}-{now():.3f}"
        self._unspent_token = own_join_token(vm)
        self._started = 0
        self._evicted = False
        self._mishaps: list[float | None] = []
        self._alarm = asyncio.Event()
        self._task = ci.tasks.spawn(self._run())

    @property
    def open(self) -> bool:
        told_yes = self.answer.accept_work if self.answer else False
        return (told_yes or not self._ci.checks_in) and not self._evicted and not self.cordoned

    @property
    def busy_since(self) -> float | None:
        return min((job.starts[-1] for job in self.jobs), default=None)

    def lose_next_reply(self) -> None:
        """Its next call takes effect, and it hears nothing."""
        self._mishaps.append(None)

    def stall_next_call(self, seconds: float) -> None:
        """It gives its next call up, and the call lands this much later."""
        self._mishaps.append(seconds)

    def wake(self) -> None:
        """Call now, or once the call under way has ended."""
        self._alarm.set()

    def notice(self) -> None:
        self._evicted = True
        self.wake()

    def stop(self, cause: StopCause) -> None:
        self._task.cancel()
        for timer in self.jobs.values():
            if timer:
                timer.cancel()
        self._ci.stopped(self, cause)

    def fits(self, job: Job) -> bool:
        if job.cpus is None or any(running.cpus is None for running in self.jobs):
            return not self.jobs
        size, (cpus, memory_gb) = self.vm.size, self._used()
        return cpus + job.cpus <= size.cpus and memory_gb + job.memory_gb <= size.memory_gb

    def start(self, job: Job) -> None:
        self._ci.started(self)
        job.starts.append(now())
        job.vm = self.vm
        self._started += 1
        self.jobs[job] = later(job.seconds, self.finish, job) if job.seconds < math.inf else None

    def finish(self, job: Job) -> None:
        if timer := self.jobs.pop(job):
            timer.cancel()
        job.finished_at = self.freed_at = now()
        self._ci.finished(self, job)
        self.wake()

    async def _run(self) -> None:
        while True:
            self._alarm.clear()
            pause = await self._check_in() if self._ci.checks_in else math.inf
            if self._ci.serve(self):
                await self._ci.reported()
            elif pause > 0:
                timer = later(pause, self.wake) if pause < math.inf else None
                await self._alarm.wait()
                if timer:
                    timer.cancel()

    async def _check_in(self) -> float:
        """Make one call, and return how long to wait before the next."""
        try:
            await self._join()
            self.answer = await self._send(self.report())
        except NameRefused:
            self._name = self.vm.vm_id
            return 0
        except Unreachable:
            return self._ci.retry_after
        self.heard_at = now()
        return self.answer.next_check_in

    async def _join(self) -> None:
        if self._unspent_token is None:
            return
        if self.cut_off:
            raise Unreachable
        ci, vm = self._ci, self.vm
        try:
            await ci.link.join(ci.pool, vm.vm_id, self._unspent_token, proposed_node_token(vm))
        except NameRefused as error:
            raise Unreachable(str(error)) from None
        self._unspent_token = None

    def report(self) -> CheckIn:
        shaped = bool(self.jobs) and all(job.cpus is not None for job in self.jobs)
        cpus, memory_gb = self._used() if shaped else (None, None)
        close_id = self.answer.close_id if self.answer else None
        name = next((job.name for job in self.jobs), "")
        boot_id = self._boot_id if self._ci.sends_boot_ids else None
        return CheckIn(
            len(self.jobs), close_id, self._evicted, cpus, memory_gb, self._started, name, boot_id=boot_id
        )

    def _used(self) -> tuple[float, float]:
        return sum(job.cpus or 0 for job in self.jobs), sum(job.memory_gb for job in self.jobs)

    async def _send(self, call: CheckIn) -> Answer:
        ci = self._ci
        if ci.lost_replies and ci.rng.random() < ci.lost_replies:
            self.lose_next_reply()
        elif ci.stalled_calls and ci.rng.random() < ci.stalled_calls:
            self.stall_next_call(ci.rng.uniform(CALL_TIMEOUT, LONGEST_STALL))
        if self.cut_off:
            raise Unreachable
        if not self._mishaps:
            return await ci.link.check_in(ci.pool, self._name, call)
        stall = self._mishaps.pop(0) or 0
        ci.tasks.spawn(self._land(call, stall))
        await asyncio.sleep(min(stall, CALL_TIMEOUT) or 1)
        raise Unreachable

    async def _land(self, call: CheckIn, delay: float) -> None:
        await asyncio.sleep(delay)
        with contextlib.suppress(Unreachable):
            await self._ci.link.check_in(self._ci.pool, self._name, call)
