"""The attempts that each node holds. An attempt is current exactly as long as it is assigned to its node.

Every start and end changes the node's assignments, the task and its shard in one transaction. That is the
fence: a report counts only if it takes its attempt out of the assignments, which can happen once.
"""

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Conflict
from fleetkeeper.jobs.rules import tasks
from fleetkeeper.jobs.rules.endings import without_terminal_codes
from fleetkeeper.jobs.rules.health import Health, Trouble
from fleetkeeper.jobs.rules.protocol import Result
from fleetkeeper.jobs.rules.shards import Shard, Taken, shard_of
from fleetkeeper.jobs.rules.spec import Job, Program
from fleetkeeper.jobs.rules.tasks import Attempt, AttemptId, Cause, Task
from fleetkeeper.jobs.store.rows import NODE, TROUBLE, Transaction, shard_key, task_key


class Held(Struct, frozen=True, array_like=True, gc=False):
    started_at: float
    regular: bool
    suspect: bool
    followed_until: float = 0
    """Until when someone wants to watch the attempt's output."""


class NodeAssignments(Struct, frozen=True, kw_only=True, omit_defaults=True):
    node: str = ""
    set_key: str = ""
    session: str = ""
    sequence: int = 0
    former_session: str = ""
    held: dict[str, Held] = {}
    """The attempts that the node holds, by id."""
    health: Health = Health()


class NodeTransaction(Transaction):
    """A transaction on one node's attempts."""

    def __init__(self, app: App, pool: str, vm_id: str) -> None:
        super().__init__(app, pool.lower())
        self.vm_id = vm_id
        self.key = NODE + vm_id
        self.needs_pass = False
        """True once a task has been requeued, a job may have finished, or a node was found sick."""
        self.shards_read: dict[tuple[str, int], None] = {}

    async def assigned(self) -> NodeAssignments:
        return await self.get(self.key, NodeAssignments) or NodeAssignments()

    async def job(self, job_id: str) -> Job | None:
        known = (await self.cache.jobs(self.app)).get(job_id)
        return known.job if known else await self.get(f"open|{job_id}", Job)

    async def shard(self, job: Job, number: int) -> Shard | None:
        shard = await self.get(shard_key(job.id, number), Shard)
        if shard:
            shard = shard.in_round(job.round)
            self.cache.saw_shard(job.id, number, shard)
            self.shards_read[job.id, number] = None
        return shard

    async def program(self, job_id: str) -> Program | None:
        program = self.cache.programs.get(job_id) or await self.get(f"program|{job_id}", Program)
        if program:
            self.cache.programs[job_id] = program
        return program

    def put_shard(self, job: Job, number: int, shard: Shard) -> None:
        """The cache sees the shard before the commit, so that other nodes' calls choose other tasks."""
        self.put(shard_key(job.id, number), shard)
        self.cache.saw_shard(job.id, number, shard)

    async def start(self, job: Job, taken: Taken) -> str:
        """Assign a task that was taken from its shard, and return the attempt's id."""
        key, retry, node = task_key(job.id, taken.task), taken.retry, await self.assigned()
        task = (await self.get(key, Task) if taken.tried else None) or Task()
        if retry is None:
            task = Task(attempts=task.attempts)
        attempt_id = AttemptId(job.id, taken.task, task.next_number)
        held = Held(round(self.app.now(), 3), bool(retry and retry.regular), bool(retry and retry.suspect))
        self.put(key, task.with_attempt(self._running(attempt_id, held, node)))
        self.put(self.key, replace(node, held={**node.held, str(attempt_id): held}))
        return str(attempt_id)

    async def end(self, text: str, cause: Cause, result: Result | None = None) -> None:
        """End an attempt that the node holds."""
        attempt_id, node, now = AttemptId.parse(text), await self.assigned(), self.app.now()
        held, key = node.held[text], task_key(attempt_id.job, attempt_id.task)
        attempt = self._running(attempt_id, held, node)
        if attempt_id.number == 1:
            self.assume(key, Task(attempts=(attempt,)), ANY)
        job = await self.job(attempt_id.job)
        shard = await self.shard(job, shard_of(job, attempt_id.task)) if job else None
        if job is None or shard is None:
            raise Conflict(
                "the job has finished, so the node's assignments have changed since they were read"
            )
        attempt = _reported(replace(attempt, ended_at=now, cause=cause), result)
        task, then = tasks.end(await self.get(key, Task) or Task(), attempt, job.policy)
        shard = shard.after_attempt(attempt_id.task, held.regular, attempt.outcome, then, now)
        self.put(key, task)
        self.put_shard(job, shard_of(job, attempt_id.task), shard)
        health = node.health.after(attempt, now)
        rest = {other: each for other, each in node.held.items() if other != text}
        await self._put_health(self.vm_id, replace(node, held=rest), health, attempt)
        if attempt.outcome == "succeeded":
            await self._strike_nodes_that_failed(task, health)
        self.needs_pass |= then.state == "queued" or await self._job_has_finished(job, shard)

    async def report(self, result: Result) -> None:
        """Count a current attempt's result. Record a superseded one's, and ignore a repeat."""
        if result.id in (await self.assigned()).held:
            await self.end(result.id, result.ending, result)
            return
        attempt_id = AttemptId.parse(result.id)
        key = task_key(attempt_id.job, attempt_id.task)
        task = await self.get(key, Task) or Task()
        attempt = task.find(attempt_id.number)
        if attempt is None or attempt.vm_id != self.vm_id:
            return
        was_given_up = attempt.cause is not None and attempt.reported is None
        if was_given_up:
            self.put(key, task.with_attempt(_reported(replace(attempt, late=True), result)))

    async def _job_has_finished(self, job: Job, shard: Shard) -> bool:
        if shard.running or shard.queued:
            return False
        known = (await self.cache.jobs(self.app)).get(job.id)
        return known is not None and not any(each.running or each.queued for each in known.shards)

    async def _strike_nodes_that_failed(self, task: Task, witness: Health) -> None:
        """The task has succeeded here, which counts against the nodes on which it failed."""
        failures = {a.vm_id: a for a in task.attempts if a.outcome == "failed" and a.vm_id != self.vm_id}
        for vm_id, failure in failures.items():
            if self.has_room and (other := await self.get(NODE + vm_id, NodeAssignments)):
                await self._put_health(
                    vm_id, other, other.health.after_success_elsewhere(failure, witness), failure
                )

    async def _put_health(self, vm_id: str, node: NodeAssignments, health: Health, failure: Attempt) -> None:
        self.put(NODE + vm_id, replace(node, health=health))
        if health.sick and not node.health.sick:
            last_words = without_terminal_codes(failure.output).strip().rpartition("\n")[2][-200:]
            text = f"{node.node} is sick: it failed {health.failures} tasks in a row that others can run."
            text += f" One said: {last_words}" if last_words else ""
            await self.get(TROUBLE + vm_id, Trouble)
            self.put(TROUBLE + vm_id, Trouble(health.failing_since, text, sick=True))
            self.needs_pass = True

    def _running(self, attempt_id: AttemptId, held: Held, node: NodeAssignments) -> Attempt:
        return Attempt(number=attempt_id.number, node=node.node, vm_id=self.vm_id, started_at=held.started_at)


def _reported(attempt: Attempt, result: Result | None) -> Attempt:
    if result is None:
        return attempt
    return replace(
        attempt,
        reported=result.ending,
        exit_code=result.exit_code,
        output=result.output,
        log_parts=result.log_parts,
        log_bytes=result.log_bytes,
        outputs=result.outputs,
    )
