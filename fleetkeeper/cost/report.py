"""Sums tallies up by day, month, pool, repository and tag. `CostReport` is also the JSON of `GET /cost`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any

from msgspec import Struct

from fleetkeeper.common.errors import Refused
from fleetkeeper.common.tags import tag_value
from fleetkeeper.cost.records import Tally, Used
from fleetkeeper.cost.repositories import HOW_COST_IS_SHARED, by_repository

KEPT_DAYS = 430
"""Thirteen whole months, and the month under way."""
DEFAULT_DAYS = 30
TAG = "tag:"
_PLAIN_GROUPS = ("month", "day", "pool", "repository")
_MOST_GROUPS = 50
_HOUR = 3600

_ByCurrency = dict[str | None, Used]
"""Amounts that had no price at all are under None."""


class Figures(Struct, frozen=True, kw_only=True):
    vm_hours: float
    """From creation or start to deletion or deallocation."""
    parked_hours: float
    cost: float | None
    """At the prices configured at the time. None if no hour had a price, or if the currencies differ."""
    idle_share: float | None
    """Of VM-hours, booting included, in which no work ran. None where nodes do not report."""
    spot_share: float | None
    jobs: int | None
    """Started. None where nodes do not report."""
    wait_hours: float
    """Summed over all work that waited."""
    wait_mean_s: float | None
    """None unless both the waiting work and the jobs started are known."""
    unpriced_hours: float
    """VM-hours and parked hours that `cost` leaves out, because they had no price."""
    estimated_hours: float
    """VM-hours for which Fleetkeeper was down or could not list the scale set."""
    currency: str | None = None
    """The currency of `cost`. This is empty for typed prices, if the configuration names no currency."""


class CostRow(Figures, frozen=True, kw_only=True):
    group: dict[str, str | None]
    """A value for each name in the report's `by`. None stands for no such tag, or no repository's job."""


class CostReport(Struct, frozen=True, kw_only=True):
    start: date
    end: date
    """The last day, included. Days are in UTC."""
    by: tuple[str, ...]
    rows: list[CostRow]
    """A group whose costs are in several currencies has a row for each."""
    total: Figures
    costs: dict[str, float] = {}
    """The total cost in each currency."""
    tags: tuple[str, ...]
    """The names that `by` can take after `tag:`."""
    notes: tuple[str, ...] = ()
    """Sentences on how the rows were made."""


def report(
    tallies: Sequence[Tally],
    start: date,
    end: date,
    by: str,
    tag: str | None,
    configured_tags: Iterable[str],
    typed_currency: str,
) -> CostReport:
    """`by` is a list with commas, such as `day,tag:team`. `tag` keeps only pools that had this NAME=VALUE.

    `typed_currency` is that of the configuration, and holds for the tallies that name none.
    """
    names = [*(name for tally in tallies for name in tally.tags), *configured_tags]
    known = {name.lower(): name for name in names}
    groups = _groups(by, known)
    if tag is not None:
        name, equals, value = map(tag_value, tag.partition("="))
        if not equals:
            raise Refused(f"tag cannot be {tag[:80]!r}; write NAME=VALUE, as in team=web.")
        group = _tag_group(name, known)
        tallies = [tally for tally in tallies if (_value(tally, group) or "") == value]
    # A pool keeps its past when only the letter case of its name changes.
    spelt = {tally.pool.lower(): tally.pool for tally in tallies}
    sums: dict[tuple[str | None, ...], _ByCurrency] = defaultdict(lambda: defaultdict(Used))
    everything: _ByCurrency = defaultdict(Used)
    for tally in tallies:
        currency = (tally.currency or typed_currency) if tally.used.priced else None
        everything[currency] += tally.used
        parts = by_repository(tally) if "repository" in groups else {None: tally.used}
        for repository, used in parts.items():
            named = {"pool": spelt[tally.pool.lower()], "repository": repository}
            values = tuple(named[group] if group in named else _value(tally, group) for group in groups)
            sums[values][currency] += used

    in_order = sorted(sums, key=lambda values: [(v is None, (v or "").lower()) for v in values])
    rows = [
        CostRow(group=dict(zip(groups, values, strict=True)), **_figures(used, currency))
        for values in in_order
        for currency, used in _with_unpriced_merged(sums[values]).items()
    ]
    costs = {currency: round(everything[currency].cost, 4) for currency in _currencies(everything)}
    only_currency = next(iter(costs)) if len(costs) == 1 else None
    return CostReport(
        start=start,
        end=end,
        by=groups,
        rows=rows,
        total=Figures(**_figures(sum(everything.values(), Used()), only_currency)),
        costs=costs,
        tags=tuple(known[name] for name in sorted(known)),
        notes=tuple(_notes(groups, costs)),
    )


def _currencies(sums: Mapping[str | None, Used]) -> list[str]:
    """The empty name stands for the currency of prices that were typed where the configuration names none."""
    return sorted(currency for currency in sums if currency is not None)


def _notes(groups: Sequence[str], costs: Mapping[str, float]) -> Iterator[str]:
    if costs:
        yield "Azure's list prices are for the VM alone, without its disks, addresses and traffic."
    if "" in costs:
        yield "Amounts without a currency are at prices that you typed. Set `currency` to name theirs."
    if "repository" in groups:
        yield HOW_COST_IS_SHARED


def _with_unpriced_merged(sums: Mapping[str | None, Used]) -> _ByCurrency:
    """Hours without a price join the first currency's row, so that they do not split a group in two."""
    merged: _ByCurrency = {currency: sums[currency] for currency in _currencies(sums)}
    first = next(iter(merged), None)
    merged[first] = merged.get(first, Used()) + sums.get(None, Used())
    return merged


