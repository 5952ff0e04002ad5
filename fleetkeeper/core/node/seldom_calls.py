"""Says which nodes call three times in `busy_lost_after`, instead of three times in `lost_after`.

Calls from busy nodes would be most of the app's bill. A node may call seldom only if no work, no eviction and
no closing can wait for its next call.
"""

from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import offering_key
from fleetkeeper.core.node.handshake import CALLS_PER_SILENCE, CheckIn
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.snapshot import PoolSnapshot

_LONGEST_RESYNC = 300.0
"""A busy VM that stops without an event is found by a listing, and must not count as ready for longer."""


def interval(pool: Pool) -> float:
    """Return the seconds between two seldom calls, or 0 if the pool has no longer silence for busy nodes."""
    if pool.busy_lost_after <= pool.lost_after:
        return 0
    return pool.busy_lost_after // CALLS_PER_SILENCE


def notifier_may_call_seldom(node: Node, call: CheckIn) -> bool:
    """Whether nothing depends on the regular calls of a node whose scheduler reports for it."""
    return call.sender == "notifier" and _is_undisturbed(node, call)


def worker_may_call_seldom(node: Node, call: CheckIn, pool: Pool) -> bool:
    """Whether a node that reports by itself may call seldom, provided that `seldom_offerings` has its own."""
    if call.sender != "worker":
        return False
    if not pool.reports or pool.resync_interval > _LONGEST_RESYNC:
        return False
    if pool.remove_lost_after is not None:
        return False  # Silence deletes VMs in this pool, so a few missed calls must not add up to it.
    if not call.running:
        return False
    if call.used_cpus is not None:
        return False  # The node may have room, and waiting work is counted against that.
    return _is_undisturbed(node, call)


def _is_undisturbed(node: Node, call: CheckIn) -> bool:
    if call.evicted or call.maintenance:
        return False
    return node.closing is None and node.evicted_at is None


def seldom_offerings(snapshot: PoolSnapshot) -> tuple[str, ...]:
    """Return the keys of the offerings whose VMs are not spot, if the pool takes one job to fill a node.

    Silence may be the first sign of an eviction, and a worker may look for a notice only when it calls.
    """
    presumed_job = snapshot.demand.largest
    if presumed_job is not None and presumed_job.needs is not None:
        return ()
    return tuple(
        offering_key(set_key, offering.name)
        for set_key, ledger in snapshot.ledgers.items()
        for offering in ledger.offerings(snapshot.sets[set_key])
        if not offering.spot
    )
