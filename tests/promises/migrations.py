"""Where the values of each earlier format went, for the types that did not just gain fields."""

import re

_SET, _NODE = "fleetkeeper.core.sets:SetState", "fleetkeeper.core.node.node:Node"
_POOL, _INTENT = "fleetkeeper.core.sets:PoolState", "fleetkeeper.control.store.sets:IntentRow"
_PUSH = "fleetkeeper.sources.push:LastPush"

MOVED = {
    1: {
        _NODE: {r"\.load\.used_(\w+)": r".load.used.\1"},
        _SET: {r"^\.ledger": ".models", r"^\.setbacks": ".backoffs", r"^\.size\.": ".sizes.text."},
        _PUSH: {r"\.(cpus|memory_gb)$": r".needs.\1"},
    },
    2: {
        _NODE: {
            r"^\.(born_at|has_run|evicted_at|maintenance|former_boots)": r".incarnation.\1",
            r"^\.report": ".incarnation.health.report",
            r"^\.(closing|commitment)\.": ".service.",
            r"^\.model$": ".models.0",
            r"^\.gone_at": ".presence.since",
            r"^\.due": ".refresh.reason",
            r"^\.shut": ".cordoned",
        },
        _SET: {r"^\.gap_since": ".notes.gap_since"},
        _INTENT: {r"^": ".intent"},
    },
}
"""By the format that is left and by type: a pattern of the old path, and the new path."""

_FLAGS_OF_A_NODE = (
    r"\.(missed_by|surely_gone|unheard|awaited_since|lost|older_than|half_done|was_parked|urgent|turn)",
    r"\.closing(\.confirmed|\.parked_since)?$",
    r"\.commitment(\.ended|\.succeeded|\.upgraded)?$",
)
_SHAPE_OF_AN_INTENT = (
    r"\.(kind|count|probe|nodes|instances|model_key|capacity|floor|etag|raised_by)\b",
    r"\.(subscription|committed|upgrade|upgrading|upgraded)\b",
)
CONVERTED = {
    1: {
        _NODE: (r"\.commitment\.(settles_at|unsure)",),
        _SET: (r"\.(asked_at|owed|unsure_until|phantom|size_checked_at)",),
        _PUSH: (r"\.demand\.loads",),
    },
    2: {
        _NODE: _FLAGS_OF_A_NODE,
        _INTENT: _SHAPE_OF_AN_INTENT,
        _SET: tuple(rf"\.log\.\d+{pattern}" for pattern in _SHAPE_OF_AN_INTENT),
        _POOL: (r"\.hearing_since",),
    },
}
"""Patterns of the paths whose meaning is now held in another form, or is read from Azure again.

test_format_2.py has a row for each that format 2 held.
"""

DROPPED = {
    "fleetkeeper.jobs.rules.spec:Job": (".protocol",),
    "fleetkeeper.jobs.store.rows:Done": (".job.protocol",),
    "fleetkeeper.jobs.store.rows:Draft": (".job.protocol",),
}
"""Paths, in any format, that held nothing of the user's and that no release reads any more."""

MERGED = {"fleetkeeper.sources.nomad.clients:Closure", "fleetkeeper.sources.pipelines.scheduler:Closure"}
"""Types whose rows are upgraded to another type. tests/sources/test_contract.py opens such rows."""

CACHES = {"fleetkeeper.sources.github.polling:Polled"}
"""Types that only saved calls to another service. Their rows are ignored, and the calls made again."""


def expected(name, leaves, stored_format):
    """Of a sample's leaves, those that must be found in the next format, each under its path there."""
    found = set()
    for path, value in leaves:
        moved = path
        for old, new in MOVED[stored_format].get(name, {}).items():
            moved = re.sub(old, new, moved)
        is_converted = any(re.match(pattern, path) for pattern in CONVERTED[stored_format].get(name, ()))
        # A null that moved has become a null parent.
        if not is_converted and (moved == path or value is not None):
            found.add((moved, value))
    return found
