"""Replaces nodes that are on a costlier offering, too old, or on a model that their set cannot upgrade.

The new VM comes first. Its launch names the node that it replaces, and that node is closed once the new one
has come up. So a stock-out costs the pool no node. Only at a ceiling, where nothing can be launched, is an
old node closed first, and then within `max_unavailable`. Evicted nodes are the matter of `evictions`.
"""

from collections import defaultdict

from fleetkeeper.core.demand import Work
from fleetkeeper.core.intents import Replacement
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan.allocator import Allocator, is_cheaper
from fleetkeeper.core.plan.packing import Backlog
from fleetkeeper.core.plan.proposals import Closings, Proposals, Why
from fleetkeeper.core.plan.replacement_links import ReplacementLinks
from fleetkeeper.core.plan.rollout import LONG_DRAIN, places_for_latest_model
from fleetkeeper.core.plan.supply import SERVING, Packed, Supply, is_removable
from fleetkeeper.core.plan.surplus import Surplus
from fleetkeeper.core.plan.view import OfferingPlan, PoolView
from fleetkeeper.core.reasons import Reason, standing_of

_ENOUGH_TO_RISK_ONE = 5
"""A smaller pool gives up no node for a cheaper offering whose last launch failed."""


class Replacer:
    """`closings` are those that earlier steps have proposed."""

    def __init__(
        self, view: PoolView, allocator: Allocator, links: ReplacementLinks, closings: Closings
    ) -> None:
        self._view, self._allocator, self._links = view, allocator, links
        self._earlier_closings = closings
        self._active = view.may_disturb and view.demand.problem is None
        demand = view.demand
        self._may_move = not (demand.needs_regular or any(work.regular_only for work in demand.waiting))
        self._due: dict[str, Reason] = {}
        """By vmId: the nodes that should be replaced, and whose successor has not been asked for."""
        self.proposals = Proposals()
        for node in self._replaceable(closings) if self._active else ():
            self._close_or_mark_due(node)

    def _replaceable(self, closings: Closings) -> list[Node]:
        view, nodes = self._view, []
        for offering in view.offerings.values():
            if not self._may_have_old_nodes(offering):
                continue
            for node in offering.nodes:
                if standing_of(closings.get(node.id), view.pool) not in (None, "returning") or node.offline:
                    continue
                if node.phase in SERVING and is_removable(view, offering.scale_set, node):
                    nodes.append(node)
        return nodes

    def _may_have_old_nodes(self, offering: OfferingPlan) -> bool:
        if not offering.scale_set.closable:
            return False
        if self._links.delivered or self._allocator.cheaper[offering]:
            return True
        return self._view.pool.max_age is not None or not offering.scale_set.can_upgrade

    def _close_or_mark_due(self, node: Node) -> None:
        """Close the node if its successor has come up, or mark it as due if it needs one and awaits none.

        A closing lasts only while each pass proposes it again.
        """
        reason = self._reason_to_replace(node)
        successors_reason = self._links.delivered.get(node.id)
        is_being_replaced = standing_of(node.closed_for, self._view.pool) == "replaced"
        if successors_reason and (successors_reason != "dearer_set" or self._may_leave_its_offering(node)):
            self.proposals.close(node, successors_reason)
        elif reason is None:
            return
        elif is_being_replaced and self._could_be_bought_again(node, reason):
            # An earlier pass closed the node, and a new VM can still be had when work needs one.
            self.proposals.close(node, reason)
        elif node.id not in self._links.awaited:
            self._due[node.id] = reason

    def _may_leave_its_offering(self, node: Node) -> bool:
        """While a cheaper offering is on trial, work that lacks this node would buy another just like it."""
        cheaper = self._allocator.cheaper[self._view.offering_of(node)]
        return self._may_move and not any(each in self._allocator.on_trial for each in cheaper)

    def _reason_to_replace(self, node: Node) -> Reason | None:
        view, offering = self._view, self._view.offering_of(node)
        if self._may_move and self._allocator.cheaper[offering]:
            return "dearer_set"
        if offering.scale_set.halted:
            return None
        if node.stale:
            # The rollout reimages a stale node where it can, which also makes the node young again.
            return None if offering.scale_set.can_upgrade else "cannot_upgrade"
        max_age = view.pool.max_age
        return "max_age" if max_age is not None and view.now - node.born_at >= max_age else None

    def _targets(self, offering: OfferingPlan, reason: Reason) -> list[OfferingPlan]:
        """Return where a successor may come from. A node that is only renewed stays in its own set."""
        if reason == "dearer_set":
            return self._allocator.cheaper[offering]
        on_offer = [
            each for each in self._view.offerings_of(offering.scale_set) if not each.offering.is_withdrawn
        ]
        no_less_lasting = [each for each in on_offer if self._may_move or offering.spot or not each.spot]
        return no_less_lasting or on_offer

    def _could_be_bought_again(self, node: Node, reason: Reason) -> bool:
        """A ceiling does not stand in the way, because deleting the node makes room under it."""
        targets = self._targets(self._view.offering_of(node), reason)
        limits = (self._allocator.limits.of_offering(target) for target in targets)
        return any(limit.nodes > 0 or limit.is_ceiling for limit in limits)

    def lend_successors(self, backlog: Backlog) -> int:
        """Place work on successors whose offering has no more to give, and return how many that takes.

        The pool would otherwise buy on the very offering that it is moving off.
        """
        view, lent = self._view, 0
        moving = [vm_id for vm_id, reason in self._links.awaited.items() if reason == "dearer_set"]
        for node in (view.snapshot.nodes[vm_id] for vm_id in moving if self._may_move):
            if backlog.left and not self._allocator.cheaper[view.offering_of(node)]:
                lent += bool(backlog.fill(f"{node.id}/successor", view.offer(node)))
        return lent

    def launch(self, supply: Supply, packed: Packed, scaled_in: Closings) -> None:
        """Find a successor for each node that is due. Call this once all waiting work has been bought for."""
        if not self._active:
            return
        if self._may_move:
            self.proposals.why += self._why_no_move()
        batches: defaultdict[tuple[OfferingPlan, Reason], list[Node]] = defaultdict(list)
        # The serving nodes are sorted with the best to keep first. Used-up nodes are among the upcoming ones.
        for node in (*reversed(supply.serving), *supply.upcoming):
            if node.id in self._due and node.id not in scaled_in:
                batches[self._view.offering_of(node), self._due[node.id]].append(node)
        if not batches:
            return
        surplus = Surplus(
            self._view,
            supply,
            packed,
            not_staying={*scaled_in, *self._due},
            replaced=self.proposals.closings,
            awaited=self._links.awaited,
        )
        for (offering, reason), nodes in batches.items():
            targets = self._targets(offering, reason)
            if any(node.id in scaled_in for target in targets for node in target.nodes):
                continue
            if reason == "dearer_set" and self._buys_no_cheaper_than(offering):
                # Nodes are not moved in the pass that buys more like them.
                continue
            self._replace_batch(nodes, offering, reason, targets, surplus)

    def _buys_no_cheaper_than(self, offering: OfferingPlan) -> bool:
        """Whether this pass launches a VM of the offering, or of another in its set that costs as much."""
        strategy = self._view.pool.strategy
        return any(
            self._allocator.asked[each.key] and not is_cheaper(each, offering, strategy)
            for each in self._view.offerings_of(offering.scale_set)
        )

    def _replace_batch(
        self,
        nodes: list[Node],
        offering: OfferingPlan,
        reason: Reason,
        targets: list[OfferingPlan],
        surplus: Surplus,
    ) -> None:
        view = self._view
        if reason == "max_age" and (max_age := view.pool.max_age):
            # Idle nodes go first, but only among those about as old, or a busy node could wait for ever.
            nodes = sorted(nodes, key=lambda node: (view.now - node.born_at) // max_age, reverse=True)
        if reason != "dearer_set":
            # A move saves money, so all of it is done at once. Other replacements cost, and are paced.
            nodes = nodes[: max(0, self._places(offering) - self._renewals_under_way())]
        need_launch = []
        for node in nodes:
            if reason == "dearer_set" and surplus.is_lasting and surplus.take_unneeded(node):
                # The node may still be of use until `idle_timeout` removes it.
                continue
            is_unneeded = reason != "dearer_set" and surplus.take_unneeded(node)
            if is_unneeded or surplus.take_idle(node, targets):
                self.proposals.close(node, reason)
            elif not surplus.take_upcoming(node):
                need_launch.append(node)
        restarted = self._allocator.start_parked(Backlog([Work(len(need_launch))]), targets)
        left = self._launch_for(need_launch[restarted:], reason, targets, surplus)
        if left and all(self._is_at_ceiling(target) for target in targets):
            idle_first = sorted(left, key=lambda node: view.pool.reports and not node.idle)
            for node in idle_first[: self._may_close_first(offering, reason, targets)]:
                self.proposals.close(node, reason)

    def _launch_for(
        self, nodes: list[Node], reason: Reason, targets: list[OfferingPlan], surplus: Surplus
    ) -> list[Node]:
        """Launch as many CPUs as the nodes have, and return the nodes that nothing could be launched for."""
        allocator, unclaimed, last = self._allocator, 0, None
        for index, node in enumerate(nodes):
            needed = surplus.weight(node)
            if last is not None and unclaimed > 0:
                # The last new VM was larger than the node that it replaces, so it serves this one too.
                shared = allocator.replacements[last.key].pop()
                allocator.replacements[last.key].append(Replacement(reason, (*shared.vm_ids, node.id)))
            while unclaimed < needed:
                last = allocator.launch_replacement(Replacement(reason, (node.id,)), targets)
                if last is None:
                    return nodes[index:]
                unclaimed += surplus.weight_of_new(last)
            unclaimed -= needed
        return []

    def _is_at_ceiling(self, target: OfferingPlan) -> bool:
        limit = self._allocator.limits.of_all(target)
        return limit.nodes <= 0 and limit.is_ceiling

    def _places(self, offering: OfferingPlan) -> int:
        budget = self._view.pool.unavailable_limit(self._view.phases.total() - self._view.phases["parked"])
        return places_for_latest_model(offering.scale_set, budget)

    def _soon_deleted(self) -> list[Node]:
        """The nodes that this step has closed, apart from those that have long been draining."""
        view = self._view
        closed = (view.snapshot.nodes[vm_id] for vm_id in self.proposals.closings)
        return [n for n in closed if n.closing is None or n.idle or view.now - n.closing.at < LONG_DRAIN]

    def _renewals_under_way(self) -> int:
        """How many nodes are being replaced for any other reason than their price."""
        launched = [each for batch in self._allocator.replacements.values() for each in batch]
        reasons = [
            *(replacement.reason for replacement in launched),
            *self._links.awaited.values(),
            *(reason for reason in self._earlier_closings.values() if reason == "cannot_reimage"),
            *(self.proposals.closings[node.id] for node in self._soon_deleted()),
        ]
        return sum(reason != "dearer_set" for reason in reasons)

    def _may_close_first(self, offering: OfferingPlan, reason: Reason, targets: list[OfferingPlan]) -> int:
        """How many nodes may go before their successors are launched. Few may, if a launch might fail."""
        view = self._view
        answering = [each for each in targets if self._last_launch_succeeded(each)]
        if any(each.nodes for each in answering):
            allowed = self._places(offering)
        elif answering or reason != "dearer_set":
            allowed = 1
        else:
            allowed = int(sum(view.phases[phase] for phase in SERVING) >= _ENOUGH_TO_RISK_ONE)
        if reason == "dearer_set":
            allowed = min(allowed, sum(self._allocator.limits.of_offering(each).nodes for each in targets))
        return max(0, allowed - self._out_of_service())

    def _last_launch_succeeded(self, offering: OfferingPlan) -> bool:
        failures = (offering.last_failure("grow"), offering.last_failure("boot"))
        return all(each is None or each.failure.kind in ("quota", "model_limit") for each in failures)

    def _out_of_service(self) -> int:
        """How many of the pool's nodes are coming or going."""
        view = self._view
        in_transit = sum(view.phases[phase] for phase in ("booting", "deleting", "stopped", "evicted"))
        launched = sum(each.pending for each in view.sets.values()) + sum(self._allocator.asked.values())
        return in_transit + launched + len(self._soon_deleted())

    def _why_no_move(self) -> list[Why]:
        """Why the cheaper offerings that nodes should move to cannot be asked."""
        offerings, strategy = self._view.offerings.values(), self._view.pool.strategy
        in_use = [each for each in offerings if each.nodes]
        wanted = [each for each in offerings if any(is_cheaper(each, other, strategy) for other in in_use)]
        limits = [self._allocator.limits.of_offering(each) for each in wanted]
        return [limit.why for limit in limits if limit.nodes <= 0]
