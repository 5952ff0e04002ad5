"""Bounds the times in stored state, so that a clock which once ran ahead holds nothing up afterwards."""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.core.config import Pool
from fleetkeeper.core.model.snapshot import PoolSnapshot

TOLERANCE = 30.0
"""Clocks may differ by this much without either being wrong."""
UPGRADE_GRACE = 600.0
"""How long after an upgrade calls may still reach old instances, which cannot store them."""
_LONGEST_RETRY_AFTER = 3600.0
_EARLIEST_MOMENT = 1e9
"""No count or duration is this large, so a larger number is a moment."""

T = TypeVar("T")


def bound_times(snapshot: PoolSnapshot, pool: Pool, now: float) -> None:
    """Everything that an earlier pass stored is looked at only if that pass's own clock was ahead."""
    if snapshot.memory.passed_at > now + TOLERANCE:
        snapshot.memory = replace(bounded(snapshot.memory, now, pool.retry_interval), passed_at=0)
        snapshot.nodes = bounded(snapshot.nodes, now, 0)
    for node in snapshot.nodes.values():
        if node.last_moment > now + TOLERANCE:
            snapshot.nodes[node.id] = bounded(node, now, 0)
    # A write's times come from whichever instance sent it.
    snapshot.intents = bounded(snapshot.intents, now, _LONGEST_RETRY_AFTER)
    for key, state in snapshot.sets.items():
        if (
            max(state.listed_at or 0, state.grown_at, *(b.at for b in state.backoffs.values()))
            > now + TOLERANCE
        ):
            snapshot.sets[key] = replace(bounded(state, now, 0), relist=True)


def bounded(value: T, now: float, horizon: float) -> T:
    """The value with `now` for each moment in it that lies more than `horizon` ahead."""
    found: Any = value
    if isinstance(value, float) and value > max(_EARLIEST_MOMENT, now + horizon + TOLERANCE):
        found = now
    elif isinstance(value, Struct):
        found = replace(
            value, **{f: bounded(getattr(value, f), now, horizon) for f in value.__struct_fields__}
        )
    elif isinstance(value, dict):
        found = {key: bounded(each, now, horizon) for key, each in value.items()}
    elif isinstance(value, list | tuple):
        found = type(value)(bounded(each, now, horizon) for each in value)
    result: T = found
    return result
