"""Says when a scale set should be listed again: soon while there is a doubt that a listing could end."""

from collections.abc import Iterator, Sequence

from fleetkeeper.core.config import Pool
from fleetkeeper.core.estimate import writes
from fleetkeeper.core.estimate.bounds import Counts
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.model.sets import SetState

_CLOSELY = 5.0
_STEADILY = 10.0
_LOOSELY = 20.0
_FAILS_WITHIN = 45.0
"""An allocation that is going to fail has usually done so by then."""
_WATCHED_FOR = 1800.0
"""A VM that is still being created after this long is left to the usual resync."""


def next_listing(
    state: SetState, nodes: Sequence[Node], intents: Sequence[Intent], pool: Pool, now: float
) -> float | None:
    """None for a quiet set, which waits for its resync."""
    if failed := state.backoffs.get("read"):
        return failed.retry_at
    listed_at = state.listed_at
    if listed_at is None or state.relist or any((write.ended_at or 0) > listed_at for write in state.log):
        return 0
    latest, counts = state.models.latest.id, Counts(state, nodes, [*state.log, *intents])
    unsettled = [node for node in counts.live if node.in_transit or (node.model != latest and not node.stale)]
    waits = [
        *_for_writes(state, counts, intents, pool, now),
        *(wait for node in unsettled if (wait := _for_node(node, listed_at, pool, now))),
    ]
    return listed_at + min(waits) if waits else None


def _for_writes(
    state: SetState, counts: Counts, intents: Sequence[Intent], pool: Pool, now: float
) -> Iterator[float]:
    if state.models.unannounced or any(counts.unlisted_of(w) for w in writes.growths(intents) if w.sent_at):
        yield _CLOSELY
    for write in state.log:
        recent = now - (write.ended_at or write.answered_at or 0) < 2 * writes.READ_LAG
        yield _CLOSELY if recent and (write.kind, write.outcome) != ("grow", "failed") else _LOOSELY
    if state.gap_since is not None:
        left = state.gap_since + writes.READ_LAG - (state.listed_at or 0)
        if left > 0:
            failed = any((write.kind, write.outcome) == ("grow", "failed") for write in state.log)
            yield min(left, _LOOSELY if failed else _CLOSELY)
        elif pool.mode != "observe" and pool.owns_size:
            yield _LOOSELY


def _for_node(node: Node, listed_at: float, pool: Pool, now: float) -> float | None:
    if not node.listed:
        return _STEADILY
    if node.phase == "starting":
        return _CLOSELY if node.stopped and not node.vm.failure_code else None
    taken_at, provisioning, age = node.taken_at, node.vm.provisioning, now - node.born_at
    if taken_at is not None and not node.stopped:
        return max(_CLOSELY, taken_at + 1 - listed_at) if now < taken_at + _LOOSELY else _LOOSELY
    if provisioning == "creating":
        # Only the VMs tell of a failure whose operation was preempted, and another set may be waiting.
        if age < _FAILS_WITHIN and len(pool.scale_sets) > 1:
            return _CLOSELY
        return _LOOSELY if age < _WATCHED_FOR else None
    # The end of our own operation brings a listing by itself.
    return None if node.commitment or node.stopped else _LOOSELY
