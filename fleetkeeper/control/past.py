"""Records each change of a pool's status, and answers questions about a time in the past."""

import asyncio
import hashlib
import math
from collections.abc import Sequence

from msgspec import json
from msgspec.structs import replace

from fleetkeeper.common.durations import (
    CLOCK_SKEW,
    epoch_seconds,
    format_duration,
    format_time,
    parse_past_time,
    readable_time,
)
from fleetkeeper.common.errors import NotFound, Refused
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Write
from fleetkeeper.control.status import SAMPLE_EVERY, SAMPLES_KEPT, Samples, as_configured, sample_of
from fleetkeeper.control.store import rows, storage, timeline
from fleetkeeper.control.store.fleet import Fleet
from fleetkeeper.core.condition import OLD_AFTER, assessed
from fleetkeeper.core.sets import PoolState
from fleetkeeper.core.status import PoolStatus

_LONGEST_CHART = 86400.0
_READ_BY_THE_PASS = 60.0
"""The configuration that a pass read at its start is at most this old when the pass ends."""


async def record(
    app: App, name: str, status: PoolStatus, memory: PoolState, last_checked_at: float
) -> tuple[PoolState, list[Write]]:
    """Return the memory, and the write that puts a pass's status on the timeline if anything has changed.

    `last_checked_at` is when the pool was last looked at before this pass, or 0 if it never was.
    """
    now, fleet = app.now(), await app.fleet.read(_READ_BY_THE_PASS)
    if name not in fleet.pools:
        return memory, []
    status = _without_clocks(as_configured(status, fleet, name, now))
    digest = hashlib.sha256(json.encode(status)).hexdigest()[:16]
    changes = [*await _outage(app, name, last_checked_at, now), (now, status)]
    if digest == memory.timeline_digest and len(changes) == 1:
        return memory, []
    return replace(memory, timeline_digest=digest), [await timeline.write_of(app, name, changes)]


def _without_clocks(status: PoolStatus) -> PoolStatus:
    """Leave out what every pass moves on, which is some times and the forecast's running figures."""

    def unless_now(next_try: str | None) -> str | None:
        return None if next_try == status.updated_at else next_try

    return replace(
        status,
        updated_at=None,
        forecast=status.forecast and replace(status.forecast, text=""),
        next_try=unless_now(status.next_try),
        why=tuple(replace(entry, next_try=unless_now(entry.next_try)) for entry in status.why),
        scale_sets={label: replace(entry, listed_at=None) for label, entry in status.scale_sets.items()},
    )


async def _outage(app: App, name: str, last_checked_at: float, now: float) -> list[tuple[float, PoolStatus]]:
    """Return the change that marks a gap in Fleetkeeper's own checks, which would otherwise look steady."""
    if not last_checked_at or now - last_checked_at <= OLD_AFTER:
        return []
    last = await timeline.statuses_at(app, name, [now])
    return [
        (last_checked_at, replace(each, updated_at=format_time(last_checked_at))) for each in last.values()
    ]


def moment_of(app: App, parameter: str, text: str) -> float:
    """Read a time that a caller gave."""
    try:
        return parse_past_time(text, app.now())
    except ValueError as error:
        raise Refused(f"{parameter}: {error}.") from None


def kept_since(app: App, fleet: Fleet) -> float:
    return app.now() - fleet.config.history_retention


def how_far_back(app: App, fleet: Fleet) -> str:
    retention = format_duration(fleet.config.history_retention)
    oldest = readable_time(kept_since(app, fleet))
    return f"History is kept for {retention} (history_retention), so it goes back only to {oldest}."


def check_is_on_record(app: App, fleet: Fleet, moment: float) -> None:
    if moment < kept_since(app, fleet) - CLOCK_SKEW:
        raise Refused(how_far_back(app, fleet))
    check_is_past(app, moment)


def check_is_past(app: App, moment: float) -> None:
    if moment > app.now() + CLOCK_SKEW:
        raise Refused(
            f"That time is in the future: it is now {readable_time(app.now())}. "
            "A time with no offset is read as UTC."
        )


def span_of(app: App, fleet: Fleet, since: str | None, until: str | None) -> tuple[float, float]:
    """Read the two ends of a span. The span may begin before the history does, but must overlap it."""
    start = moment_of(app, "since", since) if since else kept_since(app, fleet)
    end = min(moment_of(app, "until", until), app.now()) if until else app.now()
    check_is_past(app, start)
    check_is_on_record(app, fleet, end)
    if since and start > end + CLOCK_SKEW:
        raise Refused("since must be earlier than until.")
    return start, end


async def pools_at(app: App, names: Sequence[str], moment: float) -> dict[str, PoolStatus]:
    """Return these pools' statuses as they were shown at that moment, leaving out pools that had none."""
    # Times are shown in whole seconds, so a time that was copied must include all that its second holds.
    end = moment + 0.999 if moment == int(moment) else moment
    found = await asyncio.gather(*(_statuses_at(app, name, [end]) for name in names))
    pools = {name: assessed(each[end], moment, name) for name, each in zip(names, found, strict=True) if each}
    if names and not pools:
        subject = names[0] if len(names) == 1 else "any pool"
        raise NotFound(
            f"Nothing is on record for {subject} at {readable_time(moment)}. A pool's record begins when "
            "it is first configured, or when the app is upgraded to a release that keeps one."
        )
    return pools


async def samples(app: App, name: str, start: float, end: float) -> Samples:
    """Return evenly spaced samples, oldest first. There are none for times when the pool went unchecked."""
    if end - start > _LONGEST_CHART + SAMPLE_EVERY:
        raise Refused(f"Samples cover at most {format_duration(_LONGEST_CHART)} at a time.")
    step = max(SAMPLE_EVERY, math.ceil((end - start) / (SAMPLES_KEPT - 1)))
    moments = [start + step * number for number in range(int((end - start) / step) + 1)]
    found = await _statuses_at(app, name, moments)
    checked = [
        (sample_of(status, moment), status)
        for moment, status in sorted(found.items())
        if status.updated_at and moment - epoch_seconds(status.updated_at) <= OLD_AFTER
    ]
    return Samples(
        samples=tuple(sample for sample, _ in checked),
        queue_unknown_at=tuple(sample.at for sample, status in checked if status.queue_unknown),
    )


async def _statuses_at(app: App, name: str, moments: Sequence[float]) -> dict[float, PoolStatus]:
    """Return the recorded statuses, each with the time at which the pool had last been checked."""
    recorded = await timeline.statuses_at(app, name, moments)
    current = await storage.recall(app.tables, *rows.status(name), PoolStatus)
    last_checked_at = epoch_seconds(current.updated_at) if current and current.updated_at else math.inf
    return {
        moment: replace(status, updated_at=status.updated_at or format_time(min(moment, last_checked_at)))
        for moment, status in recorded.items()
    }
