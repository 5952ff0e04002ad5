"""Decides what to store and what to do for one pool. `plan` is a pure function of the pool's snapshot.

Each step is a module of this package. It reads the same `view` of the pool and returns `proposals`: nodes to
close, explanations, and times at which to look again. Where two steps would close one node, the order of
`reasons.RULES` says which reason wins. `dispatch` then turns the result into intents, and `summary` into the
pool's status.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core.intents import Intent
from fleetkeeper.core.node.handshake import closed_for
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import refresh_of
from fleetkeeper.core.plan import quota_claims
from fleetkeeper.core.plan.closing_history import closing_decisions
from fleetkeeper.core.plan.dispatch import Dispatch, dispatch
from fleetkeeper.core.plan.draining import close_draining_sets
from fleetkeeper.core.plan.evictions import replace_evicted
from fleetkeeper.core.plan.proposals import Closings, Proposals, Why, ranked
from fleetkeeper.core.plan.rollout import Rollout, refresh_stale
from fleetkeeper.core.plan.routing import Routing
from fleetkeeper.core.plan.sizing import Sizing, size
from fleetkeeper.core.plan.summary import Totals, summarise
from fleetkeeper.core.plan.supply import SERVING
from fleetkeeper.core.plan.triage import triage
from fleetkeeper.core.plan.troubles import troubles
from fleetkeeper.core.plan.view import PoolView
from fleetkeeper.core.sets import DisruptionSlots, PoolState, SetState
from fleetkeeper.core.snapshot import PoolSnapshot, decision
from fleetkeeper.core.status import Decision, PoolStatus

_SAME_ALERT_WITHIN = 60.0
"""An alert or a dry-run decision that lapses and returns within this time is the same one."""
_OBSERVING = Why(
    "observe", "Fleetkeeper only observes this pool: it records what it would do, and changes nothing."
)


@dataclass(frozen=True)
class Plan:
    nodes: dict[str, Node]
    """The nodes that planning changed, by vmId."""
    sets: dict[str, SetState]
    intents: list[Intent]
    slots: DisruptionSlots
    quotas: quota_claims.Quotas
    memory: PoolState
    decisions: list[Decision]
    """The decisions for the history, but for closings and reopenings, which are recorded with their nodes."""
    status: PoolStatus
    wake_at: float | None


def plan(snapshot: PoolSnapshot, pool: Pool, now: float) -> Plan:
    """Plan one pass. A pool in observe mode is planned as in manage mode, and only the record is kept."""
    observes = pool.mode == "observe"
    planned_as = pool.model_copy(update={"mode": "manage"}) if observes else pool
    view = PoolView(snapshot, planned_as, now, observes=observes)
    quotas = quota_claims.learn_quota(view)
    triaged = ranked(replace_evicted(view), triage(view), close_draining_sets(view))
    routing = Routing(view, triaged.closings)
    view = routing.view
    sizing = routing.with_shares(size(view, triaged.closings, quotas))
    sized = ranked(troubles(view), triaged, sizing.proposals)
    rollout = refresh_stale(view, sized.closings)
    proposals = ranked(sized, rollout.proposals)
    nodes = _changed_nodes(view, proposals.closings, rollout)
    sent = dispatch(view, sizing, nodes)
    proposals = ranked(proposals, sent.proposals)
    if observes:
        return _dry_run(view, pool, sizing, proposals, nodes, sent)

    quotas, intents = quota_claims.reserve_quota(view, quotas, sent.intents, sizing.denied)
    totals = _totals(view, sizing, sent)
    memory = replace(sizing.memory, short_since=totals.short_since)
    memory, alerts = _record_once(memory, _alerts(view, proposals), now)
    next_tries = [why.next_try for why in proposals.why if why.next_try is not None]
    status = summarise(view, proposals, totals, quotas)
    return Plan(
        nodes=nodes,
        sets=sent.sets,
        intents=intents,
        slots=rollout.slots,
        quotas=quotas,
        memory=memory,
        decisions=[*sent.decisions, *alerts],
        status=status,
        wake_at=min([*proposals.look_again, *next_tries], default=None),
    )


def _dry_run(
    view: PoolView, pool: Pool, sizing: Sizing, proposals: Proposals, nodes: dict[str, Node], sent: Dispatch
) -> Plan:
    """Return a plan that only records what would be done, and reopens nodes that another mode closed."""
    snapshot, totals = view.snapshot, _totals(view, sizing, Dispatch())
    changes = [(snapshot.nodes[vm_id], node) for vm_id, node in nodes.items()]
    would_do = [*closing_decisions(snapshot.name, pool, view.now, changes), *sent.decisions]
    dry_runs = [replace(each, dry_run=True) for each in would_do if each.action != "reopen"]
    memory = replace(sizing.memory, short_since=totals.short_since)
    memory, decisions = _record_once(memory, [*dry_runs, *_alerts(view, proposals)], view.now)
    quotas = {
        place: quota_claims.without_claims(state, snapshot.name, set())
        for place, state in snapshot.quotas.items()
    }
    status = summarise(view, Proposals(why=[_OBSERVING, *proposals.why]), totals, quotas)
    reopened = _changed_nodes(view, {}, Rollout())
    sets = {key: replace(each.state, blocked_since=None) for key, each in view.sets.items()}
    return Plan(
        nodes=reopened,
        sets=sets,
        intents=[],
        slots=DisruptionSlots(),
        quotas=quotas,
        memory=memory,
        decisions=decisions,
        status=replace(status, mode="observe"),
        wake_at=None,
    )


def _changed_nodes(view: PoolView, closings: Closings, rollout: Rollout) -> dict[str, Node]:
    """Close the nodes that a step proposed to close, and reopen the rest."""
    changed, snapshot = {}, view.snapshot
    for node in chain.from_iterable(each.nodes for each in view.sets.values()):
        vm_id = node.id
        if not (node.closing or node.refresh or vm_id in closings or vm_id in rollout.queued):
            continue
        reason, queued = closings.get(vm_id), rollout.queued.get(vm_id)
        due, urgent = (queued.reason, queued.urgent) if queued else (None, False)
        refresh = refresh_of(due, urgent, has_slot=vm_id in rollout.with_slot)
        if node.commitment or (reason, refresh) == (node.closed_for, node.refresh):
            continue
        if reason is None and not _may_be_reopened(view, node):
            continue
        changed[vm_id] = replace(
            closed_for(node, reason, snapshot.token, view.now),
            refresh=refresh,
            cordoned=node.cordoned or (reason is not None and snapshot.scheduled),
        )
    return changed


def _may_be_reopened(view: PoolView, node: Node) -> bool:
    """A node that cannot be seen, or that cannot be told, stays as it is."""
    if not node.listed or node.parked or node.phase == "deleting":
        return False
    return not view.snapshot.scheduler_unreachable


def _totals(view: PoolView, sizing: Sizing, sent: Dispatch) -> Totals:
    present = sum(view.phases[phase] for phase in (*SERVING, "reimaging"))
    is_lacking = present < sizing.wanted - sizing.wanted_as_spares and view.pool.owns_size
    launched = Counter[str]()
    for launch in sent.launches:
        launched[launch.set_key] += launch.count
    # A replacement that has to wait leaves the pool no shorter, since the old node is still at work.
    to_launch = sum(sizing.asked.values()) - sum(map(len, sizing.replacements.values()))
    launched_for_work = sum(launch.count - len(launch.replaces) for launch in sent.launches)
    delayed = to_launch - launched_for_work + len(sizing.started) - sent.starts
    return Totals(
        wanted=sizing.wanted,
        short=sizing.unmet + max(0, delayed - sizing.bought_as_spares),
        short_since=(sizing.memory.short_since or view.now) if is_lacking else None,
        growth=launched,
        launches=sent.launches,
        starts=sent.starts,
        forecast=sizing.forecast,
    )


def _alerts(view: PoolView, proposals: Proposals) -> list[Decision]:
    """Return a decision for each trouble that a person should hear about."""
    halt = "No VM has come up on the new image, so its rollout is halted."
    found = [("halt", halt, each.key) for each in view.sets.values() if each.halted]
    for why in proposals.why:
        if why.code in ("near_model_limit", "stuck", "rollout_stopped") and why.scale_set:
            found.append((why.code, why.text, why.scale_set.key))
    return [decision(view.snapshot.name, view.pool, view.now, *alert) for alert in found]


def _record_once(memory: PoolState, standing: list[Decision], now: float) -> tuple[PoolState, list[Decision]]:
    """Note the decisions that apply now in the pool's memory, and return those that are not on record yet."""
    keys = [_repeat_key(each) for each in standing]
    known = {key: at for key, at in memory.lapsed.items() if now - at < _SAME_ALERT_WITHIN}
    known |= dict.fromkeys(memory.recorded, now)
    new = [each for each, key in zip(standing, keys, strict=True) if key not in known]
    lapsed = {key: at for key, at in known.items() if key not in keys}
    return replace(memory, recorded=tuple(keys), lapsed=lapsed), new


def _repeat_key(made: Decision) -> str:
    """Return a key that a decision shares with its repeats in later passes."""
    reason = made.reason if made.nodes else ""
    return f"{made.action}|{made.scale_set}|{made.count}|{reason}"
