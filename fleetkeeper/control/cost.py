"""The archive of what pools have used: a row for each pool and day, which outlives the pool.

A pool's meter is the truth about its latest tallies, and the archive holds copies. A report reads both.
"""

import asyncio
from collections.abc import Callable
from datetime import date, timedelta

from fleetkeeper.common.errors import NotFound, Refused
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, MAX_TRANSACTION, Write
from fleetkeeper.control.store import rows, storage
from fleetkeeper.cost.records import Meter, Tally, day_of
from fleetkeeper.cost.report import DEFAULT_DAYS, KEPT_DAYS, CostReport, report

ARCHIVE = (storage.FLEET, "cost")


def _key(tally: Tally) -> str:
    return f"{tally.day}|{tally.pool.lower()}|{int(tally.began_at * 1000)}"


async def archive(app: App, tally: Tally) -> None:
    """Copy a tally to the archive. A pass may get here late, so an older copy never replaces a newer one."""

    def newer(old: Tally | None) -> Tally | None:
        return tally if old is None or old.version < tally.version else None

    await storage.update_or_replace(app.tables, app.random, (*ARCHIVE, _key(tally)), Tally, newer)


async def read(
    app: App,
    *,
    start: date | None = None,
    end: date | None = None,
    days: int | None = None,
    by: str = "pool",
    pool: str | None = None,
    tag: str | None = None,
    covers: Callable[[str], bool] = lambda _: True,
) -> CostReport:
    """Report the cost up to each pool's last pass. `pool` may name a pool that has been removed."""
    start, end = _period(day_of(app.now()), start, end, days)
    fleet = await app.fleet.read()

    def wanted(name: str) -> bool:
        return covers(name) and (pool is None or name.lower() == pool.lower())

    names = list(filter(wanted, (*fleet.pools, *fleet.record.retired)))
    # Meters come first: a tally leaves its meter only once it is in the archive, so none is missed.
    metered = await asyncio.gather(*(_metered(app, name) for name in names))
    copies = [tally for tallies in metered for tally in tallies]
    archived = await app.tables.query(*ARCHIVE, f"{start}|", storage.prefix(f"{end}|")[1])
    copies += [storage.decode(row.text, Tally) for row in archived if wanted(row.key.split("|")[1])]
    copies.sort(key=lambda tally: tally.version)
    latest = {_key(tally): tally for tally in copies if start <= tally.day <= end}
    if pool is not None and not (names or latest):
        raise NotFound(f"There is no pool {pool[:80]!r}, and there was none from {start} to {end}.")
    tags = (name for each, config in fleet.pools.items() if wanted(each) for name in config.tags)
    return report(
        [latest[key] for key in sorted(latest)], start, end, by, tag, tags, fleet.config.currency or ""
    )


def _period(today: date, start: date | None, end: date | None, days: int | None) -> tuple[date, date]:
    if start and days:
        raise Refused("Give a first day or a number of days, not both.")
    end = end or today
    start = start or date.fromordinal(max(1, end.toordinal() - (days or DEFAULT_DAYS) + 1))
    if start > end:
        raise Refused(f"The first day, {start}, comes after the last, {end}.")
    return start, end


async def _metered(app: App, pool: str) -> tuple[Tally, ...]:
    meter = await storage.recall(app.tables, *rows.meter(pool), Meter)
    return (*meter.closed, meter.open) if meter else ()


async def purge(app: App) -> None:
    oldest_kept = str(day_of(app.now()) - timedelta(KEPT_DAYS))
    while old := await app.tables.query(*ARCHIVE, end=oldest_kept, limit=MAX_TRANSACTION):
        await app.tables.write(*ARCHIVE, [Write(row.key, None, ANY) for row in old])
