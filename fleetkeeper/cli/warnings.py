"""How `status` and `why` print the app's verdict, warnings and notes. None of the judging happens here."""

from rich.text import Text

from fleetkeeper.cli.moments import ahead
from fleetkeeper.cli.output import say, styled
from fleetkeeper.core.status import Explanation, PoolStatus, Severity

STYLES: dict[Severity, str] = {
    "critical": "red",
    "warning": "yellow",
    "passive": "",
    "changing": "cyan",
    "ok": "green",
}


def condition(pool: PoolStatus) -> Text:
    return styled(pool.condition.label, STYLES[pool.condition.severity])


def say_troubles(name: str, pool: PoolStatus, now: str) -> None:
    """Print the pool's headline, what operators have put in force, and each warning with what to do."""
    say(styled(f"{name}: ", "bold"), condition(pool), ". ", pool.condition.text)
    for each in pool.in_force:
        ending = f"; lapses {ahead(each.until, now)}." if each.until else ""
        say("  ", f"{each.text}{ending} To lift: {each.undo}", style="cyan")
    if pool.updated_at is None:
        say("  If that lasts, check the app's log and `fleetkeeper poison list`.", style="yellow")
    for warning in pool.warnings:
        say_explanation(warning, now)


def say_explanation(entry: Explanation, now: str) -> None:
    next_try = styled(f" Next try {ahead(entry.next_try, now)}." if entry.next_try else "", "cyan")
    if entry.severity:
        say("  ", styled(f"! {entry.label}: ", STYLES[entry.severity]), entry.text, next_try)
        who = "Someone must act." if entry.needs_person else "No action is needed yet."
        say("    ", styled(who, "bold"), " ", entry.help)
    else:
        say("  - ", entry.text, next_try)
        if entry.help:
            say("    ", entry.help)
    if entry.command:
        say("    Run: ", styled(entry.command, "green"))
