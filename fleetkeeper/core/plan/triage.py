"""Proposes the closings that do not depend on demand: of nodes that are broken, used up or under orders."""

from collections.abc import Iterator

from fleetkeeper.core.node.blockers import given_up_at, may_disturb
from fleetkeeper.core.node.handshake import used_up
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import BootFailed, Unprovisioned
from fleetkeeper.core.plan.parking import reasons_while_parked
from fleetkeeper.core.plan.proposals import Proposals
from fleetkeeper.core.plan.view import PoolView
from fleetkeeper.core.reasons import Reason, action_for, standing_of

_SILENCE_BEFORE_CLOSING = 300.0
"""A scheduler's node gets this long to come back, as from a reboot, before it is closed for its silence."""


def triage(view: PoolView) -> Proposals:
    proposals, pool = Proposals(), view.pool
    for node in _in_question(view):
        reasons = reasons_while_parked(view, node, proposals) if node.parked else _reasons(view, node)
        # A reimage that has left the node down is the rollout's to repeat, within its canaries.
        left_down = node.needs_wipe and node.report is None
        for reason in reasons:
            if not (left_down and action_for(reason, pool) == "reimage"):
                proposals.close(node, reason)
        if _needs_reimage_that_its_set_refuses(view, node, proposals.closings.get(node.id)):
            proposals.close(node, "cannot_reimage")
    if pool.mode == "manage" and pool.remove_lost_after is not None:
        _give_up_on_lost_nodes(view, pool.remove_lost_after, proposals)
    return proposals


def _in_question(view: PoolView) -> list[Node]:
    """Return the nodes to look at. Those that an action has taken, or that are ready and sound, need none."""
    sick, counts_jobs = view.demand.sick, view.pool.max_jobs is not None
    marked = [
        node
        for node in view.in_phase("ready")
        if counts_jobs or node.order or node.maintenance or node.needs_wipe or node.id in sick
    ]
    return marked + view.in_phase("booting", "unheard", "closed", "parked", "evicted", "lost", "stopped")


def _reasons(view: PoolView, node: Node) -> Iterator[Reason]:
    manages = view.pool.mode == "manage"
    if node.order in ("hold", "drain") or (node.order and manages):
        yield node.order
    if node.maintenance and node.phase != "lost":
        yield "maintenance"
    if not manages:
        return
    if node.lost:
        yield from _reasons_while_lost(view, node)
    if node.id in view.demand.sick or node.closed_for == "sick":
        yield "sick"
    if used_up(node, view.pool):
        yield "max_jobs"


def _reasons_while_lost(view: PoolView, node: Node) -> Iterator[Reason]:
    pool = view.pool
    if not pool.owns_size:
        return
    if isinstance(node.health, BootFailed):
        yield "boot_failed" if node.boot_script_failed else "boot_timeout"
    # A VM that Azure did not finish creating may come up and take work before a listing shows that.
    if isinstance(node.health, Unprovisioned) and pool.permissions.interrupts_work:
        yield "boot_timeout"
    # A node may have confirmed its closing before it fell silent, and is then still safe to delete.
    if node.closed_for and standing_of(node.closed_for, pool) in ("surplus", "replaced"):
        yield "scale_in" if node.closed_for == "park" else node.closed_for
    if _scheduler_may_release(view, node):
        yield "lost"


def _scheduler_may_release(view: PoolView, node: Node) -> bool:
    """Whether to close a silent node. Its VM is deleted only if the scheduler then shows no work on it."""
    if not view.pool.has_scheduler or node.report is None:
        return False
    if node.protected or node.offline:
        return False
    return view.now - node.report.at >= _SILENCE_BEFORE_CLOSING


def _needs_reimage_that_its_set_refuses(view: PoolView, node: Node, reason: Reason | None) -> bool:
    """Whether the node needs a reimage that its set cannot do. It is then deleted, and sizing replaces it."""
    pool = view.pool
    if view.sets[node.set_key].can_reimage or node.protected or "remove" not in pool.permissions.writes:
        return False
    if node.closed_for == "cannot_reimage" or (node.needs_wipe and view.may_disturb):
        return True
    return action_for(reason, pool) == "reimage" and may_disturb(node, pool, view.now)


def _give_up_on_lost_nodes(view: PoolView, remove_lost_after: float, proposals: Proposals) -> None:
    """Close the nodes that are past `remove_lost_after`, if they could have been heard in that time."""
    pool, now = view.pool, view.now
    has_been_listening = now - view.snapshot.memory.hearing_since >= pool.lost_after
    lost = view.in_phase("lost")
    namesakes = view.snapshot.namesakes(lost)
    for node in lost:
        if node.report is None or node.id in namesakes:
            continue
        if now >= given_up_at(node, pool) and (has_been_listening or node.closed_for == "lost"):
            proposals.close(node, "lost")
        else:
            proposals.look_again.append(max(node.report.at + remove_lost_after, now + pool.lost_after))
