"""What each pass adds to a pool's history. The app and `replay` both call this."""

from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core.forecast.budget import Budget, settled
from fleetkeeper.core.forecast.history import HOUR, DemandHistory, observed
from fleetkeeper.core.forecast.outlook import affordable_share


class Reading(NamedTuple):
    """What a pass sees of its pool. `used_up`, `worked` and `spent` cover the time since the last pass."""

    demand: int
    """The nodes that running and waiting work needs."""
    used_up: int
    """The nodes that have finished their last job under `max_jobs`."""
    worked: float
    """The seconds for which nodes have run jobs."""
    spent: float
    """What VMs have cost while they ran no job, in seconds of a regular VM."""
    spare_cost: float
    """What a spare costs beside a regular VM."""


def learn(history: DemandHistory, pool: Pool, reading: Reading, now: float) -> DemandHistory:
    """Return the history with this pass's reading in it."""
    if history.single_use != (pool.max_jobs == 1):
        history = replace(history, single_use=pool.max_jobs == 1)
    elapsed = history.seconds_since_seen(now)
    lead = history.lead_times.lead(parks=pool.park_for is not None)
    history = observed(history, reading.demand, lead, now, reading.used_up)
    if pool.warm_budget is None:
        return history if history.budget == Budget() else replace(history, budget=Budget())

    budget = settled(history.budget, reading.worked * pool.warm_budget, reading.spent, elapsed, now)
    if now // HOUR != budget.share_chosen_at // HOUR:
        budget = replace(budget, spare_cost=reading.spare_cost, share_chosen_at=now)
        budget = replace(budget, share=affordable_share(history, budget, pool.warm_budget))
    return replace(history, budget=budget)
