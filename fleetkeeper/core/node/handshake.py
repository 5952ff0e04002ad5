"""Check-in: what a node's call tells us, and what we answer.

A node is safe to act on once it has answered its current closing with `running: 0`. It cannot have taken work
since, because only a reopening lets it, and a reopening discards that closing. So lost and late calls are
harmless.
"""

import math
import zlib
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core.demand import Load
from fleetkeeper.core.node.lifecycle import (
    Close,
    Confirm,
    Reopen,
    Reported,
    Unconfirm,
    apply,
    started,
    with_incarnation,
    with_slot,
)
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Closing, Confirmed, Report
from fleetkeeper.core.reasons import Reason, standing_of, stronger
from fleetkeeper.core.resources import Resources

CALLS_PER_SILENCE = 3
"""A node calls this often within `lost_after`, so that one missed call never makes it look lost."""
_CALLS_A_SECOND = 50
"""A round of calls is spread out to this rate, which is about what one instance can answer."""
_WAIT_WHILE_CLOSED = 5
"""A closed, idle node calls this many seconds apart, because it may be reopened at any moment."""
_SHORTEST_IDLE_WAIT = 15

Sender = Literal["worker", "agent", "notifier"]
"""Who makes a node's calls. A `worker` calls before each job. An `agent` opens, closes and watches the work
only when it calls. A `notifier` is an agent that only passes on Azure's notices, and does so at once."""


class CheckIn(Struct, frozen=True):
    running: Annotated[int, Meta(ge=0, le=100_000)]
    close_id: Annotated[str, Meta(max_length=200)] | None = None
    evicted: bool = False
    used_cpus: Annotated[float, Meta(ge=0, le=100_000)] | None = None
    used_memory_gb: Annotated[float, Meta(ge=0, le=1_000_000)] | None = None
    jobs_started: Annotated[int, Meta(ge=0, le=2_000_000_000)] | None = None
    job: Annotated[str, Meta(max_length=200)] = ""
    used_gpus: Annotated[float, Meta(ge=0, le=100_000)] | None = None
    boot_id: Annotated[str, Meta(max_length=100)] | None = None
    """The boot that the call comes from. A late call from one boot must not speak for the next."""
    maintenance: bool = False
    """Azure has announced a reboot or redeploy. The node stays closed until a call leaves this out."""

    @property
    def load(self) -> Load:
        used = Resources(self.used_cpus or 0, self.used_memory_gb or 0, self.used_gpus or 0)
        return Load(self.running, None if self.used_cpus is None else used, self.jobs_started, self.job)

    @property
    def sender(self) -> Sender:
        return "worker"


class Answer(Struct, frozen=True):
    accept_work: bool
    reason: str | None
    close_id: str | None
    next_check_in: int | float
    drained: bool = False
    """The node is closed and known to be empty, by its own word or its scheduler's."""


def heartbeat(pool: Pool) -> float:
    """Return the usual number of seconds between two calls of a node."""
    seconds = pool.lost_after / CALLS_PER_SILENCE
    return int(seconds) if seconds >= 1 else seconds


def allowed_silence(node: Node, pool: Pool) -> float:
    """Return the seconds of silence after which the node is lost."""
    return max(pool.lost_after, CALLS_PER_SILENCE * node.seldom_interval)


def with_seldom_interval(node: Node, seconds: float, now: float) -> Node:
    """Note how seldom the node is being told to call, so that no change of settings can make it look lost."""
    if node.report is None or node.commitment or node.seldom_interval == seconds:
        return node
    return apply(node, Reported(replace(node.report, at=now, seldom_interval=seconds)))


def challenge(node: Node, namesakes: Iterable[Node], call: CheckIn) -> Answer | None:
    """Answer a call that may be from an earlier boot or an earlier VM of this name. Otherwise return None.

    Such a call must not vouch for the present boot. If its sender is alive after all, as after a reimage
    that did nothing, it sends the answer's `close_id` back and is then believed.
    """
    proof = f"{node.id[:8]}-{int(node.booting_since or node.born_at)}"
    if call.close_id == proof or not _may_be_from_earlier_boot(node, namesakes, call):
        return None
    return Answer(accept_work=False, reason="earlier_boot", close_id=proof, next_check_in=0)


