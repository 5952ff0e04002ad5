"""`fleetkeeper replay`: what a file of past jobs would have cost and waited under a configuration."""

import math
import re
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import typer
from msgspec.structs import replace

from fleetkeeper.cli.files import check_output, read_file, write_file
from fleetkeeper.cli.output import AsJson, emit_json, note, say, table
from fleetkeeper.cli.replay_progress import Steps
from fleetkeeper.common.durations import parse_duration
from fleetkeeper.common.errors import Refused
from fleetkeeper.common.limits import MAX_NODES
from fleetkeeper.config import Config
from fleetkeeper.config.document import MAX_BYTES
from fleetkeeper.config.parse import parse_config

if TYPE_CHECKING:
    from fleetkeeper.replay.results import Result

_LONGEST_STEP = 86400


def _option(help: str, panel: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **more)


def replay(
    trace: Annotated[
        Path | None, typer.Argument(help="A file of past jobs: a CSV, GitHub's JSON or an sacct export.")
    ] = None,
    config: Annotated[
        list[Path] | None, _option("A fleet.yaml; GitHub's jobs need none. Repeat it to compare several.")
    ] = None,
    github: Annotated[
        str | None, _option("Fetch recent jobs, in place of a file.", "GitHub", metavar="OWNER[/REPO]")
    ] = None,
    days: Annotated[
        int | None,
        _option("How far back to fetch. By default 14, if the rate limit allows.", "GitHub", min=1, max=90),
    ] = None,
    save: Annotated[
        Path | None, _option("Keep the fetched jobs in a file, to replay again.", "GitHub")
    ] = None,
    currency: Annotated[
        str | None, _option("What prices are in. By default, the configuration's or USD.")
    ] = None,
    warm_up: Annotated[str, _option("Leave this much of the start out of the results, such as 7d.")] = "0s",
    fixed: Annotated[
        list[int] | None, _option("Also replay a fleet of this many VMs in each pool.", min=1, max=MAX_NODES)
    ] = None,
    report: Annotated[
        Path | None, _option("Write an HTML report, or to FILE.svg the first pool's chart.")
    ] = None,
    as_json: AsJson = False,
    search: Annotated[
        bool,
        _option(
            "Find the cheapest settings with which jobs wait no longer than they do now.",
            "Search",
            "--search",
        ),
    ] = False,
    wait: Annotated[
        str | None,
        _option("Find the cheapest settings that keep the mean wait under this, such as 20s.", "Search"),
    ] = None,
    budget: Annotated[
        float | None, _option("Find the settings with the shortest wait for this cost.", "Search", min=0)
    ] = None,
    parking: Annotated[bool, _option("Whether the search may park VMs.", "Search")] = True,
    rules: Annotated[
        list[str] | None, _option("LABEL=POOL, where * matches anything. Repeatable.", "Trace", "--map")
    ] = None,
    time_zone: Annotated[str, _option("The time zone of times that name none.", "Trace")] = "UTC",
    dates: Annotated[
        Literal["day-first", "month-first"] | None, _option("How to read 01/02/2026.", "Trace")
    ] = None,
    boot: Annotated[str, _option("How long a new VM takes to be ready for work.", "Timings")] = "120s",
    start: Annotated[str, _option("How long a parked VM takes to be ready for work.", "Timings")] = "60s",
    deallocate: Annotated[str, _option("How long parking takes.", "Timings")] = "110s",
    core_price: Annotated[
        float | None, _option("For machines: an hour of one core of a regular VM.", "Prices")
    ] = None,
    spot_price: Annotated[str, _option("For machines: a spot VM beside a regular one.", "Prices")] = "25%",
    disk_and_address: Annotated[
        float, _option("For machines: an hour of one VM's disk and address.", "Prices")
    ] = 0.005,
    app_price: Annotated[float, _option("Dollars a month for Fleetkeeper's own app.", "Prices")] = 20,
    spot: Annotated[
        list[str] | None, _option("The name of a scale set that is spot. Repeatable.", "Prices")
    ] = None,
    evictions: Annotated[str, _option("The share of spot VMs evicted in an hour.", "Prices")] = "5%",
) -> None:
    """Replay past jobs, and say what they would cost on your own VMs and how long they would wait."""
    from fleetkeeper.cli.replay_market import amount, check_market, share
    from fleetkeeper.cli.replay_source import Source
    from fleetkeeper.replay.compare import Wish, compare
    from fleetkeeper.replay.machines import Timings
    from fleetkeeper.replay.market import Market
    from fleetkeeper.replay.routing import Routing
    from fleetkeeper.replay.savings import GOAL_MISSED, explained
    from fleetkeeper.replay.study import Conditions, Study
    from fleetkeeper.replay.trace import Dates

    if budget is not None and (wait is not None or not math.isfinite(budget)):
        raise Refused("Give one goal: --wait with a duration, or --budget with a number.")
    if currency is not None and not re.fullmatch("[A-Za-z]{3}", currency):
        raise Refused("--currency: give a code of three letters, such as EUR.")
    if not config and (rules or spot or (currency or "USD").upper() != "USD"):
        raise Refused("--map, --spot and --currency describe a configuration. Give one with --config.")
    market = Market(
        core_price=None if core_price is None else amount("--core-price", core_price, least=0.0001, most=100),
        spot_share=share("--spot-price", spot_price),
        disk_and_address=amount("--disk-and-address", disk_and_address, least=0, most=100),
        spot_sets=spot or (),
        evictions=share("--evictions", evictions),
        app_price=amount("--app-price", app_price, least=0, most=100_000),
    )
    source = Source(trace, Dates(_zone(time_zone), dates), github, days, save)
    inputs = [*filter(None, [trace]), *(config or ())]
    if save:
        check_output("--save", save, inputs)
    if report:
        check_output("--report", report, inputs)
    if report and save and report.resolve() == save.resolve():
        raise Refused("--report and --save name the same file.")
    wish = Wish(None if wait is None else _seconds("--wait", wait), budget, parking)
    step = partial(_seconds, most=_LONGEST_STEP)
    timings = Timings(step("--boot", boot), step("--start", start), step("--deallocate", deallocate))
    configs = {str(file): _read_config(file) for file in config or ()}
    for each in configs.values():
        Routing(each.pools, rules or ())  # A wrong --map is refused here, before a long fetch.
    currency = (currency or next((each.currency for each in configs.values()), None) or "USD").upper()
    check_market(market, configs.values(), currency)
    with Steps() as progress:
        uncounted = _seconds("--warm-up", warm_up)
        conditions = Conditions(timings, uncounted, rules or (), currency, progress.advance, market)
        past = source.read(progress, needs_starter=not configs)
        with closing(past.jobs):
            configs = past.starter.configs() if past.starter else configs
            studies = {name: Study(past.jobs, each, conditions) for name, each in configs.items()}
            result = compare(studies, fixed or (), wish if search or wish != Wish() else None, progress.begin)
    pools = [pool for each in configs.values() for pool in each.pools.values()]
    result = explained(replace(result, notes=[*past.notes, *result.notes]), conditions, pools, past.starter)
    emit_json(result) if as_json else _print(result)
    if report:
        _write_report(report, result, source.name)
    if result.search and not result.search.goal_met:
        note(GOAL_MISSED, "red")
        raise typer.Exit(1)


