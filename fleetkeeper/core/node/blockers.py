"""The one rule for when an action may be done to a node.

`blocker` names the first thing that stands in the way. The planner and the last check before a call both act
only when it names nothing, and `why` puts what it names into words. So the two can never disagree.
"""

import math
from typing import Literal

from fleetkeeper.config import Pool
from fleetkeeper.core.demand import awaited_until
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import BootFailed
from fleetkeeper.core.reasons import Action, action_for, rule_for, standing_of

Blocker = Literal[
    "open",
    "unlisted",
    "taken",
    "kept",
    "mode",
    "external",
    "busy_always",
    "protected",
    "offline",
    "parked",
    "being_created",
    "needs_slot",
    "unconfirmed",
    "not_shown_idle",
]


def ready_for(action: Action, node: Node, pool: Pool, now: float) -> bool:
    """Whether the node may be committed to this action now."""
    if action == "start":
        if not (node.parked and node.stopped and node.closed_for == "park"):
            return False
        return _out_of_reach(node) is None and "start" in pool.permissions.writes
    return action_for(node.closed_for, pool) == action and blocker(action, node, pool, now) is None


def blocker(action: Action, node: Node, pool: Pool, now: float) -> Blocker | None:
    """Name what keeps the node from being reimaged, removed or parked. Lasting causes are named first."""
    cause = _out_of_reach(node) or forbidden(action, node, pool)
    if cause:
        return cause
    if node.parked and action == "park":
        return "parked"
    if _is_protected_from(action, node):
        return "protected"
    if standing_of(node.closed_for, pool) == "refreshing" and not node.disruption_slot:
        return "needs_slot"
    return hazard(node, pool, now)


def forbidden(action: Action, node: Node, pool: Pool) -> Blocker | None:
    """Name the setting of the pool that rules the action out for this node, if any does."""
    permissions = pool.permissions
    if action not in permissions.writes:
        return "external" if pool.mode == "manage" else "mode"
    if not (permissions.disturbs_running or node.stopped or node.order == "force_remove"):
        return "busy_always"
    return None


def hazard(node: Node, pool: Pool, now: float) -> Blocker | None:
    """Name the way in which stopping the VM might interrupt work that we may not interrupt, if any."""
    if node.closing is None:
        return "open"
    if node.order in ("hold", "drain"):
        return "kept"
    if node.stopped or node.order == "force_remove":
        return None
    if node.offline:
        return "offline"
    if node.parked:
        # Someone else has started the VM, and no pass has taken it out of parking yet.
        return "parked"
    if _may_yet_boot(node, pool, now):
        return "being_created"
    # Under a scheduler, a VM that never reported may be working under a name that was not recognised.
    was_never_open = isinstance(node.health, BootFailed) and not pool.has_scheduler
    if node.closing.confirmed or was_never_open or needs_no_confirmation(node, pool, now):
        return None
    return "not_shown_idle" if pool.has_scheduler else "unconfirmed"


def may_disturb(node: Node, pool: Pool, now: float) -> bool:
    """Whether the pool's settings and the node's work allow it to be reimaged, protection aside."""
    return forbidden("reimage", node, pool) is None and hazard(node, pool, now) is None


def needs_no_confirmation(node: Node, pool: Pool, now: float) -> bool:
    """Whether the node holds no work, or the operator allows its work to be interrupted."""
    if node.stopped or node.order == "force_remove" or pool.permissions.interrupts_work:
        return True
    return now >= min(interruptible_at(node, pool), given_up_at(node, pool))


def interruptible_at(node: Node, pool: Pool) -> float:
    """Return when `drain_timeout` lets the node's work be interrupted, or infinity if it never does."""
    if node.report is not None and node.report.load.protected_from_interruption:
        return math.inf
    return drain_ends_at(node, pool)


def drain_ends_at(node: Node, pool: Pool) -> float:
    """Return when a closed node's work will have had `drain_timeout`, or infinity if that does not apply."""
    closing, report = node.closing, node.report
    if closing is None or pool.drain_timeout is None:
        return math.inf
    if not rule_for(closing.reason, pool).may_interrupt:
        return math.inf
    if report is None:
        # A reimage that did not finish may have left the node at work.
        work_began = node.booting_since or 0
    elif report.load.running:
        # A node that was slow to hear of its closing may have started a job since.
        work_began = report.since
    else:
        # An idle node that has not confirmed may be starting a job right now.
        work_began = report.at
    return max(closing.at, work_began) + pool.drain_timeout


def given_up_at(node: Node, pool: Pool) -> float:
    """Return when a lost node may be deleted: after `remove_lost_after`, and once no task is awaited."""
    report = node.report
    if not node.lost or report is None or pool.remove_lost_after is None:
        return math.inf
    started_at = report.load.oldest_task_started_at or report.at
    return max(report.at + pool.remove_lost_after, awaited_until(started_at, report.at))


def _out_of_reach(node: Node) -> Blocker | None:
    if node.commitment is not None or node.vm.provisioning == "deleting":
        return "taken"
    return None if node.listed else "unlisted"


def _is_protected_from(action: Action, node: Node) -> bool:
    """Azure's instance protection yields only to an operator's order for this very action."""
    if node.order in (action, f"force_{action}"):
        return False
    return node.vm.protected_from_actions if action == "reimage" else node.protected


def _may_yet_boot(node: Node, pool: Pool, now: float) -> bool:
    provisioning = node.vm.provisioning
    if provisioning == "creating" and now - node.born_at < pool.boot_timeout:
        return True
    # Azure may hold an action back until the VM has booted, and a scheduler's worker would then be open.
    return pool.has_scheduler and node.report is None and provisioning in ("creating", "updating")
