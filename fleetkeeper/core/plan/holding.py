"""Holds the spares that a pool has learnt to want, from what all waiting work leaves over.

No work waits for such a spare. So the pool is not short without it, probes no quota for it, and gives it up
as soon as another pool's work waits for its quota.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fleetkeeper.core.plan.allocator import Allocator
from fleetkeeper.core.plan.parking import sharing_quota, wanted_by_other_pools
from fleetkeeper.core.plan.supply import Packed, Supply
from fleetkeeper.core.plan.view import OfferingPlan, PoolView
from fleetkeeper.core.quota import QuotaState

_STOCK_OUT_PRESUMED_FOR = 900.0
"""A pool with enough spares asks Azure for none, and so cannot see a stock-out end."""


class Held(NamedTuple):
    packed: Packed
    """What is spare beyond the nodes that are held."""
    kept: int
    """How many of the spares are up or on their way already."""
    bought: int


def spares_in_the_way(
    view: PoolView, supply: Supply, packed: Packed, quotas: Mapping[str, QuotaState]
) -> set[str]:
    """Return the vmIds of the idle nodes that must go, because other pools' work waits for their quota."""
    in_the_way: set[str] = set()
    for offering in view.offerings.values() if view.pool.learns_spares else ():
        wanted = wanted_by_other_pools(offering, quotas)
        if not wanted:
            continue
        sharers = [node for each in sharing_quota(view, offering) for node in each.nodes]
        going = sum(node.phase == "deleting" or node.id in in_the_way for node in sharers)
        own = [node.id for node in packed.spare if view.offering_of(node) is offering]
        removable = [vm_id for vm_id in own if vm_id in supply.removable]
        in_the_way.update(removable[: max(0, wanted - going)])
    return in_the_way


def hold_spares(
    view: PoolView, allocator: Allocator, packed: Packed, count: int, in_the_way: set[str]
) -> Held:
    """Keep `count` of the nodes that no work needs, and buy those that are lacking if there is room."""
    if not view.pool.learns_spares:
        return Held(packed, kept=0, bought=0)
    allowed_keys = view.floor_offerings or view.offerings.keys()
    offerings = [each for each in view.offerings.values() if each.key in allowed_keys]
    usable = [node for node in packed.spare if view.holds_floor(node) and node.id not in in_the_way]
    kept_ids = {node.id for node in usable[::-1][:count]}  # The best to keep come last.
    lacking = count - len(kept_ids)
    if _spot_is_sold_out(view):
        # A spot VM that went now could not be bought back, and the next job would need a regular one.
        kept_ids |= {node.id for node in usable if view.offering_of(node).spot}
    kept_upcoming = Counter[str]()
    for offering in offerings:
        kept_upcoming[offering.key] = min(lacking, packed.spare_upcoming[offering.key])
        lacking -= kept_upcoming[offering.key]
    rest = Packed(
        spare=[node for node in packed.spare if node.id not in kept_ids],
        spare_upcoming=packed.spare_upcoming - kept_upcoming,
    )
    kept = len(kept_ids) + kept_upcoming.total()
    return Held(rest, kept=kept, bought=allocator.buy_spares(lacking, offerings))


def _spot_is_sold_out(view: PoolView) -> bool:
    """Whether Azure has lately had no stock for any of the pool's kinds of spot VM."""

    def is_sold_out(offering: OfferingPlan) -> bool:
        backoff = offering.last_failure("grow")
        if backoff is None or backoff.failure.kind != "capacity":
            return False
        return view.now - backoff.at < _STOCK_OUT_PRESUMED_FOR

    return all(is_sold_out(each) for each in view.offerings.values() if each.spot)
