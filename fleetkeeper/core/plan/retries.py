"""Finds the VMs that have been asked for although Azure is likely to refuse or delay them.

A pool that is out of quota or stock asks again every few minutes. If those VMs counted as on the way, the
pool would look sound during each try, and short again after it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fleetkeeper.core.cloud import offering_key
from fleetkeeper.core.intents import Launch
from fleetkeeper.core.plan.proposals import Why
from fleetkeeper.core.plan.troubles import why_growth_failed, why_out_of_quota
from fleetkeeper.core.plan.view import OfferingPlan, PoolView
from fleetkeeper.core.quota import QuotaState

_SAME_TROUBLE_WITHIN = 120.0
"""A launch that is made later than this after a back-off has ended is a fresh start, and no retry."""
_SHORTEST_RATE_LIMIT = 2.0
"""A launch that is put off for no longer than this only waits for another write to be sent."""


class Retry(NamedTuple):
    nodes: int
    why: Why


def retries(view: PoolView, quotas: Mapping[str, QuotaState], new: Sequence[Launch]) -> Iterator[Retry]:
    """Yield at most one retry for each offering. `quotas` must already count the `new` launches."""
    under_way = [intent for intent in view.snapshot.intents if isinstance(intent, Launch)]
    by_offering: dict[str, list[Launch]] = {}
    for launch in (*under_way, *new):
        by_offering.setdefault(offering_key(launch.set_key, launch.offering), []).append(launch)
    for key, offering in view.offerings.items():
        if launches := by_offering.get(key):
            state = quotas.get(offering.scale_set.place, QuotaState())
            found = [
                _after_failure(offering, launches),
                _rate_limited(offering, launches),
                _past_quota(offering, launches, state),
            ]
            if retry := next((each for each in found if each and each.nodes), None):
                yield retry


def _after_failure(offering: OfferingPlan, launches: list[Launch]) -> Retry | None:
    backoff = offering.last_failure("grow")
    if backoff is None or backoff.is_transient or backoff.failure.kind == "quota":
        return None
    latest = backoff.retry_at + _SAME_TROUBLE_WITHIN
    tries = [launch for launch in launches if backoff.at <= launch.created_at <= latest]
    return Retry(_for_work(tries), why_growth_failed(offering, backoff))


def _rate_limited(offering: OfferingPlan, launches: list[Launch]) -> Retry | None:
    unsent = [launch for launch in launches if launch.state == "pending" and not launch.unanswered]
    put_off = [launch for launch in unsent if launch.due_at - launch.created_at > _SHORTEST_RATE_LIMIT]
    if not put_off:
        return None
    text = f"The request for more VMs in {offering.label} is waiting for Azure's rate limit."
    next_try = min(launch.due_at for launch in put_off)
    return Retry(_for_work(put_off), Why("rate_limit", text, offering.scale_set, next_try))


def _past_quota(offering: OfferingPlan, launches: list[Launch], state: QuotaState) -> Retry | None:
    probes = [launch for launch in launches if launch.probe and not launch.accepted]
    quota = state.tightest(offering.key) if probes and offering.key in state.claims else None
    if quota is None:
        return None
    # Azure refuses a request as a whole, so even the VMs that would fit are not on the way yet.
    return Retry(_for_work(probes), why_out_of_quota(offering, quota, next_try=offering.scale_set.now))


def _for_work(launches: list[Launch]) -> int:
    """A replacement that is refused leaves the pool no shorter, since the old node is still at work."""
    return sum(launch.count - len(launch.replaces) for launch in launches)
