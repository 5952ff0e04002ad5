"""Weighs a wait behind a delete against the price of another offering.

A set that is grown by its capacity cannot grow while it deletes. Work goes at once to an offering of the
same price. It waits longer the costlier the other offering is, but never for much more than a usual delete.
"""

from fleetkeeper.core.plan.view import OfferingPlan

_LONGEST_WAIT = 80.0
"""Work waits this long rather than pay twice the price or more. A delete usually takes a minute."""

Tiers = list[list[OfferingPlan]]


def reorder(tiers: Tiers, now: float) -> tuple[Tiers, list[float]]:
    """Move each offering that waits for a delete behind those that are now the better choice.

    Return the tiers, and the times at which their order will change.
    """
    changes_at = []
    for held in [each for tier in tiers for each in tier if _waits_for_delete(each)]:
        own = place = next(index for index, tier in enumerate(tiers) if held in tier)
        waiting_since = held.scale_set.state.blocked_since or now
        for index, tier in enumerate(tiers[own + 1 :], start=own + 1):
            free = [each for each in tier if not _waits_for_delete(each)]
            if not free:
                continue
            turns_at = waiting_since + _LONGEST_WAIT * max(_premium(each, held) for each in free)
            if now < turns_at:
                changes_at.append(turns_at)
                break
            place = index
        without = [[each for each in tier if each is not held] for tier in tiers]
        tiers = [*without[: place + 1], [held], *without[place + 1 :]]
    return tiers, changes_at


def _waits_for_delete(offering: OfferingPlan) -> bool:
    return offering.scale_set.estimate.waits_for_delete


def _premium(other: OfferingPlan, held: OfferingPlan) -> float:
    """Return how much more `other` costs, as a share of the price of `held` between 0 and 1."""
    price, held_price = other.price_per_cpu, held.price_per_cpu
    if price is not None and held_price:
        return min(1, max(0, price / held_price - 1))
    is_alike = (other.size.name, other.spot) == (held.size.name, held.spot)
    return 0 if is_alike or (other.spot and not held.spot) else 1
