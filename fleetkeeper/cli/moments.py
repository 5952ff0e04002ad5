"""Moments as people type them, and the API's moments as people read them."""

from typing import Any

import typer

from fleetkeeper.common.durations import epoch_seconds, format_duration


def time_option(purpose: str) -> Any:
    forms = "Write 3h for three hours ago, or 2026-01-05T10:00, which is in UTC unless you add an offset."
    return typer.Option(metavar="TIME", help=f"{purpose} {forms}", callback=_refuse_blank)


def _refuse_blank(text: str | None) -> str | None:
    """The API takes a blank time for none, so an unset shell variable would quietly mean the present."""
    if text is not None and not text.strip():
        raise typer.BadParameter("the time is empty")
    return text


def seconds_between(earlier: str, later: str) -> float:
    return epoch_seconds(later) - epoch_seconds(earlier)


def span(seconds: float) -> str:
    """Less exact the longer it is: 45s, 9m, 2h30m, 3d4h."""
    step = 1 if seconds < 120 else 60 if seconds < 86400 else 3600
    return format_duration(seconds // step * step)


def ago(moment: str, now: str) -> str:
    return f"{span(seconds_between(moment, now))} ago"


def ahead(moment: str, now: str) -> str:
    left = seconds_between(now, moment)
    return f"in {span(left)} ({moment[11:19]} UTC)" if left > 0 else "now"
