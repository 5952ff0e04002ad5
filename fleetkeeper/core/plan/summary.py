"""Sums a plan up as the pool's status, with one plain reason for why work waits."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fleetkeeper.core.durations import format_time
from fleetkeeper.core.model.handshake import REFRESHES
from fleetkeeper.core.model.status import (
    Explanation,
    ForecastStatus,
    LastError,
    PoolStatus,
    SetStatus,
    standing_orders,
)
from fleetkeeper.core.plan.proposals import Proposals, Why
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.quota.state import QuotaState
from fleetkeeper.core.wording import counted

_SILENCE = ("name_clash", "deaf", "unheard", "lost")
_ALWAYS_CITED = (
    "source",
    "unfit",
    "unknown_size",
    "unreadable",
    "passed_over",
    "deaf",
    "name_clash",
    "unheard",
)
"""These keep work waiting even in a pool that is not short."""
_CEILINGS = ("max_nodes", "set_max_nodes", "max_hourly_cost")
_BLOCKING = (
    "observe",
    *_ALWAYS_CITED,
    *_SILENCE,
    "unknown_size_of_pool",
    "owned",
    "no_profile",
    "backoff",
    "quota",
    "bad_model",
    "too_small",
    "stuck",
    "azure_ceiling",
    *_CEILINGS,
    "waiting",
)
"""The explanations that say why a pool is short, as opposed to what else is going on."""


class Totals(NamedTuple):
    wanted: int
    short: int
    short_since: float | None
    growth: Mapping[str, int]
    """By set key: what this pass orders."""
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
    silent, waiting = view.snapshot.silent, sum(work.count for work in demand.waiting)
    ready = len([node for node in view.in_phase("ready") if not node.offline and node.id not in silent])
    why = sorted(_explanations(view, proposals.why), key=lambda entry: entry.code not in _BLOCKING)
    return PoolStatus(
        mode=view.pool.mode,
        demand=view.pool.demand.type,
        updated_at=format_time(view.now),
        wanted=totals.wanted,
        ready=ready,
        busy=len(
            [node for node in view.in_phase("ready", "closed", "evicted") if node.report and not node.idle]
        ),
        upcoming=upcoming,
        short=totals.short,
        short_since=None if totals.short_since is None else format_time(totals.short_since),
        waiting=waiting,
        waiting_since=format_time(demand.waiting_since) if waiting and demand.waiting_since else None,
        unmatched=sum(each.count for each in demand.unmatched),
        evictions=view.snapshot.memory.evictions,
        hourly_cost=None if None in costs else round(sum(cost or 0 for cost in costs), 4),
        reason=_reason(view, proposals, totals, why, (waiting, ready, upcoming)),
        next_try=min((e.next_try for e in why if e.next_try and e.code in _BLOCKING), default=None),
        why=tuple(why),
        scale_sets=sets,
        forecast=totals.forecast,
    )


def _explanations(view: PoolView, why: list[Why]) -> list[Explanation]:
    """Where silent nodes take up the room under a ceiling, raising it would only buy more of them."""
    silence = any(entry.code in _SILENCE for entry in why)
    return [
        Explanation(
            code=entry.code,
            text=entry.text,
            scale_set=entry.scale_set.label if entry.scale_set else None,
            next_try=None if entry.next_try is None else format_time(max(entry.next_try, view.now)),
            help="Nodes that do not report count toward it; see to those first."
            if silence and entry.code in _CEILINGS
            else entry.help,
        )
        for entry in why
    ]


def _reason(
    view: PoolView, proposals: Proposals, totals: Totals, why: list[Explanation], counts: tuple[int, int, int]
) -> str:
    waiting, ready, upcoming = counts
    start = counted(waiting, "item[s] of work [is|are] waiting.") if waiting else "No work is waiting."
    coming = " " + counted(upcoming, "node[s] [is|are] on the way.") if upcoming else ""
    if totals.short:
        start = start if waiting else counted(totals.wanted, "node[s] [is|are] wanted.")
        blockers = " ".join([entry.text for entry in why if entry.code in _BLOCKING][:3])
        return f"{start}{coming} The pool is {counted(totals.short, 'node[s] short')}. {blockers}".strip()
    if cause := next((entry.text for entry in why if entry.code in _ALWAYS_CITED), None):
        return f"{start}{coming} {cause}" if waiting else cause
    if not waiting:
        return start + coming
    nodes = view.snapshot.nodes
    if due := sum(nodes[i].idle and reason in REFRESHES for i, reason in proposals.closings.items()):
        return f"{start}{coming} {counted(due, 'idle node[s] [waits|wait] to be refreshed first.')}"
    return start + (coming or (" Ready nodes have room." if ready else " No node is open to it."))


def _set_status(
    view: PoolView, scale_set: SetPlan, growth: int, quotas: Mapping[str, QuotaState]
) -> SetStatus:
    state, price = scale_set.state, scale_set.config.hourly_price
    listed = [node for node in scale_set.nodes if node.listed]
    phases = Counter([node.phase for node in listed])
    parked, parked_price = phases["parking"] + phases["parked"], scale_set.config.parked_hourly_price or 0
    running = len(listed) - phases["stopped"] - parked
    return SetStatus(
        id=scale_set.config.id,
        nodes=len(listed),
        stale=sum(node.listed for node in scale_set.stale),
        models=scale_set.models,
        last_error=_last_error(scale_set, quotas.get(scale_set.place)),
        capacity=state.spec.capacity if state.spec else None,
        upcoming=scale_set.estimate.pending_vms + growth,
        phases={str(phase): count for phase, count in phases.items()},
        size=state.spec.size if state.spec else "",
        spot=scale_set.spot,
        hourly_cost=None if price is None else round(price * running + parked_price * parked, 4),
        halted=scale_set.halted,
        listed_at=None if state.listed_at is None else format_time(state.listed_at),
        orders=standing_orders((node.vm.name, node.order) for node in listed if node.order),
    )


def _last_error(scale_set: SetPlan, quotas: QuotaState | None) -> LastError | None:
    backoff = max(scale_set.state.backoffs.values(), key=lambda each: each.at, default=None)
    if backoff is None:
        return None
    failure, key = backoff.failure, scale_set.key
    tightest = quotas.tightest(key) if failure.kind == "quota" and quotas and key in quotas.claims else None
    retry_at = format_time(tightest.probe_at if tightest else backoff.retry_at)
    return LastError(failure.kind, failure.code, failure.message, retry_at, at=format_time(backoff.at))
