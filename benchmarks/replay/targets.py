"""What parking and the forecast gain over an idle timeout. No setting is chosen on a day that is scored.

After its training part, each trace is cut in two. One grid of settings is played on the first half. The
settings on the lower convex hull of cost and wait are then scored on the second half, and the curve is read
between them. The rivals get Fleetkeeper's delays and a choice of idle timeouts.
"""

from functools import cache
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.replay import curves, rivals, traces
from benchmarks.replay.traces import DAY, TRAINING_DAYS
from fleetkeeper.replay import chart
from fleetkeeper.replay.chart import Point, Series
from fleetkeeper.replay.machines import Timings
from fleetkeeper.replay.market import PRESUMED_PARKED_SHARE
from fleetkeeper.replay.play import Replay
from fleetkeeper.replay.search import Settings
from fleetkeeper.replay.tally import Tally

CHARTS = Path(__file__).parents[2] / "docs" / "charts"
_MINUTE, _HOUR = 60, 3600
_SHARES = (0.85, 0.93, 0.97, 0.99)
_SPOT_PARKED_SHARE = 4 * PRESUMED_PARKED_SHARE
"""A spot VM costs a quarter, and its disk the same."""


class Policy(NamedTuple):
    settings: Settings
    gitlab_factor: float | None = None
    standby_percentile: int | None = None


class Field(NamedTuple):
    """Policies to choose from, and the conditions that they are scored in."""

    policies: list[Policy]
    parked_share: float = PRESUMED_PARKED_SHARE
    growth_waits: bool = False


STARTER = Policy(Settings(2 * _MINUTE, 4 * _HOUR, 0.9))
BASELINES = Policy(Settings(10 * _MINUTE)), Policy(Settings(_HOUR))
_TIMEOUTS = [Policy(Settings(minutes * _MINUTE)) for minutes in (0.5, 2, 5, 10, 20, 40, 60, 120)]
_PARKING = [Policy(Settings(m * _MINUTE, h * _HOUR)) for m, h in product((0.5, 2, 20), (0.5, 2, 8))]
_FORECASTS = [Policy(Settings(m * _MINUTE, None, share)) for m, share in product((3, 20), _SHARES)]
_BOTH = [
    Policy(Settings(m * _MINUTE, h * _HOUR, s)) for (m, h), s in product(((0.5, 2), (2, 8), (20, 8)), _SHARES)
]
_ALL = [*_TIMEOUTS, *_PARKING, *_FORECASTS, *_BOTH, STARTER]
_RIVALS_IDLE = [Settings(minutes * _MINUTE) for minutes in (3, 20)]
FIELDS = {
    "Parking and forecast": Field(_ALL),
    "Forecast alone": Field([*_TIMEOUTS, *_FORECASTS]),
    "Parking alone": Field([*_TIMEOUTS, *_PARKING]),
    "GitLab's spare rule": Field(
        [*_TIMEOUTS, *(Policy(s, f) for s, f in product(_RIVALS_IDLE, (0.1, 0.25, 0.5, 1)))]
    ),
    "Managed DevOps Pools' standby": Field(
        [*_TIMEOUTS, *(Policy(s, None, p) for s, p in product(_RIVALS_IDLE, (10, 25, 50, 75, 90)))]
    ),
    "Both, at spot prices": Field(_ALL, _SPOT_PARKED_SHARE),
    "Both, if growth waits behind a deallocation": Field(_ALL, growth_waits=True),
}
TARGETS = {"Parking and forecast": (0.60, 0.88, 0.25, 0.72), "Forecast alone": (None, None, 0.45, 0.82)}


@cache
def _halves(trace: str, policy: Policy, growth_waits: bool) -> tuple[Tally, Tally]:
    jobs = traces.arrivals(traces.file_of(trace))
    trained_at, ends_at = jobs[0][0] + TRAINING_DAYS[trace] * DAY, jobs[-1][0]
    halves = Tally(trained_at, (trained_at + ends_at) / 2), Tally((trained_at + ends_at) / 2, ends_at)
    rule = rivals.gitlab(policy.gitlab_factor) if policy.gitlab_factor else None
    if policy.standby_percentile:
        rule = rivals.managed_devops_pools(jobs, policy.standby_percentile)
    if policy.settings.forecast is None:
        jobs = [job for job in jobs if job[0] >= trained_at - DAY]  # It has nothing to learn from the rest.
    pool, timings = policy.settings.on(traces.pool()), Timings(growth_waits_for_deallocation=growth_waits)
    Replay(pool, timings, halves, jobs[0][0], spare_rule=rule).play(jobs)
    return halves


def _point(trace: str, policy: Policy, field: Field, scored: bool = True) -> Point:
    growth_waits = scored and field.growth_waits and policy.settings.park_for is not None
    tally = _halves(trace, policy, growth_waits)[scored]
    text = ", ".join(policy.settings.written().values())
    return Point(tally.wait_mean, tally.vm_hours + field.parked_share * tally.parked_hours, text)


def _curve(trace: str, field: Field) -> list[Point]:
    """The second half's figures, of the policies that were best in the first."""
    chosen = curves.best({policy: _point(trace, policy, field, scored=False) for policy in field.policies})
    return [_point(trace, policy, field) for policy in chosen]


def _ratios(trace: str, field: Field) -> list[float]:
    curve = _curve(trace, field)
    return [ratio for each in BASELINES for ratio in curves.ratios(curve, _point(trace, each, field))]


def _draw(trace: str) -> None:
    plain = Field(_TIMEOUTS)
    baselines = [_point(trace, each, plain) for each in BASELINES]
    lines = {"An idle timeout": [_point(trace, each, plain) for each in _TIMEOUTS]}
    lines |= {
        name: _curve(trace, field) for name, field in list(FIELDS.items())[:5] if name != "Parking alone"
    }
    colours = (chart.ORANGE, chart.BLUE, chart.GREEN, chart.PURPLE, chart.GREY)
    series = [
        Series(name, colour, [point for point in points if point.cost <= 1.4 * baselines[1].cost])
        for (name, points), colour in zip(lines.items(), colours, strict=True)
    ]
    series.append(Series("Timeouts of 10 and 60 minutes", chart.RED, baselines, "mark"))
    drawn = chart.chart(f"{trace}, on days that no setting was chosen on", series, "Cost in VM-hours")
    (CHARTS / f"replay-{trace}.svg").write_text(drawn, encoding="utf-8")


def targets() -> None:
    print("Mean wait at equal cost and cost at equal mean wait, against 10 minutes and then against 60.")
    for name, field in FIELDS.items():
        by_trace = {trace: _ratios(trace, field) for trace in TRAINING_DAYS}
        means = [geometric_mean(column) for column in zip(*by_trace.values(), strict=True)]
        limits = TARGETS.get(name, (None,) * 4)
        cells = (
            f"{mean:.3f}" + ("" if most is None else f" ({'meets' if mean <= most else 'MISSES'} {most})")
            for mean, most in zip(means, limits, strict=True)
        )
        print(f"{name}: {', '.join(cells)}")
        for trace, own in by_trace.items():
            print(f"  {trace}: {', '.join(f'{ratio:.2f}' for ratio in own)}", flush=True)
    for trace in TRAINING_DAYS:
        points = (_point(trace, each, Field([])) for each in (*BASELINES, STARTER))
        print(f"{trace}: " + "; ".join(f"{p.text}: {p.cost:,.0f} at {p.wait:.1f} s" for p in points))
        _draw(trace)