def _may_be_from_earlier_boot(node: Node, namesakes: Iterable[Node], call: CheckIn) -> bool:
    if call.boot_id is None:
        # Nothing in such a call tells one boot from another, so the first call after a reimage is in doubt.
        was_reimaged = node.incarnation.generation > 0
        return was_reimaged and node.booting_since is not None and node.closing is None
    if node.report and node.report.boot_id == call.boot_id:
        return False
    former_boots = set(node.incarnation.former_boots)
    for namesake in namesakes:
        former_boots.update(namesake.incarnation.former_boots)
        if namesake.report and namesake.report.boot_id:
            former_boots.add(namesake.report.boot_id)
    return call.boot_id in former_boots


def with_load(node: Node, load: Load, now: float, boot_id: str | None = None) -> Node:
    """Return the node with a new report of this load. A node that runs work loses its confirmation."""
    same_boot = node.report if node.report and node.report.boot_id == boot_id else None
    was_running = same_boot.load.running if same_boot else 0
    jobs = load.jobs_started
    if jobs is None:
        # A reboot leaves the disk as it was, so only a reimage restarts a count that we keep ourselves.
        jobs_before = node.report.jobs if node.report else 0
        jobs = jobs_before + max(0, load.running - was_running)
    since = now
    if same_boot and same_boot.jobs == jobs and bool(was_running) == bool(load.running):
        since = same_boot.since
    last = node.report or Report(at=now, jobs=jobs - load.running)
    newly_busy_seconds = max(0, since - last.since) if last.load.running else 0
    report = Report(
        at=now,
        load=load,
        since=since,
        jobs=jobs,
        boot_id=boot_id,
        busy_seconds=last.busy_seconds + newly_busy_seconds,
        jobs_seen=last.jobs_seen + max(0, jobs - last.jobs),
    )
    node = apply(node, Reported(report))
    if load.running and isinstance(node.service, Confirmed):
        node = apply(node, Unconfirm())
    return node if node.incarnation.has_run else with_incarnation(node, has_run=True)


def with_heartbeat(node: Node, at: float | None) -> Node:
    """Return the node with its report dated `at`, the time of its last heartbeat, if that is later."""
    report = node.report
    if report and at and at > report.at:
        return apply(node, Reported(replace(report, at=at)))
    return node


def only_repeats(node: Node, load: Load, boot_id: str | None = None) -> bool:
    """Whether a report tells no more than a heartbeat does."""
    report = node.report
    if report is None or node.lost or (report.load, report.boot_id) != (load, boot_id):
        return False
    # An idle node that has not confirmed may start a job at any call, and `drain_timeout` counts from there.
    return bool(load.running) or not isinstance(node.service, Closing)


def with_notices(node: Node, call: CheckIn, now: float) -> Node:
    """Return the node with the notices of eviction and maintenance that the call passes on."""
    if not call.evicted and call.maintenance == node.maintenance:
        return node
    evicted_at = now if call.evicted else node.evicted_at
    return with_incarnation(node, evicted_at=evicted_at, maintenance=call.maintenance)


def used_up(node: Node, pool: Pool) -> bool:
    return pool.max_jobs is not None and node.report is not None and node.report.jobs >= pool.max_jobs


def wants_slot(node: Node, call: CheckIn, pool: Pool) -> bool:
    """Whether the node is due for a refresh, is idle, and has no disruption slot yet.

    A busy fleet's nodes are idle only between two jobs, so a check-in cannot leave this to the next pass.
    """
    if node.due is None or node.disruption_slot or node.commitment:
        return False
    if call.running or call.evicted:
        return False
    return "reimage" in pool.permissions.writes and standing_of(node.closed_for, pool) in (None, "refreshing")


def hear(node: Node, call: CheckIn, pool: Pool, now: float, close_id: str, slot_free: bool) -> Node:
    """Return the node after a check-in. If the node is closed now, its closing gets the id `close_id`."""
    asks_for_slot = wants_slot(node, call, pool)
    node = with_notices(node, call, now)
    if _has_started(node, call):
        node = started(node, now)
    if node.commitment is not None or node.parked:
        # The action may have taken the node for its silence, and must see that it is back before it goes on.
        is_back = node.lost and node.report is not None and node.report.boot_id == call.boot_id
        if is_back and node.commitment:
            return with_load(node, call.load, now, call.boot_id)
        return node
    if pool.reports:
        load = call.load
        if not only_repeats(node, load, call.boot_id):
            node = with_load(node, load, now, call.boot_id)
    service = node.service
    if isinstance(service, Closing) and call.running == 0 and call.close_id == service.id:
        node = apply(node, Confirm())
    reason = None if pool.mode == "observe" else _reason_at_check_in(node, pool, asks_for_slot, slot_free)
    keeps_slot = node.disruption_slot and node.closing is not None and reason is not None
    takes_slot = asks_for_slot and slot_free and standing_of(reason, pool) == "refreshing"
    return with_slot(closed_for(node, reason, close_id, now), keeps_slot or takes_slot)


