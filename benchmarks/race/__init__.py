"""Races Fleetkeeper against models of its peers' published policies, on the simulated cloud."""

from collections.abc import Callable, Sequence

from benchmarks.race import charts, results
from benchmarks.race.results import Result
from benchmarks.race.rows import quota, reads, waits, week

ROWS: dict[str, Callable[[], Result]] = {
    "burst": waits.burst,
    "stock-out": waits.stock_out,
    "evictions": waits.evictions,
    "week": week.week,
    "quota-backlog": quota.quota_backlog,
    "quota-batches": quota.quota_batches,
    "reads": reads.reads,
}


def main(rows: Sequence[str] = ()) -> None:
    """Run these rows, or all. Each replaces its own saved result, its table in results.md and its chart."""
    for row in rows or ROWS:
        result = ROWS[row]()
        print(result, end="\n\n", flush=True)
        merged = results.load() | {row: result}
        saved = {name: merged[name] for name in ROWS if name in merged}
        results.save(saved)
        results.publish(saved)
        charts.draw(saved)
