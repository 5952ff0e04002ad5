"""Completes an explanation from its row in `why_codes`: who must act, what to do, and the command."""

import re

from msgspec.structs import replace

from fleetkeeper.common.durations import epoch_seconds
from fleetkeeper.core.nouns import NOUNS
from fleetkeeper.core.status import Explanation, PoolStatus, Severity
from fleetkeeper.core.why_codes import FAILURE_ADVICE, FAILURE_LABELS, Advice, row_of

_LONGEST_SHORTAGE = 900.0
"""A shortage that could end by itself needs a person once it has lasted this many seconds."""
_SILENT_NODES_FIRST = Advice(
    True,
    "Nodes that do not report count toward that limit. See to those before you raise it.",
    "fleetkeeper nodes {pool}",
)
_REFUSED_ACTION = re.compile(r"does not have \w+ to perform action(?:\(s\))? '([\w./,]+)'")
"""This finds the action in Azure's messages for AuthorizationFailed and LinkedAuthorizationFailed."""


def as_warning(
    entry: Explanation, severity: Severity, name: str, pool: PoolStatus, now: float
) -> Explanation:
    advice = _advice_for(entry, pool)
    has_lasted = row_of(entry.code).explains == "shortage" and _seconds_short(pool, now) >= _LONGEST_SHORTAGE
    # A rate limit that stops reads is critical, and yet nobody can do anything but wait for its end.
    is_urgent = severity == "critical" and entry.failure != "throttled"
    needs_person = advice.needs_person or has_lasted or is_urgent
    return replace(_with_advice(entry, advice, name, pool), severity=severity, needs_person=needs_person)


def as_note(entry: Explanation, name: str, pool: PoolStatus) -> Explanation:
    """A note gets advice only if a person could change something, and no warning says what."""
    advice = _advice_for(entry, pool)
    if advice.needs_person and not follows_from_halt(entry, pool):
        return _with_advice(entry, advice, name, pool)
    return replace(entry, label=_label(entry))


def follows_from_halt(entry: Explanation, pool: PoolStatus) -> bool:
    """Whether a bad image accounts for this, so that the warning about the halted rollout covers it."""
    scale_set = pool.scale_sets.get(entry.scale_set or "")
    if scale_set is None or not scale_set.halted:
        return False
    return entry.failure == "provisioning" or row_of(entry.code).follows_halt


def _label(entry: Explanation) -> str:
    if entry.failure in FAILURE_LABELS:
        return FAILURE_LABELS[entry.failure]
    return row_of(entry.code).label


def _advice_for(entry: Explanation, pool: PoolStatus) -> Advice:
    row = row_of(entry.code)
    if entry.failure == "auth" and (refused := _REFUSED_ACTION.search(entry.text)):
        text = f"Give Fleetkeeper's managed identity a role that allows `{refused[1]}` on the scope above."
        return FAILURE_ADVICE["auth"]._replace(text=text)
    if entry.failure:
        return FAILURE_ADVICE[entry.failure]
    # Where silent nodes take up the room under a ceiling, raising it would only buy more of them.
    if row.cause == "ceiling" and any(row_of(other.code).cause == "silence" for other in pool.why):
        return _SILENT_NODES_FIRST
    return row.advice


def _with_advice(entry: Explanation, advice: Advice, name: str, pool: PoolStatus) -> Explanation:
    enough = "N" if entry.ceiling is None else entry.ceiling + max(pool.short, 1)
    command = advice.command.format(pool=name, set=entry.scale_set or "SET", enough=enough)
    help = entry.help or advice.text.format(source=NOUNS[pool.demand].source)
    return replace(entry, label=_label(entry), help=help, command=entry.command or command)


def _seconds_short(pool: PoolStatus, now: float) -> float:
    if not pool.short or pool.short_since is None:
        return 0
    return now - epoch_seconds(pool.short_since)
