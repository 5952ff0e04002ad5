"""Takes in what nodes have reported, and decides which silent nodes are lost.

A node's silence may be Fleetkeeper's own fault, as after an outage of the app. So no node is marked as lost
until the app has been able to hear it for the whole of `lost_after`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.wording import counted
from fleetkeeper.config import Pool
from fleetkeeper.core.backoff import scope_of
from fleetkeeper.core.cloud import Failure
from fleetkeeper.core.demand import Load
from fleetkeeper.core.node.handshake import (
    allowed_silence,
    heartbeat,
    only_repeats,
    with_heartbeat,
    with_load,
)
from fleetkeeper.core.node.lifecycle import (
    BootTimedOut,
    CreationEnded,
    CreationFailed,
    FellSilent,
    MayBeOpen,
    Unwatch,
    apply,
    with_incarnation,
    with_slot,
)
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Booting, Lost, Reporting, Unheard, Unprovisioned, Unwatched
from fleetkeeper.core.observe.boot_failures import take_boot_failures
from fleetkeeper.core.sets import PoolState, SetState
from fleetkeeper.core.snapshot import PoolSnapshot

NOTICE_LAPSES = 300.0
"""A VM that still runs this long after its last eviction notice was not evicted after all."""
MASS_SILENCE = 600.0
"""When a whole pool falls silent, Fleetkeeper blames itself for this much longer than `lost_after`."""
_GAP = 2 / 3
"""Passes that are further apart than this share of `lost_after` mean that the app had an outage."""
_NEARLY = 0.9
"""Heartbeats are read once a node could have been silent for this share of `lost_after`."""
_FEWEST_FOR_MASS_SILENCE = 5
"""When at least this many nodes all fall silent at once, the fault is more likely ours than theirs."""


def needs_heartbeats(snapshot: PoolSnapshot, pool: Pool, now: float) -> bool:
    """Whether a node that reports by itself could be overdue, now or in a moment.

    Rounds of calls begin together with ticks, so a node often falls overdue just after a tick.
    """
    if not pool.reports or snapshot.scheduled:
        return False
    return now - snapshot.memory.all_heard_at >= pool.lost_after * _NEARLY


def has_been_listening(memory: PoolState, pool: Pool, now: float) -> bool:
    """Whether the app has run for `lost_after` without a gap, so that any node that calls has been heard."""
    return not _follows_gap(memory, pool, now) and now - memory.hearing_since >= pool.lost_after


def _follows_gap(memory: PoolState, pool: Pool, now: float) -> bool:
    return now - memory.passed_at > pool.lost_after * _GAP


def take_loads(snapshot: PoolSnapshot, pool: Pool, loads: dict[str, Load], now: float) -> None:
    """Record the load that a scheduler reports for each node.

    A load that has not changed is stored only as often as is needed to notice a silence.
    """
    for vm_id, load in loads.items():
        node = snapshot.nodes.get(vm_id)
        if node is None or node.commitment is not None or node.gone or node.parked:
            continue
        is_recent_repeat = (
            node.report is not None
            and only_repeats(node, load)
            and now - node.report.at < heartbeat(pool) / 2
        )
        if not is_recent_repeat:
            node = with_load(node, load, now)
        is_back_at_work = node.disruption_slot and not node.closing
        snapshot.nodes[vm_id] = with_slot(node, False) if is_back_at_work else node


def take_creations(snapshot: PoolSnapshot, pool: Pool, now: float) -> None:
    """Mark the VMs that Azure is still creating after `boot_timeout`, and unmark those that it has finished.

    This is for nodes of which no report is awaited, where only the provisioning state can show a failure.
    """
    hung: defaultdict[str, list[Node]] = defaultdict(list)
    for node in [node for node in snapshot.nodes.values() if node.being_created or node.lost]:
        late = node.listed and node.should_be_up and now - node.born_at >= pool.boot_timeout
        is_provisioned = not node.being_created and node.vm.provisioning != "failed"
        if isinstance(node.health, Unprovisioned) and is_provisioned:
            snapshot.nodes[node.id] = apply(node, CreationEnded())
        elif isinstance(node.health, Unwatched | Unheard) and late:
            snapshot.nodes[node.id] = apply(node, CreationFailed())
            hung[node.set_key].append(node)
    for nodes in hung.values():
        message = f"Azure has not finished creating them within {format_duration(pool.boot_timeout)}."
        snapshot.note_change(pool, now, "failed", message, nodes)


def mark_lost_nodes(
    snapshot: PoolSnapshot, pool: Pool, now: float, *, heartbeats_read: bool, others_silent: bool
) -> float | None:
    """Mark the nodes that fell silent or never came up, and return when to look again, if at all.

    `others_silent` is evidence that a silence is our own fault: other pools have stopped reporting too.
    """
    take_boot_failures(snapshot, pool, now)
    expected_up = _update_health_for_pool(snapshot, pool)
    if not pool.reports:
        return None
    memory = snapshot.memory
    had_outage = _follows_gap(memory, pool, now) or snapshot.scheduler_unreachable
    silent: list[Node] = []
    looks: list[float] = []
    if heartbeats_read or snapshot.scheduled:
        listened_at = now if snapshot.scheduled else snapshot.heartbeats_at
        silent = _find_silent(snapshot, pool, expected_up, listened_at, others_silent)
        first_overdue_at = snapshot.memory.all_heard_at + pool.lost_after
        if first_overdue_at - now <= pool.lost_after / 2:
            # A node has missed a call. Without this look, the tick might find it lost much later.
            looks.append(first_overdue_at)
    if had_outage or snapshot.memory.all_nodes_silent:
        snapshot.memory = replace(snapshot.memory, hearing_since=max(now, memory.hearing_since))

    # A VM that someone deletes in mid-boot never reports, and that says nothing of its model.
    boot_deadlines = [
        (node, node.health.since + pool.boot_timeout)
        for node in expected_up
        if type(node.health) is Booting and node.phase != "deleting"
    ]
    late = [node for node, deadline in boot_deadlines if now >= deadline]
    grace_ends_at = snapshot.memory.hearing_since + pool.lost_after
    # During a grace, the next pass must come so soon that the wait for it does not look like an outage.
    before_a_gap = now + pool.lost_after * _GAP * 0.7
    if now < grace_ends_at and (silent or late or _any_lost(expected_up)):
        snapshot.silent = {node.id for node in silent}
        return min(before_a_gap, grace_ends_at)
    # After a gap, a node that calls seldom gets until its next call as well.
    snapshot.silent = {node.id for node in silent if now < grace_ends_at + node.seldom_interval}
    silent = [node for node in silent if node.id not in snapshot.silent]
    if snapshot.silent:
        looks.append(before_a_gap)
    for key in dict.fromkeys(node.set_key for node in (*silent, *late)):
        _declare_lost(snapshot, pool, key, [node for node in silent if node.set_key == key], now)
        _declare_late(snapshot, pool, key, [node for node in late if node.set_key == key], now)
    looks += [deadline for _, deadline in boot_deadlines]
    return min((at for at in looks if at > now), default=None)


def _any_lost(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node.health, Lost) for node in nodes)


def _update_health_for_pool(snapshot: PoolSnapshot, pool: Pool) -> list[Node]:
    """Bring each node's health in line with whether the pool reports. Return the nodes that should be up."""
    nodes = snapshot.nodes
    usual_health = Reporting if pool.reports else Unwatched
    for node in [node for node in nodes.values() if type(node.health) not in (usual_health, Unprovisioned)]:
        if node.boot_script_failed:
            continue
        if not pool.reports:
            holds_slot = node.disruption_slot and bool(node.closing)
            nodes[node.id] = with_slot(apply(node, Unwatch()), holds_slot)
        elif isinstance(node.health, Unwatched):
            nodes[node.id] = apply(node, MayBeOpen())
        elif isinstance(node.health, Lost):
            nodes[node.id] = with_heartbeat(node, snapshot.heartbeats.get(node.id))
    return [node for node in nodes.values() if node.should_be_up]


