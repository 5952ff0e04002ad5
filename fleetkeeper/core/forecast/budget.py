"""What a pool with a `warm_budget` has earned by running jobs, and has yet to spend on being ready.

Amounts are in seconds of a regular VM. Each second of work earns the pool's `warm_budget`, and each second in
which a VM runs no job is paid for from the balance.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

SPOT_COST = 0.25
"""The least that a spot VM counts as, beside a regular one. A VM's disk and address get no discount."""

_EARNINGS_LAST = 3 * 86400
"""Unspent earnings fade over this time, so that a busy month does not pay for a quiet one."""


class Budget(Struct, frozen=True, omit_defaults=True, kw_only=True):
    balance: float = 0
    earned_lately: float = 0
    """The faded sum of all earnings, which the balance never exceeds."""
    worked_at: float = 0
    """When a job was last seen running."""
    spare_cost: float = 1
    """What a spare costs beside a regular VM."""
    share: float = 0
    """The share of rises in demand that the balance can pay to cover."""
    share_chosen_at: float = 0


def settled(budget: Budget, earned: float, spent: float, elapsed: float, now: float) -> Budget:
    """Return the budget after `elapsed` seconds in which this much was earned and spent."""
    earned_lately = budget.earned_lately * math.exp(-elapsed / _EARNINGS_LAST) + earned
    return replace(
        budget,
        balance=min(max(0, budget.balance + earned - spent), earned_lately),
        earned_lately=earned_lately,
        worked_at=now if earned else budget.worked_at,
    )


def relative_cost(spot: bool, price: float | None, regular_price: float | None) -> float:
    """Return what a VM costs beside the pool's cheapest regular one, whose price is `regular_price`."""
    if price is None or not regular_price:
        return SPOT_COST if spot else 1
    return max(SPOT_COST, price / regular_price)
