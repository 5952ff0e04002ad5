"""A shard: a run of a job's tasks, with the queue and the counts for that run.

Tasks that were never tried are a cursor, and failed ones a bitmap, so a shard stays small and a job of any
size is at most `MAX_SHARDS` rows. A task changes only together with its shard, which is why counts add up.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.jobs.rules.spec import Job
from fleetkeeper.jobs.rules.tasks import NextStep, Outcome

MAX_SHARDS = 64
"""A job and all its shards fit in one transaction."""
_MIN_TASKS_PER_SHARD = 32
_MAX_WAITING_RETRIES = 1000
"""With this many tasks waiting to be retried, a shard starts no new one."""
_MAX_NAMED_TASKS = 10


class Retry(Struct, frozen=True, array_like=True, gc=False):
    task: int
    at: float
    """The earliest time at which the task may start again."""
    regular: bool
    """Whether the task has been evicted so often that it waits for a regular node."""
    suspect: bool
    """Whether nodes have gone down under the task so often that it is kept apart from other suspects."""
    avoid: tuple[int, ...] = ()
    """The `node_mark` of each node on which the task failed."""


class Failures(Struct, frozen=True, array_like=True, gc=False):
    task: int
    times: int


class Taken(NamedTuple):
    task: int
    tried: bool
    """Whether the task has run before, and so has a row."""
    retry: Retry | None
    """None if the task starts with fresh retry budgets."""


class Shard(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    cursor: int
    """The first task that was never tried."""
    end: int
    round: int = 0
    retries: tuple[Retry, ...] = ()
    again: bytes = b""
    """Tasks that `jobs retry` requeued. Bit n stands for task `end - 1 - n`, as in `failed`."""
    failed: bytes = b""
    failing: bytes = b""
    """Tasks that have failed or taken nodes down, and have retries left."""
    worst: Failures | None = None
    """The failing task that has failed most often. Once it ends, the next task to fail takes its place."""
    running: int = 0
    running_regular: int = 0
    succeeded: int = 0
    lost_attempts: int = 0
    failed_attempts: int = 0
    takes_nodes_down: tuple[int, ...] = ()
    """The first few tasks that were failed because nodes kept going down under them."""
    ended_at: float = 0
    """When an attempt last ended."""

    @property
    def queued(self) -> int:
        return self.end - self.cursor + _bits(self.again).bit_count() + len(self.retries)

    @property
    def startable(self) -> int:
        """Queued tasks that any node may start now, which leaves out `retries`."""
        return self.queued - len(self.retries) if len(self.retries) < _MAX_WAITING_RETRIES else 0

    def has_failed(self, task: int) -> bool:
        return bool(_bits(self.failed) & self._bit(task))

    def is_failing(self, task: int) -> bool:
        return bool(_bits(self.failing) & self._bit(task))

    def failed_tasks(self) -> list[int]:
        return self._tasks_in(self.failed)

    def failing_tasks(self) -> list[int]:
        return self._tasks_in(self.failing)

    def _bit(self, task: int) -> int:
        return 1 << (self.end - 1 - task)

    def _tasks_in(self, bitmap: bytes) -> list[int]:
        digits = f"{_bits(bitmap):b}"
        return [task for task, digit in enumerate(digits, self.end - len(digits)) if digit == "1"]

    def in_round(self, round: int) -> "Shard":
        """The shard with its failed tasks queued again, if the job has been retried since it was stored."""
        if round <= self.round:
            return self
        again = _bitmap(_bits(self.again) | _bits(self.failed))
        return replace(self, round=round, again=again, failed=b"", takes_nodes_down=())

    def requeued(self, task: int) -> "Shard":
        """The shard with one failed task queued again."""
        bit = self._bit(task)
        return replace(
            self,
            again=_bitmap(_bits(self.again) | bit),
            failed=_bitmap(_bits(self.failed) & ~bit),
            takes_nodes_down=tuple(other for other in self.takes_nodes_down if other != task),
        )

    def take(self, accepts: Callable[[Retry], bool]) -> "tuple[Shard, Taken] | None":
        """Start one task. Retries go first, and among them those that wait for a regular node."""
        running = self.running + 1
        if retry := max(filter(accepts, self.retries), key=lambda retry: retry.regular, default=None):
            rest = tuple(other for other in self.retries if other is not retry)
            regular = self.running_regular + retry.regular
            shard = replace(self, retries=rest, running=running, running_regular=regular)
            return shard, Taken(retry.task, True, retry)
        if not self.startable:
            return None
        if again := _bits(self.again):
            bit = again.bit_length() - 1
            shard = replace(self, again=_bitmap(again ^ (1 << bit)), running=running)
            return shard, Taken(self.end - 1 - bit, True, None)
        return replace(self, cursor=self.cursor + 1, running=running), Taken(self.cursor, False, None)

    def after_attempt(
        self, task: int, was_regular: bool, outcome: Outcome, then: NextStep, now: float
    ) -> "Shard":
        shard = replace(
            self._with_failures(task, then.failures),
            running=self.running - 1,
            running_regular=self.running_regular - was_regular,
            lost_attempts=self.lost_attempts + (outcome == "lost"),
            failed_attempts=self.failed_attempts + (outcome == "failed"),
            ended_at=now,
        )
        if then.state == "succeeded":
            return replace(shard, succeeded=self.succeeded + 1)
        if then.state == "queued":
            retry = Retry(task, round(now + then.delay, 1), then.regular, then.suspect, then.avoid)
            return replace(shard, retries=(*self.retries, retry))
        failed = _bitmap(_bits(self.failed) | self._bit(task))
        named = (
            (*self.takes_nodes_down, task)[:_MAX_NAMED_TASKS]
            if then.takes_nodes_down
            else self.takes_nodes_down
        )
        return replace(shard, failed=failed, takes_nodes_down=named)

    def _with_failures(self, task: int, times: int) -> "Shard":
        """The shard with the task marked as failing, or with its mark removed if `times` is 0."""
        others = _bits(self.failing) & ~self._bit(task)
        worst = self.worst if self.worst and self.worst.task != task else None
        if times and (worst is None or times > worst.times):
            worst = Failures(task, times)
        return replace(self, failing=_bitmap(others | self._bit(task) if times else others), worst=worst)

    def for_finished_job(self) -> "Shard":
        """The shard as a finished job keeps it. Its waiting retries start afresh if the job is retried."""
        waiting = sum(self._bit(retry.task) for retry in self.retries)
        return replace(self, retries=(), again=_bitmap(_bits(self.again) | waiting))


def _bits(bitmap: bytes) -> int:
    return int.from_bytes(bitmap)


def _bitmap(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8)


def _shard_size(job: Job) -> int:
    return max(_MIN_TASKS_PER_SHARD, -(-job.count // MAX_SHARDS))


def shard_of(job: Job, task: int) -> int:
    return task // _shard_size(job)


def shard_count(job: Job) -> int:
    return shard_of(job, job.count - 1) + 1


def new_shards(job: Job) -> list[Shard]:
    size = _shard_size(job)
    return [Shard(cursor=start, end=min(start + size, job.count)) for start in range(0, job.count, size)]


class Counts(Struct, frozen=True):
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


class Totals(Struct, frozen=True, kw_only=True):
    tasks: Counts
    lost_attempts: int
    failed_attempts: int
    takes_nodes_down: list[int]
    finished_at: float | None
    failing: int = 0
    """How many tasks have failed and have retries left."""
    worst: Failures | None = None


def totals(job: Job, shards: Sequence[Shard]) -> Totals:
    """Cancelling changes no shard: it stops claims, and what waits is then counted as cancelled."""
    waiting, running = sum(shard.queued for shard in shards), sum(shard.running for shard in shards)
    cancelled = 0 if job.cancelled_at is None else waiting
    finished = running == 0 and waiting == cancelled
    return Totals(
        tasks=Counts(
            queued=waiting - cancelled,
            running=running,
            succeeded=sum(shard.succeeded for shard in shards),
            failed=sum(_bits(shard.failed).bit_count() for shard in shards),
            cancelled=cancelled,
        ),
        lost_attempts=sum(shard.lost_attempts for shard in shards),
        failed_attempts=sum(shard.failed_attempts for shard in shards),
        takes_nodes_down=sorted(task for shard in shards for task in shard.takes_nodes_down),
        finished_at=max(job.cancelled_at or 0, *(shard.ended_at for shard in shards)) if finished else None,
        failing=sum(_bits(shard.failing).bit_count() for shard in shards),
        worst=max(filter(None, (shard.worst for shard in shards)), key=lambda each: each.times, default=None),
    )


class JobWithShards(NamedTuple):
    job: Job
    shards: list[Shard]
