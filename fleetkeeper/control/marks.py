"""Picks the decisions that explain the turns in a pool's chart, and groups them into marks on that chart."""

from collections.abc import Iterable

from msgspec.structs import replace

from fleetkeeper.common.durations import format_time
from fleetkeeper.control.app import App
from fleetkeeper.control.store import history
from fleetkeeper.core.status import Decision, Mark, Marks

CHART_SPAN = 6 * 3600
_MOST_DECISIONS = 100_000
_MARKED = frozenset({"model", "evicted", "lost", "failed", "halt", "pause", "resume", "override"})
_MINUTE = len("2026-01-05T10:15")


async def marks(app: App, pool: str, since: float = 0, until: float | None = None) -> Marks:
    """Return the marks from the start of the minute of `since`, for at most the six hours up to `until`.

    Both are epoch seconds. Without `until`, the marks run up to now.
    """
    name, _ = (await app.fleet.read()).find(pool)
    end = app.now() if until is None else min(until, app.now())
    start = max(min(since, end), end - CHART_SPAN) // 60 * 60
    return Marks(format_time(start), marks_of(await history.between(app, name, start, end, _MOST_DECISIONS)))


def marks_of(decisions: Iterable[Decision]) -> list[Mark]:
    """Make one mark for each minute and kind of decision."""
    found: dict[tuple[str, str], Mark] = {}
    marked = [decision for decision in decisions if decision.action in _MARKED]
    for decision in sorted(marked, key=lambda decision: decision.at):
        key = decision.at[:_MINUTE], decision.action
        first = Mark(at=decision.at, action=decision.action, times=0, nodes=0, reason=decision.reason)
        mark = found.get(key, first)
        found[key] = replace(mark, times=mark.times + 1, nodes=mark.nodes + decision.count)
    return list(found.values())
