"""Durations and moments as people write and read them. Inside the app both are float seconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile("".join(rf"(?:(\d{{1,9}}) *{unit} *)?" for unit in _UNITS), re.ASCII | re.IGNORECASE)
LONGEST = 3650 * 86400
CLOCK_SKEW = 5.0
"""How far apart two sound clocks may be, such as an instance's and Azure's."""


def parse_duration(text: str) -> float:
    """Read `90s`, `5m`, `1h30m` or `7d`."""
    match = _DURATION.fullmatch(text.strip())
    if not match or not any(match.groups()):
        raise ValueError(f"{text[:40]!r} is not a duration; write it like 90s, 5m, 1h30m or 7d")
    seconds = sum(int(n or 0) * size for n, size in zip(match.groups(), _UNITS.values(), strict=True))
    if seconds > LONGEST:
        raise ValueError(f"{text[:40]!r} is longer than the limit of 3650d")
    return float(seconds)


def format_duration(seconds: float) -> str:
    left, parts = max(0, round(seconds)), []
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def format_time(moment: float) -> str:
    """RFC 3339, in UTC, to the second."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def readable_time(moment: float) -> str:
    """Write a moment for use in a sentence, such as `2026-01-05 10:02 UTC`."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC")


def epoch_seconds(moment: str) -> float:
    """Read a moment that `format_time` wrote."""
    return datetime.fromisoformat(moment).timestamp()


def parse_past_time(text: str, now: float) -> float:
    """Read an ISO 8601 time, which is in UTC unless it gives an offset, or a duration ago such as `3h`."""
    written = text.strip().upper()
    with suppress(ValueError):
        return now - parse_duration(written.removesuffix("AGO"))
    try:
        moment = datetime.fromisoformat(written.removesuffix("UTC").strip())
    except ValueError:
        raise ValueError(
            f"{text[:40]!r} is not a time; write it like 2026-01-05T10:00:00Z, or like 3h for three hours ago"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
