"""Keeps a pool's claims on the soft quotas true, and learns from the refusals that it has met."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from fleetkeeper.core.model.cloud import Failure, Size
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.quota import state as quota
from fleetkeeper.core.quota.state import REGIONAL, SPOT, Claim, QuotaState

Quotas = dict[str, QuotaState]
"""By `place_key`."""


def before_growth(view: PoolView) -> Quotas:
    """The quotas with this pool's VMs as they now are, and with what its last growths have shown."""
    snapshot, pool = view.snapshot, view.pool
    claiming = [each for each in view.sets.values() if each.place and pool.owns_size]
    quotas = {
        place: without_claims(state, snapshot.name, {each.key for each in claiming if each.place == place})
        for place, state in snapshot.quotas.items()
    }
    for each in claiming:
        state = quotas.get(each.place, QuotaState())
        state = quota.with_claim(state, each.key, _claim(view, each, state.claims.get(each.key)))
        for intent in (*snapshot.ended, *each.intents):
            if intent.set_key == each.key and intent.kind == "grow":
                state = _learn(view, each, state, intent)
        quotas[each.place] = state
    for place, usages in snapshot.usages.items():
        quotas[place] = quota.with_usage_api(quotas[place], usages, view.now, pool.retry_interval)
    return quotas


def after_growth(
    view: PoolView, quotas: Quotas, intents: list[Intent], denied: Mapping[str, int]
) -> tuple[Quotas, list[Intent]]:
    """Reserve what is asked for, mark the growths that probe a quota, and say what is still waited for."""
    quotas, marked = dict(quotas), []
    for intent in intents:
        if intent.kind == "grow":
            place, key = view.sets[intent.set_key].place, intent.set_key
            intent = replace(intent, probe=intent.count > quotas[place].room(key))
            quotas[place] = quota.asking(quotas[place], key, intent.count, view.now, view.pool.retry_interval)
        marked.append(intent)
    for each in view.sets.values():
        state = quotas.get(each.place)
        if state and each.key in state.claims:
            claim = replace(state.claims[each.key], short=denied[each.key])
            quotas[each.place] = quota.with_claim(state, each.key, claim)
    return quotas, marked


def without_claims(state: QuotaState, pool_name: str, kept: set[str]) -> QuotaState:
    own = [key for key, claim in state.claims.items() if claim.pool.lower() == pool_name.lower()]
    for key in [key for key in own if key not in kept]:
        state = quota.with_claim(state, key, None)
    return state


def _guess_name(scale_set: SetPlan) -> str:
    return SPOT if scale_set.spot else scale_set.size.family or scale_set.size.name or REGIONAL


def _keys(scale_set: SetPlan, size: Size) -> set[str]:
    return {quota.key_of(name) for name in ([SPOT] if scale_set.spot else [REGIONAL, size.family]) if name}


def _claim(view: PoolView, scale_set: SetPlan, old: Claim | None) -> Claim:
    state, size = scale_set.state, scale_set.size
    keys = _keys(scale_set, size) | set(state.quota_names)
    # A constrained size offers fewer vCPUs than it is charged for.
    cpus = max(state.sizes.get(size.name.lower(), size).cpus or size.cpus, state.quota_cpus)
    other_sizes: Counter[str] = Counter()
    for name, count in Counter([node.vm.size for node in scale_set.nodes]).items():
        other = state.sizes.get(name.lower())
        if other and other.cpus and name.lower() != size.name.lower():
            other_sizes.subtract(dict.fromkeys(keys, count * cpus))
            other_sizes.update(dict.fromkeys(_keys(scale_set, other), count * other.cpus))
    undone = {i.created_at for i in view.snapshot.ended if i.set_key == scale_set.key and i.changed_nothing}
    return Claim(
        pool=view.snapshot.name,
        priority=view.pool.priority,
        keys=(*sorted(keys), quota.guess_key(_guess_name(scale_set))),
        cpus=cpus,
        nodes=scale_set.estimate.at_most,
        short=old.short if old else 0,
        asks=tuple(ask for ask in old.asks if ask[0] not in undone) if old else (),
        other_sizes=dict(sorted(other_sizes.items())),
    )


def _learn(view: PoolView, scale_set: SetPlan, state: QuotaState, intent: Intent) -> QuotaState:
    failure, sent_at = intent.failure, intent.sent_at or view.now
    if failure is not None and failure.kind == "quota":
        return _refused(view, scale_set, state, intent, failure)
    if intent.probe and intent.accepted:
        return quota.with_granted_probe(state, scale_set.key, sent_at, view.now, view.pool.retry_interval)
    return state


def _refused(
    view: PoolView, scale_set: SetPlan, state: QuotaState, intent: Intent, failure: Failure
) -> QuotaState:
    usage, at, interval = failure.usage, intent.sent_at or view.now, view.pool.retry_interval
    asked = intent.raised_by or intent.count
    # Figures that leave room for what was refused explain nothing, and asking by them would never end.
    if usage is None or usage.limit - usage.used >= asked * state.claims[scale_set.key].cpus:
        state = quota.with_bare_refusal(state, _guess_name(scale_set), asked, at, interval)
        return replace(state, usage_read_at=0)
    named = replace(usage, name=usage.name or (SPOT if scale_set.spot else REGIONAL))
    return quota.with_figures(state, named, at, at + interval)
