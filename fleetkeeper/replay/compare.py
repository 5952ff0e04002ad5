"""Replays each configuration and fixed fleet that was asked for, and searches from the first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import asdict

from fleetkeeper.common.durations import format_duration, format_time
from fleetkeeper.config import Pool
from fleetkeeper.config.demand import TargetDemand
from fleetkeeper.replay.results import DAYS_A_MONTH, Found, Period, Result, Tried, money, run_of
from fleetkeeper.replay.search import Goal, Settings, Trial, search, within_budget
from fleetkeeper.replay.study import Study, fixed
from fleetkeeper.replay.tally import Tally, total

FOUND = "search"
ON_GITHUB = "GitHub's runners"


@dataclass(frozen=True)
class Wish:
    """What to search for. With neither limit, each pool is to wait no longer than it does now."""

    wait: float | None = None
    budget: float | None = None
    parks: bool = True


def compare(
    studies: Mapping[str, Study],
    fleets: Sequence[int] = (),
    wish: Wish | None = None,
    begin: Callable[[str, int], object] = lambda title, jobs: None,
) -> Result:
    """`begin` is told what is replayed next, and how many jobs that has."""
    first, played = next(iter(studies.values())), {}
    for name, study in studies.items():
        begin(name, study.counts.total())
        played[name] = {key: study.play(key, pool) for key, pool in study.pools.items()}
    runs = [run_of(name, tallies, studies[name].unit) for name, tallies in played.items()]
    for nodes in fleets:
        begin(name := f"fixed at {nodes}", first.counts.total())
        pools = {key: fixed(pool, nodes if first.counts[key] else 0) for key, pool in first.pools.items()}
        runs.append(run_of(name, {key: first.play(key, pool) for key, pool in pools.items()}, first.unit))
    notes, found = [note for study in studies.values() for note in study.presumptions()], None
    if wish is not None:
        found, tallies = _search(first, next(iter(played.values())), wish, begin)
        runs.append(run_of(FOUND, tallies, first.unit))
        notes += first.presumptions(parks=wish.parks)
    on_github = first.on_github()
    start, end = first.period
    days = (end - start) / 86400
    return Result(
        **asdict(runs[0]),
        others=runs[1:],
        search=found,
        github=run_of(ON_GITHUB, on_github, "USD") if on_github else None,
        period=Period(format_time(start), format_time(end), round(days, 4)),
        app_cost=round(first.market.app_price * days / DAYS_A_MONTH, 4),
        notes=list(dict.fromkeys(notes)),
    )


def _search(
    study: Study, given: Mapping[str, Tally], wish: Wish, begin: Callable[[str, int], object]
) -> tuple[Found, dict[str, Tally]]:
    cost = total(given.values()).cost
    goals, trials = {}, {}
    for name in (name for name in study.pools if given[name].jobs):

        def play(settings: Settings, name: str = name) -> Tally:
            begin(f"{name} with {', '.join(settings.written().values())}", study.counts[name])
            return study.play(name, settings.on(study.pools[name]))

        if wish.budget is None:
            goals[name] = Goal(wait=given[name].wait_mean if wish.wait is None else wish.wait)
        else:
            goals[name] = Goal(cost=wish.budget * given[name].cost / (cost or 1))
        # A pool with a target has a fixed size, which none of these settings changes.
        if not isinstance(study.configured(name).demand, TargetDemand):
            today = Trial(Settings.of(study.pools[name]), given[name])
            trials[name] = search(play, goals[name], today, wish.parks and not study.pools[name].machines)

    if wish.budget is None:
        best = {name: min(own, key=goals[name].rank) for name, own in trials.items()}
    else:
        best = within_budget(
            trials, wish.budget - sum(given[name].cost for name in given if name not in trials)
        )
    tallies = dict(given) | {name: trial.tally for name, trial in best.items()}
    found = Found(
        goal=_goal(wish, study, given),
        goal_met=all(goal.is_met(tallies[name]) for name, goal in goals.items())
        if wish.budget is None
        else total(tallies.values()).cost <= wish.budget,
        settings={name: _to_paste(trial.settings, study.configured(name)) for name, trial in best.items()},
        tried={name: [_tried(trial) for trial in own] for name, own in trials.items()},
    )
    return found, tallies


def _goal(wish: Wish, study: Study, given: Mapping[str, Tally]) -> str:
    if wish.budget is not None:
        goal = f"The least mean wait for at most {money(wish.budget, study.unit)} over the period"
    elif wish.wait is not None:
        goal = f"The least cost at which each pool's mean wait is within {format_duration(wish.wait)}"
    else:
        waits = ", ".join(f"{name} {tally.wait_mean:,.1f} s" for name, tally in given.items() if tally.jobs)
        goal = f"The least cost at which no pool's mean wait is longer than before the search ({waits})"
    return f"{goal}." if wish.parks else f"{goal}, without parking."


def _to_paste(settings: Settings, pool: Pool) -> dict[str, str]:
    """The figures are those of nodes that report, and parking is refused without them."""
    return settings.written() | ({} if pool.reports else {"busy": "check-in"})


def _tried(trial: Trial) -> Tried:
    return Tried(trial.settings.written(), round(trial.tally.cost, 4), round(trial.tally.wait_mean, 2))
