"""Moves one intent on by one step.

    pending -> sending -> running -> ended

`sending` is stored before the call, and is a claim: only the instance that stored it may send, and only for a
bounded time. If the call gets no answer, or its sender dies, the outcome is unknown until reads settle it. A
call is sent a second time only where the driver says that it cannot land twice.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from msgspec.structs import replace

from fleetkeeper.common.durations import CLOCK_SKEW
from fleetkeeper.common.errors import NotFound
from fleetkeeper.config import Pool
from fleetkeeper.config.sets import unconfigured_set
from fleetkeeper.control.actions import polling
from fleetkeeper.control.actions.commit import commit_nodes
from fleetkeeper.control.actions.stored_intent import Act, StoredIntent
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import (
    CALL_TIMEOUT,
    AzureError,
    Conflict,
    Deferred,
    GroupWriter,
    NodeGroup,
    SourceError,
    acting,
)
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.sets import list_intents, load_set
from fleetkeeper.control.wake import wake
from fleetkeeper.core.cloud import Failure, Progress
from fleetkeeper.core.intents import ActOnVms, Intent, Launch, Outcome, adds_nodes
from fleetkeeper.core.observe import writes
from fleetkeeper.core.sets import PoolState, SetState

_ON_TIME = 2.0
"""A message that comes this little before its time is taken as on time."""
_SENDING_TIMEOUT = CALL_TIMEOUT + 5
"""How long a sender may take, from storing its claim until it gives up."""
_CLAIM_LASTS = _SENDING_TIMEOUT + 15
"""A claim lasts longer than its sender may take, to allow for clocks that differ."""
_OUTDATED = 120.0
"""An intent that could not be sent for this long is dropped, and planned again."""
_LAUNCH_OUTDATED = 30.0
"""A launch that has sent nothing is dropped sooner. After an outage, no pass has been able to call it off."""
_SKIP_RECHECK_SECONDS = 1.0
"""A launch that goes out this soon after its plan is not checked against a later pass."""
_RESEND_AFTER = 2.0
_WRITE_GRACE = 2.5
"""How far past a deadline a write's answer is waited for, because giving up leaves its outcome in doubt."""
_CONFIG_AGE_FOR_POLLS = 30.0
_OUTCOMES: dict[str, Outcome] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "canceled": "preempted",
    "unknown": "forgotten",
    "running": "unknown",
}
"""The outcome for each last state of an operation. One that ends as `running` gave no link to follow."""


async def step(app: App, message: Act, deadline: float | None = None) -> bool:
    """Move the intent on, and say whether it has ended, so that its pool needs a pass.

    `deadline` is by the event loop's clock. Reads that run past it are left to the queue.
    """
    row = await StoredIntent.load(app, message)
    if row is None:
        return False
    token = acting.set(True)
    try:
        # On a conflict, a duplicate of this message got there first, and carries on.
        with suppress(Conflict):
            await _Step(app, message.pool, row, deadline).run()
    finally:
        acting.reset(token)
    return row.intent.state == "ended"


