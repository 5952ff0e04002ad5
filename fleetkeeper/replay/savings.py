"""A replay in words: the sentence that it opens with, and the assumptions, goal and settings that follow."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.common.durations import format_duration
from fleetkeeper.config import Pool
from fleetkeeper.replay.github.starter import Starter
from fleetkeeper.replay.results import DAYS_A_MONTH, Period, Result, Run, money
from fleetkeeper.replay.study import Conditions

GOAL_MISSED = "No settings met the goal. Those shown came nearest."


class Section(NamedTuple):
    heading: str
    points: list[str]
    code: str | None = None


def explained(
    result: Result, conditions: Conditions, pools: Sequence[Pool], starter: Starter | None
) -> Result:
    """The result with its words. `starter` is given where the user gave no configuration."""
    if starter:
        settings: str | None = starter.written(result.search.settings if result.search else None)
    else:
        settings = result.search.yaml if result.search else None
    return replace(
        result,
        summary=_summary(result, was_billed=starter is None or starter.was_billed),
        assumptions=_assumptions(result, conditions, pools),
        settings=settings,
    )


def sections(result: Result) -> list[Section]:
    """What follows the figures, in the terminal and on the page."""
    found = [Section("Assumptions", [*result.assumptions, *result.notes])]
    if result.search:
        outcome = "The goal was met." if result.search.goal_met else GOAL_MISSED
        found.append(Section("Goal of the search", [f"{result.search.goal} {outcome}"]))
    if result.settings:
        found.append(Section("Settings to paste into fleet.yaml", [], result.settings))
    return found


def _summary(result: Result, *, was_billed: bool) -> str:
    """What the jobs cost, what they would cost, and how the wait changes."""
    period, before, after = result.period, result.github or result, _alternative(result)
    jobs = f"{result.jobs:,} job{'' if result.jobs == 1 else 's'}"
    if was_billed:
        where = "on GitHub's runners" if result.github else "with today's settings"
        opening = f"{_dates(period)}, {jobs} cost {money(before.cost, before.unit)} {where}"
    else:
        opening = (
            f"{_dates(period)}, GitHub charged nothing for {jobs} "
            f"that its price list puts at {money(before.cost, before.unit)}"
        )
    opening += f" ({_per_month(before.cost, before.unit, period)})"
    if after is None:
        return f"{opening}, with a mean wait of {_wait(before)}."
    includes_app = result.github is not None and after.unit == "USD"
    if includes_app:
        after = replace(after, cost=after.cost + result.app_cost)
    would_cost = f"{'it' if result.jobs == 1 else 'they'} would cost {money(after.cost, after.unit)}"
    if period.gives_a_month:
        would_cost += f" ({_per_month(after.cost, after.unit, period)})"
    if includes_app:
        would_cost += ", app included"
    if was_billed and before.unit == after.unit:
        would_cost += f", which {_difference(before, after, period)}"
    return (
        f"{opening}; {_described(after, result)} {would_cost}, "
        f"and the mean wait would {_change_in_wait(before, after)}."
    )


def _assumptions(result: Result, conditions: Conditions, pools: Sequence[Pool]) -> list[str]:
    timings, period = conditions.timings, result.period
    lines = []
    if result.github:
        lines.append(
            "GitHub charges its list price for each started minute: $0.006 on a 2-core Linux runner. "
            "The minutes that your plan includes are not taken off."
        )
    if any(entry.hourly_price is not None for pool in pools for entry in pool.scale_sets):
        lines.append(
            f"Prices are each set's hourly_price, taken to be in {conditions.currency} (--currency)."
        )
    parks = any(run.starts for run in result.runs)
    lines.append(
        f"A new VM takes work after {format_duration(timings.boot)} (--boot)"
        + (f", and a parked one after {format_duration(timings.start)} (--start)" if parks else "")
        + ". Jobs run as long as they did."
    )
    lines += conditions.market.assumptions(pools, conditions.currency)
    if conditions.warm_up:
        lines.append(f"The first {format_duration(conditions.warm_up)} were replayed, but not counted.")
    if period.gives_a_month:
        uneven = " That is less than a week, so it is a rough guide." if period.days < 6.5 else ""
        lines.append(
            f"A month's cost is that of these {period.days:.1f} days, scaled to {DAYS_A_MONTH}.{uneven}"
        )
    lines.append(
        f"Fleetkeeper's own app costs ${conditions.market.app_price:g} a month (--app-price), "
        "which the table leaves out. Network traffic is not counted."
    )
    return lines


def _alternative(result: Result) -> Run | None:
    """The run that the sentence sets against today: what the search found, or else the cheapest other."""
    if result.search:
        return result.others[-1]
    candidates = result.runs if result.github else result.others
    comparable = [run for run in candidates if run.unit == result.unit] or candidates
    return min(comparable, key=lambda run: run.cost, default=None)


def _described(run: Run, result: Result) -> str:
    if result.search:
        return "with the settings found" if result.search.goal_met else "with the settings nearest the goal"
    return f"with a fleet {run.name}" if run.name.startswith("fixed at") else f"with {run.name}"


def _dates(period: Period) -> str:
    start, end = (datetime.fromisoformat(each) for each in (period.start, period.end))
    if start.date() == end.date():
        return f"On {end.day} {end:%b %Y}"
    year = "" if start.year == end.year else f" {start.year}"
    return f"From {start.day} {start:%b}{year} to {end.day} {end:%b %Y}"


def _per_month(cost: float, unit: str, period: Period) -> str:
    if not period.gives_a_month:
        return "too short a time to tell a month's cost"
    return f"{money(period.monthly(cost), unit)} a month"


def _difference(before: Run, after: Run, period: Period) -> str:
    change = abs(before.cost - after.cost)
    amount = _per_month(change, before.unit, period) if period.gives_a_month else money(change, before.unit)
    share = f" ({change / before.cost:.0%})" if before.cost else ""
    if round(before.cost, 2) == round(after.cost, 2):
        return "saves nothing"
    return f"saves {amount}{share}" if after.cost < before.cost else f"adds {amount}{share}"


def _change_in_wait(before: Run, after: Run) -> str:
    if _wait(before) == _wait(after):
        return f"stay at {_wait(after)}"
    verb = "rise" if after.wait_mean_s > before.wait_mean_s else "fall"
    return f"{verb} from {_wait(before)} to {_wait(after)}"


def _wait(run: Run) -> str:
    return f"{run.wait_mean_s:,.0f} s"
