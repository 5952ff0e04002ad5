"""Puts the start and the end of each outage of a pool's demand source in the pool's history."""

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core.snapshot import PoolSnapshot


def note_queue_outage(snapshot: PoolSnapshot, pool: Pool, now: float) -> None:
    """A queue that has never been seen has had no outage, so only the pool's status tells of that."""
    problem, queue = snapshot.demand.problem, snapshot.memory.queue
    if problem is None:
        if queue == "unknown":
            snapshot.note(pool, now, "queue_known", "The pool follows the waiting work again.")
        snapshot.memory = replace(snapshot.memory, queue="known")
    elif queue == "known":
        snapshot.note(pool, now, "queue_unknown", f"{problem.rstrip('.')}.")
        snapshot.memory = replace(snapshot.memory, queue="unknown")
