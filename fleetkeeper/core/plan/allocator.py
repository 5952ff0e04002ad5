"""Turns work that has no node into growth: preferred sets first, within every ceiling, all in one pass."""

from collections.abc import Iterable, Mapping

from fleetkeeper.core.durations import CLOCK_SKEW
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.plan.limits import Limits
from fleetkeeper.core.plan.packing import Backlog
from fleetkeeper.core.plan.proposals import Proposals
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.quota.state import QuotaState


def is_cheaper(scale_set: SetPlan, other: SetPlan, strategy: str) -> bool:
    """Whether nodes are worth moving from `other` to `scale_set`."""
    if strategy == "balanced":
        return scale_set.spot and not other.spot
    price, other_price = scale_set.config.hourly_price, other.config.hourly_price
    if scale_set.rank >= other.rank:
        return False
    if price is None or other_price is None or not scale_set.size.cpus or not other.size.cpus:
        return scale_set.spot and not other.spot
    return price / scale_set.size.cpus < other_price / other.size.cpus


class Allocator:
    """Keeps count of what one pass asks of each set."""

    def __init__(self, view: PoolView, quotas: Mapping[str, QuotaState], parked: list[Node]) -> None:
        self._view, self._sets = view, list(view.sets.values())
        self.asked = dict.fromkeys(view.sets, 0)
        self.denied = dict.fromkeys(view.sets, 0)
        """Nodes that work waits for, and that only the quota denies."""
        self.blocked: dict[SetPlan, tuple[str, int]] = {}
        """Each set that work waits for, with the code of the limit in its way and the nodes it lacks."""
        self.started: list[Node] = []
        self._parked = parked
        self.limits = Limits(view, quotas, self.asked)
        self.proposals = Proposals()
        strategy = view.pool.strategy
        self.cheaper = {
            costlier.key: [
                each for each in self._sets if is_cheaper(each, costlier, strategy) and self._is_open(each)
            ]
            for costlier in self._sets
        }
        """For each set, those that its nodes should move to and that can be asked now."""
        targets = {each for costlier in self._sets if costlier.nodes for each in self.cheaper[costlier.key]}
        self.on_trial = [each for each in self._sets if each in targets and self._failed_lately(each)]
        """Their work is on costlier sets. One VM tries each, so that no job waits on the answer."""

    def buy(self, backlog: Backlog, sets: Iterable[SetPlan] | None = None) -> int:
        """Start parked nodes, buy for as much of the rest as is allowed, and return the number of nodes."""
        sets, offer = self._sets if sets is None else list(sets), self._view.new_offer
        bought = self._start(backlog, sets)
        for tier in self._tiers(sets) if backlog.left else ():
            while tier := [each for each in tier if backlog.fits(offer(each))]:
                first = min(tier, key=lambda each: (each.estimate.at_most + self.asked[each.key], each.rank))
                limit = self.limits.of_all(first)
                if limit.nodes <= 0:
                    bought += backlog.fill_new(offer(first), limit.undecided)
                    self.proposals.why += [limit.why] if limit.why else []
                    tier.remove(first)
                    continue
                # Level the sets of a tier a little at a time. A set on its own takes all that it may.
                most = limit.nodes if len(tier) == 1 else min(limit.nodes, 1 + backlog.left // 1000)
                placed = backlog.fill_new(offer(first), most)
                self.asked[first.key] += placed
                bought += placed
        return bought

    def count_unmet(self, backlog: Backlog) -> int:
        """Empty the backlog onto the first sets that suit it, and return how many nodes that would take."""
        unmet = 0
        for scale_set in self._sets if backlog.left else ():
            needed = backlog.fill_new(self._view.new_offer(scale_set))
            unmet += needed
            why = self.limits.of_all(scale_set).why if needed else None
            if why:
                self.blocked[scale_set] = why.code, needed + self.blocked.get(scale_set, ("", 0))[1]
            if why and why.code == "quota":
                self.denied[scale_set.key] = max(0, min(needed, self.limits.of_pool(scale_set).nodes))
        return unmet

    def _start(self, backlog: Backlog, sets: list[SetPlan]) -> int:
        view, before = self._view, len(self.started)
        kept: list[Node] = []
        for node in self._parked if backlog.left else ():
            wanted = (
                backlog.left and view.sets[node.set_key] in sets and backlog.fill(node.id, view.offer(node))
            )
            (self.started if wanted else kept).append(node)
        self._parked = kept if len(self.started) > before else self._parked
        return len(self.started) - before

    def _is_open(self, scale_set: SetPlan) -> bool:
        return not scale_set.estimate.overdue and self.limits.of_set(scale_set).nodes > 0

    def _failed_lately(self, scale_set: SetPlan) -> bool:
        """Its last growth failed, and no VM since has outlived the time that Azure took to fail."""
        view, backoff = self._view, scale_set.state.backoffs.get("grow")
        if backoff is None or backoff.passing or backoff.failure.kind == "quota" or not view.may_disturb:
            return False
        if self.limits.of_pool(scale_set).nodes <= 1:
            return False  # With no room for a VM on trial, the next that is needed has to be the one.
        since = backoff.retry_at - CLOCK_SKEW
        tries = [n.created_at for n in scale_set.nodes if n.created_at >= since and not n.stopped]
        if not tries:
            return True
        granted_at = min(tries) + backoff.took * 1.25 + 5
        self.proposals.look_again += [granted_at] if view.now < granted_at else []
        return view.now < granted_at

    def _tiers(self, sets: list[SetPlan]) -> list[list[SetPlan]]:
        """Groups of sets in the order in which they are asked. Sets in doubt come after all others."""
        doubted = [each for each in sets if each in self.on_trial or each.estimate.overdue]
        groups = [each for each in sets if each not in doubted], doubted
        if self._view.pool.strategy == "ordered":
            return [[each] for group in groups for each in group]
        return [[each for each in group if each.spot is spot] for group in groups for spot in (True, False)]
