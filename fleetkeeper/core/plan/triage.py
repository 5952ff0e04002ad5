"""Proposes the closings that do not depend on demand: nodes broken, evicted, used up, or under an order."""

from collections.abc import Iterator

from fleetkeeper.core.model.handshake import action_for, given_up, used_up
from fleetkeeper.core.model.nodes import BootFailed, Node, Phase, Reason
from fleetkeeper.core.plan.parking import reasons_while_parked
from fleetkeeper.core.plan.proposals import Proposals
from fleetkeeper.core.plan.view import PoolView


def triage(view: PoolView) -> Proposals:
    proposals, pool, sick = Proposals(), view.pool, view.demand.sick
    lost = []
    for scale_set in view.sets.values():
        for node in scale_set.nodes:
            phase = view.phases[node.vm.vm_id]
            marked = node.order or node.maintenance or pool.max_jobs or node.vm.vm_id in sick
            if (phase != "ready" or marked) and phase != "deleting" and node.commitment is None:
                parked = phase == "parked"
                for reason in (
                    reasons_while_parked(view, node, proposals) if parked else _reasons(view, node, phase)
                ):
                    # A reimage that has failed is the rollout's to repeat, or to give up for a replacement.
                    if not (node.partly_reimaged and action_for(reason, pool) == "reimage"):
                        proposals.close(node, reason)
                lost += [node] if phase == "lost" and node.report else []
    if pool.mode == "manage" and pool.remove_lost_after is not None:
        _give_up(view, lost, pool.remove_lost_after, proposals)
    return proposals


def _reasons(view: PoolView, node: Node, phase: Phase) -> Iterator[Reason]:
    pool, manages = view.pool, view.pool.mode == "manage"
    if node.order and (manages or node.order in ("hold", "drain")):
        yield node.order
    if phase in ("stopped", "evicted"):
        yield "not_running" if phase == "stopped" else "evicted"
    if node.maintenance and phase != "lost":
        yield "maintenance"
    if not manages:
        return
    if isinstance(node.health, BootFailed) and pool.owns_size:
        yield "boot_timeout"
    # A node may have confirmed before it fell silent, and is then still safe to act on.
    if node.lost and node.closed_for in ("scale_in", "dearer_set"):
        yield node.closed_for
    if node.lost and node.closed_for == "park":
        yield "scale_in"
    if node.id in view.demand.sick or node.closed_for == "sick":
        yield "sick"
    if used_up(node, pool):
        yield "max_jobs"


def _give_up(view: PoolView, lost: list[Node], after: float, proposals: Proposals) -> None:
    """Silence counts against a node only if it could have been heard."""
    pool, now = view.pool, view.now
    hearing = now - view.snapshot.memory.hearing_since >= pool.lost_after
    namesakes = view.snapshot.namesakes(lost)
    for node in (node for node in lost if node.id not in namesakes):
        if given_up(node, pool, now) and (hearing or node.closed_for == "lost"):
            proposals.close(node, "lost")
        elif node.report:
            proposals.look_again.append(max(node.report.at + after, now + pool.lost_after))
