"""What a pool remembers of its demand, which is the number of nodes that running and waiting work needs.

Each minute opens a window that lasts as long as a node takes to come up. When a window ends, the most that
demand rose within it is counted under the situation in which it began. Demand is taken to stand still between
two passes, so passes may come at any intervals.
"""

import math
from bisect import bisect_left

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.core.forecast.budget import Budget
from fleetkeeper.core.forecast.lead_times import LeadTimes

MINUTE, HOUR, DAY = 60, 3600, 86400
WINDOW_WEIGHT = 100
"""What one window adds to a count. Whole numbers can then fade by a share, and are stored in few bytes."""
RISES = (0, *sorted({round(1.2**power) for power in range(52)}))
"""The top of each bar of a histogram: 0, 1, 2, 3 and so on, in ever wider steps to about 10,000."""

_SHARE_KEPT_EACH_DAY = 0.93
_MOST_SITUATIONS = 60
_PACE_AVERAGED_OVER = 30 * MINUTE
_HANDOVER_SECONDS = 3
"""A job leaves the queue just before its node says that it is busy. The end of that dip is not a rise."""
_LONGEST_GAP = HOUR
"""A pool that has had no pass for longer was not being watched, and nothing is learnt about that time."""
_NEW_HOUR_SHARE = 0.25
_LARGEST_SURPRISE = 3
"""An hour counts as at most this many times its usual, so that a freak day barely moves what is usual."""


class Window(Struct, frozen=True, array_like=True, gc=False):
    """A span of time that is being watched. Demand was `base` when it began, and has been at most `peak`."""

    ends_at: float
    situation: int
    base: int
    peak: int


class DemandHistory(Struct, frozen=True, omit_defaults=True, kw_only=True):
    seen_at: float | None = None
    demand: int = 0
    fell_at: float = 0
    fell_from: int = 0
    rose_at: float = 0
    pace: float = 0
    """Nodes an hour by which demand had been rising, as a moving average, at `rose_at`."""
    risen: int = 0
    """How many nodes demand has risen by in this hour of the clock."""
    usual: dict[int, float] = {}
    """What `risen` usually comes to, by hour of a weekday (0 to 23) or of a weekend (24 to 47), in UTC."""
    windows: tuple[Window, ...] = ()
    counts: dict[int, tuple[int, ...]] = {}
    """For each situation, a histogram over `RISES` of how far demand rose in its windows."""
    lead_times: LeadTimes = LeadTimes()
    budget: Budget = Budget()
    single_use: bool = False
    """Each node runs one job only, so busy nodes will offset no arrivals, however many there are."""

    def seconds_since_seen(self, now: float) -> float:
        return 0 if self.seen_at is None else max(0, now - self.seen_at)

    def pace_at(self, moment: float) -> float:
        return self.pace * math.exp(min(0, self.rose_at - moment) / _PACE_AVERAGED_OVER)

    def usual_at(self, moment: float) -> float | None:
        return self.usual.get(_hour_of_week(moment))

    def situation(self, moment: float) -> int:
        """Return a number that moments share if their pace and demand agree to within a factor of two."""
        demand_class = 0 if self.single_use else self.demand.bit_length()
        return self._pace_class(moment) * 100 + demand_class

    def _pace_class(self, moment: float) -> int:
        pace, usual = self.pace_at(moment), self.usual_at(moment)
        expected = pace if usual is None else (pace + usual) / 2
        return int(expected).bit_length()

    def pace_drops_a_class_at(self, now: float) -> float:
        """Return when the fading pace will change the situation, if no rise and no new hour comes first."""
        pace_class, usual = self._pace_class(now), self.usual_at(now)
        least_expected = 2**pace_class // 2
        least_pace = least_expected if usual is None else 2 * least_expected - usual
        if least_pace <= 0:
            return math.inf
        return now + 1 + _PACE_AVERAGED_OVER * math.log(self.pace_at(now) / least_pace)


