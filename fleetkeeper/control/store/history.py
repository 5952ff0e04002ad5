"""The record of decisions. Its rows are in the pool's partition, so each is stored with what it decided."""

import asyncio
import logging
from collections.abc import Sequence

import msgspec

from fleetkeeper.common.durations import format_time
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, MAX_TRANSACTION, Row, Write
from fleetkeeper.control.store import rows, storage
from fleetkeeper.core.status import Decision

WHOLE_FLEET = "*"
"""This stands for a pool's name in decisions that concern no one pool. No pool can be called this."""
AUDIT = "*audit"
"""The partition that holds a copy of every entry that a caller caused."""
_END_OF_TIME = 10**14
_STORED_WITHIN = 60.0
"""A decision is stored within this many seconds of being made. Its row's key has the time of storing."""

log = logging.getLogger("fleetkeeper")


class Entry(msgspec.Struct, frozen=True):
    decisions: tuple[Decision, ...]


def log_line(event: str, **fields: object) -> None:
    if log.isEnabledFor(logging.INFO):
        log.info("%s", msgspec.json.encode({"event": event, **fields}).decode())


def key_at(prefix: str, moment: float) -> str:
    """Keys count down, so that the newest rows are read first."""
    return f"{prefix}{_END_OF_TIME - int(moment * 1000):014d}"


def _key(moment: float) -> str:
    return key_at(rows.HISTORY, moment)


def writes(app: App, decisions: Sequence[Decision], sequence: int = 0) -> list[Write]:
    """Return the write that stores these decisions, if there are any, for the caller's transaction.

    `sequence` orders the rows that one caller stores within a millisecond.
    """
    if not decisions:
        return []
    key = f"{_key(app.now())}|{9999 - sequence:04d}{app.new_id()}"
    return [Write(key, storage.encode(Entry(tuple(decisions))), None)]


async def announce(app: App, decisions: Sequence[Decision]) -> None:
    """Log and publish decisions that have been stored."""
    for decision in decisions:
        log_line("decision", **msgspec.structs.asdict(decision))
    if decisions:
        await app.telemetry.decided(decisions)


async def record(app: App, pool: str, decisions: Sequence[Decision]) -> None:
    if decisions:
        await app.tables.write(*rows.of_pool(pool), writes(app, decisions))
        await announce(app, decisions)


async def record_audit(app: App, decision: Decision) -> str:
    """Add an entry to the audit trail, and return its row's key."""
    [write] = writes(app, [decision])
    await app.tables.write(storage.POOLS, AUDIT, [write])
    return write.key


async def replace_audit(app: App, key: str, decision: Decision | None) -> None:
    """Replace an entry of the audit trail, or with None remove it."""
    text = storage.encode(Entry((decision,))) if decision else None
    await app.tables.write(storage.POOLS, AUDIT, [Write(key, text, ANY)])


async def read(app: App, pool: str, limit: int) -> list[Decision]:
    """Return the pool's latest decisions, newest first."""
    found = await app.tables.query(*rows.of_pool(pool), *storage.prefix(rows.HISTORY), limit)
    return _newest_first(pool, found)[:limit]


async def between(app: App, pool: str, start: float, end: float, limit: int) -> list[Decision]:
    """Return the latest decisions that were made from `start` to `end`, newest first."""
    first, last = format_time(start), format_time(end)
    stored_by_end = _key(int(end) + 0.999)
    late, in_time = await asyncio.gather(
        app.tables.query(*rows.of_pool(pool), _key(end + _STORED_WITHIN), stored_by_end),
        app.tables.query(*rows.of_pool(pool), stored_by_end, _key(int(start) - 0.001), limit),
    )
    return [each for each in _newest_first(pool, [*late, *in_time]) if first <= each.at <= last][:limit]


async def read_audit(app: App, start: str | None, limit: int) -> tuple[list[Decision], str | None]:
    """Return a page of the audit trail, newest first, and the `start` of the next page if there is one."""
    found = await app.tables.query(storage.POOLS, AUDIT, rows.HISTORY + (start or ""), limit=limit + 1)
    entries = [decision for row in found[:limit] for decision in storage.decode(row.text, Entry).decisions]
    next_start = found[limit].key.removeprefix(rows.HISTORY) if len(found) > limit else None
    return entries, next_start


async def since(app: App, pool: str, moment: float) -> list[Decision]:
    """Return every decision stored from `moment` on, newest first."""
    found = await app.tables.query(*rows.of_pool(pool), rows.HISTORY, _key(moment - 0.001))
    return _newest_first(pool, found)


def _newest_first(pool: str, found: list[Row]) -> list[Decision]:
    """A damaged row is logged, and hides none of the others."""
    decisions: list[Decision] = []
    for row in found:
        if entry := storage.opened_or_blank(row, Entry).value:
            decisions += reversed(entry.decisions)
        else:
            log_line("damaged_row", pool=pool, row=row.key)
    return decisions


async def forget_before(app: App, pool: str, moment: float) -> None:
    await forget_from_key(app, pool, rows.HISTORY, _key(moment))


async def forget_from_key(app: App, pool: str, prefix: str, key: str) -> None:
    """Delete the row with this key, and all older rows with this prefix."""
    _, end = storage.prefix(prefix)
    while old := await app.tables.query(*rows.of_pool(pool), key, end, MAX_TRANSACTION):
        await app.tables.write(*rows.of_pool(pool), [Write(row.key, None, ANY) for row in old])