def _find_silent(
    snapshot: PoolSnapshot, pool: Pool, expected_up: Sequence[Node], now: float, others_silent: bool
) -> list[Node]:
    """Return the nodes that have been silent for too long, and note when the pool's nodes were heard."""
    heard = _last_heard(snapshot, expected_up)
    silent = [node for node, at in heard if now - at >= allowed_silence(node, pool)]
    missed_a_call = [node for node, at in heard if now - at >= allowed_silence(node, pool) / 2]
    last_heard_at = max((at for _, at in heard), default=0)
    pool_silent_for = now - last_heard_at
    is_mass_silence = (
        bool(silent)
        and len(missed_a_call) >= _FEWEST_FOR_MASS_SILENCE
        and pool_silent_for >= pool.lost_after / 2
    )
    longest_allowed = max((allowed_silence(node, pool) for node in silent), default=0)
    may_be_our_fault = others_silent or pool_silent_for < longest_allowed + MASS_SILENCE
    # An action may fail and hand its node back, to be checked like the rest, unless it came from parking.
    may_be_handed_back = (
        node
        for node in snapshot.nodes.values()
        if node.commitment and not node.gone and not node.commitment.parked_since
    )
    watched = (*heard, *_last_heard(snapshot, may_be_handed_back))
    first_overdue_at = min((at + allowed_silence(node, pool) for node, at in watched), default=math.inf)
    snapshot.memory = replace(
        snapshot.memory,
        all_heard_at=min(now, first_overdue_at - pool.lost_after),
        last_heard_at=last_heard_at,
        all_nodes_silent=is_mass_silence and may_be_our_fault,
    )
    return silent


