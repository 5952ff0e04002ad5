"""Azure Storage in memory, behind the app's storage protocols.

It stands above the wire, because a simulation makes millions of calls. It enforces Azure's limits, some of
which Azurite lacks, and counts every request. Latency, outages, lost replies and odd pages come from a hook.
"""

import asyncio
import copy
import functools
import heapq
import itertools
import json
import math
import re
import time
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Self

from msgspec import Struct

from fleetkeeper.control.ports import ANY, MAX_TRANSACTION, Conflict, Message, Row, StorageError, Write
from fleetkeeper.control.store import storage
from fleetkeeper.simulator.clock import DONE, later
from fleetkeeper.simulator.table_load import TableLoad

PAGE_ROWS = 1000
MAX_KEY_UNITS = 512
MAX_ROW_UNITS = 480_000
MAX_TRANSACTION_BYTES = 4 * 1024 * 1024
MAX_MESSAGE_BYTES = 64 * 1024
MAX_RECEIVE = 32
MAX_DELAY = 7 * 86400

_FRAMING_BYTES = 700
"""The headers and keys that go with each row of a transaction."""
_BAD_KEY = re.compile(r"[/\\#?\x00-\x1f\x7f-\x9f]")

Stage = Literal["before", "page", "after"]


class Call(Struct, frozen=True, gc=False):
    """`after` means that the operation took effect and its reply is on the way."""

    stage: Stage
    operation: str
    """Such as `tables.write` or `queues.send`."""
    name: str
    """The table, queue or container."""
    partition: str


Hook = Callable[[Call], Awaitable[int | None]]
"""May sleep or raise. At `page`, which precedes each page of a query, it may return that page's size."""


class _Service:
    def __init__(self, hook: Hook | None = None) -> None:
        self.hook = hook
        self.counts: Counter[str] = Counter()
        """Requests by operation, a query's pages each counted; also `rows_read` and `rows_written`."""
        self.refusals: list[str] = []
        """Requests that broke one of Azure's limits. The caller sees only a `StorageError`."""

    def through(self, hook: Hook | None) -> Self:
        """The same data and counters behind another hook, as a second process would reach them."""
        view = copy.copy(self)
        view.hook = hook
        return view

    def _before(self, operation: str, name: str, partition: str = "") -> Awaitable[Any]:
        self.counts[operation] += 1
        return self.hook(Call("before", operation, name, partition)) if self.hook else DONE

    def _after(self, operation: str, name: str, partition: str = "") -> Awaitable[Any]:
        return self.hook(Call("after", operation, name, partition)) if self.hook else DONE

    def _refuse(self, reason: str) -> StorageError:
        self.refusals.append(reason)
        return StorageError(reason)


