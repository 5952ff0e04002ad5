"""`fleetkeeper history` and `audit`: what the app decided, and what callers changed."""

import sys
from itertools import islice
from typing import Annotated

import typer
from rich.text import Text

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.moments import time_option
from fleetkeeper.cli.output import AsJson, emit_json, note, say, styled, table
from fleetkeeper.cli.status import OptionalPool
from fleetkeeper.cli.watch import Watch, present
from fleetkeeper.core.status import Decision
from fleetkeeper.formats.views import MAX_HISTORY, History

_NAMES_SHOWN = 3
_USUAL_LIMIT = 50
_ACTIONS_IN_WORDS = {
    "close": "stop new work on",
    "reopen": "allow new work on",
    "queue_unknown": "cannot see the queue",
    "queue_known": "sees the queue again",
    "model": "image changed",
    "upgrade": "update image",
    "trim": "clean up",
    "dropped": "called off",
    "halt": "halt rollout",
    "rerun": "run again",
    "no_rerun": "not run again",
}
_STYLES = {
    "queue_unknown": "yellow",
    "rerun": "green",
    "evicted": "yellow",
    "no_rerun": "yellow",
    "failed": "red",
    "halt": "red",
    "lost": "red",
}


def history(
    pool: OptionalPool = None,
    since: Annotated[str | None, time_option("Leave out what happened before this time.")] = None,
    until: Annotated[str | None, time_option("Leave out what happened after this time.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=1,
            max=MAX_HISTORY,
            help=f"How many entries to show. By default {_USUAL_LIMIT}, or {MAX_HISTORY} with --since.",
        ),
    ] = None,
    as_json: AsJson = False,
    watch: Watch = False,
) -> None:
    """Show what Fleetkeeper and its operators did, and why."""
    client = connect()
    most = limit or (MAX_HISTORY if since else _USUAL_LIMIT)
    present(lambda: client.history_page(pool, limit=most, since=since, until=until), _render, as_json, watch)


def audit(
    by: Annotated[str | None, typer.Option(help="Show only the changes that this key or user made.")] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, help="Show at most this many of the latest changes.")
    ] = 50,
    as_json: AsJson = False,
) -> None:
    """Show who changed what, and the reasons that they gave."""
    wanted = (e for e in connect().audit() if by is None or (e.by or "").lower() == by.strip().lower())
    entries = list(islice(wanted, min(limit, sys.maxsize)))
    if as_json:
        return emit_json({"entries": entries})
    if not entries:
        return say("No such change is recorded.")
    rows = [(e.at[:19].replace("T", " "), e.by, _where(e), _what(e), _why(e)) for e in reversed(entries)]
    return table(["when (UTC)", "who", "where", "what", "why"], rows)


def _render(reply: History) -> None:
    if reply.note:
        note(reply.note, "yellow")
    if not reply.decisions:
        return say("Nothing has been decided in that time.")
    if reply.more:
        note(f"Earlier entries are left out. To see them, add --until {reply.decisions[-1].at}", "dim")
    return table(
        ["when (UTC)", "where", "what", "why"],
        [
            (entry.at[5:19].replace("T", " "), _where(entry), _what(entry), _why(entry) + _who(entry))
            for entry in reversed(reply.decisions)
        ],
    )


def _who(entry: Decision) -> Text:
    return styled(f" By {entry.by}." if entry.by else "", "cyan")


def _where(entry: Decision) -> str:
    return f"{entry.pool}/{entry.scale_set}" if entry.scale_set else entry.pool


def _what(entry: Decision) -> Text:
    action = _ACTIONS_IN_WORDS.get(entry.action, entry.action.replace("_", " "))
    text = f"{action} {entry.count}" if entry.count else action
    return styled(f"would {text}", "cyan") if entry.dry_run else styled(text, _STYLES.get(entry.action, ""))


def _why(entry: Decision) -> Text:
    names = list(entry.nodes[:_NAMES_SHOWN])
    if more := max(entry.count, len(entry.nodes)) - len(names) if names else 0:
        names.append(f"{more} more")
    return styled(entry.reason) + styled(f" ({', '.join(names)})" if names else "", "dim")
