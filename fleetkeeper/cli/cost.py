"""`fleetkeeper cost`: what pools have used and cost, as a table, CSV or JSON."""

import csv
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Annotated

import typer
from msgspec.structs import asdict

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.moments import span
from fleetkeeper.cli.output import AsJson, emit_json, say, spreadsheet_text, styled, table
from fleetkeeper.common.errors import Refused
from fleetkeeper.common.wording import money
from fleetkeeper.cost.report import DEFAULT_DAYS, TAG, CostReport, Figures

_DAY = ["%Y-%m-%d", "%Y/%m/%d"]
_COLUMNS = (">vm-hours", ">parked", ">cost", ">idle", ">spot", ">jobs", ">mean wait")


def cost(
    pool: Annotated[
        str | None, typer.Argument(help="By default every pool, removed ones included.", show_default=False)
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            help="Group by day, month, pool, repository, tag:NAME or tags. Join several with commas.",
            show_default="pool",
        ),
    ] = None,
    days: Annotated[
        int | None,
        typer.Option(
            min=1, help="How many days to show, ending with the last day.", show_default=str(DEFAULT_DAYS)
        ),
    ] = None,
    start: Annotated[
        datetime | None,
        typer.Option("--from", formats=_DAY, metavar="YYYY-MM-DD", help="The first day (UTC)."),
    ] = None,
    end: Annotated[
        datetime | None,
        typer.Option("--to", formats=_DAY, metavar="YYYY-MM-DD", help="The last day.", show_default="today"),
    ] = None,
    tag: Annotated[str | None, typer.Option(metavar="NAME=VALUE", help="Only pools with this tag.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show VM-hours, cost, idle and spot shares and waits, by day, pool, repository or tag."""
    if as_csv and as_json:
        raise Refused("Give --csv or --json, not both.")
    report = connect().cost(
        pool,
        by=by or ["pool"],
        days=days,
        start=start.date() if start else None,
        end=end.date() if end else None,
        tag=tag,
    )
    (emit_json if as_json else _write_csv if as_csv else _render)(report)


def _write_csv(report: CostReport) -> None:
    """Without a total, which a spreadsheet would sum with the rest."""
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*report.by, *Figures.__struct_fields__])
    for row in report.rows:
        figures = asdict(row)
        group = figures.pop("group")
        writer.writerow([*(spreadsheet_text(group[name] or "") for name in report.by), *figures.values()])


def _render(report: CostReport) -> None:
    period = f"{report.start} to {report.end} (UTC)"
    if not report.rows:
        say(f"Nothing is recorded from {period}.")
        return
    rows: list[list[object]] = [[*row.group.values(), *_cells(row, _cost_of(row))] for row in report.rows]
    if len(rows) > 1 and report.by:
        total = _cells(report.total, report.costs)
        rows.append([styled("total", "bold"), *[""] * (len(report.by) - 1), *total])
    table([*(name.removeprefix(TAG) for name in report.by), *_COLUMNS], rows)
    say()
    say(f"{period}, at the prices of the time.", style="dim")
    for line in report.notes:
        say(line, style="dim")
    for line in _caveats(report.total):
        say(line, style="yellow")


def _cost_of(row: Figures) -> dict[str, float]:
    return {row.currency: row.cost or 0} if row.currency is not None else {}


def _cells(figures: Figures, costs: Mapping[str, float]) -> list[str | None]:
    estimated = "~" if _is_worth_saying(figures.estimated_hours) else ""
    partial = ">" if _is_worth_saying(figures.unpriced_hours) else ""
    amounts = " + ".join(money(amount, currency) for currency, amount in costs.items())
    return [
        f"{estimated}{figures.vm_hours:,.1f}",
        f"{figures.parked_hours:,.1f}" if figures.parked_hours else None,
        f"{partial}{amounts}" if amounts else None,
        None if figures.idle_share is None else f"{figures.idle_share:.0%}",
        None if figures.spot_share is None else f"{figures.spot_share:.0%}",
        None if figures.jobs is None else f"{figures.jobs:,}",
        None if figures.wait_mean_s is None else span(figures.wait_mean_s),
    ]


def _is_worth_saying(hours: float) -> bool:
    """A new pool has no price for its first minute, which would read as 0.0 hours."""
    return round(hours, 1) > 0


def _caveats(total: Figures) -> Iterator[str]:
    if _is_worth_saying(total.estimated_hours):
        yield (
            f"~ {total.estimated_hours:,.1f} VM-hours are estimated: Fleetkeeper was down, "
            "or could not list a scale set."
        )
    if _is_worth_saying(total.unpriced_hours):
        yield (
            f"> The cost leaves out {total.unpriced_hours:,.1f} hours that had no price. "
            "Where Azure lists none, set the scale set's hourly_price and parked_hourly_price."
        )
