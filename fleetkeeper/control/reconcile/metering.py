"""Keeps a pool's meter. The meter is written in the pass's own transaction, so no time counts twice."""

from collections.abc import Mapping

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.cost import archive
from fleetkeeper.control.ports import ANY, StorageError, Write
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.history import log_line
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot
from fleetkeeper.cost.meter import advanced, metered
from fleetkeeper.cost.records import Meter, Used

_ARCHIVE_EVERY = 3600.0
"""A backup, or the loss of a meter, misses at most this many seconds of use."""


async def meter_write(
    app: App,
    snapshot: PoolSnapshot,
    pool: Pool,
    now: float,
    meter: Meter | None,
    nodes: Mapping[str, Node],
    sets: Mapping[str, SetState],
) -> Write:
    """Return the write that brings the pool's meter up to now, after archiving it if that is due.

    `meter`, `nodes` and `sets` are as the pass loaded them, so only what was stored is ever archived.
    """
    if meter and _is_due_for_archive(meter, now):
        try:
            await _archive(app, meter)
            meter = replace(meter, closed=(), archived_at=now)
        except StorageError as error:
            # Accounting must not hold up scaling. The meter keeps its tallies for the next pass.
            log_line("cost_not_archived", pool=snapshot.name, cause=str(error))
    return Write(
        rows.METER, storage.encode(metered(meter, nodes, sets, snapshot, pool, snapshot.currency, now)), ANY
    )


def _is_due_for_archive(meter: Meter, now: float) -> bool:
    if meter.closed:
        return True
    return now - max(meter.archived_at, meter.open.began_at) >= _ARCHIVE_EVERY


async def close_meter(
    app: App, meter: Meter | None, nodes: Mapping[str, Node], sets: Mapping[str, SetState]
) -> None:
    """Archive the meter of a removed pool. Its VMs count only until its next pass would have been due."""
    if meter:
        until = min(app.now(), meter.at + meter.resync_interval)
        await _archive(app, advanced(meter, nodes, nodes, sets, until))


async def _archive(app: App, meter: Meter) -> None:
    for tally in (*meter.closed, meter.open):
        if tally.used != Used():
            await archive(app, tally)