def _units(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


@functools.lru_cache(maxsize=65536)
def _is_key(text: str) -> bool:
    return not _BAD_KEY.search(text) and _units(text) <= MAX_KEY_UNITS


class _Partition:
    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.keys: list[str] = []

    def between(self, start: str, end: str | None, limit: int) -> tuple[list[Row], str | None]:
        """Up to `limit` rows, and the key at which to go on."""
        first = bisect_left(self.keys, start)
        last = len(self.keys) if end is None else bisect_left(self.keys, end)
        stop = min(last, first + limit)
        return [self.rows[key] for key in self.keys[first:stop]], self.keys[stop] if stop < last else None

    def check(self, write: Write, alone: bool) -> None:
        row = self.rows.get(write.key)
        if write.etag == ANY:
            agrees = row is not None or write.text is not None or alone
        else:
            agrees = write.etag == (row.etag if row else None)
        if not agrees:
            raise Conflict(write.key)

    def apply(self, write: Write, etag: str) -> str:
        if write.text is None:
            if self.rows.pop(write.key, None):
                del self.keys[bisect_left(self.keys, write.key)]
            return ""
        if write.key not in self.rows:
            insort(self.keys, write.key)
        self.rows[write.key] = Row(write.key, write.text, etag)
        return etag


class MemoryTables(_Service):
    def __init__(self, hook: Hook | None = None) -> None:
        super().__init__(hook)
        self._partitions: defaultdict[tuple[str, str], _Partition] = defaultdict(_Partition)
        self._etags = map(str, itertools.count(1))
        self._load: TableLoad | None = None

    def charged_to(self, load: TableLoad) -> Self:
        """A view like that of `through`, whose requests take time, count as load and may be throttled."""
        view = copy.copy(self)
        view._load = load
        return view

    def dump(self, table: str, start: str = "", end: str | None = None) -> dict[tuple[str, str], str]:
        """The text of every row in a range of keys, by partition and key, uncounted and unhooked."""
        return {
            (partition, row.key): row.text
            for (name, partition), held in self._partitions.items()
            if name == table
            for row in held.between(start, end, len(held.keys))[0]
        }

    async def get(self, table: str, partition: str, key: str) -> Row | None:
        await self._before("tables.get", table, partition)
        self._check_keys(partition, key)
        if self._load:
            await self._load.read(table, partition, 1)
        row = self._partitions[table, partition].rows.get(key)
        self.counts["rows_read"] += row is not None
        await self._after("tables.get", table, partition)
        return row

    async def query(
        self, table: str, partition: str, start: str = "", end: str | None = None, limit: int | None = None
    ) -> list[Row]:
        await self._before("tables.query", table, partition)
        rows: list[Row] = []
        for pages in itertools.count():
            size = await self.hook(Call("page", "tables.query", table, partition)) if self.hook else None
            room = min(PAGE_ROWS if size is None else size, PAGE_ROWS if limit is None else limit - len(rows))
            page, following = self._partitions[table, partition].between(start, end, room)
            if self._load:
                await self._load.read(table, partition, len(page), further=pages > 0)
            rows += page
            if following is None or len(rows) == limit:
                break
            start = following
            self.counts["tables.query"] += 1
        self.counts["rows_read"] += len(rows)
        await self._after("tables.query", table, partition)
        return rows

    async def write(self, table: str, partition: str, writes: Sequence[Write]) -> list[str]:
        if not writes:
            return []
        await self._before("tables.write", table, partition)
        self._check_limits(partition, writes)
        if self._load:
            await self._load.write(table, partition, len(writes))
        held = self._partitions[table, partition]
        for write in writes:
            held.check(write, alone=len(writes) == 1)
        etags = [held.apply(write, next(self._etags)) for write in writes]
        self.counts["rows_written"] += len(writes)
        await self._after("tables.write", table, partition)
        return etags

    def _check_keys(self, *keys: str) -> None:
        for key in keys:
            if not _is_key(key):
                raise self._refuse(f"{key[:80]!r} cannot be a key")

    def _check_limits(self, partition: str, writes: Sequence[Write]) -> None:
        self._check_keys(partition)
        if len(writes) > MAX_TRANSACTION:
            raise self._refuse(f"a transaction holds {MAX_TRANSACTION} rows, not {len(writes)}")
        texts: dict[str, str] = {}
        units = 0
        for write in writes:
            self._check_keys(write.key)
            if write.key in texts:
                raise self._refuse("a row appears twice in a transaction")
            if write.text is None and write.etag is None:
                raise self._refuse("a delete needs an ETag")
            texts[write.key] = text = write.text or ""
            if (size := _units(text)) > MAX_ROW_UNITS:
                raise self._refuse(f"a row holds {MAX_ROW_UNITS} UTF-16 units, not {size}")
            units += size
        room = MAX_TRANSACTION_BYTES - _FRAMING_BYTES * len(writes)
        # JSON spends at most six bytes on a unit, so small transactions need no encoding.
        if units * 6 > room and len(json.dumps(list(texts.values()))) > room:
            raise self._refuse("a transaction holds 4 MiB")


class _Queue:
    def __init__(self) -> None:
        self.messages: dict[str, Message] = {}
        self.due: list[tuple[float, int, Message]] = []
        """A heap by the time of showing. An entry whose message has changed since is skipped."""
        self.changed = asyncio.Event()

    def next_visible(self) -> float | None:
        while self.due and not self.is_current(self.due[0][2]):
            heapq.heappop(self.due)
        return self.due[0][0] if self.due else None

    def is_current(self, message: Message) -> bool:
        stored = self.messages.get(message.id)
        return stored is not None and stored.receipt == message.receipt


class MemoryQueues(_Service):
    def __init__(self, now: Callable[[], float] = time.time, hook: Hook | None = None) -> None:
        super().__init__(hook)
        self._now = now
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._existing = set(storage.QUEUES)
        self._serials = itertools.count(1)

    def dump(self, queue: str) -> list[Message]:
        """Every message, hidden ones included, uncounted and unhooked."""
        return list(self._queues[queue].messages.values())

    async def wait(self, queue: str) -> None:
        """Return once a message is visible, without polling."""
        held = self._queues[queue]
        while (at := held.next_visible()) is None or at > self._now():
            held.changed.clear()
            # The floor keeps time moving when the loop's clock and `now` round differently.
            timer = None if at is None else later(max(at - self._now(), 0.001), held.changed.set)
            await held.changed.wait()
            if timer:
                timer.cancel()

    async def send(self, queue: str, text: str, delay: float = 0) -> None:
        await self._before("queues.send", queue)
        if len(text.encode()) > MAX_MESSAGE_BYTES:
            raise self._refuse(f"a message holds {MAX_MESSAGE_BYTES} bytes")
        self._show(queue, Message(str(next(self._serials)), "", text, 0, self._now()), delay)
        self._existing.add(queue)
        await self._after("queues.send", queue)

    async def receive(self, queue: str, limit: int, hide_for: float) -> list[Message]:
        await self._before("queues.receive", queue)
        held, now = self._queues[queue], self._now()
        received: list[Message] = []
        while (
            len(received) < min(limit, MAX_RECEIVE) and (at := held.next_visible()) is not None and at <= now
        ):
            message = held.due[0][2]
            received.append(self._show(queue, message, max(hide_for, 1), dequeued=True))
        await self._after("queues.receive", queue)
        return received

    async def peek(self, queue: str, limit: int) -> list[Message]:
        await self._before("queues.peek", queue)
        held, now = self._queues[queue], self._now()
        visible = sorted(entry for entry in held.due if entry[0] <= now and held.is_current(entry[2]))
        await self._after("queues.peek", queue)
        return [message._replace(receipt="") for _, _, message in visible[: min(limit, MAX_RECEIVE)]]

    async def hide(self, queue: str, message: Message, seconds: float) -> Message:
        await self._before("queues.hide", queue)
        if not self._queues[queue].is_current(message):
            raise Conflict(message.id)
        hidden = self._show(queue, message, seconds)
        await self._after("queues.hide", queue)
        return hidden

    async def delete(self, queue: str, message: Message) -> None:
        await self._before("queues.delete", queue)
        if not self._queues[queue].is_current(message):
            raise Conflict(message.id)
        del self._queues[queue].messages[message.id]
        await self._after("queues.delete", queue)

    async def length(self, queue: str, account: str | None = None) -> int:
        """Another account's queue is the one named `account/queue` here."""
        name = f"{account}/{queue}" if account else queue
        await self._before("queues.length", name)
        if name not in self._existing:
            raise StorageError(f"the queue {name} does not exist")
        length = len(self._queues[name].messages)
        await self._after("queues.length", name)
        return length

    def _show(self, queue: str, message: Message, delay: float, dequeued: bool = False) -> Message:
        """Store the message under a new receipt, to be visible after `delay`."""
        if not 0 <= delay <= MAX_DELAY:
            raise self._refuse(f"a message cannot be hidden for {delay} s")
        held, serial = self._queues[queue], next(self._serials)
        count = message.dequeue_count + dequeued
        message = Message(message.id, str(serial), message.text, count, message.inserted_at)
        held.messages[message.id] = message
        heapq.heappush(held.due, (self._now() + math.ceil(delay), serial, message))
        held.changed.set()
        return message


class MemoryBlobs(_Service):
    def __init__(self, hook: Hook | None = None) -> None:
        super().__init__(hook)
        self._containers: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

    def dump(self, container: str) -> dict[str, bytes]:
        """Every blob by name, uncounted and unhooked."""
        return dict(self._containers[container])

    async def put(self, container: str, name: str, data: bytes) -> None:
        await self._before("blobs.put", container)
        self._containers[container][name] = data
        await self._after("blobs.put", container)

    async def get(self, container: str, name: str) -> bytes | None:
        await self._before("blobs.get", container)
        data = self._containers[container].get(name)
        await self._after("blobs.get", container)
        return data

    async def delete_all(self, container: str, prefix: str) -> None:
        await self._before("blobs.delete_all", container)
        blobs = self._containers[container]
        for name in [name for name in blobs if name.startswith(prefix)]:
            del blobs[name]
        await self._after("blobs.delete_all", container)