def _last_heard(snapshot: PoolSnapshot, nodes: Iterable[Node]) -> list[tuple[Node, float]]:
    """Pair each reporting node that is not being evicted with the time of its last report or heartbeat."""
    return [
        (node, max(node.health.report.at, snapshot.heartbeats.get(node.id, 0)))
        for node in nodes
        if isinstance(node.health, Reporting) and node.evicted_at is None
    ]


def _declare_lost(snapshot: PoolSnapshot, pool: Pool, key: str, nodes: list[Node], now: float) -> None:
    if not nodes:
        return
    for node in nodes:
        as_last_heard = with_heartbeat(node, snapshot.heartbeats.get(node.id))
        snapshot.nodes[node.id] = apply(as_last_heard, FellSilent())
    # An eviction without notice looks just the same, and a listing tells the two apart.
    snapshot.sets[key] = replace(snapshot.sets[key], relist=True)
    silence = min(allowed_silence(node, pool) for node in nodes)
    snapshot.note_change(pool, now, "lost", f"Silent for {format_duration(silence)}.", nodes)


def _declare_late(snapshot: PoolSnapshot, pool: Pool, key: str, nodes: list[Node], now: float) -> None:
    """Mark nodes that missed `boot_timeout`, back off their offerings, and suspect the model they booted.

    A node that shares its name may have called and been refused, so neither it nor its model is blamed.
    """
    namesakes = snapshot.namesakes(nodes)
    for node in nodes:
        snapshot.nodes[node.id] = apply(node, MayBeOpen() if node.id in namesakes else BootTimedOut())
    nodes = [node for node in nodes if node.id not in namesakes]
    if not nodes:
        return
    message = counted(len(nodes), f"VM[s] did not report within {format_duration(pool.boot_timeout)}.")
    failing = snapshot.demand.failing_workers
    message += next((f" {failing[node.id]}" for node in nodes if node.id in failing), "")
    failure = Failure("provisioning", "BootTimeout", message)
    state = snapshot.sets[key]
    for offering in dict.fromkeys(node.vm.offering for node in nodes):
        state = state.failed(scope_of("boot", offering), failure, now, pool.retry_interval)
    # A VM has not tried its image if Azure is still creating it, or if an order has kept it from work.
    tried = [node for node in nodes if node.vm.provisioning != "creating" and node.order is None]
    failed_on_latest_model = any(node.model == state.models.latest.id for node in tried)
    snapshot.sets[key] = state.suspecting_model() if failed_on_latest_model else state
    snapshot.note_change(pool, now, "failed", message, nodes)


def _notice_has_lapsed(node: Node, state: SetState) -> bool:
    if node.evicted_at is None:
        return False
    if node.vm.power == "unknown":
        return False  # Azure may have stopped the VM, and left it listed.
    return (state.listed_at or 0) - node.evicted_at > NOTICE_LAPSES


def take_health(snapshot: PoolSnapshot, pool: Pool) -> None:
    """Let each working node prove its model and end its offering's boot back-off.

    An eviction notice that has not come true within `NOTICE_LAPSES` is also dropped here.
    """
    in_doubt = {key for key, state in snapshot.sets.items() if _has_something_to_prove(state)}
    for node in snapshot.nodes.values():
        if node.evicted_at is None and node.set_key not in in_doubt:
            continue
        state = snapshot.sets[node.set_key]
        if _notice_has_lapsed(node, state):
            snapshot.nodes[node.id] = with_incarnation(node, evicted_at=None)
        if not _is_working(node, pool):
            continue
        for scope in ("boot", scope_of("boot", node.vm.offering)):
            boot_backoff = state.backoffs.get(scope)
            if boot_backoff is not None and node.born_at >= boot_backoff.at:
                state = state.cleared(scope)
        latest = state.models.latest
        is_on_latest = node.model == latest.id and not node.stale
        if not latest.proven and is_on_latest and _proves_model(node, pool):
            state = replace(state, models=state.models.with_latest(proven=True, bad=False))
        snapshot.sets[node.set_key] = state


def _has_something_to_prove(state: SetState) -> bool:
    return not state.models.latest.proven or any(scope.startswith("boot") for scope in state.backoffs)


def _is_working(node: Node, pool: Pool) -> bool:
    if node.phase not in ("ready", "closed") or node.needs_wipe or node.offline:
        return False
    running = node.vm.provisioning == "succeeded" and node.vm.power in ("running", "unknown")
    return node.report is not None if pool.reports else running


def _proves_model(node: Node, pool: Pool) -> bool:
    """Whether a working node has done what `canary` asks for: a report, or else a whole job."""
    if pool.canary == "report":
        return True
    return node.report is not None and node.report.jobs > node.report.load.running
