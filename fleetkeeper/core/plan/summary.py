"""Sums a plan up as the pool's status, with one plain reason for why work waits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetkeeper.common.durations import format_time
from fleetkeeper.common.wording import counted
from fleetkeeper.core.intents import Launch
from fleetkeeper.core.model_changes import summary_of
from fleetkeeper.core.nouns import NOUNS, work_phrase
from fleetkeeper.core.plan.proposals import Proposals, Why, ranked
from fleetkeeper.core.plan.retries import retries
from fleetkeeper.core.plan.view import OfferingPlan, PoolView, SetPlan
from fleetkeeper.core.plan.why_quota import quota_advice
from fleetkeeper.core.quota import QuotaState
from fleetkeeper.core.reasons import standing_of
from fleetkeeper.core.status import (
    Explanation,
    ForecastStatus,
    LastError,
    PoolStatus,
    SetStatus,
    standing_orders,
)
from fleetkeeper.core.why_codes import row_of


class Totals(NamedTuple):
    wanted: int
    short: int
    short_since: float | None
    growth: Mapping[str, int]
    """How many VMs this pass launches, by set key."""
    starts: int
    forecast: ForecastStatus | None
    launches: Sequence[Launch] = ()


def summarise(
    view: PoolView, proposals: Proposals, totals: Totals, quotas: Mapping[str, QuotaState]
) -> PoolStatus:
    demand = view.demand
    sets = {
        each.label: _set_status(view, each, totals.growth[each.key], quotas) for each in view.sets.values()
    }
    costs = [status.hourly_cost for status in sets.values()]
    coming = sum(map(view.is_coming, view.in_phase("booting", "reimaging", "parked", "starting")))
    upcoming = totals.starts + coming + sum(each.upcoming for each in sets.values())
    waiting = sum(work.count for work in demand.waiting)
    # While a scheduler cannot be reached, the silence is the scheduler's and says nothing of the nodes.
    silent = () if view.snapshot.scheduler_unreachable else view.snapshot.silent
    ready = len([node for node in view.in_phase("ready") if not node.offline and node.id not in silent])
    busy = len(
        [node for node in view.in_phase("ready", "closed", "evicted") if node.report and not node.idle]
    )
    retried = list(retries(view, quotas, totals.launches))
    # The doubtful VMs leave the pool short only as far as its other nodes do not cover what it wants.
    doubtful = min(upcoming, sum(retry.nodes for retry in retried))
    upcoming -= doubtful
    if uncovered := min(doubtful, max(0, totals.wanted - totals.short - ready - upcoming)):
        totals = totals._replace(short=totals.short + uncovered)
        proposals = ranked(proposals, Proposals(why=[retry.why for retry in retried]))
    explanations = (_explanation(view, entry, quotas) for entry in proposals.why)
    why = sorted(explanations, key=lambda entry: not _holds_work_up(entry))
    next_tries = [entry.next_try for entry in why if entry.next_try and _holds_work_up(entry)]
    return PoolStatus(
        mode=view.pool.mode,
        demand=view.pool.demand.type,
        updated_at=format_time(view.now),
        wanted=totals.wanted,
        ready=ready,
        busy=busy,
        upcoming=upcoming,
        short=totals.short,
        short_since=None if totals.short_since is None else format_time(totals.short_since),
        waiting=waiting,
        waiting_since=format_time(demand.waiting_since) if waiting and demand.waiting_since else None,
        queue_unknown=demand.problem is not None,
        unmatched=sum(each.count for each in demand.unmatched),
        evictions=view.snapshot.memory.evictions,
        hourly_cost=None if None in costs else round(sum(cost or 0 for cost in costs), 4),
        reason=_reason(view, proposals, totals, why, waiting=waiting, ready=ready, upcoming=upcoming),
        next_try=min(next_tries, default=None),
        why=tuple(why),
        scale_sets=sets,
        currency=view.snapshot.currency,
        forecast=totals.forecast,
    )


def _holds_work_up(entry: Explanation) -> bool:
    return row_of(entry.code).explains != "other"


def _explanation(view: PoolView, entry: Why, quotas: Mapping[str, QuotaState]) -> Explanation:
    """Put a step's explanation in the form that the status shows. Advice is added when that is read."""
    if entry.code == "max_nodes":
        entry = _with_advice_to_fit_quotas(view, entry)
    if entry.quota and entry.scale_set:
        place = entry.scale_set.place
        entry = entry._replace(help=quota_advice(quotas.get(place, QuotaState()), entry.quota, place))
    return Explanation(
        code=entry.code,
        text=entry.text,
        scale_set=entry.scale_set.label if entry.scale_set else None,
        next_try=None if entry.next_try is None else format_time(max(entry.next_try, view.now)),
        help=entry.help,
        command=entry.command,
        failure=entry.failure,
        ceiling=entry.ceiling,
        job=entry.job,
    )


def _with_advice_to_fit_quotas(view: PoolView, entry: Why) -> Why:
    """`github connect` sets max_nodes to what the quotas allow, so raising that alone would not help."""
    demand = view.pool.demand
    if demand.type != "github" or demand.connected_as is None:
        return entry
    return entry._replace(
        help="`github connect` fits max_nodes to Azure's quotas. Raise the quota that it names, and refit.",
        command=f"fleetkeeper github connect {demand.connected_as} --fit-quotas",
    )


