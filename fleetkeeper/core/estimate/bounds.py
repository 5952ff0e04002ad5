"""How many VMs a set has and will have, and which writes are safe now."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fleetkeeper.core.config import Pool
from fleetkeeper.core.estimate import writes
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.model.sets import SetState

_UNSENT_STARTS = (("start", "pending"), ("start", "sending"))


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The bounds hold for our own writes. What others did within the read lag, no one can know."""

    at_least: int
    """Listed VMs that nothing suggests to be leaving."""
    at_most: int
    """Every VM that may exist or is asked for. Ceilings count this."""
    pending_vms: int
    """On their way, and not yet listed."""
    empty_capacity: int
    """Capacity that is not going to bring VMs."""
    capacity: int
    """What growth is added to."""
    growth_waits_for: str | None
    """Why a capacity write is not safe now, as the end of "It will grow once ..."."""
    may_batch: bool
    """A reimage, a removal or a deallocation may be sent."""
    may_start: bool
    may_trim: bool
    overdue: bool
    """An operation or a VM has outlasted its deadline, so new work may be stuck behind it."""
    jammed: bool
    """A write on named VMs is running past its deadline, so Azure may be holding all writes in a queue."""


class Counts:
    """The figures that the estimate is made of. `nodes` includes those lately gone."""

    def __init__(self, state: SetState, nodes: Sequence[Node], log: Sequence[Intent]) -> None:
        self._state, growths = state, writes.growths(log)
        self._appeared = Counter(node.origin for node in nodes) if growths else Counter[str | None]()
        self.live = [node for node in nodes if not node.gone]
        changing = [node for node in self.live if node.vm.provisioning != "succeeded"]
        self.creating = [node for node in changing if node.vm.provisioning == "creating"]
        self.dying = sum(node.vm.provisioning == "deleting" for node in changing)
        self.staying = len(self.live) - self.dying
        self.capacity = writes.expected_capacity(state, log)
        self.unlisted = sum(map(self.unlisted_of, growths))
        """VMs that we asked for, and that listings may be too old to show."""
        # A capacity write does not count VMs that are being deleted, so it has replaced them.
        self.gap = max(0, self.capacity - (self.staying if self.unlisted else len(self.live)))
        """Capacity that no known VM accounts for."""

    def appeared(self, growth: Intent) -> int:
        return self._appeared[growth.id]

    def unlisted_of(self, growth: Intent) -> int:
        sent = growth.state not in ("pending", "sending")
        if sent and writes.reads_cover(self._state, growth.answered_at):
            return 0  # From here on the capacity includes them, and the gap shows any that are unlisted.
        # The number that it wrote may also replace VMs that had left and that listings still showed.
        return max(0, max(growth.count, growth.raised_by) - self.appeared(growth))


def estimate(
    state: SetState, nodes: Sequence[Node], intents: Sequence[Intent], pool: Pool, now: float
) -> Estimate:
    """`nodes` are the set's, those lately gone included, and `intents` its writes that have not ended."""
    log = [*state.log, *intents]
    counts, growths = Counts(state, nodes, log), writes.growths(log)
    flying = [write for write in log if writes.in_flight(write, pool, now)]
    shrinking = any(_is_shrinking(write, pool, now) for write in log)
    asked = sum(counts.unlisted_of(growth) for growth in growths if growth.outcome != "failed")
    stood = writes.reads_cover(state, state.gap_since)
    is_empty = not asked and (stood or (bool(growths) and growths[-1].outcome == "failed"))
    empty = counts.gap if is_empty else 0
    may_batch = not flying and not state.relist
    at_rest = state.spec is not None and not state.spec.updating
    return Estimate(
        at_least=len([node for node in counts.live if node.surely_exists]),
        at_most=len(counts.live) + max(counts.unlisted, counts.gap),
        pending_vms=asked if is_empty or shrinking else max(asked, counts.gap),
        empty_capacity=empty,
        capacity=max(counts.capacity, counts.staying + asked),
        growth_waits_for=_growth_waits_for(state, counts, intents, shrinking, empty),
        may_batch=may_batch,
        may_start=not any(
            w.kind in ("remove", "trim") or (w.kind, w.state) in _UNSENT_STARTS for w in flying
        ),
        may_trim=bool(empty) and stood and may_batch and at_rest and all(map(_stays, counts.live)),
        overdue=any(_is_overdue(write, pool, now) for write in log)
        or any(now - node.born_at >= pool.boot_timeout for node in counts.creating),
        jammed=any(not w.resizes and writes.may_be_running(w) and _is_overdue(w, pool, now) for w in log),
    )


def _stays(node: Node) -> bool:
    """A capacity that counts a VM which has gone, or is being deleted, makes Azure create another."""
    return node.listed and node.phase != "deleting"


def _is_shrinking(write: Intent, pool: Pool, now: float) -> bool:
    """A delete or a trim is under way, or reads do not show it yet. Until they do, it stays in the log."""
    return write.kind in ("remove", "trim") and not _is_overdue(write, pool, now)


def _is_overdue(write: Intent, pool: Pool, now: float) -> bool:
    return write.state not in ("pending", "sending") and now >= writes.deadline(write, pool.boot_timeout)


def _growth_waits_for(
    state: SetState, counts: Counts, intents: Sequence[Intent], shrinking: bool, empty: int
) -> str | None:
    # While the capacity still counts VMs that are being deleted, writing it would bring them back.
    still_counted = counts.dying and not counts.unlisted and counts.capacity > counts.staying
    # A delete that Azure has queued shows on no VM, so nobody can say how many a capacity would add.
    queued = [n for n in counts.live if n.phase == "deleting" and n.vm.provisioning != "deleting"]
    if shrinking or still_counted or queued:
        return "a delete has finished"
    if empty:
        return "capacity without VMs behind it has been cleared"
    if state.relist or any(intent.kind == "grow" and intent.state != "running" for intent in intents):
        return "its last request has been answered"
    return None
