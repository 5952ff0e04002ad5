"""Works out from a pool's history how many spares the pool should hold now.

A spare saves a second of waiting for each second in which demand outruns the spares before it. So holding the
spares that cover the same share of rises in every situation saves the most waiting for their cost. `forecast`
names that share. `warm_budget` has the pool choose the largest share that it can pay for.
"""

from bisect import bisect_right
from collections.abc import Sequence

from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.wording import counted
from fleetkeeper.config import Pool
from fleetkeeper.core.forecast.budget import Budget
from fleetkeeper.core.forecast.history import DAY, HOUR, MINUTE, RISES, WINDOW_WEIGHT, DemandHistory

_PRESUMED_CALM = 10 * WINDOW_WEIGHT
"""Every situation starts with ten windows in which nothing rose, so that a few cannot set its spares."""
_SHARES = tuple(round(1 - 0.9**step, 4) for step in range(80))
"""The shares that a budget chooses among, from 0 to 99.98%. Each leaves a tenth fewer rises uncovered."""
_WORTH_OF_WAITING = 100
"""Under a budget of 100%, a second of a job's waiting is worth at most this many seconds of a regular VM."""
_BALANCE_SPREAD_OVER = DAY
"""A pool plans to spend its balance over this time, which includes both its busy and its quiet hours.

A younger pool has had less time to save, and plans for as long as it has been watched.
"""
_LONGEST_SILENCE = 4 * DAY
"""A pool that has had no job for longer than a long weekend holds no spares, whatever its balance."""
_LOOK_EVERY = 15 * MINUTE


def spares(history: DemandHistory, share: float, now: float) -> int:
    """Return the fewest spares that would have covered the rise in `share` of the past windows like now."""
    return _covering(history.counts.get(history.situation(now), ()), share)


def _covering(bars: Sequence[int], share: float) -> int:
    uncovered = sum(bars)
    allowed = (1 - share) * (uncovered + _PRESUMED_CALM)
    for bar, count in enumerate(bars):
        uncovered -= count
        if uncovered <= allowed:
            # A wide bar's windows are taken to be spread evenly over it.
            width = RISES[bar] - RISES[bar - 1] if bar else 0
            return RISES[bar] - (int(width * (allowed - uncovered) / count) if width else 0)
    return 0


def affordable_share(history: DemandHistory, budget: Budget, warm_budget: float) -> float:
    """Return the largest share whose spares the balance pays for, and whose last spare is worth its cost."""
    situations = [(sum(bars), bars) for bars in history.counts.values()]
    all_windows = sum(windows for windows, _ in situations) or 1

    def mean_spares(share: float) -> float:
        return sum(windows * _covering(bars, share) for windows, bars in situations) / all_windows

    least_chance_of_use = budget.spare_cost / (warm_budget * _WORTH_OF_WAITING)
    worthwhile = max(1, bisect_right(_SHARES, 1 - least_chance_of_use))
    seconds_watched = all_windows / WINDOW_WEIGHT * MINUTE
    spread_over = min(max(HOUR, seconds_watched), _BALANCE_SPREAD_OVER)
    affordable_spares = budget.balance / (budget.spare_cost * spread_over)
    return _SHARES[bisect_right(_SHARES, affordable_spares, lo=1, hi=worthwhile, key=mean_spares) - 1]


def wanted_spares(history: DemandHistory, pool: Pool, now: float) -> int:
    """Return the larger of what `forecast` and `warm_budget` ask for, within the pool's ceiling."""
    wanted = max(_forecast_spares(history, pool, now), _budgeted_spares(history, now))
    return min(wanted, max(0, (pool.max_nodes or 0) - history.demand))


def _forecast_spares(history: DemandHistory, pool: Pool, now: float) -> int:
    return 0 if pool.forecast is None else spares(history, pool.forecast, now)


def _budgeted_spares(history: DemandHistory, now: float) -> int:
    budget = history.budget
    if not _has_worked_lately(budget, now):
        return 0
    paid_until_next_look = int(budget.balance / (budget.spare_cost * _LOOK_EVERY))
    return min(spares(history, budget.share, now), paid_until_next_look)


def _has_worked_lately(budget: Budget, now: float) -> bool:
    return budget.earned_lately > 0 and now - budget.worked_at < _LONGEST_SILENCE


def next_look(history: DemandHistory, pool: Pool, now: float) -> float | None:
    """Return when the spares may change even though demand does not, or None if they cannot."""
    if pool.forecast is None and not _has_worked_lately(history.budget, now):
        return None
    return min((now // _LOOK_EVERY + 1) * _LOOK_EVERY, history.pace_drops_a_class_at(now))


def explain(history: DemandHistory, pool: Pool, now: float) -> str:
    """Say what the number of spares rests on, for `why` and the dashboard."""
    budget, parks = history.budget, pool.park_for is not None
    if pool.forecast is not None and _forecast_spares(history, pool, now) >= _budgeted_spares(history, now):
        return _explain_share(history, pool.forecast, parks, now)
    if not _has_worked_lately(budget, now):
        return "Jobs earn the warm_budget that pays for spares, and none has run lately."
    hours = budget.balance / (budget.spare_cost * HOUR)
    left = f"What is left of the warm_budget that jobs have earned pays for {hours:,.1f} hours of a spare."
    if not budget.share:
        return f"{left} That is too little to cover the rises in demand that the pool has seen."
    return f"{left} {_explain_share(history, budget.share, parks, now)}"


def _explain_share(history: DemandHistory, share: float, parks: bool, now: float) -> str:
    windows = sum(history.counts.get(history.situation(now), ())) // WINDOW_WEIGHT
    if not windows:
        return "The pool has seen no minute like this one yet, so it expects no rise."
    times, usual, held = history.lead_times, history.usual_at(now), spares(history, share, now)
    rise = f"rose by at most {counted(held, 'node[s]')}" if held else "did not rise"
    if parks and times.start:
        basis = "a start takes"
    elif times.boot:
        basis = "a boot takes"
    else:
        basis = "a boot is presumed to take"
    usually = "" if usual is None else f", and by {usual:.0f} at this hour of such a day"
    return (
        f"After {share * 100:g}% of {counted(windows, 'past minute[s]')} like this one, demand {rise} "
        f"within the {format_duration(times.lead(parks))} that {basis}. Work needs "
        f"{counted(history.demand, 'node[s]')} now. Lately that has risen by {history.pace_at(now):.0f} "
        f"an hour{usually}."
    )
