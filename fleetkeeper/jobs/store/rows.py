"""Where jobs are stored, and the transaction in which they change.

A pool's jobs share one partition, so a task, its shard and the node that runs it change together:

    draft|JOB       a job whose parameters or workdir are still arriving
    open|JOB        an unfinished job, followed by its shards as open|JOB|NN
    done|JOB        a finished job with its totals; its shards are in rest|JOB
    purge|JOB       a job that is being deleted
    program|JOB     what its tasks run
    task|JOB|INDEX  a task that has been tried
    key|HASH        an idempotency key
    seat|VMID       the attempts that a node holds
    trouble|VMID    what is wrong with a node
    change|TIME|ID  the log of changes to rows under open|
    summary         what the last pass saw of the pool
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from fleetkeeper.common.errors import NotFound
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import MAX_TRANSACTION, Row, Write
from fleetkeeper.control.store import storage
from fleetkeeper.jobs.rules.ids import JOB_ID
from fleetkeeper.jobs.rules.shards import Shard, Totals
from fleetkeeper.jobs.rules.spec import Job
from fleetkeeper.jobs.store import changes
from fleetkeeper.jobs.store.cache import JobCache

POOL_INDEX = "-pools"
"""A partition naming each pool that has had jobs, so that they are found after the pool is removed."""
NODE = "seat|"
TROUBLE = "trouble|"

_ROWS_FOR_ONE_TASK = 5
"""One task may change its own row, its shard, its node, that node's trouble, and the log of changes."""
_MAX_REPLACED_BYTES = 800_000
"""Escaping can triple the bytes of the rows that a transaction replaces, and a transaction holds 4 MiB."""

T = TypeVar("T")


class Draft(Struct, frozen=True):
    job: Job
    pages: list[int] = []
    """The pages of parameters that have arrived."""
    parts: list[int] = []
    """The parts of the workdir that have arrived."""


class Done(Struct, frozen=True):
    job: Job
    totals: Totals


class Resting(Struct, frozen=True):
    """The shards of a finished job."""

    shards: list[Shard]


class Keyed(Struct, frozen=True):
    """The job that was submitted under an idempotency key."""

    job: str
    digest: str
    """A hash of the submission."""


def new_job_id(app: App, pool: str) -> str:
    """An id names its pool's partition, and sorts the newest job first."""
    return f"{pool.lower()}-{0xFFFFFFFF - int(app.now()):08x}{app.new_id()[:8]}"


def locate(job_id: str) -> tuple[str, str]:
    """The partition, and the id as stored."""
    match = JOB_ID.fullmatch(job_id.strip().lower())
    if not match:
        raise no_such_job(job_id)
    return match[1], match[0]


def no_such_job(job_id: str) -> NotFound:
    return NotFound(f"There is no job {job_id[:90]!r}. Finished jobs are purged after the pool's retention.")


def shard_key(job_id: str, number: int) -> str:
    return f"open|{job_id}|{number:02}"


def task_key(job_id: str, index: int) -> str:
    return f"task|{job_id}|{index:07}"


async def pools_with_jobs(app: App) -> list[str]:
    return [row.key for row in await app.tables.query(storage.JOBS, POOL_INDEX)]


async def pages(
    app: App, partition: str, prefix: str, size: int = MAX_TRANSACTION
) -> AsyncIterator[list[Row]]:
    """The rows under a prefix, `size` at a time. By default that is as many as a transaction holds."""
    start, end = storage.prefix(prefix)
    while page := await app.tables.query(storage.JOBS, partition, start, end, size):
        yield page
        if len(page) < size:
            return
        start = page[-1].key + "!"


class _Known(NamedTuple):
    value: Any
    etag: str | None
    size: int = 0


class Transaction:
    """Reads each row once, collects changes, and writes them all or none, fenced by what it read."""

    def __init__(self, app: App, partition: str) -> None:
        self.app, self.partition = app, partition
        self.cache = JobCache.of(app, partition)
        self._known: dict[str, _Known] = {}
        self._changed: dict[str, Any] = {}
        self._replaced_bytes = 0

    @property
    def has_room(self) -> bool:
        return (
            len(self._changed) + _ROWS_FOR_ONE_TASK <= MAX_TRANSACTION
            and self._replaced_bytes < _MAX_REPLACED_BYTES
        )

    async def get(self, key: str, kind: type[T]) -> T | None:
        if key not in self._known and key not in self._changed:
            row = await self.app.tables.get(storage.JOBS, self.partition, key)
            self._known[key] = (
                _Known(*storage.opened(row, kind), len(row.text.encode())) if row else _Known(None, None)
            )
        value: T | None = self._changed[key] if key in self._changed else self._known[key].value
        return value

    async def read_all(self, prefix: str, kind: type[T]) -> None:
        """Fetch in one query the rows that `get` will be asked for."""
        for row in await self.app.tables.query(storage.JOBS, self.partition, *storage.prefix(prefix)):
            self.assume(row.key, *storage.opened(row, kind))

    def assume(self, key: str, value: object, etag: str) -> None:
        """Take a row's content as known, which saves reading it."""
        self._known.setdefault(key, _Known(value, etag))

    def put(self, key: str, value: object) -> None:
        """Change a row at the commit. A row that was not read is created, and None deletes one that was."""
        known = self._known.get(key)
        if known and known.value == value:
            self._changed.pop(key, None)
        else:
            self._replaced_bytes += known.size if known and key not in self._changed else 0
            self._changed[key] = value

    async def run(self, step: Callable[[], Awaitable[T]]) -> T:
        """Run `step` and write its changes. After a conflict, run it again on fresh reads."""
        return await storage.retrying(self.app.random, lambda _: self._try(step))

    async def run_to_end(self, step: Callable[[], Awaitable[bool]]) -> None:
        """Repeat `step` in new transactions for as long as it returns False, meaning that one was full."""
        while not await self.run(step):
            pass

    async def _try(self, step: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await step()
            await self._commit()
        except BaseException:
            self.cache.mark_stale(key for key in self._changed if key.startswith("open|"))
            self._known = {}
            raise
        finally:
            self._changed, self._replaced_bytes = {}, 0
        return result

    async def _commit(self) -> None:
        changed = self._changed
        if not changed:
            return
        writes = [
            Write(key, None if value is None else storage.encode(value), self._etag(key))
            for key, value in changed.items()
        ]
        logged = [write.key for write in writes if self._is_logged(write)]
        entry = [changes.entry(self.app, logged)] if logged else []
        etags = await self.app.tables.write(storage.JOBS, self.partition, writes + entry)
        for write, etag in zip(writes, etags, strict=False):
            self._known[write.key] = _Known(
                changed[write.key], etag or None, len((write.text or "").encode())
            )

    def _is_logged(self, write: Write) -> bool:
        """Shards are created and deleted only together with their job's row, whose entry stands for them."""
        is_shard, is_update = write.key.count("|") == 2, write.etag is not None and write.text is not None
        return write.key.startswith("open|") and (not is_shard or (is_update and self.cache.logs_shards))

    def _etag(self, key: str) -> str | None:
        return self._known[key].etag if key in self._known else None
