"""Chooses which stale nodes are reimaged next, within `max_unavailable`.

A node needs a disruption slot to be out of service. An idle node gets one here, and a busy node takes one as
it checks in between two jobs. A node that runs several jobs at once is never idle by chance, so a few such
nodes are closed ahead of their slot, and drain.

Azure allows a set ten models in use. As a set nears that limit, the nodes of the models that are quickest to
free become urgent, and take no more work even without a slot.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from fleetkeeper.core.node.blockers import drain_ends_at
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import BootFailed
from fleetkeeper.core.plan import why_rollout
from fleetkeeper.core.plan.proposals import Closings, Proposals
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.plan.why_rollout import CANARIES
from fleetkeeper.core.reasons import Reason, action_for, standing_of
from fleetkeeper.core.sets import DisruptionSlots

LONG_DRAIN = 600.0
"""A node that has been draining for longer than this no longer keeps other nodes from starting to drain."""


class Queued(Struct, frozen=True):
    """A node that needs a reimage, and may have one."""

    place: tuple[float, ...]
    """The node's place in the queue for slots."""
    node: Node
    reason: Reason
    urgent: bool

    @property
    def must_close(self) -> bool:
        """Whether the node takes no more work even while it has no slot."""
        return self.urgent or self.node.needs_wipe


@dataclass
class Rollout:
    proposals: Proposals = field(default_factory=Proposals)
    queued: dict[str, Queued] = field(default_factory=dict)
    with_slot: set[str] = field(default_factory=set)
    slots: DisruptionSlots = field(default_factory=DisruptionSlots)
    """The slots that are left for nodes to take as they check in."""


def refresh_stale(view: PoolView, closings: Closings) -> Rollout:
    """Close the stale nodes whose turn has come. `closings` are those that earlier steps have proposed."""
    rollout, sets = Rollout(), view.sets.values()
    queue = [queued for each in sets for queued in _queue(view, each, closings, rollout.proposals)]
    queue.sort(key=attrgetter("place"))
    rollout.queued = {queued.node.id: queued for queued in queue}
    holders = [node for each in sets for node in each.nodes if node.disruption_slot]
    rollout.with_slot = {node.id for node in holders if _is_still_out(node)}
    if queue:
        _hand_out_slots(view, rollout, queue, holders)
    for scale_set in sets:
        _free_models_for_deletes(view, scale_set, closings, rollout.proposals)
    # A slot that is given up now is handed out by the next pass, when nothing can have committed its node.
    if any(node.commitment is None and node.listed and node.id not in rollout.with_slot for node in holders):
        rollout.proposals.look_again.append(view.now)
    return rollout


def places_for_latest_model(scale_set: SetPlan, budget: int) -> int:
    """Return how many nodes may be on their way to the latest model. An unproven one gets only canaries."""
    if scale_set.state.models.latest.proven:
        return budget
    canaries = (node for node in scale_set.nodes if _is_working_canary(node))
    return min(budget, CANARIES - len(list(islice(canaries, CANARIES))))


def _is_working_canary(node: Node) -> bool:
    if node.report is None or node.lost or node.disruption_slot:
        return False
    return not (node.stale or node.needs_wipe)


class _FreeSlots:
    """The disruption slots that are left, in the whole pool and in each set."""

    def __init__(self, view: PoolView, queue: list[Queued], holders: list[Node], budget: int) -> None:
        held_in = Counter(node.set_key for node in holders)
        self.total: float = budget - len(holders)
        self.by_set: dict[str, int] = {}
        for key in dict.fromkeys(queued.node.set_key for queued in queue):
            scale_set = view.sets[key]
            failing = scale_set.state.backoff(view.now, "reimage")
            places = 0 if failing else places_for_latest_model(scale_set, budget)
            self.by_set[key] = places - held_in[key]

    def take(self, node: Node) -> bool:
        """Take a slot for the node if there is one."""
        if self.total <= 0 or self.by_set[node.set_key] <= 0:
            return False
        self.count(node)
        return True

    def count(self, node: Node) -> None:
        self.total -= 1
        self.by_set[node.set_key] -= 1

    def as_stored(self) -> DisruptionSlots:
        by_set = {key: max(0, left) for key, left in self.by_set.items()}
        return DisruptionSlots(max(0, int(self.total)), by_set)


def _hand_out_slots(view: PoolView, rollout: Rollout, queue: list[Queued], holders: list[Node]) -> None:
    """Close the idle nodes for which a slot is free, and choose the busy nodes that are to drain."""
    budget = view.pool.unavailable_limit(view.phases.total() - view.phases["parked"])
    free = _FreeSlots(view, queue, holders, budget)
    busy = []
    for queued in queue:
        node = queued.node
        if not _is_between_jobs(view, node):
            busy.append(queued)
        elif node.disruption_slot or free.take(node):
            rollout.proposals.close(node, queued.reason)
            rollout.with_slot.add(node.id)
        elif queued.must_close:
            rollout.proposals.close(node, queued.reason)
    rollout.slots = free.as_stored()
    for queued in _to_drain(view, busy, free):
        rollout.proposals.close(queued.node, queued.reason)
    rollout.proposals.why += why_rollout.blocked_by_dead_nodes(view, holders, budget)


