"""Closings and reopenings, as they read in a pool's history."""

from collections import defaultdict
from collections.abc import Iterable

from fleetkeeper.config import Pool
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.reasons import RULES, Reason, Standing, rule_for
from fleetkeeper.core.snapshot import decision
from fleetkeeper.core.status import Decision

_REOPENED: dict[Standing, str] = {
    "surplus": "It is needed again.",
    "replaced": "No replacement can take over for now, so it goes back to work.",
    "refreshing": "Its reimage is put off, so it takes work until its turn comes.",
    "returning": "The reason for closing it has ended, so it goes back to work.",
    "out": "The reason for closing it has ended, so it is kept.",
}
"""Why a sound node is reopened, by its standing while it was closed."""


def closing_decisions(
    name: str, pool: Pool, now: float, changes: Iterable[tuple[Node, Node]]
) -> list[Decision]:
    """Return one decision for each set and reason, given pairs of nodes as they were and as they are."""
    groups: defaultdict[tuple[str, str, str], list[Node]] = defaultdict(list)
    for old, new in changes:
        if old.closed_for == new.closed_for:
            continue
        if new.closed_for is None:
            # A node that an action hands back is reopened as a part of that action.
            if old.commitment is None and old.closed_for:
                groups["reopen", _why_reopened(new, old.closed_for, pool), new.set_key].append(new)
        elif not (new.parked and new.closed_for == "park"):
            groups["close", RULES[new.closed_for].sentence, new.set_key].append(new)
    return [
        decision(name, pool, now, action, reason, set_key, nodes)
        for (action, reason, set_key), nodes in groups.items()
    ]


def _why_reopened(node: Node, closed_for: Reason, pool: Pool) -> str:
    if node.stopped:
        return "It is no longer closed, but its VM is not running, so it takes no work."
    if node.lost:
        return "It is no longer closed, but it is not reporting, so it takes no work."
    if pool.mode == "observe":
        return "The pool is paused or only observed, so no node stays closed."
    return _REOPENED[rule_for(closed_for, pool).standing]
