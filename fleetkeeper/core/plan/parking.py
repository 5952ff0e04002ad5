"""Which idle nodes are parked in place of being deleted, and when a parked node must go after all."""

import math
from collections.abc import Iterator, Mapping, Sequence

from fleetkeeper.core.model.nodes import Node, Parked, Reason
from fleetkeeper.core.plan.proposals import Closings, Proposals, Why
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.quota.state import QuotaState

_POOL_WIDE = ("max_nodes", "max_hourly_cost")


def cannot_park(view: PoolView, scale_set: SetPlan) -> Why | None:
    """Why a set of a pool that parks deletes its idle nodes instead."""
    spec, refused = scale_set.state.spec, scale_set.state.backoffs.get("park")
    if view.pool.park_for is None:
        return None
    if spec and spec.ephemeral:
        text = f"{scale_set.label} cannot park, because its OS disks are ephemeral. Idle nodes are deleted."
        return Why("cannot_park", text, scale_set, help="Use managed OS disks, or keep spare_nodes running.")
    if refused and not refused.passing:
        failure = refused.failure
        text = (
            f"{scale_set.label} could not park, so idle nodes are deleted. {failure.code}: {failure.message}"
        )
        return Why("cannot_park", text, scale_set, refused.retry_at)
    return None


def is_worth_parking(view: PoolView, node: Node) -> bool:
    """Under `max_jobs` only a clean disk is kept, because a node counts its jobs from its latest boot."""
    scale_set, pool = view.sets[node.set_key], view.pool
    used = pool.max_jobs is not None and (node.report is None or node.report.jobs > 0)
    sound = node.vm.provisioning == "succeeded" and not (node.stale or node.partly_reimaged or used)
    refusal = cannot_park(view, scale_set)
    able = refusal is None or view.now >= (refusal.next_try or math.inf)
    return pool.park_for is not None and sound and able


def reasons_while_parked(view: PoolView, node: Node, proposals: Proposals) -> Iterator[Reason]:
    """A parked node is never reimaged, since what that does to a stopped VM is unknown. It is deleted."""
    pool, scale_set = view.pool, view.sets[node.set_key]
    assert isinstance(node.service, Parked)
    yield "park"
    if node.order in ("hold", "drain"):
        yield node.order
    if pool.mode != "manage":
        return
    if node.order in ("remove", "force_remove", "reimage"):
        yield "remove"
    if node.vm.provisioning == "failed":
        yield "not_running"
    # While the latest model is bad, the older ones are all that works.
    aged = pool.max_age is not None and view.now - node.born_at >= pool.max_age
    if aged or (node.stale and not scale_set.halted):
        yield "parked_stale"
    expires_at = node.service.since + (pool.park_for or 0)
    if view.now >= expires_at or node.closed_for == "park_for":  # Another instance's clock may be ahead.
        yield "park_for"
    else:
        proposals.look_again.append(expires_at)


def startable(view: PoolView, closings: Closings) -> list[Node]:
    """The most lately parked come first, so that the surplus grows old and goes."""
    sets = [each for each in view.sets.values() if each.writable and not _start_fails(view, each)]
    nodes = [node for each in sets for node in _idle_parked(view, each, closings)]
    return sorted(nodes, key=lambda node: (view.sets[node.set_key].rank, -_parked_at(node)))


def _start_fails(view: PoolView, scale_set: SetPlan) -> bool:
    backoff = scale_set.state.backoff(view.now, "start")
    return (
        (backoff is not None and not backoff.passing)
        or scale_set.is_stuck(view.now)
        or scale_set.estimate.overdue
    )


def _idle_parked(view: PoolView, scale_set: SetPlan, closings: Closings) -> list[Node]:
    return [
        node
        for node in scale_set.in_phase("parked")
        if closings.get(node.id) == "park" and node.listed and not view.is_starting(node)
    ]


def _parked_at(node: Node) -> float:
    return node.service.since if isinstance(node.service, Parked) else 0


def make_room(
    view: PoolView,
    closings: Closings,
    started: Sequence[Node],
    blocked: Mapping[SetPlan, tuple[str, int]],
    quotas: Mapping[str, QuotaState],
) -> Proposals:
    """Parked nodes give up their room and their quota to work that they cannot serve, the oldest first.

    `blocked` has each set that work waits for, with the code of the limit in its way and the nodes it lacks.
    """
    proposals, sets, taken = Proposals(), list(view.sets.values()), {node.id for node in started}
    left = [
        n
        for each in sets
        for n in _idle_parked(view, each, closings)
        if n.id not in taken and not n.protected
    ]
    if not left or view.pool.mode != "manage":
        return proposals
    over_ceiling = sum(each.estimate.at_most for each in sets) - (view.pool.max_nodes or 0)
    claims = [(sets, over_ceiling), *(([each], _wanted_by_other_pools(view, each, quotas)) for each in sets)]
    claims += [(_sharing(code, scale_set, sets), count) for scale_set, (code, count) in blocked.items()]
    for holders, count in claims:
        leaving = sum(
            n.phase == "deleting"
            or n.id in proposals.closings
            or closings.get(n.id) in ("parked_stale", "park_for")
            for each in holders
            for n in each.nodes
        )
        candidates = [n for n in left if view.sets[n.set_key] in holders and n.id not in proposals.closings]
        for node in sorted(candidates, key=_parked_at)[: max(0, count - leaving)]:
            proposals.close(node, "parked_in_the_way")
    return proposals


def _sharing(code: str, scale_set: SetPlan, sets: list[SetPlan]) -> list[SetPlan]:
    """The sets whose VMs count against this limit."""
    if code == "quota":
        return [each for each in sets if (each.place, each.spot) == (scale_set.place, scale_set.spot)]
    return sets if code in _POOL_WIDE else [scale_set] if code in ("set_max_nodes", "azure_ceiling") else []


def _wanted_by_other_pools(view: PoolView, scale_set: SetPlan, quotas: Mapping[str, QuotaState]) -> int:
    """How many of this set's VMs hold the quota that other pools' work waits for."""
    state = quotas.get(scale_set.place)
    own = state.claims.get(scale_set.key) if state else None
    if state is None or own is None:
        return 0
    others = [claim for claim in state.claims.values() if claim.short and claim.pool != own.pool]
    lacking = {
        key: sum(claim.short * claim.weight(key) for claim in others) - max(0, quota.limit - state.used(key))
        for key, quota in state.quotas.items()
        if own.weight(key)
    }
    return max((math.ceil(amount / own.weight(key)) for key, amount in lacking.items()), default=0)
