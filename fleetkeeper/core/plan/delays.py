"""Why a set that is going to be asked for nodes cannot be asked just now."""

from typing import NamedTuple

from fleetkeeper.core.backoff import Backoff
from fleetkeeper.core.plan.view import LONGEST_WAIT_FOR_A_SET, OfferingPlan, SetPlan

STARVED = 180.0
"""Once a set's reimages and removals have waited this long, they go before its growth."""


class Delay(NamedTuple):
    text: str
    """The end of "It will grow ..."."""
    until: float | None = None


def launch_delay(offering: OfferingPlan) -> Delay | None:
    scale_set, traits = offering.scale_set, offering.scale_set.traits
    if waits_for := scale_set.estimate.launch_waits_for:
        return Delay(f"once {waits_for}")
    if not scale_set.may_send("grow"):
        return Delay("once Azure has finished its current operation")
    next_growth_at = scale_set.state.next_growth_at(traits.write_burst, traits.write_refill)
    if scale_set.now < next_growth_at - 1:
        return Delay("in a moment, to stay within Azure's rate limit", next_growth_at)
    return _after_failure(scale_set, offering.last_failure("grow")) or _after_starved_batches(scale_set)


def start_delay(scale_set: SetPlan) -> Delay | None:
    another_is_unsent = any(intent.kind == "start" and intent.unsent for intent in scale_set.intents)
    if another_is_unsent or not scale_set.may_send("start"):
        return Delay("after Azure has finished deleting or starting other VMs")
    backoff = scale_set.state.backoffs.get("start")
    return _after_failure(scale_set, backoff) or _after_starved_batches(scale_set)


def _after_failure(scale_set: SetPlan, backoff: Backoff | None) -> Delay | None:
    if backoff is None:
        return None
    if scale_set.now < backoff.retry_at:
        return Delay(f"at the next try, after a temporary error ({backoff.failure.code})", backoff.retry_at)
    # Azure has shown that this set takes one operation at a time.
    refused_overlap = backoff.failure.status == 409 and backoff.failure.kind == "conflict"
    ages = (scale_set.now - intent.created_at for intent in scale_set.intents)
    if refused_overlap and any(age < LONGEST_WAIT_FOR_A_SET for age in ages):
        return Delay("once Azure has finished its current operation")
    return None


def _after_starved_batches(scale_set: SetPlan) -> Delay | None:
    since = scale_set.state.starved_since
    if since is None:
        return None
    if STARVED <= scale_set.now - since < STARVED + LONGEST_WAIT_FOR_A_SET:
        return Delay("after some overdue reimages or deletions")
    return None
