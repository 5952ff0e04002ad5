"""Looks for the settings that best meet a goal.

In a pool with a `warm_budget` only that varies. In others, `idle_timeout`, `park_for` and `forecast` do.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, Self

from fleetkeeper.common.durations import format_duration
from fleetkeeper.config import Pool
from fleetkeeper.config.share import format_share
from fleetkeeper.replay.tally import Tally

MOST_TRIALS = 60
IDLE_TIMEOUTS = (30, 60, 120, 180, 300, 450, 600, 900, 1200, 1800, 3600, 7200)
PARK_FORS = (None, 1800, 3600, 7200, 4 * 3600, 8 * 3600, 24 * 3600)
FORECASTS = (None, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99)
WARM_BUDGETS = (0.01, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.3, 1.7, 2.5, 4.0, 10.0)

Ladders = Sequence[Sequence[float | None]]
"""The values to try for each of the `Settings`."""


class Settings(NamedTuple):
    idle_timeout: float
    park_for: float | None = None
    forecast: float | None = None
    warm_budget: float | None = None

    @classmethod
    def of(cls, pool: Pool) -> Self:
        return cls(pool.idle_timeout, pool.park_for, pool.forecast, pool.warm_budget)

    def on(self, pool: Pool) -> Pool:
        return pool.model_copy(update=self._asdict())

    def written(self) -> dict[str, str]:
        """As in fleet.yaml."""
        budget = {} if self.warm_budget is None else {"warm_budget": format_share(self.warm_budget)}
        return {
            "idle_timeout": format_duration(self.idle_timeout),
            "park_for": "never" if self.park_for is None else format_duration(self.park_for),
            "forecast": format_share(self.forecast),
            **budget,
        }


class Trial(NamedTuple):
    settings: Settings
    tally: Tally


class Goal(NamedTuple):
    """The least cost within a mean wait, or else the least wait within a cost."""

    wait: float | None = None
    cost: float = 0

    def is_met(self, tally: Tally) -> bool:
        return tally.cost <= self.cost if self.wait is None else tally.wait_mean <= self.wait

    def rank(self, trial: Trial) -> tuple[bool, float, float]:
        """Lower is better. Of those that miss the goal, the nearest is best."""
        met, cost, wait = self.is_met(trial.tally), trial.tally.cost, trial.tally.wait_mean
        return (not met, wait, cost) if met == (self.wait is None) else (not met, cost, wait)


def search(play: Callable[[Settings], Tally], goal: Goal, given: Trial, parks: bool = True) -> list[Trial]:
    """Every trial. After a coarse sweep, it tries the neighbours of the best until none is new."""
    start = given.settings if parks else given.settings._replace(park_for=None)
    tried = {start: given if start == given.settings else Trial(start, play(start))}
    ladders, sweep = _where_to_look(start, parks)
    while sweep and len(tried) <= MOST_TRIALS:
        if (settings := sweep.pop(0)) not in tried:
            tried[settings] = Trial(settings, play(settings))
        if not sweep:
            near = (
                each
                for trial in _promising(tried.values(), goal)
                for each in _neighbours(trial.settings, ladders)
            )
            sweep = [each for each in near if each not in tried][:1]
    return list(tried.values())


def _where_to_look(start: Settings, parks: bool) -> tuple[Ladders, list[Settings]]:
    """Return the values that neighbours are taken from, and the coarse sweep."""
    if start.warm_budget is not None:
        return ((), (), (), WARM_BUDGETS), [start._replace(warm_budget=budget) for budget in (0.3, 0.8)]
    parked = 4 * 3600 if parks else None
    sweep = [
        *(Settings(timeout) for timeout in (60, 300, 600, 1800, 3600)),
        *(Settings(timeout, parked) for timeout in (60, 300, 1800)),
        *(Settings(120, parked, share) for share in (0.5, 0.8, 0.9, 0.97)),
    ]
    return (IDLE_TIMEOUTS, PARK_FORS if parks else (), FORECASTS, ()), sweep


def frontier(trials: Iterable[Trial]) -> list[Trial]:
    """Those that no other beats on both counts, the cheapest first."""
    best: list[Trial] = []
    for trial in sorted(trials, key=lambda each: (each.tally.cost, each.tally.wait_mean)):
        if not best or trial.tally.wait_mean < best[-1].tally.wait_mean:
            best.append(trial)
    return best


def within_budget(trials: Mapping[str, Sequence[Trial]], budget: float) -> dict[str, Trial]:
    """A trial for each pool, with the least waiting that the budget buys. Failing that, the cheapest."""
    choices: list[tuple[float, float, dict[str, Trial]]] = [(0, 0, {})]
    for name, own in trials.items():
        pairs = product(choices, frontier(own))
        merged = [
            (cost + t.tally.cost, waited + t.tally.waited, chosen | {name: t})
            for (cost, waited, chosen), t in pairs
        ]
        choices = []
        for choice in sorted(merged, key=lambda each: each[:2]):
            if not choices or (choice[1] < choices[-1][1] and choice[0] <= budget):
                choices.append(choice)
    return choices[-1][2]


def _promising(trials: Iterable[Trial], goal: Goal) -> list[Trial]:
    """The best two, and the one that misses the goal most narrowly."""
    ranked = sorted(frontier(trials), key=goal.rank)
    missing = [trial for trial in ranked if not goal.is_met(trial.tally)]
    return [ranked[0], *missing[:1], *ranked[1:2]]


def _neighbours(settings: Settings, ladders: Ladders) -> Iterator[Settings]:
    for key, value, ladder in zip(Settings._fields, settings, ladders, strict=True):
        below = [step for step in ladder if (step or 0) < (value or 0)]
        above = [step for step in ladder if (step or 0) > (value or 0)]
        for step in (*below[-1:], *above[:1]):
            yield settings._replace(**{key: step})  # type: ignore[arg-type]