class _Step:
    def __init__(self, app: App, pool_name: str, row: StoredIntent, deadline: float | None) -> None:
        self._app, self._pool_name, self._row, self._deadline = app, pool_name, row, deadline

    async def run(self) -> None:
        row, intent = self._row, self._row.intent
        early_by = intent.due_at - self._app.now()
        if intent.state == "ended":
            return
        if intent.state == "sending":
            # Another sender holds the claim. Once that has run out, the sender must have died.
            if early_by > 0:
                await row.post(early_by)
            else:
                await self._no_answer(None)
        elif early_by > _ON_TIME and intent.due_at > intent.created_at:
            # A message that is earlier than clocks explain is a duplicate. Drop it, or polling doubles.
            if early_by <= CLOCK_SKEW:
                await row.post(early_by)
        elif intent.state == "running":
            await self._poll()
        else:
            await self._try_to_send()

    async def _try_to_send(self) -> None:
        row, pool = self._row, await self._pool()
        entry = pool.find_set(row.intent.set_key) if pool else None
        if pool is None or entry is None or not _allows(pool, row.intent) or await self._is_outdated():
            return await row.end("dropped")
        try:
            await self._prepare_and_send(pool, self._app.group(entry))
        except Deferred as deferred:
            await self._put_off(deferred.until)
        except AzureError as error:
            await row.end("refused", error.failure)
        except SourceError as error:
            await row.end("refused", Failure("transient", "SchedulerUnavailable", str(error)))
        return None

    async def _is_outdated(self) -> bool:
        """Whether the plan is too old to act on, or a later pass has called the intent off."""
        intent = self._row.intent
        age = self._app.now() - intent.created_at
        if not isinstance(intent, Launch):
            return age > _OUTDATED
        if age > (_OUTDATED if intent.unanswered else _LAUNCH_OUTDATED):
            return True
        if age < _SKIP_RECHECK_SECONDS:
            return False
        memory = await storage.recall(self._app.tables, *rows.memory(self._pool_name), PoolState)
        return memory is not None and intent.id in memory.unwanted

    async def _prepare_and_send(self, pool: Pool, group: NodeGroup) -> None:
        row = self._row
        if not adds_nodes(row.intent) and await self._must_wait(pool, group):
            return await self._put_off(self._app.now() + polling.POLL)
        try:
            async with asyncio.timeout_at(self._deadline):
                prepared = await self._prepared(pool, group)
        except TimeoutError:
            return await row.come_back_at(self._app.now())
        if prepared is None:
            return await row.end("dropped")
        return await self._send(pool, group, prepared)

    async def _prepared(self, pool: Pool, group: NodeGroup) -> Intent | None:
        """Return the intent with its call worked out from fresh reads, or None if nothing is left to do."""
        intent = self._row.intent
        if not isinstance(intent, ActOnVms):
            return await group.prepare(intent)
        # Instance protection does not keep a VM from being started.
        spec, vms = await group.inspect(() if intent.kind == "start" else intent.nodes)
        if spec.owner:
            return None
        instances = await commit_nodes(self._app, self._pool_name, pool, intent, vms)
        return replace(intent, instances=instances, model_key=spec.model_key) if instances else None

    async def _must_wait(self, pool: Pool, group: NodeGroup) -> bool:
        """Whether another write on the set is in the way.

        Two rivals each mark themselves `sending` before they ask, so at least one of them sees the other.
        """
        app, intent = self._app, self._row.intent
        if group.ledger.traits(SetState()).writes_are_independent:
            return False
        stored = await list_intents(app, self._pool_name)
        others = [other for other in stored if other.set_key == intent.set_key and other.id != intent.id]
        if any(other.state == "sending" for other in others):
            return True
        # A pass moves an ended intent from its own row to its set's log, so the rows are read in that order.
        # A write that adds nodes skips this read: its plan has just seen the log.
        state = SetState() if adds_nodes(intent) else await load_set(app, self._pool_name, intent.set_key)
        traits = group.ledger.traits(state)
        return not writes.may_send_beside(intent.kind, [*others, *state.log], traits, pool, app.now())

    async def _send(self, pool: Pool, group: NodeGroup, prepared: Intent) -> None:
        app, row = self._app, self._row
        try:
            async with asyncio.timeout(_SENDING_TIMEOUT):
                progress = await self._claim_and_call(pool, group, prepared)
        except TimeoutError:
            return await self._no_answer(Failure("transient", "NoReply", "Azure did not answer in time."))
        except AzureError as error:
            if error.failure.is_refusal:
                return await row.end("refused", error.failure)
            return await self._no_answer(error.failure)
        row.intent = replace(row.intent, answered_at=app.now())
        if progress.sent_count is not None:
            row.intent = replace(row.intent, sent_count=progress.sent_count)
        await self._take_progress(progress, pool)
        if adds_nodes(row.intent) and row.intent.state == "running":
            # Further growth was waiting for this answer.
            await wake(app, self._pool_name)
        return None

    async def _claim_and_call(self, pool: Pool, group: NodeGroup, prepared: Intent) -> Progress:
        app, row = self._app, self._row
        unprepared, row.intent = row.intent, prepared
        sent_at = prepared.sent_at if prepared.unanswered else app.now()
        try:
            await row.save(state="sending", sent_at=sent_at, due_at=app.now() + _CLAIM_LASTS)
            must_wait, latest_pool = await asyncio.gather(self._must_wait(pool, group), self._pool())
            if must_wait or latest_pool != pool:
                raise Deferred(app.now() + 1 + app.random.random())
            write_deadline = self._deadline + _WRITE_GRACE if self._deadline else self._deadline
            async with asyncio.timeout_at(write_deadline):
                return await _call(group.writer(write_deadline), row.intent)
        except Deferred:
            # Nothing was sent, so the next try starts from fresh reads.
            row.intent = unprepared
            raise

    async def _no_answer(self, failure: Failure | None) -> None:
        """Handle a call that may or may not have landed: send it again if that is safe, or else end it."""
        row, now = self._row, self._app.now()
        intent = row.intent = replace(row.intent, answered_at=now, failure=failure)
        if isinstance(intent, Launch) and not intent.unanswered:
            group = await self._group(await self._pool(_CONFIG_AGE_FOR_POLLS))
            if group is not None and group.may_resend(intent):
                return await row.come_back_at(now + _RESEND_AFTER, state="pending", unanswered=True)
        return await row.end("unknown", failure)

    async def _poll(self) -> None:
        pool = await self._pool(_CONFIG_AGE_FOR_POLLS)
        group = await self._group(pool)
        if group is None:
            return await self._row.end("unknown")
        return await self._take_progress(await polling.poll(self._app, group, self._row.intent), pool)

    async def _take_progress(self, progress: Progress, pool: Pool | None) -> None:
        app, row, intent = self._app, self._row, self._row.intent
        url = progress.url or intent.url
        if progress.state != "running" or not url:
            was_preempted = progress.failure is not None and progress.failure.kind == "conflict"
            outcome: Outcome = "preempted" if was_preempted else _OUTCOMES[progress.state]
            return await row.end(outcome, progress.failure)
        boot_timeout = pool.boot_timeout if pool else 0
        if intent.state == "running" and app.now() >= writes.deadline(intent, boot_timeout):
            timeout = Failure("transient", "OperationTimeout", "The operation passed its deadline.")
            return await row.end("unknown", progress.failure or timeout)
        wait = await polling.pause(app, self._pool_name, pool, intent, progress)
        return await row.come_back_at(app.now() + wait, state="running", url=url, failure=None)

    async def _put_off(self, until: float) -> None:
        row = self._row
        if until - row.intent.created_at <= _OUTDATED:
            return await row.come_back_at(until, state="pending")
        # Waiting inside the intent would keep its nodes committed, and its demand from other sets.
        message = "A rate limit holds this write back."
        failure = Failure("throttled", "RateLimited", message, retry_after=until - self._app.now())
        return await row.end("refused", failure)

    async def _pool(self, max_age: float = 0) -> Pool | None:
        try:
            return (await self._app.fleet.read(max_age)).find(self._pool_name)[1]
        except NotFound:
            return None

    async def _group(self, pool: Pool | None) -> NodeGroup | None:
        """Return the driver of the intent's set. A set that is no longer configured is found by its row."""
        set_key = self._row.intent.set_key
        entry = pool.find_set(set_key) if pool else None
        if entry:
            return self._app.group(entry)
        spec = (await load_set(self._app, self._pool_name, set_key)).spec
        return self._app.group(unconfigured_set(spec.id)) if spec else None


def _allows(pool: Pool, intent: Intent) -> bool:
    if adds_nodes(intent) and intent.planned_under not in ("", pool.size_settings):
        return False
    return intent.kind in pool.permissions.writes


def _call(writer: GroupWriter, intent: Intent) -> Awaitable[Progress]:
    if isinstance(intent, ActOnVms):
        return writer.act(intent.kind, intent.instances)
    return writer.launch(intent) if isinstance(intent, Launch) else writer.trim(intent)
