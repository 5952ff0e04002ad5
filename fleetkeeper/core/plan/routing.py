"""Gives each item of work that fits several pools to one of them.

Nodes that exist or are on the way cover work first, whichever pool has them. The rest is offered to the pools
by `priority` and then by name. Each buys what it can and passes the remainder on, so every limit that stops a
pool's growth hands work to the next pool without being named here.
"""

import copy
import dataclasses
import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.common.wording import counted
from fleetkeeper.core.condition import OLD_AFTER
from fleetkeeper.core.demand import Demand, Overlap, Work
from fleetkeeper.core.nouns import work_phrase
from fleetkeeper.core.plan.backlog import needs_of
from fleetkeeper.core.plan.packing import Backlog
from fleetkeeper.core.plan.proposals import Closings, Proposals, ranked
from fleetkeeper.core.plan.replacement_links import ReplacementLinks
from fleetkeeper.core.plan.sizing import Sizing
from fleetkeeper.core.plan.supply import pack, room_on, take_stock
from fleetkeeper.core.plan.view import PoolView
from fleetkeeper.core.routing import Share, Shares

ANSWER_TIMEOUT = 60.0
"""An earlier pool that states no share for this long is skipped: it cannot read the work, or rules it out."""
MAX_KINDS = 2000
"""Shares are stored in one row. Every pool buys for the kinds of work beyond this number."""


class Portion(NamedTuple):
    """One kind of overlapping work as this pool sees it before it buys, in items."""

    shapes: list[Work]
    total: int
    covered: int
    """What this pool's nodes could take, if no other pool had any."""
    offered: int
    """What the earlier pools pass on."""
    taken: int
    """What this pool plans for."""
    unanswered_since: float | None


class Routing:
    """One pass's division of the work between pools. `view` shows only the work that this pool plans for."""

    def __init__(self, view: PoolView, closings: Closings) -> None:
        self._whole_view = view
        """The pool with all the work that it could run, before any is left to other pools."""
        self._new_vms_in_doubt = any(each.halted or each.overdue for each in view.sets.values())
        """Whether the pool's new VMs may never come up. If so, only its running nodes cover work."""
        kinds = _shared_work_by_kind(_work_in(view.demand))
        covered = self._covered(closings) if kinds else Counter()
        self._portions = {
            key: self._portion(key, kinds[key], covered[key]) for key in sorted(kinds)[:MAX_KINDS]
        }
        self.view = copy.copy(view)
        self.view.demand = self._own_demand() if kinds else view.demand

    def with_shares(self, sizing: Sizing) -> Sizing:
        """Add the shares that other pools read, and a wake-up for when each wait for an answer runs out."""
        waits = (portion.unanswered_since for portion in self._portions.values())
        deadlines = {since + ANSWER_TIMEOUT for since in waits if since is not None}
        looks = Proposals(look_again=[deadline for deadline in deadlines if deadline > self._whole_view.now])
        memory = replace(sizing.memory, shares=self._shares(sizing))
        return dataclasses.replace(sizing, memory=memory, proposals=ranked(sizing.proposals, looks))

    def _shares(self, sizing: Sizing) -> dict[str, Share]:
        """For each kind of work, say how many items this pool covers and how many it passes on."""
        planned, unplaced = _items(_work_in(self.view.demand)), _items(sizing.unplaced)
        passed_over = any(why.code == "passed_over" for why in sizing.proposals.why)
        shares = {}
        for key, portion in self._portions.items():
            if self._goes_last:
                covered, passed_on = portion.covered, portion.total - portion.covered
            elif unplaced[key]:
                covered = planned[key] - unplaced[key]
                passed_on = portion.offered - covered
            else:
                covered = max(portion.covered, planned[key])
                can_grow = any(offer.fits(work) for offer in sizing.can_still_buy for work in portion.shapes)
                passed_on = 0 if can_grow else portion.offered - covered
            covered, passed_on = max(0, covered), max(0, passed_on)
            if passed_over and covered:
                # The scheduler leaves this pool's room unused. It may do the same to any pool's, as under a
                # limit on parallel jobs, so the next pool tries one item at a time.
                covered, passed_on = min(covered, portion.total) - 1, passed_on + 1
            shares[key] = Share(covered, passed_on, portion.unanswered_since)
        return shares

    @property
    def _goes_last(self) -> bool:
        """Whether the pool buys only for what all others pass on, because none should wait for its nodes."""
        return self._whole_view.observes or self._new_vms_in_doubt

    def _covered(self, closings: Closings) -> Counter[str]:
        """Count, for each kind of work, the items that fit on the pool's own nodes."""
        view = self._whole_view
        supply = take_stock(view, closings, ReplacementLinks(view))
        needs = needs_of(view, supply, 0)
        backlog = Backlog(_least_shared_first(needs.work))
        if self._new_vms_in_doubt:
            for node in supply.serving:
                if room := room_on(view, node, needs.counts_busy and not node.idle):
                    backlog.fill(node.id, *room)
        else:
            pack(view, supply, backlog, needs.counts_busy)
        return _items(needs.work) - _items(backlog.waiting)

    def _portion(self, key: str, shapes: list[Work], covered: int) -> Portion:
        """Work out how much of one kind of work is this pool's, from the shares that the others stated."""
        total = sum(map(_exact_items, shapes))
        view, snapshot = self._whole_view, self._whole_view.snapshot
        own_rank = -view.pool.priority, snapshot.name
        covered_by_earlier = covered_by_others = 0
        offered, unanswered = total, False
        for name in _pools(shapes):
            other = snapshot.other_pools.get(name)
            if other is None:
                continue
            is_earlier = (-other.priority, name) < own_rank
            buys_first = is_earlier or self._goes_last
            share = other.shares.get(key) if view.now - other.passed_at <= OLD_AFTER else None
            if share is None:
                unanswered |= buys_first
                continue
            covered_by_others += share.covered
            if is_earlier:
                covered_by_earlier += share.covered
            if buys_first:
                offered = min(offered, share.passed_on)

        unanswered_since = None
        if unanswered:
            unanswered_since = snapshot.memory.shares.get(key, Share()).unanswered_since or view.now
            if view.now - unanswered_since < ANSWER_TIMEOUT:
                offered = 0
        # Where two pools have a node for one item, the earlier pool keeps its node.
        kept = min(covered, total - covered_by_earlier)
        may_buy_for = min(offered, total - covered_by_others)
        return Portion(
            shapes=shapes,
            total=total,
            covered=covered,
            offered=offered,
            taken=max(0, kept, may_buy_for),
            unanswered_since=unanswered_since,
        )

    def _own_demand(self) -> Demand:
        """Return the source's demand without the work that is left to other pools."""
        demand = self._whole_view.demand
        left = {key: portion for key, portion in self._portions.items() if portion.taken < portion.total}
        items_left = sum(portion.total - portion.taken for portion in left.values())
        if left:
            pools = _pools(work for portion in left.values() for work in portion.shapes)
            others = " or ".join(sorted(pools - {self._whole_view.snapshot.name}))
            demand_type = self._whole_view.pool.demand.type
            text = counted(items_left, work_phrase(demand_type, "that [fits|fit] this pool [is|are] left to"))
            demand = replace(demand, remarks=(*demand.remarks, f"{text} {others}."))
        to_take = {key: portion.taken for key, portion in left.items()}

        def own_part(work: Work) -> Work:
            if work.overlap is None:
                return work
            key = _key(work.overlap)
            if key not in to_take:
                return work
            items = min(_exact_items(work), to_take[key])
            to_take[key] -= items
            return replace(work, count=math.ceil(items / work.overlap.items_per_node))

        if demand.nodes is None:
            waiting = [own_part(work) for work in _least_shared_first(demand.waiting)]
            return replace(demand, waiting=tuple(work for work in waiting if work.count))
        nodes = own_part(Work(demand.nodes, overlap=demand.nodes_overlap)).count
        still_waiting = sum(work.count for work in demand.waiting) - items_left
        return replace(demand, nodes=nodes, waiting=(Work(still_waiting),) if still_waiting > 0 else ())


