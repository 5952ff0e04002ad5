"""The agent's one call: settle what the node reports, check it in, and fill the room that it has.

The call lists everything that the node holds, and its assignments say what it should hold. Comparing the two
repairs every lost reply, restart and late return, so no call depends on the one before it.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin.check_in import check_in
from fleetkeeper.control.checkin.tokens import Caller
from fleetkeeper.control.wake import wake
from fleetkeeper.core.demand import Load
from fleetkeeper.core.node.handshake import Answer, CheckIn, Sender
from fleetkeeper.core.resources import Resources
from fleetkeeper.jobs.rules.protocol import MAX_HELD, PROTOCOL, Assignment, Call, Reply
from fleetkeeper.jobs.rules.shards import JobWithShards
from fleetkeeper.jobs.rules.spec import Program
from fleetkeeper.jobs.rules.tasks import Cause, job_of
from fleetkeeper.jobs.store import troubles
from fleetkeeper.jobs.store.assignments import Held, NodeAssignments, NodeTransaction
from fleetkeeper.jobs.store.claim import Claim, assignments
from fleetkeeper.jobs.store.sizes import SizeCache

_MIN_POLL_INTERVAL = 1.0
_POLLS_PER_SECOND = 10
"""How often a pool's nodes together ask for work, when all have room."""
_MAX_TASKS_PER_REPLY = 48
"""A node with room for more tasks than this is asked to call again at once."""


async def heartbeat(app: App, caller: Caller, call: Call) -> Reply:
    """Tasks that began under demand `jobs` run on, and count, after the pool's demand has changed."""
    if caller.pool.demand.type == "jobs" or call.holding or call.results:
        return await _Heartbeat(app, caller, call).answer()
    return _reply(await _check_in(app, caller, call, [], {}), caller)


class _AgentCheckIn(CheckIn, frozen=True):
    """A check-in with what only the app's own records can say, and so no caller may."""

    oldest_task_started_at: float | None = None
    only_passes_notices: bool = False

    @property
    def sender(self) -> Sender:
        return "notifier" if self.only_passes_notices else "agent"

    @property
    def load(self) -> Load:
        return replace(super().load, oldest_task_started_at=self.oldest_task_started_at)


async def _check_in(
    app: App, caller: Caller, call: Call, start: Sequence[Assignment], assigned: Mapping[str, Held]
) -> Answer:
    attempts = [*call.holding, *(task.id for task in start)]
    runs_tasks = caller.pool.demand.type == "jobs"
    # Where work comes from elsewhere, an agent that cannot see it must count as busy.
    other_work = bool(call.busy) if runs_tasks else call.busy is not False
    load = _AgentCheckIn(
        running=len(attempts) + other_work,
        close_id=call.close_id,
        evicted=call.evicted,
        maintenance=call.maintenance,
        boot_id=call.boot_id,
        job=job_of(attempts[0]) if attempts else "",
        oldest_task_started_at=min((assigned[a].started_at for a in attempts if a in assigned), default=None),
        only_passes_notices=call.busy is None and not attempts and not call.leaving,
    )
    if runs_tasks and not other_work:
        load = replace(
            load,
            used_cpus=round(call.used_cpus + sum(task.cpus for task in start), 6),
            used_memory_gb=round(call.used_memory_gb + sum(task.memory_gb for task in start), 6),
            used_gpus=call.used_gpus + sum(task.gpus for task in start),
            jobs_started=call.jobs_started + len(start),
        )
    return await check_in(app, caller.pool_name, caller.vm_id, load)


def _reply(answer: Answer, caller: Caller) -> Reply:
    return Reply(
        accept_work=answer.accept_work,
        reason=answer.reason,
        close_id=answer.close_id,
        next_call=answer.next_check_in,
        runs_tasks=caller.pool.demand.type == "jobs",
        renew_token=caller.token_is_old,
        drained=answer.drained,
    )