def _reason(
    view: PoolView,
    proposals: Proposals,
    totals: Totals,
    why: list[Explanation],
    *,
    waiting: int,
    ready: int,
    upcoming: int,
) -> str:
    """Return the few sentences that say whether work waits, and what it waits for."""
    start = _waiting_work(view, waiting)
    coming = " " + counted(upcoming, "node[s] [is|are] on the way.") if upcoming else ""
    if totals.short:
        start = start if waiting else counted(totals.wanted, "node[s] [is|are] wanted.")
        blockers = " ".join([entry.text for entry in why if _holds_work_up(entry)][:3])
        return f"{start}{coming} The pool is {counted(totals.short, 'node[s] short')}. {blockers}".strip()
    cause = next((entry.text for entry in why if row_of(entry.code).explains == "waiting"), None)
    if cause:
        return f"{start}{coming} {cause}"
    if not waiting:
        return start + coming
    nodes = view.snapshot.nodes
    to_refresh = sum(
        nodes[vm_id].idle and standing_of(reason, view.pool) == "refreshing"
        for vm_id, reason in proposals.closings.items()
    )
    if to_refresh:
        return f"{start}{coming} {counted(to_refresh, 'idle node[s] must be reimaged first.')}"
    if coming:
        return start + coming
    if not ready:
        return f"{start} No node is ready."
    # A task that keeps failing waits again after each attempt, however many nodes are ready.
    return start if view.demand.job_troubles else f"{start} Nodes are ready, so the wait should be short."


def _waiting_work(view: PoolView, waiting: int) -> str:
    demand_type = view.pool.demand.type
    if waiting:
        return counted(waiting, work_phrase(demand_type, "[is|are] waiting."))
    if view.demand.problem:
        return f"Fleetkeeper cannot tell how many {NOUNS[demand_type].work}s are waiting."
    return "No work is waiting."


def _set_status(
    view: PoolView, scale_set: SetPlan, growth: int, quotas: Mapping[str, QuotaState]
) -> SetStatus:
    state, offerings = scale_set.state, view.offerings_of(scale_set)
    listed = [node for node in scale_set.nodes if node.listed]
    phases = Counter([node.phase for node in listed])
    in_use = [each for each in offerings if each.nodes] or offerings[:1]
    return SetStatus(
        id=scale_set.config.id,
        nodes=len(listed),
        stale=sum(node.listed for node in scale_set.stale),
        models=scale_set.models,
        has_model_limit=scale_set.traits.model_limit is not None,
        last_error=_last_error(scale_set, offerings, quotas.get(scale_set.place)),
        capacity=state.spec.capacity if state.spec else None,
        upcoming=scale_set.pending + growth,
        phases={str(phase): count for phase, count in phases.items()},
        size=_sizes(scale_set, offerings, in_use),
        spot=all(each.spot for each in in_use),
        hourly_cost=_hourly_cost(scale_set, offerings),
        halted=scale_set.halted,
        listed_at=None if state.listed_at is None else format_time(state.listed_at),
        orders=standing_orders((node.vm.name, node.order) for node in listed if node.order),
        latest_change=summary_of(state.models.latest) if scale_set.stale else "",
    )


def _sizes(scale_set: SetPlan, offerings: list[OfferingPlan], in_use: list[OfferingPlan]) -> str:
    """Where Fleetkeeper chooses among sizes, name those in use, or with no VMs its first choice."""
    if len(offerings) > 1:
        return ", ".join(dict.fromkeys(each.size.name for each in in_use))
    return scale_set.state.spec.size if scale_set.state.spec else ""


def _hourly_cost(scale_set: SetPlan, offerings: list[OfferingPlan]) -> float | None:
    """Return what the set's VMs cost an hour, or None if some offering has no price."""
    cost = 0.0
    for offering in offerings:
        if offering.hourly_price is None:
            return None
        phases = Counter([node.phase for node in offering.nodes if node.listed])
        parked = phases["parking"] + phases["parked"]
        running = phases.total() - phases["stopped"] - parked
        cost += offering.hourly_price * running + (scale_set.config.parked_hourly_price or 0) * parked
    return round(cost, 4)


def _last_error(
    scale_set: SetPlan, offerings: list[OfferingPlan], quotas: QuotaState | None
) -> LastError | None:
    backoff = max(scale_set.state.backoffs.values(), key=lambda each: each.at, default=None)
    if backoff is None:
        return None
    failure, retry_at = backoff.failure, backoff.retry_at
    if failure.kind == "quota" and quotas is not None:
        # After a refusal for quota, the next try is the next probe of that quota.
        refused = [each.key for each in offerings if each.last_failure("grow") is backoff]
        tightest = (quotas.tightest(key) for key in refused if key in quotas.claims)
        retry_at = next((quota.probe_at for quota in tightest if quota), retry_at)
    return LastError(
        failure.kind, failure.code, failure.message, format_time(retry_at), at=format_time(backoff.at)
    )
