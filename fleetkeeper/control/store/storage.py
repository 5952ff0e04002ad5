"""The names of everything stored, and the versioned form that every row and message takes."""

import asyncio
import base64
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar, cast

import msgspec

from fleetkeeper.control.ports import MAX_TRANSACTION, Conflict, Queues, Row, StorageError, Tables, Write
from fleetkeeper.core.node.node import Node

FORMAT = 3

FLEET = "fleet"
"""What pools share: the configuration, soft quotas, rate limits and VM sizes."""
POOLS = "pools"
"""This table has a partition for each pool, so a pass stores nodes, intents and history in transactions."""
NAMES = "names"
"""This table is the index from a VM's names to its vmId."""
HEARTBEATS = "heartbeats"
JOBS = "jobs"
TOKENS = "tokens"
SOURCES = "sources"
"""What demand sources remember between passes."""

EVENTS = "events"
EVICTIONS = "evictions"
RECONCILE = "reconcile"
ACTIONS = "actions"
TRIGGER_QUEUES = (EVENTS, EVICTIONS, RECONCILE, ACTIONS)
QUEUES = (*TRIGGER_QUEUES, *(f"{queue}-poison" for queue in TRIGGER_QUEUES))

JOB_BLOBS = "jobs"

_ATTEMPTS = 25

T = TypeVar("T")
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
_UPGRADES: dict[type, dict[int, Upgrade]] = {}
"""For each stored type: its upgrades, by the format that each one reads."""


class UnreadableData(Exception):
    """A row or message is damaged, or comes from a later release."""


class LaterFormat(UnreadableData):
    """A row or message comes from a later release, so it must not be replaced."""


class _Envelope(msgspec.Struct, Generic[T], gc=False):
    v: int
    data: T


class Stored(NamedTuple, Generic[T]):
    value: T
    etag: str


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


_open_envelope = msgspec.json.Decoder(_Envelope[msgspec.Raw]).decode


def encode(value: object) -> str:
    return msgspec.json.encode(_Envelope(FORMAT, value)).decode()


def upgrades(kind: type, *, from_format: int) -> Callable[[Upgrade], Upgrade]:
    """Register how a stored `kind` gets from one format to the next.

    An old row goes through every later upgrade in turn. A type that has only gained fields needs none.
    """

    def register(upgrade: Upgrade) -> Upgrade:
        _UPGRADES.setdefault(kind, {})[from_format] = upgrade
        return upgrade

    return register


def decode(text: str | bytes, kind: type[T]) -> T:
    if kind is Node:
        return cast(T, _decode_node(text))
    return _parse(text, kind)


@lru_cache(maxsize=32_768)
def _decode_node(text: str | bytes) -> Node:
    """Most nodes' rows read the same from one pass to the next, and a `Node` never changes."""
    return _parse(text, Node)


def _parse(text: str | bytes, kind: type[T]) -> T:
    try:
        envelope = _open_envelope(text)
        if not 1 <= envelope.v <= FORMAT:
            raise LaterFormat(f"{kind.__name__} has format {envelope.v}; this release reads 1 to {FORMAT}")
        data = envelope.data if envelope.v == FORMAT else _upgraded(envelope.data, kind, envelope.v)
        value: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableData(f"not a stored {kind.__name__}: {error}") from None
    return value


def _upgraded(data: msgspec.Raw, kind: type, stored_format: int) -> msgspec.Raw:
    for from_format, upgrade in sorted(_UPGRADES.get(kind, {}).items()):
        if from_format >= stored_format:
            data = msgspec.Raw(msgspec.json.encode(upgrade(msgspec.json.decode(data))))
    return data


def opened(row: Row, kind: type[T]) -> Stored[T]:
    return Stored(decode(row.text, kind), row.etag)


def prefix(start: str) -> tuple[str, str]:
    """Return the range of keys that begin with `start`."""
    return start, start[:-1] + chr(ord(start[-1]) + 1)


async def load(tables: Tables, table: str, partition: str, key: str, kind: type[T]) -> Stored[T] | None:
    row = await tables.get(table, partition, key)
    return opened(row, kind) if row else None


async def save(tables: Tables, table: str, partition: str, key: str, value: object, etag: str | None) -> str:
    return (await tables.write(table, partition, [Write(key, encode(value), etag)]))[0]


async def load_or_blank(
    tables: Tables, table: str, partition: str, key: str, kind: type[T]
) -> Stored[T | None] | None:
    """Load a row that can be learnt again. A damaged row holds None, and its ETag lets it be replaced."""
    row = await tables.get(table, partition, key)
    return opened_or_blank(row, kind) if row else None


async def recall(tables: Tables, table: str, partition: str, key: str, kind: type[T]) -> T | None:
    """Return what a row holds, or None if the row is missing or damaged."""
    row = await tables.get(table, partition, key)
    return opened_or_blank(row, kind).value if row else None


def opened_or_blank(row: Row, kind: type[T]) -> Stored[T | None]:
    try:
        return Stored(decode(row.text, kind), row.etag)
    except LaterFormat:
        raise
    except UnreadableData:
        return Stored(None, row.etag)


def batches(items: Sequence[T], size: int = MAX_TRANSACTION) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


async def write_all(tables: Tables, table: str, partition: str, writes: Sequence[Write]) -> None:
    """Apply the writes in as many transactions as it takes, so some may land and others not."""
    for batch in batches(writes):
        await tables.write(table, partition, batch)


async def retrying(rng: random.Random, step: Callable[[int], Awaitable[T]]) -> T:
    """Repeat a read and a write by ETag until no rival gets in between. `step` gets the attempt, from 0."""
    for attempt in range(_ATTEMPTS):
        try:
            return await step(attempt)
        except Conflict:
            await asyncio.sleep(rng.uniform(0, min(0.5, 0.01 * 2**attempt)))
    raise StorageError(f"a row changed under {_ATTEMPTS} attempts to update it")


async def update(
    tables: Tables,
    rng: random.Random,
    address: tuple[str, str, str],
    kind: type[T],
    change: Callable[[T | None], T | None],
    load: Callable[..., Awaitable[Stored[Any] | None]] = load,
) -> T | None:
    """Change one row, and return what it then holds.

    `address` is table, partition and key. `change` returns None, or an equal value, to leave the row alone.
    """

    async def step(_: int) -> T | None:
        stored = await load(tables, *address, kind)
        old: T | None = stored.value if stored else None
        new = change(old)
        if new is None or new == old:
            return old
        await save(tables, *address, new, stored.etag if stored else None)
        return new

    return await retrying(rng, step)


async def update_or_replace(
    tables: Tables,
    rng: random.Random,
    address: tuple[str, str, str],
    kind: type[T],
    change: Callable[[T | None], T | None],
) -> T | None:
    """Like `update`, for a row that can be learnt again: `change` gets None for a damaged one."""
    return await update(tables, rng, address, kind, change, load_or_blank)


async def post(queues: Queues, queue: str, message: object, delay: float = 0) -> None:
    """Send a message in base64, which is what the Functions host expects."""
    await queues.send(queue, base64.b64encode(encode(message).encode()).decode(), max(0, delay))
