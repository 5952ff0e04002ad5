"""The node agent in virtual time. It speaks the real one's protocol, and its tasks are timers."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from fleetkeeper.agent.loop import PROTOCOL
from fleetkeeper.common.errors import Refused, Unauthorized
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.jobs.rules.protocol import MAX_RESULTS, Assignment, Call, Reply, Result
from fleetkeeper.jobs.rules.tasks import AttemptId, Ending
from fleetkeeper.jobs.store.heartbeat import heartbeat
from fleetkeeper.simulator.batch.work import Run
from fleetkeeper.simulator.boot_settings import own_join_token, proposed_node_token
from fleetkeeper.simulator.clock import later, now
from fleetkeeper.simulator.cloud import Vm
from fleetkeeper.simulator.cloud.wire import StopCause
from fleetkeeper.simulator.instance import Unreachable

if TYPE_CHECKING:
    from fleetkeeper.simulator.batch.pool import Batch

CALL_TIMEOUT = 20.0
LONGEST_STALL = 300.0
_GATHER = 0.02
_LONGEST_RETRY = 5.0
_SIGTERM = -15
_SICK_SECONDS = 0.5

T = TypeVar("T")


class Agent:
    def __init__(self, batch: "Batch", vm: Vm) -> None:
        self.vm = vm
        self.running: dict[str, tuple[Run, asyncio.TimerHandle | None]] = {}
        self.results: dict[str, Result] = {}
        """Those that the app has not acknowledged."""
        self.heard_at: float | None = None
        self.cut_off = False
        """While true, none of its calls gets through."""
        self.sick = False
        """While true, every task that it starts fails at once, as on a full disk."""
        self._batch = batch
        self._token = ""
        self._started = self._sequence = 0
        self._session = batch.new_session()
        self._boot_id = f"boot-{self._session}"
        """It outlasts a crash of the agent. Each boot of the VM gets a new `Agent`."""
        self._reply: Reply | None = None
        self._evicted = False
        self._mishaps: list[float | None] = []
        self._news = asyncio.Event()
        self._task = batch.tasks.spawn(self._beat())

    @property
    def open(self) -> bool:
        return self._reply is not None and self._reply.accept_work and not self._evicted

    @property
    def busy_since(self) -> float | None:
        return min((run.started_at for run, _ in self.running.values()), default=None)

    def lose_next_reply(self) -> None:
        """Its next call takes effect, and it hears nothing."""
        self._mishaps.append(None)

    def stall_next_call(self, seconds: float) -> None:
        """It gives its next call up, and the call lands this much later."""
        self._mishaps.append(seconds)

    def finish(self, run: Run) -> None:
        """Let a running task succeed now."""
        self._end(str(run.attempt), "exited", 0)

    def notice(self) -> None:
        self._evicted = True
        for attempt in list(self.running):
            self._end(attempt, "evicted", _SIGTERM)
        self._news.set()

    def crash(self, for_seconds: float = math.inf) -> None:
        """The agent and its tasks die, while the VM reads as running. What is on its disk lasts."""
        self._task.cancel()
        self._reply = None
        for attempt in list(self.running):
            self._end(attempt, "agent_restarted", None)
        self._session = self._batch.new_session()
        self._task = self._batch.tasks.spawn(self._beat(for_seconds))

    def stop(self, cause: StopCause) -> None:
        self._task.cancel()
        for attempt in list(self.running):
            self._halt(attempt, cause)
        self._batch.stopped(self, cause)

    def _start(self, assignment: Assignment) -> None:
        attempt = AttemptId.parse(assignment.id)
        work = self._batch.workloads[assignment.command[-1]]
        seconds, limit = work.seconds[attempt.task], assignment.timeout or math.inf
        ending = ("exited", work.exit_code(attempt)) if seconds <= limit else ("timeout", _SIGTERM)
        seconds, ending = (_SICK_SECONDS, ("exited", 1)) if self.sick else (min(seconds, limit), ending)
        run = Run(
            attempt,
            self.vm,
            self.vm.vm_id,
            assignment.cpus,
            assignment.memory_gb,
            now(),
            gpus=assignment.gpus,
        )
        timer = later(seconds, self._end, assignment.id, *ending) if seconds < math.inf else None
        self.running[assignment.id] = run, timer
        self._started += 1
        self._batch.started(self, run)

    def _halt(self, attempt: str, ending: str) -> Run:
        run, timer = self.running.pop(attempt)
        if timer:
            timer.cancel()
        run.ended_at, run.ending = now(), ending
        return run

    def _end(self, attempt: str, ending: Ending, exit_code: int | None) -> None:
        self._halt(attempt, ending).exit_code = exit_code
        self.results[attempt] = Result(attempt, ending, exit_code)
        self._news.set()

    async def _beat(self, after: float = 0) -> None:
        if after == math.inf:
            return
        await asyncio.sleep(after)
        retry = 0.0
        while True:
            self._news.clear()
            try:
                wait, retry = await self._call(), 0
            except (Unreachable, Refused) as error:
                self._token = "" if isinstance(error, Unauthorized) else self._token
                retry = min(_LONGEST_RETRY, retry * 2 or 0.5)
                wait = retry * self._batch.rng.uniform(0.5, 1)
            timer = later(wait, self._news.set)
            await self._news.wait()
            timer.cancel()
            await asyncio.sleep(_GATHER)

    async def _call(self) -> float:
        """One heartbeat. Returns the seconds until the next."""
        token = self._token = self._token or await self._join()
        call, pool, vm_id = self._compose(), self._batch.pool, self.vm.vm_id

        async def answer(app: App) -> Reply:
            return await heartbeat(app, await tokens.authenticate(app, pool, vm_id, token), call)

        reply = self._reply = await self._send("agent_heartbeat", answer)
        self.heard_at = now()
        for result in call.results:
            del self.results[result.id]
        for attempt in reply.stop:
            if attempt in self.running:
                self._end(attempt, "stopped", _SIGTERM)
        for assignment in reply.start:
            if not (self._evicted or assignment.id in self.running or assignment.id in self.results):
                self._start(assignment)
        if reply.renew_token:
            self._token = await self._trade(token)
        return 0 if self.results else reply.next_call

    def _compose(self) -> Call:
        self._sequence += 1
        runs = [run for run, _ in self.running.values()]
        return Call(
            session=self._session,
            sequence=self._sequence,
            boot_id=self._boot_id,
            holding=[*self.running, *islice(self.results, MAX_RESULTS, None)],
            results=list(islice(self.results.values(), MAX_RESULTS)),
            used_cpus=sum(run.cpus for run in runs),
            used_memory_gb=sum(run.memory_gb for run in runs),
            used_gpus=sum(run.gpus for run in runs),
            protocol=PROTOCOL,
            jobs_started=self._started,
            cpus=self.vm.size.cpus,
            close_id=self._reply.close_id if self._reply else None,
            evicted=self._evicted,
        )

    async def _join(self) -> str:
        if own_token := own_join_token(self.vm):
            return await self._trade(own_token, proposed_node_token(self.vm))
        return await self._trade(await self._batch.join_token())

    async def _trade(self, credential: str, proposed: str | None = None) -> str:
        pool, vm_id = self._batch.pool, self.vm.vm_id
        return await self._send("agent_join", lambda app: tokens.join(app, pool, vm_id, credential, proposed))

    async def _send(self, function: str, use_case: Callable[[App], Awaitable[T]]) -> T:
        batch = self._batch
        if batch.lost_replies and batch.rng.random() < batch.lost_replies:
            self.lose_next_reply()
        elif batch.stalled_calls and batch.rng.random() < batch.stalled_calls:
            self.stall_next_call(batch.rng.uniform(CALL_TIMEOUT, LONGEST_STALL))
        if self.cut_off:
            raise Unreachable
        if not self._mishaps:
            return await batch.host.invoke(function, use_case)
        stall = self._mishaps.pop(0) or 0

        async def land() -> None:
            await asyncio.sleep(stall)
            with contextlib.suppress(Unreachable, Refused):
                await batch.host.invoke(function, use_case)

        batch.tasks.spawn(land())
        await asyncio.sleep(min(stall, CALL_TIMEOUT) or 1)
        raise Unreachable