def observed(history: DemandHistory, demand: int, lead: float, now: float, used_up: int = 0) -> DemandHistory:
    """Return the history after a pass has seen this demand. `lead` is the length of new windows.

    `used_up` nodes have finished their last job since the pass before.
    """
    seen_at = history.seen_at
    if seen_at is None or abs(now - seen_at) > _LONGEST_GAP:
        days = 0 if seen_at is None else int(now // DAY - seen_at // DAY)
        counts, rose_at = _faded(history.counts, days), min(history.rose_at, now)
        return replace(
            history, seen_at=now, demand=demand, rose_at=rose_at, risen=0, windows=(), counts=counts
        )
    # Another instance's clock may be a little behind.
    now = max(now, seen_at)
    for minute in range(int(seen_at // MINUTE) + 1, int(now // MINUTE) + 1):
        history = _next_minute(history, minute * MINUTE, lead)
    if used_up:
        history = _without_used_up(history, used_up)
    level = history.demand
    if now - history.fell_at < _HANDOVER_SECONDS:
        level = max(level, history.fell_from)
    if demand < history.demand and level == history.demand:
        return replace(history, seen_at=now, demand=demand, fell_at=now, fell_from=level)
    rise = demand - level
    if rise <= 0:
        return replace(history, seen_at=now, demand=demand)
    return replace(
        history,
        seen_at=now,
        demand=demand,
        rose_at=now,
        pace=history.pace_at(now) + rise * HOUR / _PACE_AVERAGED_OVER,
        risen=history.risen + rise,
        windows=tuple(
            replace(window, peak=demand) if window.peak < demand and now <= window.ends_at else window
            for window in history.windows
        ),
    )


def _without_used_up(history: DemandHistory, nodes: int) -> DemandHistory:
    """Lower every level by these nodes. Their jobs' ends free no node, and so offset no arrival."""
    windows = (replace(each, base=each.base - nodes, peak=each.peak - nodes) for each in history.windows)
    return replace(
        history, demand=history.demand - nodes, fell_from=history.fell_from - nodes, windows=tuple(windows)
    )


def _next_minute(history: DemandHistory, moment: int, lead: float) -> DemandHistory:
    """Count the windows that have ended by this minute, and open a new one."""
    if moment % HOUR == 0:
        history = _next_hour(history, moment)
    counts, windows = dict(history.counts), []
    for window in history.windows:
        if window.ends_at > moment:
            windows.append(window)
            continue
        bar = min(bisect_left(RISES, window.peak - window.base), len(RISES) - 1)
        bars = list(counts.get(window.situation, ()))
        bars += [0] * (bar + 1 - len(bars))
        bars[bar] += WINDOW_WEIGHT
        counts[window.situation] = tuple(bars)
    situation = history.situation(moment)
    windows.append(
        Window(ends_at=moment + lead, situation=situation, base=history.demand, peak=history.demand)
    )
    return replace(history, windows=tuple(windows), counts=counts)


def _next_hour(history: DemandHistory, moment: int) -> DemandHistory:
    """Average the past hour's rise into what is usual for it, fade the counts daily, and drop the rarest."""
    hour = _hour_of_week(moment - HOUR)
    usual = history.usual.get(hour)
    if usual is None:
        usual = history.risen
    else:
        usual += _NEW_HOUR_SHARE * (min(history.risen, _LARGEST_SURPRISE * (usual + 8)) - usual)
    counts = _faded(history.counts, 1) if moment % DAY == 0 else history.counts
    if len(counts) > _MOST_SITUATIONS:
        counts = dict(sorted(counts.items(), key=lambda item: -sum(item[1]))[:_MOST_SITUATIONS])
    return replace(history, risen=0, usual=history.usual | {hour: round(float(usual), 1)}, counts=counts)


def _faded(counts: dict[int, tuple[int, ...]], days: int) -> dict[int, tuple[int, ...]]:
    share = _SHARE_KEPT_EACH_DAY ** max(0, days)
    faded = ((situation, tuple(int(count * share) for count in bars)) for situation, bars in counts.items())
    return {situation: bars for situation, bars in faded if any(bars)}


def _hour_of_week(moment: float) -> int:
    day, second = divmod(int(moment), DAY)
    is_weekend = (day + 3) % 7 >= 5  # The epoch fell on a Thursday.
    return second // HOUR + 24 * is_weekend