class _Heartbeat:
    def __init__(self, app: App, caller: Caller, call: Call) -> None:
        self._app, self._caller, self._call = app, caller, call
        self._rows = NodeTransaction(app, caller.pool_name, caller.vm_id)
        self._holding = set(call.holding)

    async def answer(self) -> Reply:
        app, caller, call, rows = self._app, self._caller, self._call, self._rows
        await rows.run_to_end(self._end_attempts)
        answer = await _check_in(app, caller, call, [], (await rows.assigned()).held)
        start: list[Assignment] = []
        poll = math.inf
        if call.protocol != PROTOCOL:
            await troubles.note_other_protocol(app, caller, call.protocol)
        if answer.accept_work and self._may_take_tasks():
            start, poll = await self._assign_tasks()
        else:
            await rows.run_to_end(self._requeue_undelivered)
        held = (await rows.assigned()).held
        if start:
            # The pass that buys nodes must see these tasks on this one, now that they have left the queue.
            answer = await _check_in(app, caller, call, start, held)
        if rows.needs_pass:
            await wake(app, caller.pool_name)
        return replace(
            _reply(answer, caller),
            next_call=min(answer.next_check_in, poll),
            start=start,
            stop=await self._to_stop([attempt for attempt in call.holding if attempt not in held]),
            follow=[attempt for attempt, each in held.items() if each.followed_until > app.now()],
        )

    def _may_take_tasks(self) -> bool:
        call = self._call
        is_going_away = call.evicted or call.maintenance or call.leaving
        runs_tasks = self._caller.pool.demand.type == "jobs"
        return runs_tasks and call.protocol == PROTOCOL and not is_going_away and not call.busy

    async def _to_stop(self, unassigned: Sequence[str]) -> list[str]:
        """The attempts to stop. One whose job has no record, as after storage was lost, is left to finish."""
        jobs = dict.fromkeys(map(job_of, unassigned))
        known = {job_id for job_id in jobs if await self._rows.get(f"program|{job_id}", Program)}
        return [attempt for attempt in unassigned if job_of(attempt) in known]

    async def _assigned(self) -> NodeAssignments:
        """The node's assignments. A call that a later one has overtaken is refused."""
        node, call = await self._rows.assigned(), self._call
        is_outdated = call.session == node.session and call.sequence < node.sequence
        if is_outdated or call.session == node.former_session:
            raise StateConflict("A later call from this node has already been answered.")
        return node

    async def _record_call(self) -> None:
        """Store this call's sequence number, so that an earlier call which lands late is refused."""
        node, call, caller = await self._assigned(), self._call, self._caller
        former = node.former_session if node.session == call.session else node.session
        node = replace(node, session=call.session, sequence=call.sequence, former_session=former)
        self._rows.put(self._rows.key, replace(node, node=caller.name, set_key=caller.set_key))

    async def _end_attempts(self) -> bool:
        """End the attempts that are over. False if more are left than one transaction holds."""
        rows, before = self._rows, await self._assigned()
        for result in self._call.results:
            if not rows.has_room:
                return False
            await rows.report(result)
        for attempt, cause in await self._ended_without_result(before):
            if not rows.has_room:
                return False
            await rows.end(attempt, cause)
        if before.held and (before != await rows.assigned() or before.session != self._call.session):
            await self._record_call()
        return True

    async def _ended_without_result(self, before: NodeAssignments) -> list[tuple[str, Cause]]:
        """Attempts of cancelled jobs, and those that the agent no longer has since it restarted."""
        held, call = (await self._rows.assigned()).held, self._call
        over: dict[str, Cause] = {}
        for job_id in dict.fromkeys(map(job_of, held)):
            job = await self._rows.job(job_id)
            if job and job.cancelled_at is not None:
                over |= {attempt: "cancelled" for attempt in held if job_of(attempt) == job_id}
        if before.session != call.session:
            cause: Cause = (
                "evicted" if call.evicted else "maintenance" if call.maintenance else "agent_restarted"
            )
            over |= {attempt: cause for attempt in held if attempt not in self._holding}
        return list(over.items())

    async def _undelivered(self) -> list[str]:
        """Attempts that are assigned to the node, but that it lacks because a reply was lost."""
        return [attempt for attempt in (await self._assigned()).held if attempt not in self._holding]

    async def _requeue_undelivered(self) -> bool:
        """A closed node must not start even what an earlier, lost reply gave it."""
        for attempt in await self._undelivered():
            if not self._rows.has_room:
                return False
            await self._rows.end(attempt, "undelivered")
            await self._record_call()
        return True

    async def _assign_tasks(self) -> tuple[list[Assignment], float]:
        """The tasks to start, and how soon to ask for more."""
        app, caller, call, rows = self._app, self._caller, self._call, self._rows
        if again := await self._undelivered():
            await rows.run(self._record_call)
            return await assignments(rows, again[:_MAX_TASKS_PER_REPLY]), 0
        sizes, max_jobs = SizeCache.of(app, caller.pool_name), caller.pool.max_jobs
        offer = await sizes.offer_of(app, caller, call)
        free = offer.size.less(Resources(call.used_cpus, call.used_memory_gb, call.used_gpus))
        allowed = min(MAX_HELD - len(call.holding), max_jobs - call.jobs_started if max_jobs else MAX_HELD)
        if allowed <= 0 or free.cpus <= 0:
            return [], math.inf
        nodes = await sizes.fleet_size(app, caller.pool)
        claim = Claim(rows, offer, await sizes.supply(app, caller.pool), nodes)
        plan = await claim.plan(free, min(allowed, _MAX_TASKS_PER_REPLY))
        started = await rows.run(lambda: self._take(claim, plan)) if plan else []
        start = await assignments(rows, started)
        if sum(task.cpus for task in start) >= free.cpus:
            return start, math.inf
        cut_short = len(start) < len(plan) or len(plan) == _MAX_TASKS_PER_REPLY
        return start, 0 if start and cut_short else max(_MIN_POLL_INTERVAL, nodes / _POLLS_PER_SECOND)

    async def _take(self, claim: Claim, plan: Sequence[JobWithShards]) -> list[str]:
        if await self._undelivered():
            return []  # A duplicate of this call has already filled the room.
        await self._record_call()
        return await claim.take(plan)