def _groups(by: str, known: dict[str, str]) -> tuple[str, ...]:
    groups = []
    for word in filter(None, (part.strip() for part in by.split(","))):
        if word.lower() in _PLAIN_GROUPS:
            groups.append(word.lower())
        elif word.lower() == "tags":
            groups += [TAG + known[name] for name in sorted(known)]
        elif word.lower().startswith(TAG):
            groups.append(_tag_group(word[len(TAG) :].strip(), known))
        else:
            hint = (
                f"tag:{known[word.lower()]}"
                if word.lower() in known
                else "day, month, pool, repository, tag:NAME or tags"
            )
            raise Refused(f"Cost cannot be reported by {word[:80]!r}; write {hint}.")
    if len(distinct := tuple(dict.fromkeys(groups))) > _MOST_GROUPS:
        raise Refused(
            f"Cost can be reported by at most {_MOST_GROUPS} things at once; name the tags you need."
        )
    return distinct


def _tag_group(name: str, known: dict[str, str]) -> str:
    if name.lower() not in known:
        choice = f"the tags are {', '.join(sorted(known.values()))}" if known else "give a pool some `tags`"
        raise Refused(f"No pool has the tag {name[:80]!r}, or had it on these days; {choice}.")
    return TAG + known[name.lower()]


def _value(tally: Tally, group: str) -> str | None:
    if group.startswith(TAG):
        wanted = group.removeprefix(TAG).lower()
        return next((value for name, value in tally.tags.items() if name.lower() == wanted), None)
    day = tally.day.isoformat()
    return day if group == "day" else day.rpartition("-")[0]


def _figures(used: Used, currency: str | None) -> dict[str, Any]:
    is_cost_unknown = currency is None and used.priced + used.unpriced > 0
    return {
        "vm_hours": round(used.running / _HOUR, 4),
        "parked_hours": round(used.parked / _HOUR, 4),
        "cost": None if is_cost_unknown else round(used.cost, 4),
        "currency": currency,
        "idle_share": round(1 - used.busy / used.watched, 4) if used.watched else None,
        "spot_share": round(used.spot / used.running, 4) if used.running else None,
        "jobs": round(used.jobs) if used.watched else None,
        "wait_hours": round(used.waited / _HOUR, 4),
        "wait_mean_s": round(used.timed_wait / used.timed_jobs, 1) if round(used.timed_jobs) else None,
        "unpriced_hours": round(used.unpriced / _HOUR, 4),
        "estimated_hours": round(used.estimated / _HOUR, 4),
    }
