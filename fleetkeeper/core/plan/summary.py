"""Sums a plan up as the pool's status, with one plain reason for why work waits."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fleetkeeper.common.durations import format_time
from fleetkeeper.common.wording import counted
from fleetkeeper.core.plan.proposals import Proposals, Why
from fleetkeeper.core.plan.view import OfferingPlan, PoolView, SetPlan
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
    silent = view.snapshot.silent
    ready = len([node for node in view.in_phase("ready") if not node.offline and node.id not in silent])
    busy = len(
        [node for node in view.in_phase("ready", "closed", "evicted") if node.report and not node.idle]
    )
    why = sorted(_explanations(view, proposals.why), key=lambda entry: not _holds_work_up(entry))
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


def _explanations(view: PoolView, why: list[Why]) -> list[Explanation]:
    """Put the steps' explanations in the form that the status shows."""
    has_silent_nodes = any(row_of(entry.code).cause == "silence" for entry in why)

    def help_for(entry: Why) -> str | None:
        # Where silent nodes take up the room under a ceiling, raising it would only buy more of them.
        if has_silent_nodes and row_of(entry.code).cause == "ceiling":
            return "Nodes that do not report count toward it; see to those first."
        return entry.help

    return [
        Explanation(
            code=entry.code,
            text=entry.text,
            scale_set=entry.scale_set.label if entry.scale_set else None,
            next_try=None if entry.next_try is None else format_time(max(entry.next_try, view.now)),
            help=help_for(entry),
        )
        for entry in why
    ]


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
    start = counted(waiting, "item[s] of work [is|are] waiting.") if waiting else "No work is waiting."
    coming = " " + counted(upcoming, "node[s] [is|are] on the way.") if upcoming else ""
    if totals.short:
        start = start if waiting else counted(totals.wanted, "node[s] [is|are] wanted.")
        blockers = " ".join([entry.text for entry in why if _holds_work_up(entry)][:3])
        return f"{start}{coming} The pool is {counted(totals.short, 'node[s] short')}. {blockers}".strip()
    cause = next((entry.text for entry in why if row_of(entry.code).explains == "waiting"), None)
    if cause:
        return f"{start}{coming} {cause}" if waiting else cause
    if not waiting:
        return start + coming
    nodes = view.snapshot.nodes
    to_refresh = sum(
        nodes[vm_id].idle and standing_of(reason, view.pool) == "refreshing"
        for vm_id, reason in proposals.closings.items()
    )
    if to_refresh:
        return f"{start}{coming} {counted(to_refresh, 'idle node[s] [waits|wait] to be refreshed first.')}"
    if coming:
        return start + coming
    return start + (" Ready nodes have room." if ready else " No node is open to it.")


def _set_status(
    view: PoolView, scale_set: SetPlan, growth: int, quotas: Mapping[str, QuotaState]
) -> SetStatus:
    state, offerings = scale_set.state, view.offerings_of(scale_set)
    listed = [node for node in scale_set.nodes if node.listed]
    phases = Counter([node.phase for node in listed])
    return SetStatus(
        id=scale_set.config.id,
        nodes=len(listed),
        stale=sum(node.listed for node in scale_set.stale),
        models=scale_set.models,
        last_error=_last_error(scale_set, offerings, quotas.get(scale_set.place)),
        capacity=state.spec.capacity if state.spec else None,
        upcoming=scale_set.pending + growth,
        phases={str(phase): count for phase, count in phases.items()},
        size=state.spec.size if state.spec else "",
        spot=offerings[0].spot,
        hourly_cost=_hourly_cost(scale_set, offerings),
        halted=scale_set.halted,
        listed_at=None if state.listed_at is None else format_time(state.listed_at),
        orders=standing_orders((node.vm.name, node.order) for node in listed if node.order),
    )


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