def _seconds(flag: str, text: str, most: float = math.inf) -> float:
    try:
        seconds = 0 if text == "0" else parse_duration(text)
    except ValueError as error:
        raise Refused(f"{flag}: {error}.") from None
    if seconds > most:
        raise Refused(f"{flag}: {text} is longer than the limit of 1d.")
    return seconds


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refused(f"--time-zone: {name!r} is not an IANA time zone, such as Europe/Berlin.") from None


def _read_config(file: Path) -> Config:
    data = read_file(file, MAX_BYTES)
    try:
        return parse_config(data)
    except Refused as error:
        raise Refused(f"{file}: {error}") from None


def _print(result: "Result") -> None:
    from fleetkeeper.replay.results import COLUMNS, rows
    from fleetkeeper.replay.savings import sections

    say(result.summary, style="bold")
    say()
    table([*COLUMNS[:2], *(f">{name}" for name in COLUMNS[2:])], rows(result))
    for section in sections(result):
        say()
        say(section.heading, style="bold")
        for point in section.points:
            say("- ", point)
        for line in (section.code or "").splitlines():
            say(line)


def _write_report(file: Path, result: "Result", trace: str) -> None:
    from fleetkeeper.replay.report import page, pool_chart

    text = (
        pool_chart(result, next(iter(result.pools))) if file.suffix.lower() == ".svg" else page(result, trace)
    )
    write_file(file, text)