def _to_drain(view: PoolView, busy: list[Queued], free: _FreeSlots) -> Iterator[Queued]:
    """Yield the busy nodes to close ahead of their slot. A draining node is counted as if it had one."""
    not_yet_closed = []
    for queued in busy:
        node, closing = queued.node, queued.node.closing
        if closing is not None and standing_of(closing.reason, view.pool) == "refreshing":
            yield queued
            if view.now - closing.at < LONG_DRAIN:
                free.count(node)
            else:
                free.total -= _unused_share(view, node)
        elif queued.must_close:
            yield queued
        elif node.report is not None:
            not_yet_closed.append(queued)
    yield from (queued for queued in not_yet_closed if free.take(queued.node))


def _unused_share(view: PoolView, node: Node) -> float:
    """Return how much of a draining node stands idle, from 0 to 1."""
    cpus = view.offer(node).room.cpus
    used = node.report.load.used if node.report else None
    return max(0.0, 1 - used.cpus / cpus) if cpus and used is not None else 0.0


def _free_models_for_deletes(
    view: PoolView, scale_set: SetPlan, closings: Closings, proposals: Proposals
) -> None:
    """Where the model limit blocks deletes too, upgrade the nodes that await one, to free their models."""
    if not (scale_set.can_upgrade and scale_set.limit_blocks_deletes):
        return
    for node in scale_set.stale:
        if not node.parked and action_for(closings.get(node.id), view.pool) == "remove":
            proposals.close(node, "model_limit")


def _is_still_out(node: Node) -> bool:
    """Whether a node that was reimaged has yet to come back. An operator's hold takes it out of the count."""
    if node.order in ("hold", "drain") or node.phase in ("deleting", "stopped"):
        return False
    return node.booting_since is not None


def _is_between_jobs(view: PoolView, node: Node) -> bool:
    if node.idle or not view.pool.reports or isinstance(node.health, BootFailed):
        return True
    return view.now >= drain_ends_at(node, view.pool)


def _queue(view: PoolView, scale_set: SetPlan, closings: Closings, proposals: Proposals) -> list[Queued]:
    """Return the set's nodes that need a reimage and may have one."""
    pool = view.pool
    reimages_old_nodes = pool.max_age is not None and action_for("max_age", pool) == "reimage"
    suspects = [
        node
        for node in scale_set.nodes
        if node.stale or node.incarnation.disk != "sound" or reimages_old_nodes
    ]
    proposals.why += why_rollout.explain(view, scale_set, suspects)
    needing = []
    for node in suspects:
        reason = _reason_to_reimage(view, scale_set, node)
        if reason:
            needing.append((node, reason))
    if not needing or not view.may_disturb:
        return []
    if not scale_set.closable:
        # The other nodes go back to work meanwhile. These could not, and would lose their confirmation.
        for node, reason in needing:
            if node.closing and (node.needs_wipe or node.lost):
                proposals.close(node, reason)
        return []

    failing = scale_set.state.backoff(view.now, "reimage")
    if failing:
        proposals.why.append(why_rollout.reimages_fail(scale_set, failing))
    is_stopped = scale_set.halted or failing is not None
    eligible = [
        (node, reason)
        for node, reason in needing
        if node.id not in closings and _can_be_reimaged(node) and (node.needs_wipe or not is_stopped)
    ]
    if pool.drain_timeout is not None:
        ends = (node.closing.at + pool.drain_timeout for node, _ in eligible if node.closing)
        proposals.look_again += [end for end in ends if end > view.now]
    return _in_order(scale_set, [node for node, _ in needing], eligible)


def _in_order(scale_set: SetPlan, needing: list[Node], eligible: list[tuple[Node, Reason]]) -> list[Queued]:
    """Give each node its place. The models with the fewest nodes at work are freed first, being quickest."""
    # A node whose model is in doubt may be the only one on it.
    model_of = {node.id: node.id if node.model is None else node.model for node in needing}
    at_work = Counter([model_of[node.id] for node in needing if not node.idle])
    old_models = dict.fromkeys([model_of[node.id] for node in needing if node.stale])
    ranks = {model: rank for rank, model in enumerate(sorted(old_models, key=at_work.__getitem__))}
    models_to_free = scale_set.models_to_free
    queue = []
    for node, reason in eligible:
        rank = ranks.get(model_of[node.id], len(ranks))
        frees_a_model = rank < models_to_free
        place = (not node.disruption_slot, not frees_a_model, node.closing is None, rank, node.born_at)
        urgent = frees_a_model and node.stale and node.model is not None
        queue.append(Queued(place, node, reason, urgent))
    return queue


def _reason_to_reimage(view: PoolView, scale_set: SetPlan, node: Node) -> Reason | None:
    pool = view.pool
    if not scale_set.can_reimage:
        # Nothing can give the node a new disk. It works on with the old one, unless jobs must not share one.
        return "stale_model" if node.needs_wipe and pool.max_jobs is not None else None
    if node.needs_wipe:
        return "stale_model"
    if node.stale:
        # Even with no upgrade to be had, a new disk is the one hope of a node that did not boot.
        return "stale_model" if scale_set.can_upgrade or isinstance(node.health, BootFailed) else None
    is_too_old = pool.max_age is not None and view.now - node.born_at >= pool.max_age
    return "max_age" if is_too_old and action_for("max_age", pool) == "reimage" else None


def _can_be_reimaged(node: Node) -> bool:
    if node.vm.protected_from_actions or node.offline or not node.listed:
        return False
    if node.phase == "lost":
        has_confirmed = node.closing is not None and node.closing.confirmed
        return has_confirmed or (node.stale and isinstance(node.health, BootFailed))
    if node.phase not in ("ready", "unheard", "closed"):
        return False
    return node.booting_since is None or node.needs_wipe
