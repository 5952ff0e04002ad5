"""Says when a scale set should be listed again: soon while there is a doubt that a listing could end."""

from collections.abc import Iterator

from fleetkeeper.config import Pool
from fleetkeeper.core.ledger import Books, Ledger
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.observe.writes import READ_LAG
from fleetkeeper.core.sets import SetState

# These are the seconds between two listings of a set that is being watched.
CLOSELY = 5.0
STEADILY = 10.0
LOOSELY = 20.0
SELDOM = 60.0
_FAILS_WITHIN = 45.0
"""An allocation that is going to fail has usually done so by then."""
_WATCHED_FOR = 1800.0
"""A VM that is still being created after this long is left to the usual resync."""


def next_listing(books: Books, ledger: Ledger, pool: Pool, now: float) -> float | None:
    """Return when to list the set next, or None if the set is quiet and can wait for its resync."""
    state = books.state
    if failed := state.backoffs.get("read"):
        return failed.retry_at
    listed_at = state.listed_at
    if listed_at is None or state.relist:
        return 0
    if any((write.ended_at or 0) > listed_at for write in state.log):
        return 0
    latest = state.models.latest.id
    changing = [
        node
        for node in books.nodes
        if node.in_transit or node.awaits_second_call or (node.model != latest and not node.stale)
    ]
    waits = [
        ledger.doubts_last(books, pool),
        *_waits_for_writes(state, now),
        *(_wait_for_node(node, listed_at, pool, now) for node in changing if not node.gone),
    ]
    return min((listed_at + wait for wait in waits if wait), default=None)


def _waits_for_writes(state: SetState, now: float) -> Iterator[float]:
    if state.models.unannounced:
        yield CLOSELY
    for write in state.log:
        if write.kind == "upgrade" and write.outcome == "succeeded":
            continue  # The reimage that follows has listings of its own.
        is_recent = now - (write.ended_at or write.answered_at or 0) < 2 * READ_LAG
        is_failed_launch = write.kind == "grow" and write.outcome == "failed"
        yield CLOSELY if is_recent and not is_failed_launch else LOOSELY


def _wait_for_node(node: Node, listed_at: float, pool: Pool, now: float) -> float | None:
    """Return how many seconds after the last listing another should look at this node, if one should."""
    if not node.listed:
        return STEADILY
    if node.phase == "starting":
        return CLOSELY if node.stopped and not node.vm.failure_code else None
    if node.taken_at is not None and not node.stopped:
        if now < node.taken_at + LOOSELY:
            return max(CLOSELY, node.taken_at + 1 - listed_at)
        return LOOSELY
    if node.vm.provisioning == "creating":
        age = now - node.born_at
        # Only the VMs tell of a failure whose operation was preempted, and another set may be waiting.
        if age < _FAILS_WITHIN and len(pool.scale_sets) > 1:
            return CLOSELY
        if age >= _WATCHED_FOR:
            return None
        # A node that reports says by itself that it is up, and after a failure no other set could step in.
        return SELDOM if pool.reports and len(pool.scale_sets) == 1 else LOOSELY
    if node.awaits_second_call and node.vm.provisioning == "updating":
        return CLOSELY
    # The end of our own operation brings a listing by itself.
    return None if node.commitment or node.stopped else LOOSELY
