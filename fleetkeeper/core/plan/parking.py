"""Decides which idle nodes are parked instead of deleted, and when a parked node must go after all."""

import math
from collections.abc import Iterator, Mapping, Sequence

from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Parked
from fleetkeeper.core.plan.proposals import Closings, Proposals, Shortage, Why
from fleetkeeper.core.plan.view import OfferingPlan, PoolView, SetPlan
from fleetkeeper.core.quota import QuotaState
from fleetkeeper.core.reasons import Reason

_POOL_WIDE = ("max_nodes", "max_hourly_cost")


def cannot_park(view: PoolView, scale_set: SetPlan) -> Why | None:
    """Say why this set deletes its idle nodes although its pool parks, or return None."""
    if view.pool.park_for is None:
        return None
    if cause := scale_set.traits.cannot_park:
        text = f"{scale_set.label} cannot park, because {cause}. Idle nodes are deleted."
        return Why("cannot_park", text, scale_set, help="Use managed OS disks, or keep spare_nodes running.")
    refused = scale_set.state.backoffs.get("park")
    if refused and not refused.is_transient:
        failure = refused.failure
        text = (
            f"{scale_set.label} could not park, so idle nodes are deleted. {failure.code}: {failure.message}"
        )
        return Why("cannot_park", text, scale_set, refused.retry_at, failure=failure.kind)
    return None


def is_worth_parking(view: PoolView, node: Node) -> bool:
    """Whether to park this idle node instead of deleting it.

    Under `max_jobs` only a clean disk is kept, because a node counts its jobs from its latest boot.
    """
    pool = view.pool
    if pool.park_for is None:
        return False
    if node.vm.provisioning != "succeeded" or node.stale or node.needs_wipe:
        return False
    if pool.max_jobs is not None and (node.report is None or node.report.jobs > 0):
        return False
    refusal = cannot_park(view, view.sets[node.set_key])
    return refusal is None or view.now >= (refusal.next_try or math.inf)


def reasons_while_parked(view: PoolView, node: Node, proposals: Proposals) -> Iterator[Reason]:
    """Yield every reason that a parked node is closed for.

    A parked node is deleted and never reimaged, since what a reimage does to a stopped VM is unknown.
    """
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
    """Return the parked nodes that may be started, the latest parked first, so that the surplus ages out."""
    sets = [each for each in view.sets.values() if _can_start(each)]
    nodes = [node for each in sets for node in _idle_parked(view, each.in_phase("parked"), closings)]
    return sorted(nodes, key=lambda node: (view.offering_of(node).rank, -_parked_at(node)))


def _can_start(scale_set: SetPlan) -> bool:
    if not scale_set.writable or "parked" not in scale_set.by_phase:
        return False
    backoff = scale_set.state.backoff(scale_set.now, "start")
    if backoff is not None and not backoff.is_transient:
        return False
    return not (scale_set.is_stuck or scale_set.overdue)


def _idle_parked(view: PoolView, parked: list[Node], closings: Closings) -> list[Node]:
    """Return the parked nodes that are neither being started nor about to be deleted."""
    return [
        node
        for node in parked
        if closings.get(node.id) == "park" and node.listed and not view.is_starting(node)
    ]


def _parked_at(node: Node) -> float:
    return node.service.since if isinstance(node.service, Parked) else 0


def make_room(
    view: PoolView,
    closings: Closings,
    started: Sequence[Node],
    shortages: Mapping[OfferingPlan, Shortage],
    quotas: Mapping[str, QuotaState],
) -> Proposals:
    """Delete parked nodes, oldest first, whose room or quota is needed by work that they cannot serve."""
    proposals, starting = Proposals(), {node.id for node in started}
    parked = _idle_parked(view, view.in_phase("parked"), closings)
    candidates = [node for node in parked if node.id not in starting and not node.protected]
    if not candidates or "remove" not in view.pool.permissions.writes:
        return proposals

    def is_going(node: Node) -> bool:
        expired = closings.get(node.id) in ("parked_stale", "park_for")
        return expired or node.phase == "deleting" or node.id in proposals.closings

    def free(offerings: list[OfferingPlan], count: int) -> None:
        going = sum(is_going(node) for offering in offerings for node in offering.nodes)
        in_the_way = [
            node for node in candidates if view.offering_of(node) in offerings and not is_going(node)
        ]
        for node in sorted(in_the_way, key=_parked_at)[: max(0, count - going)]:
            proposals.close(node, "parked_in_the_way")

    offerings = list(view.offerings.values())
    free(offerings, sum(each.at_most for each in offerings) - (view.pool.max_nodes or 0))
    for offering in offerings:
        free([offering], wanted_by_other_pools(offering, quotas))
    for offering, shortage in shortages.items():
        free(_sharing_the_limit(view, offering, shortage.code), shortage.nodes)
    return proposals


def _sharing_the_limit(view: PoolView, offering: OfferingPlan, code: str) -> list[OfferingPlan]:
    """Return the offerings whose VMs count against the limit that has this `why` code."""
    everything = list(view.offerings.values())
    if code == "quota":
        return sharing_quota(view, offering)
    if code in ("set_max_nodes", "azure_ceiling"):
        return view.offerings_of(offering.scale_set)
    return everything if code in _POOL_WIDE else []


def sharing_quota(view: PoolView, offering: OfferingPlan) -> list[OfferingPlan]:
    """Return the offerings that draw on the same regional or spot quota as this one, including itself."""
    same_place = [
        each for each in view.offerings.values() if each.scale_set.place == offering.scale_set.place
    ]
    return [each for each in same_place if each.spot == offering.spot]


def wanted_by_other_pools(offering: OfferingPlan, quotas: Mapping[str, QuotaState]) -> int:
    """Return how many of this offering's VMs hold quota that other pools' work waits for."""
    state = quotas.get(offering.scale_set.place)
    if state is None or offering.key not in state.claims:
        return 0
    return max(0, -state.room_after_other_pools(offering.key))
