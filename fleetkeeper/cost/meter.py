"""`metered`: adds the time since a pool's last pass to its meter. It is a pure function.

That time counts at the prices and under the tags of the last pass, because a change to either brings a pass.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import offering_key, set_key_of
from fleetkeeper.core.demand import JobRun
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot
from fleetkeeper.cost.records import DAY, Meter, Prices, Tally, Used, day_of
from fleetkeeper.cost.repositories import with_runs
from fleetkeeper.cost.spells import Interval, Spell, spells, unwatched_sets

LONGEST_GAP = 31 * DAY
"""Of a longer time without a pass, only this much is estimated."""
_MOST_CLOSED = 40
"""Keeps the meter within one row, however long the archive cannot be written."""
_MOST_CLOSED_WITH_REPOSITORIES = 7
"""For the same reason, only this many of the latest closed tallies keep their repositories."""
_CLOCK_AHEAD = 3600.0
"""After a pass whose clock was ahead by less, counting waits for that time to come, so none counts twice."""


def metered(
    meter: Meter | None,
    before: Mapping[str, Node],
    sets: Mapping[str, SetState],
    snapshot: PoolSnapshot,
    pool: Pool,
    currency: str,
    now: float,
) -> Meter:
    """`before` and `sets` are the rows as the pass loaded them, and `snapshot` is what it has observed."""
    if meter is None or meter.at > now + _CLOCK_AHEAD:
        past = [tally for tally in (*meter.closed, meter.open) if tally.began_at < now] if meter else []
        meter = Meter(at=now, open=Tally(pool=snapshot.name, began_at=now), closed=tuple(past))
    else:
        meter = advanced(meter, before, snapshot.nodes, sets, now, snapshot.demand.runs)
    if (meter.open.pool, meter.open.tags, meter.open.currency) != (snapshot.name, pool.tags, currency):
        meter = _with_new_tally(meter, meter.at)
        meter = replace(
            meter, open=replace(meter.open, pool=snapshot.name, tags=pool.tags, currency=currency)
        )
    knows_waits = pool.demand.type not in ("external", "target") and (
        pool.reports or pool.demand.type != "queue"  # A queue's length includes the work that has begun.
    )
    busy_seconds, jobs_seen = _totals(snapshot.nodes.values(), meter.at)
    return replace(
        meter,
        prices=_prices(snapshot, pool),
        resync_interval=pool.resync_interval,
        reports=pool.reports,
        waiting=sum(work.count for work in snapshot.demand.waiting) if knows_waits else None,
        busy_seconds=busy_seconds,
        jobs_seen=jobs_seen,
    )


def _prices(snapshot: PoolSnapshot, pool: Pool) -> dict[str, Prices]:
    """Return the prices of each kind of VM that the pool may have, by offering key."""
    prices = {}
    for entry in pool.scale_sets:
        key = entry.ref.key
        for offering in snapshot.ledgers[key].offerings(snapshot.sets[key]):
            prices[offering_key(key, offering.name)] = Prices(
                offering.hourly_price, entry.parked_hourly_price, offering.spot
            )
    return prices


def advanced(
    meter: Meter,
    before: Mapping[str, Node],
    after: Mapping[str, Node],
    sets: Mapping[str, SetState],
    now: float,
    runs: Sequence[JobRun] = (),
) -> Meter:
    """The meter with its tallies brought up to `now`."""
    now = max(now, meter.at)
    interval = Interval(max(meter.at, now - LONGEST_GAP), now, before, after, sets)
    unwatched = unwatched_sets(interval, meter.resync_interval)
    found = spells(interval, unwatched)
    busy, jobs = _work_done(meter, interval)
    midnights = range((int(interval.start) // DAY + 1) * DAY, int(now) + 1, DAY)
    for start, end in pairwise([interval.start, *midnights, now]):
        if day_of(start) != meter.open.day:
            meter = _with_new_tally(meter, start)
        share = (end - start) / (now - meter.at) if now > meter.at else 1
        # The first day also takes what is only now known to have run before the last pass.
        earliest = -math.inf if start == interval.start == meter.at else start
        used = _of_vms(found, earliest, end, meter.prices, sets, unwatched)
        used = _with_work(used, meter, busy * share, jobs * share, end - start)
        tally = replace(
            meter.open,
            used=meter.open.used + used,
            repositories=with_runs(meter.open.repositories, runs, start, end),
            version=meter.open.version + 1,
        )
        meter = replace(meter, open=tally)
    return replace(meter, at=now)


def _with_new_tally(meter: Meter, at: float) -> Meter:
    old = meter.open
    closed = meter.closed if old.used == Used() else (*meter.closed, old)[-_MOST_CLOSED:]
    older = (replace(tally, repositories={}) for tally in closed[:-_MOST_CLOSED_WITH_REPOSITORIES])
    closed = (*older, *closed[-_MOST_CLOSED_WITH_REPOSITORIES:])
    # Two tallies of one pool must not begin in the same millisecond, or they would share a row.
    new = Tally(pool=old.pool, began_at=max(at, old.began_at + 0.002), tags=old.tags, currency=old.currency)
    return replace(meter, open=new, closed=closed)


def _of_vms(
    found: Counter[Spell],
    start: float,
    end: float,
    prices: Mapping[str, Prices],
    sets: Mapping[str, SetState],
    unwatched: set[str],
) -> Used:
    times: dict[tuple[str, bool], float] = {}
    for spell, count in found.items():
        if spell.offering_key in prices:
            kind = spell.offering_key, spell.billed == "running"
            times[kind] = times.get(kind, 0) + count * max(0, min(end, spell.end) - max(start, spell.start))
    total = Used()
    for (key, runs), seconds in times.items():
        price, spec = prices[key].running if runs else prices[key].parked, sets.get(key, SetState()).spec
        running = seconds if runs else 0
        total += Used(
            running=running,
            spot=running if prices[key].spot or (spec and spec.spot) else 0,
            estimated=running if set_key_of(key) in unwatched else 0,
            parked=seconds - running,
            cost=seconds / 3600 * (price or 0),
            priced=0 if price is None else seconds,
            unpriced=seconds if price is None else 0,
        )
    return total


def _with_work(used: Used, meter: Meter, busy: float, jobs: float, seconds: float) -> Used:
    used = replace(used, waited=(meter.waiting or 0) * seconds)
    if meter.reports:
        used = replace(used, watched=used.running, busy=min(busy, used.running), jobs=jobs)
    if meter.reports and meter.waiting is not None:
        used = replace(used, timed_jobs=jobs, timed_wait=used.waited)
    return used


def _work_done(meter: Meter, interval: Interval) -> tuple[float, int]:
    """Busy seconds and jobs started, from the totals that each node keeps as it reports.

    Between passes those only rise. What resets them, such as a reimage, is done by a pass, whose meter then
    starts from the lower sum. A scheduler's reports are taken in by the pass itself, so they are in `after`.
    """
    busy_seconds, jobs_seen = _totals(interval.before.values(), interval.end)
    jobs = max(0, jobs_seen - meter.jobs_seen)
    for vm_id, new in interval.after.items():
        old = interval.before.get(vm_id)
        if new is not old and new.report:
            jobs += max(0, new.report.jobs_seen - (old.report.jobs_seen if old and old.report else 0))
    return max(0, busy_seconds - meter.busy_seconds), jobs


def _totals(nodes: Iterable[Node], now: float) -> tuple[float, int]:
    """Not of parked nodes: a check-in drops such a report when the node starts, and the sum would fall."""
    busy_seconds, jobs_seen = 0.0, 0
    for node in nodes:
        report = node.report
        if report and node.listed and (node.should_be_up or not (node.stopped or _is_parked(node))):
            busy_seconds += report.busy_seconds
            jobs_seen += report.jobs_seen
            if report.load.running and now > report.since:
                busy_seconds += now - report.since
    return busy_seconds, jobs_seen


def _is_parked(node: Node) -> bool:
    return node.parked or (node.commitment is not None and node.commitment.parked_since is not None)
