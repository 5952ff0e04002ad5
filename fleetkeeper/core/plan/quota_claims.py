"""Adjusts the soft quota: learns from a pool's launches, and keeps the pool's claims on the quota true."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from fleetkeeper.core import quota
from fleetkeeper.core.cloud import Failure, Size, offering_key
from fleetkeeper.core.intents import Intent, Launch
from fleetkeeper.core.plan.view import OfferingPlan, PoolView
from fleetkeeper.core.quota import ADDRESSES, REGIONAL, SPOT, Claim, QuotaState

Quotas = dict[str, QuotaState]
"""The soft quotas of each subscription and region, by `place_key`."""


def learn_quota(view: PoolView) -> Quotas:
    """Return the soft quotas with this pool's VMs as they now are, and with what its launches have shown.

    A refusal lowers a quota to what Azure's figures say, or else to a guess. A granted probe raises it.
    """
    snapshot, pool = view.snapshot, view.pool
    claiming = [each for each in view.offerings.values() if each.scale_set.place and pool.owns_size]
    quotas: Quotas = {}
    for place, state in snapshot.quotas.items():
        still_claiming = {each.key for each in claiming if each.scale_set.place == place}
        quotas[place] = without_claims(state, snapshot.name, still_claiming)
    for offering in claiming:
        state = quotas.get(offering.scale_set.place, QuotaState())
        launches = _recent_launches(view, offering)
        claim = _claim(view, offering, launches, state.claims.get(offering.key))
        state = quota.with_claim(state, offering.key, claim)
        for launch in launches:
            state = _learn_from_launch(view, offering, state, launch)
        quotas[offering.scale_set.place] = state
    for place, usages in snapshot.usages.items():
        quotas[place] = quota.with_usage_api(quotas[place], usages, view.now, pool.retry_interval)
    return quotas


def reserve_quota(
    view: PoolView, quotas: Quotas, intents: list[Intent], denied: Mapping[str, int]
) -> tuple[Quotas, list[Intent]]:
    """Reserve what the plan launches, mark the launches that are probes, and note what is still lacking."""
    quotas, marked = dict(quotas), []
    for intent in intents:
        if isinstance(intent, Launch):
            place, key = view.sets[intent.set_key].place, offering_key(intent.set_key, intent.offering)
            intent = replace(intent, probe=intent.count > quotas[place].room(key))
            quotas[place] = quota.asking(quotas[place], key, intent.count, view.now, view.pool.retry_interval)
        marked.append(intent)
    for key, offering in view.offerings.items():
        state = quotas.get(offering.scale_set.place)
        if state and key in state.claims:
            claim = replace(state.claims[key], short=denied[key])
            quotas[offering.scale_set.place] = quota.with_claim(state, key, claim)
    return quotas, marked


def without_claims(state: QuotaState, pool_name: str, kept: set[str]) -> QuotaState:
    """Drop the pool's claims, apart from those whose keys are in `kept`."""
    for key, claim in list(state.claims.items()):
        if claim.pool.lower() == pool_name.lower() and key not in kept:
            state = quota.with_claim(state, key, None)
    return state


def _recent_launches(view: PoolView, offering: OfferingPlan) -> list[Launch]:
    """Return the offering's launches that are under way, or that ended since the last pass."""
    intents = (*view.snapshot.ended, *offering.scale_set.intents)
    launches = [intent for intent in intents if isinstance(intent, Launch)]
    return [launch for launch in launches if offering_key(launch.set_key, launch.offering) == offering.key]


def _claim(view: PoolView, offering: OfferingPlan, launches: list[Launch], old: Claim | None) -> Claim:
    state, size = offering.scale_set.state, offering.size
    keys = _quota_keys(offering, size) | set(state.quota_names)
    # A constrained size offers fewer vCPUs than it is charged for.
    cpus = max(state.sizes.get(size.name.lower(), size).cpus or size.cpus, state.quota_cpus)
    other_sizes = Counter[str]()
    for name, count in Counter([node.vm.size for node in offering.nodes]).items():
        other = state.sizes.get(name.lower())
        if other and other.cpus and name.lower() != size.name.lower():
            other_sizes.subtract(dict.fromkeys(keys, count * cpus))
            other_sizes.update(dict.fromkeys(_quota_keys(offering, other), count * other.cpus))
    addresses = [quota.key_of(ADDRESSES)] if offering.offering.takes_address else []
    came_to_nothing = {launch.created_at for launch in launches if launch.changed_nothing}
    return Claim(
        pool=view.snapshot.name,
        priority=view.pool.priority,
        keys=(*sorted(keys), *addresses, quota.guess_key(_name_of_guess(offering))),
        cpus=cpus,
        nodes=offering.at_most,
        short=old.short if old else 0,
        asks=tuple((at, count) for at, count in old.asks if at not in came_to_nothing) if old else (),
        other_sizes=dict(sorted(other_sizes.items())),
    )


def _quota_keys(offering: OfferingPlan, size: Size) -> set[str]:
    names = [SPOT] if offering.spot else [REGIONAL, size.family]
    return {quota.key_of(name) for name in names if name}


def _name_of_guess(offering: OfferingPlan) -> str:
    """Return the name of the quota that a refusal without figures is taken to be about."""
    return SPOT if offering.spot else offering.size.family or offering.size.name or REGIONAL


def _learn_from_launch(
    view: PoolView, offering: OfferingPlan, state: QuotaState, launch: Launch
) -> QuotaState:
    if launch.failure is not None and launch.failure.kind == "quota":
        return _lowered(view, offering, state, launch, launch.failure)
    if launch.probe and launch.accepted:
        sent_at = launch.sent_at or view.now
        return quota.with_granted_probe(state, offering.key, sent_at, view.now, view.pool.retry_interval)
    return state


def _lowered(
    view: PoolView, offering: OfferingPlan, state: QuotaState, launch: Launch, refusal: Failure
) -> QuotaState:
    usage, sent_at, retry_interval = refusal.usage, launch.sent_at or view.now, view.pool.retry_interval
    asked = launch.sent_count or launch.count
    # Figures that leave room for what was refused explain nothing, and asking by them would never end.
    claim = state.claims[offering.key]
    if usage is None or usage.limit - usage.used >= asked * (
        claim.weight(quota.key_of(usage.name)) or claim.cpus
    ):
        state = quota.with_bare_refusal(state, _name_of_guess(offering), asked, sent_at, retry_interval)
        return replace(state, usage_read_at=0)
    named = replace(usage, name=usage.name or (SPOT if offering.spot else REGIONAL))
    return quota.with_figures(state, named, sent_at, sent_at + retry_interval)
