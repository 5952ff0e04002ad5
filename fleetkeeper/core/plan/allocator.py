"""Turns work that has no node into launches: preferred offerings first, within every limit, in one pass."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fleetkeeper.common.durations import CLOCK_SKEW
from fleetkeeper.core.demand import Work
from fleetkeeper.core.intents import Replacement
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan import behind_deletes
from fleetkeeper.core.plan.limits import Limits
from fleetkeeper.core.plan.packing import Backlog
from fleetkeeper.core.plan.proposals import Proposals, Shortage
from fleetkeeper.core.plan.view import OfferingPlan, PoolView
from fleetkeeper.core.quota import QuotaState

_LEVELLING_ROUNDS = 1000
"""Offerings of one tier take turns, and a large backlog is shared out in about this many turns."""


def is_cheaper(offering: OfferingPlan, other: OfferingPlan, strategy: str) -> bool:
    """Whether nodes are worth moving from `other` to `offering`."""
    only_this_is_spot = offering.spot and not other.spot
    # The sizes that Fleetkeeper chooses among differ too little in price to be worth a boot.
    if strategy == "balanced" or offering.scale_set is other.scale_set:
        return only_this_is_spot
    if offering.rank >= other.rank:
        return False
    price, other_price = offering.price_per_cpu, other.price_per_cpu
    if price is None or other_price is None:
        return only_this_is_spot
    return price < other_price


class Allocator:
    """Keeps count of what one pass asks of each offering."""

    def __init__(self, view: PoolView, quotas: Mapping[str, QuotaState], parked: list[Node]) -> None:
        self._view, self._parked = view, parked
        self._offerings = list(view.offerings.values())
        self.asked = dict.fromkeys(view.offerings, 0)
        """How many VMs to launch, by offering key. `replacements` and `denied` have the same keys."""
        self.replacements: defaultdict[str, list[Replacement]] = defaultdict(list)
        """What the last of those VMs replace."""
        self.denied = dict.fromkeys(view.offerings, 0)
        """Nodes that work waits for, and that only the quota denies."""
        self.shortages: dict[OfferingPlan, Shortage] = {}
        self.started: list[Node] = []
        self.limits = Limits(view, quotas, self.asked)
        self.proposals = Proposals()

        self.cheaper = {each: self._open_and_cheaper_than(each) for each in self._offerings}
        """For each offering, those that its nodes should move to and that can be asked now."""
        targets = {target for cheaper in self.cheaper.values() for target in cheaper}
        self.on_trial = [each for each in self._offerings if each in targets and self._failed_lately(each)]
        """Offerings whose work is on costlier ones. One VM tries each, so that no job waits on the answer."""

    def buy(self, backlog: Backlog, offerings: Sequence[OfferingPlan] | None = None) -> int:
        """Start parked nodes, launch for as much of the rest as is allowed, and return how many nodes."""
        offerings = self._offerings if offerings is None else offerings
        bought = self.start_parked(backlog, offerings)
        if not backlog.left:
            return bought
        for tier in self._tiers(offerings):
            bought += self._buy_from_tier(backlog, tier)
        return bought

    def _buy_from_tier(self, backlog: Backlog, tier: list[OfferingPlan]) -> int:
        bought, new_offer = 0, self._view.new_offer
        while True:
            tier = [each for each in tier if backlog.fits(new_offer(each))]
            if not tier:
                return bought
            smallest = self._smallest(tier)
            limit = self.limits.of_all(smallest)
            if limit.nodes <= 0:
                bought += backlog.fill_new(new_offer(smallest), limit.undecided)
                self.proposals.why.append(limit.why)
                tier.remove(smallest)
                continue
            # An offering that is alone in its tier takes all that it may. Several are levelled by turns.
            one_turn = limit.nodes if len(tier) == 1 else 1 + backlog.left // _LEVELLING_ROUNDS
            placed = backlog.fill_new(new_offer(smallest), min(limit.nodes, one_turn))
            self.asked[smallest.key] += placed
            bought += placed

    def buy_spares(self, count: int, offerings: Sequence[OfferingPlan]) -> int:
        """Start or launch up to `count` nodes that no work waits for, and return how many."""
        bought = self.start_parked(Backlog([Work(count)]), offerings)
        for tier in self._tiers(offerings):
            while tier and bought < count:
                smallest = self._smallest(tier)
                one_turn = count - bought if len(tier) == 1 else 1
                placed = min(one_turn, self.limits.room_for_spares(smallest))
                if placed > 0:
                    self.asked[smallest.key] += placed
                    bought += placed
                else:
                    tier.remove(smallest)
        return bought

    def launch_replacement(
        self, replacement: Replacement, targets: Sequence[OfferingPlan]
    ) -> OfferingPlan | None:
        """Ask for one VM, and return its offering. Call this only after all work has been bought for."""
        for tier in self._tiers(targets):
            able = [each for each in tier if self._takes_replacement(each)]
            if able:
                chosen = self._smallest(able)
                self.asked[chosen.key] += 1
                self.replacements[chosen.key].append(replacement)
                return chosen
        return None

    def _takes_replacement(self, offering: OfferingPlan) -> bool:
        if offering in self.on_trial and self.limits.being_tried(offering):
            return False
        limit = self.limits.of_all(offering)
        if limit.nodes <= 0:
            self.proposals.why.append(limit.why)
        return limit.nodes > 0

    def count_unmet(self, backlog: Backlog) -> int:
        """Empty the backlog onto the first offerings that suit it, and return how many nodes that takes."""
        if not backlog.left:
            return 0
        unmet, waiting = 0, backlog.waiting
        for offering in self._offerings:
            # Quota for any offering that suits the work would end its wait, so each such quota is claimed.
            would_need = Backlog(waiting).fill_new(self._view.new_offer(offering))
            if would_need and self.limits.of_all(offering).why.code == "quota":
                self.denied[offering.key] = max(0, min(would_need, self.limits.of_pool(offering).nodes))
            needed = backlog.fill_new(self._view.new_offer(offering))
            if not needed:
                continue
            unmet += needed
            code = self.limits.of_all(offering).why.code
            earlier = self.shortages[offering].nodes if offering in self.shortages else 0
            self.shortages[offering] = Shortage(code, earlier + needed)
        return unmet

    def start_parked(self, backlog: Backlog, offerings: Sequence[OfferingPlan]) -> int:
        """Place what fits on the parked nodes of these offerings, and return how many nodes that takes."""
        if not backlog.left:
            return 0
        view, started, still_parked = self._view, [], []
        for node in self._parked:
            is_candidate = backlog.left and view.offering_of(node) in offerings
            if is_candidate and backlog.fill(node.id, view.offer(node)):
                started.append(node)
            else:
                still_parked.append(node)
        self._parked = still_parked
        self.started += started
        return len(started)

    def _smallest(self, offerings: list[OfferingPlan]) -> OfferingPlan:
        return min(offerings, key=lambda each: (each.at_most + self.asked[each.key], each.rank))

    def _open_and_cheaper_than(self, costlier: OfferingPlan) -> list[OfferingPlan]:
        if not costlier.nodes:
            return []
        strategy = self._view.pool.strategy
        return [
            each for each in self._offerings if is_cheaper(each, costlier, strategy) and self._is_open(each)
        ]

    def _is_open(self, offering: OfferingPlan) -> bool:
        if offering.offering.is_withdrawn or offering.scale_set.overdue:
            return False
        if offering.offering.is_scarce:
            return False  # Work would not ask it either, so a node given up for it would be bought again.
        return self.limits.of_offering(offering).nodes > 0

    def _failed_lately(self, offering: OfferingPlan) -> bool:
        """Whether the offering's last launch failed, and no later VM has lasted as long as that took."""
        view, backoff = self._view, offering.last_failure("grow")
        if backoff is None or backoff.is_transient or backoff.failure.kind == "quota":
            return False
        if not view.may_disturb:
            return False
        if self.limits.of_pool(offering).nodes <= 1:
            # With no room for a VM on trial, the next VM that work needs has to be the trial.
            return False
        since = backoff.retry_at - CLOCK_SKEW
        tries = [node.created_at for node in offering.nodes if node.created_at >= since and not node.stopped]
        if not tries:
            return True
        granted_at = min(tries) + backoff.took * 1.25 + 5
        if view.now < granted_at:
            self.proposals.look_again.append(granted_at)
        return view.now < granted_at

    def _is_in_doubt(self, offering: OfferingPlan) -> bool:
        if offering in self.on_trial or offering.offering.is_scarce:
            return True
        return offering.scale_set.overdue or offering.scale_set.estimate.launch_would_wait

    def _tiers(self, offerings: Sequence[OfferingPlan]) -> list[list[OfferingPlan]]:
        """Group the offerings in the order in which they are asked. Those in doubt come after all others."""
        offerings = [each for each in offerings if not each.offering.is_withdrawn]
        doubted = [each for each in offerings if self._is_in_doubt(each)]
        groups = [each for each in offerings if each not in doubted], doubted
        if self._view.pool.strategy == "ordered":
            tiers = [[each] for group in groups for each in group]
        else:
            tiers = [
                [each for each in group if each.spot is spot] for group in groups for spot in (True, False)
            ]
        tiers, changes_at = behind_deletes.reorder(tiers, self._view.now)
        self.proposals.look_again += changes_at
        return tiers
