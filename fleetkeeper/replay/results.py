"""What `fleetkeeper replay` reports. These are the fields of its JSON."""

from collections.abc import Mapping

import yaml
from msgspec import Struct
from msgspec.structs import asdict

from fleetkeeper.replay.tally import Tally, total

DAYS_A_MONTH = 30


def as_yaml(pools: Mapping[str, Mapping[str, object]]) -> str:
    return yaml.safe_dump({"pools": pools}, sort_keys=False, width=200).rstrip()


class Figures(Struct, frozen=True, kw_only=True):
    jobs: int
    cost: float
    wait_mean_s: float
    wait_p95_s: float
    vm_hours: float
    parked_hours: float
    boots: int
    starts: int
    reruns: int
    """How many jobs were evicted, and run again."""


class Run(Figures, frozen=True, kw_only=True):
    """One configuration, as a whole and by pool."""

    name: str
    unit: str
    """What `cost` is in: a currency's code, or VM-hours."""
    pools: dict[str, Figures]


class Tried(Struct, frozen=True):
    settings: dict[str, str]
    cost: float
    wait_mean_s: float


class Found(Struct, frozen=True, kw_only=True):
    goal: str
    goal_met: bool
    settings: dict[str, dict[str, str]]
    """By pool, like `tried`."""
    tried: dict[str, list[Tried]]

    @property
    def yaml(self) -> str | None:
        return as_yaml(self.settings) if self.settings else None


class Period(Struct, frozen=True):
    """The time whose jobs are counted."""

    start: str
    end: str
    days: float

    @property
    def gives_a_month(self) -> bool:
        """A few hours say nothing of the nights and weekends in a month."""
        return self.days >= 1

    def monthly(self, cost: float) -> float:
        return cost * DAYS_A_MONTH / self.days


class Result(Run, frozen=True, kw_only=True):
    """Its own figures are those of the first configuration."""

    others: list[Run]
    """Further configurations, fixed fleets, and what the search found."""
    search: Found | None
    github: Run | None
    """What the same jobs cost and waited on GitHub's runners, if they all ran there."""
    period: Period
    notes: list[str]
    """What was left out of the trace, or presumed of it or of a configuration."""
    app_cost: float
    """What Fleetkeeper's own app costs over the period, in US dollars. No `cost` includes it."""
    summary: str = ""
    assumptions: list[str] = []
    settings: str | None = None
    """YAML to paste into fleet.yaml."""

    @property
    def runs(self) -> list[Run]:
        return [self, *self.others]

    @property
    def runs_with_github(self) -> list[Run]:
        return [self.github, *self.runs] if self.github else self.runs


def figures(tally: Tally) -> Figures:
    return Figures(
        jobs=tally.jobs,
        cost=round(tally.cost, 4),
        wait_mean_s=round(tally.wait_mean, 2),
        wait_p95_s=tally.wait_at(0.95),
        vm_hours=round(tally.vm_hours, 3),
        parked_hours=round(tally.parked_hours, 3),
        boots=tally.boots,
        starts=tally.starts,
        reruns=tally.reruns,
    )


def run_of(name: str, tallies: Mapping[str, Tally], unit: str) -> Run:
    pools = {pool: figures(tally) for pool, tally in tallies.items()}
    return Run(**asdict(figures(total(tallies.values()))), name=name, unit=unit, pools=pools)


def money(amount: float, unit: str) -> str:
    return f"${amount:,.2f}" if unit == "USD" else f"{amount:,.2f} {unit}"


COLUMNS = ("Configuration", "Pool", "Jobs", "Cost", "Mean wait", "p95 wait", "VM-hours", "Parked hours")


def rows(result: Result) -> list[tuple[str, ...]]:
    """The table of the terminal and of the report, under `COLUMNS`."""
    table: list[tuple[str, ...]] = []
    for run in result.runs_with_github:
        whole = [("all pools", run)] if len(run.pools) > 1 else []
        for pool, each in (*run.pools.items(), *whole):
            waits = f"{each.wait_mean_s:,.1f} s", f"{each.wait_p95_s:,.0f} s"
            hours = (
                ("-", "-") if run is result.github else (f"{each.vm_hours:,.1f}", f"{each.parked_hours:,.1f}")
            )
            table.append((run.name, pool, f"{each.jobs:,}", money(each.cost, run.unit), *waits, *hours))
    return table