def pools_counting(demand: Demand) -> set[str]:
    """Return the pools that count some of this demand, or an empty set if only this pool does."""
    return _pools(_work_in(demand))


def concerns_others(before: Shares, after: Shares) -> bool:
    """Whether a pass has given work up, or has begun to wait for an answer. Other pools must then look."""
    for key, share in after.items():
        old = before.get(key, Share())
        began_to_wait = share.unanswered_since not in (None, old.unanswered_since)
        if began_to_wait or share.covered < old.covered or share.passed_on > old.passed_on:
            return True
    return False


def _work_in(demand: Demand) -> Iterable[Work]:
    """Return the demand as work. A demand in nodes counts as that many items which each take a node."""
    return demand.waiting if demand.nodes is None else [Work(demand.nodes, overlap=demand.nodes_overlap)]


def _pools(work: Iterable[Work]) -> set[str]:
    return {name for each in work if each.overlap and each.count for name in each.overlap.pools}


def _shared_work_by_kind(work: Iterable[Work]) -> dict[str, list[Work]]:
    kinds: dict[str, list[Work]] = {}
    for each in work:
        if each.overlap and each.count:
            kinds.setdefault(_key(each.overlap), []).append(each)
    return kinds


def _least_shared_first(work: Iterable[Work]) -> list[Work]:
    """Work that fewer pools can run is placed first, since the rest has somewhere else to go."""
    return sorted(work, key=lambda each: len(each.overlap.pools) if each.overlap else 1)


def _items(work: Iterable[Work]) -> Counter[str]:
    """Count, for each kind of overlapping work, the items that it stands for if all its nodes are filled."""
    items: Counter[str] = Counter()
    for each in work:
        if each.overlap:
            items[_key(each.overlap)] += each.count * each.overlap.items_per_node
    return items


def _exact_items(work: Work) -> int:
    return work.overlap.items if work.overlap and work.overlap.items else work.count


def _key(overlap: Overlap) -> str:
    return hashlib.sha256(repr((overlap.pools, overlap.kind)).encode()).hexdigest()[:12]
