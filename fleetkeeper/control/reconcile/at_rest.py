"""Spares the tick a whole pass over a pool that has no nodes, wants none, and waits for nothing.

A pass that finds its pool like that leaves a `Rest` in the memory of its process. At each tick the pool's
configuration, rows and demand are compared with it. While they are the same, a pass would decide the same, so
the tick only brings the status, the samples and the metrics up to date.

Any doubt brings a pass: a new process has no `Rest`, and none lasts longer than `_LONGEST_REST`.
"""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from fleetkeeper.common.durations import format_time
from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Conflict, NeedsUpkeep, StorageError, Write
from fleetkeeper.control.reconcile.observing import read_demand
from fleetkeeper.control.reconcile.reporting import status_writes
from fleetkeeper.control.store import rows, storage
from fleetkeeper.core.demand import Demand
from fleetkeeper.core.plan import Plan
from fleetkeeper.core.sets import PoolState, SetState
from fleetkeeper.core.snapshot import PoolSnapshot
from fleetkeeper.core.status import PoolStatus

_LONGEST_REST = 300.0
"""The `stalled` alert fires when a pool has had no pass for 15 minutes."""
_DEMAND_TIMEOUT = 1.0
"""A source that is slower than this is left to the pass, which has its own deadline."""


@dataclass
class Rest:
    """What a pass saw of an empty pool, and what it stored."""

    pool: Pool
    demand: Demand
    sets: dict[str, SetState]
    memory: PoolState
    status: PoolStatus
    until: float


def rest_after(
    snapshot: PoolSnapshot, pool: Pool, decided: Plan, before: PoolState, after: PoolState
) -> Rest | None:
    """Return the pool's rest after a pass that has no time to look again, or None if the pool cannot rest.

    `before` and `after` are the pool's memory as the pass loaded it and as the pass stored it.
    """
    if snapshot.scheduled:
        return None  # Reading a scheduler's demand also writes rows, which needs the pool's lease.
    if snapshot.nodes or snapshot.intents or decided.intents:
        return None
    if decided.status.wanted or decided.status.waiting:
        return None
    if _without_clocks(before) != _without_clocks(after):
        return None  # Something is still settling, or learns from every pass.
    sets = snapshot.sets | decided.sets
    resyncs = [(state.listed_at or 0) + pool.resync_interval for state in sets.values()]
    until = min([after.passed_at + _LONGEST_REST, *resyncs])
    return Rest(pool, snapshot.demand, sets, after, decided.status, until)


def _without_clocks(memory: PoolState) -> PoolState:
    """Leave out the times that every pass moves on, even when nothing happens."""
    peaks = tuple((0.0, size) for _, size in memory.peaks)
    return replace(memory, passed_at=0, sampled_at=0, all_heard_at=0, hearing_since=0, peaks=peaks)


async def rest_through_tick(app: App, name: str, pool: Pool) -> bool:
    """If nothing has changed for a pool at rest, date its status now. Return False if it needs a pass."""
    rest = app.rests.pop(name, None)
    if rest is None or rest.pool != pool:
        return False
    if app.now() >= rest.until:
        return False
    if any(pool.floors(app.now())):
        return False  # A schedule has begun.
    try:
        memory_etag = await _memory_etag_if_rows_are_unchanged(app, name, rest)
        if memory_etag is None or not await _demand_is_unchanged(app, name, rest):
            return False
        await _carry_forward(app, name, rest, memory_etag)
    except (Conflict, StorageError, TimeoutError):
        return False
    app.rests[name] = rest
    return True


async def _memory_etag_if_rows_are_unchanged(app: App, name: str, rest: Rest) -> str | None:
    """Any other pass changes the memory's row. A hint, an intent or a node would be a further row."""
    found = {row.key: row for row in await app.tables.query(*rows.of_pool(name), *rows.PASS_RANGE)}
    expected = {rows.SET + key: storage.encode(state) for key, state in rest.sets.items()}
    expected[rows.MEMORY] = storage.encode(rest.memory)
    stored = {key: row.text for key, row in found.items() if key not in (rows.METER, rows.SLOTS)}
    return found[rows.MEMORY].etag if stored == expected else None


async def _demand_is_unchanged(app: App, name: str, rest: Rest) -> bool:
    make_source = app.sources.get(rest.pool.demand.type)
    if make_source is None:
        return True
    source = make_source(app, name, rest.pool)
    if isinstance(source, NeedsUpkeep):
        return False
    async with asyncio.timeout(_DEMAND_TIMEOUT):
        return await read_demand(source, []) == rest.demand


async def _carry_forward(app: App, name: str, rest: Rest, memory_etag: str) -> None:
    """Store what a pass would. The tick holds no lease, so the memory's ETag keeps it from undoing a pass."""
    now = app.now()
    rest.status = replace(rest.status, updated_at=format_time(now))
    writes, rest.memory = await status_writes(app, name, rest.status, replace(rest.memory, passed_at=now))
    memory_write = Write(rows.MEMORY, storage.encode(rest.memory), memory_etag)
    await app.tables.write(*rows.of_pool(name), [*writes, memory_write])
    app.telemetry.passed(name, rest.status, [])
