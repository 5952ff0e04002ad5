"""Answers "is it healthy?" for the pools that a caller may see."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from fleetkeeper.common.wording import counted, listed, money
from fleetkeeper.core.condition import worst_first
from fleetkeeper.core.status import FleetTotals, PoolStatus, Severity, Verdict

_NO_POOLS = (
    "No pool is configured yet. For GitHub runners, run `fleetkeeper github connect OWNER`. "
    "For anything else, write a pool and run `fleetkeeper config apply`."
)
_UNMANAGED = {"paused": "paused", "observing": "only observed", "starting": "still starting"}
"""What the verdict says of pools that are sound but not being managed, by their condition's code."""


def verdict_on(pools: Mapping[str, PoolStatus], limited_to: Sequence[str] | None = None) -> Verdict:
    """Judge pools that have been `assessed`. `limited_to` names the only pools that the caller may see."""
    if not pools:
        return Verdict(text=_why_no_pools(limited_to))
    pools = worst_first(pools)
    need_person = tuple(name for name, pool in pools.items() if pool.needs_person)
    warned = [name for name, pool in pools.items() if pool.warnings]
    sentences = [_count_troubled(len(pools), len(need_person), len(warned))]
    if warned:
        sentences.append(_describe_worst(warned[0], pools[warned[0]], is_alone=len(warned) == 1))
    if need_person and (others := len(warned) - len(need_person)):
        sentences.append(counted(others, "more [has|have] a warning to watch."))
    sentences += _unmanaged(pools.values())
    return Verdict(
        severity=pools[warned[0]].condition.severity if warned else _calm_severity(pools.values()),
        text=" ".join(sentences),
        need_person=need_person,
        worst=warned[0] if warned else None,
        totals=_totals(pools.values()),
    )


def _why_no_pools(limited_to: Sequence[str] | None) -> str:
    if limited_to is None:
        return _NO_POOLS
    return f"Your key may see only {listed(limited_to)}, and the configuration has no pool of that name."


def _count_troubled(pools: int, need_person: int, warned: int) -> str:
    of_all = f"of {counted(pools, 'pool[s]')}"
    if need_person:
        return counted(need_person, f"{of_all} [needs|need] someone.")
    if warned:
        return "No pool needs anyone yet. " + counted(warned, f"{of_all} [has|have] a warning to watch.")
    return "No pool needs anyone."


def _describe_worst(name: str, pool: PoolStatus, *, is_alone: bool) -> str:
    warning = next((each for each in pool.warnings if each.needs_person), pool.warnings[0])
    shortfall = f" ({counted(pool.short, 'node[s]')} short)" if pool.short else ""
    return f"{'Pool' if is_alone else 'Start with pool'} {name}{shortfall}: {warning.label}."


def _unmanaged(pools: Collection[PoolStatus]) -> list[str]:
    counts = Counter(pool.condition.code for pool in pools if not pool.warnings)
    return [
        counted(counts[code], f"pool[s] [is|are] {state}.")
        for code, state in _UNMANAGED.items()
        if counts[code]
    ]


def _calm_severity(pools: Collection[PoolStatus]) -> Severity:
    return "passive" if all(pool.condition.severity == "passive" for pool in pools) else "ok"


def _totals(pools: Collection[PoolStatus]) -> FleetTotals:
    waiting: Counter[str] = Counter()
    cost: defaultdict[str, float] = defaultdict(float)
    for pool in pools:
        waiting[pool.work_noun] += pool.waiting
        if pool.hourly_cost is not None:
            cost[pool.currency] += pool.hourly_cost
    totals = FleetTotals(
        wanted=sum(pool.wanted for pool in pools),
        ready=sum(min(pool.ready, pool.wanted) for pool in pools),
        missing=sum(max(0, pool.wanted - pool.ready) for pool in pools),
        short=sum(pool.short for pool in pools),
        spare=sum(max(0, pool.ready - pool.wanted) for pool in pools if not pool.queue_unknown),
        busy=sum(pool.busy for pool in pools),
        upcoming=sum(pool.upcoming for pool in pools),
        waiting=dict(+waiting),
        unknown_queues=sum(pool.queue_unknown for pool in pools),
        hourly_cost={currency: round(amount, 4) for currency, amount in cost.items()},
        unpriced_pools=sum(pool.hourly_cost is None for pool in pools),
    )
    sentences = [_describe_nodes(totals), _describe_waiting(totals), _describe_cost(totals)]
    return replace(totals, text=" ".join(filter(None, sentences)))


def _describe_nodes(totals: FleetTotals) -> str:
    others = {"on the way": totals.upcoming, "short": totals.short, "spare": totals.spare}
    parts = [f"{count:,} {state}" for state, count in others.items() if count]
    return ", ".join([f"Nodes: {totals.ready:,} of {totals.wanted:,} wanted are ready", *parts]) + "."


def _describe_waiting(totals: FleetTotals) -> str:
    work = [counted(count, f"{noun}[s]") for noun, count in totals.waiting.items()]
    if totals.unknown_queues:
        work.append(f"unknown for {counted(totals.unknown_queues, 'pool[s]')}")
    return f"Waiting: {listed(work)}." if work else ""


def _describe_cost(totals: FleetTotals) -> str:
    if not totals.hourly_cost:
        return ""
    amounts = listed([money(amount, currency) for currency, amount in totals.hourly_cost.items()])
    unpriced = counted(totals.unpriced_pools, "pool[s] with no price")
    text = f"Cost: {amounts} an hour" + (f", not counting {unpriced}." if totals.unpriced_pools else ".")
    if "" in totals.hourly_cost:
        text += " To name the currency of your prices, set `currency` in the configuration."
    return text