def _has_started(node: Node, call: CheckIn) -> bool:
    """Whether the call shows that a parked node has started, before Azure says that the start has ended.

    The listing must already show the VM on its way, or a pass would take it for a stopped VM and delete it.
    """
    is_new_boot = node.report is not None and node.report.boot_id not in (None, call.boot_id)
    return node.phase == "starting" and node.vm.power in ("starting", "running") and is_new_boot


def _reason_at_check_in(node: Node, pool: Pool, asks_for_slot: bool, slot_free: bool) -> Reason | None:
    """Return the reason for which the node is closed after this call, or None if it is to be open.

    These closings cannot wait for a pass, because the node would take more work first.
    """
    if node.evicted_at is not None:
        return node.closed_for or "evicted"
    if node.maintenance:
        return node.closed_for or "maintenance"
    if used_up(node, pool) and "reimage" in pool.permissions.writes:
        return stronger(node.closed_for, "max_jobs")
    if not asks_for_slot or node.due is None:
        return node.closed_for
    if slot_free or node.due.urgent:
        return node.closed_for or node.due.reason
    # No slot is free, so the node goes back to work unless its disk is unfit for that.
    return node.closed_for if node.needs_wipe else None


def closed_for(node: Node, reason: Reason | None, close_id: str, now: float) -> Node:
    """Return the node closed for this reason, or open if there is none."""
    if reason == node.closed_for:
        return node
    return apply(node, Reopen() if reason is None else Close(close_id, reason, now))


def answer(
    node: Node | None, pool: Pool, now: float, fleet_nodes: int | None = None, seldom_interval: float = 0
) -> Answer:
    """Tell a node whether it may take work, and when to call again. `node` is None for an unknown VM."""
    period = max(heartbeat(pool), seldom_interval)
    usual = _until_round(node, period, now, fleet_nodes) if node else period
    soon = min(heartbeat(pool), _WAIT_WHILE_CLOSED)
    is_taken = node is not None and (node.commitment is not None or node.parked)
    if pool.mode == "observe" and not is_taken:
        return Answer(accept_work=True, reason=None, close_id=None, next_check_in=usual)
    if node is None:
        return Answer(accept_work=False, reason="unknown_node", close_id=None, next_check_in=soon)
    closing = node.closing
    if closing is None:
        wait = min(usual, _until_closing(node, pool, now))
        return Answer(accept_work=True, reason=None, close_id=None, next_check_in=wait)
    if is_taken:
        wait = soon
    elif not node.idle:
        wait = soon if closing.reason == "maintenance" else usual
    elif not closing.confirmed:
        wait = 0
    else:
        wait = usual if closing.reason in ("drain", "hold") else soon
    return Answer(
        accept_work=False,
        reason=closing.reason,
        close_id=closing.id,
        next_check_in=wait,
        drained=closing.confirmed,
    )


def _until_round(node: Node, period: float, now: float, fleet_nodes: int | None) -> float:
    """Return the whole seconds until the node's place in the next round of calls, at most a period.

    Flex Consumption bills each second in which anything runs, so nodes call as close together as fits.
    """
    if period < 1 or fleet_nodes is None:
        return period
    round_length = min(period, fleet_nodes / _CALLS_A_SECOND)
    place_in_round = round_length * zlib.crc32(node.id.encode()) / 2**32
    return math.ceil((place_in_round - now) % period) or period


def _until_closing(node: Node, pool: Pool, now: float) -> float:
    """Return the seconds until an open node should call to learn if it has been closed for being idle."""
    if node.report is None or not node.idle or pool.demand.type in ("external", "target"):
        return math.inf
    return until_idle_check(node.report.since + pool.idle_timeout_of(node.set_key) - now)


def until_idle_check(until_timeout: float) -> float:
    """Return the seconds until an idle node's next call, given those left of its `idle_timeout`.

    The node calls just after the timeout, so that it goes on time. After that it calls ever more rarely.
    """
    wait = until_timeout + _WAIT_WHILE_CLOSED if until_timeout > 0 else -until_timeout
    return max(_SHORTEST_IDLE_WAIT, math.ceil(wait))
