"""Why one node is as it is, in sentences. What holds an action up is whatever `blockers.blocker` names."""

import math

from fleetkeeper.common.durations import format_duration
from fleetkeeper.config import Pool
from fleetkeeper.core.node.blockers import Blocker, blocker, forbidden, given_up_at, interruptible_at
from fleetkeeper.core.node.handshake import closed_for
from fleetkeeper.core.node.node import Node, Phase
from fleetkeeper.core.node.states import Unprovisioned
from fleetkeeper.core.nouns import DONE
from fleetkeeper.core.reasons import RULES, Action, Reason, action_for, standing_of

_STATES: dict[Phase, str] = {
    "gone": "Azure no longer lists it.",
    "deleting": "It is being deleted.{cause}",
    "reimaging": "It is being reimaged.{cause}",
    "parking": "It is idle, and is being deallocated.",
    "parked": "It is parked: deallocated, to be started when there is work, and deleted after park_for.",
    "starting": "It was parked, and is being started for waiting work.",
    "evicted": "Azure is evicting it, so it takes no new work and no longer counts as capacity.",
    "lost": "It is not reporting, so it does not count as capacity.",
    "closed": "It is closed to new work.{cause}",
    "booting": "Azure is still starting it.",
    "unheard": "It is running, and does not count as ready until it reports.",
    "ready": "It is ready, on {image} image.",
}
_OBSTACLES: dict[Blocker, str] = {
    "mode": "the pool is in {mode} mode, which never reimages or deletes; set mode: manage.",
    "external": "the pool's demand is external: something else sizes it, so Fleetkeeper deletes nothing.",
    "busy_always": (
        "with busy: always a running VM is never disturbed; set busy: check-in or never, or stop the VM."
    ),
    "protected": "it has instance protection; lift that in Azure.",
    "offline": "someone else took it offline in the scheduler.",
    "kept": "an operator's order keeps it.",
}
"""The blockers that last until a person acts, each as the end of "It would be deleted, but ..."."""
_WAITS: dict[Blocker | None, str] = {
    None: "shortly",
    "open": "once it has been closed",
    "taken": "by the action that is under way",
    "unlisted": "once Azure lists it again",
    "parked": "once it has stopped, or has confirmed that it is idle",
    "being_created": "once Azure has finished creating it",
    "needs_slot": "between jobs, when its turn comes (max_unavailable allows {max_unavailable} at a time)",
    "unconfirmed": "once it confirms that it is closed and idle{drain_timeout}",
    "not_shown_idle": "once its scheduler shows that it runs no work{drain_timeout}",
}
"""The blockers that end by themselves, each as the end of "It will be deleted ..."."""


def explain_node(node: Node, pool: Pool, now: float, *, paused: bool, halted: bool) -> list[str]:
    """Return sentences on the node, the first on what it is doing. `pool` is as configured, with no pause."""
    sentences = [_state(node, pool, now)]
    if node.phase in ("gone", "deleting", "reimaging", "parking", "starting"):
        return sentences
    sentences += [_work(node, pool, now), _outlook(node, pool, now, halted)]
    if paused:
        sentences.append("The pool is paused, so nothing is done to it until `fleetkeeper resume`.")
    return [sentence for sentence in sentences if sentence]


def obstacle(action: Action, node: Node, pool: Pool) -> str | None:
    """Say which setting forbids this action on the node, and what to change. Return None if none does."""
    cause = forbidden(action, node, pool)
    return None if cause is None else _OBSTACLES[cause].format(mode=pool.mode)


def _state(node: Node, pool: Pool, now: float) -> str:
    vm = node.vm
    azure_says = f" (Azure says {vm.failure_code})" if vm.failure_code else ""
    if node.phase == "stopped":
        state = "It failed to start" if vm.power == "unknown" else f"It is {vm.power}"
        return f"{state}{azure_says}, so it holds no work."
    if node.phase == "booting" and node.booting_since is not None:
        waited, limit = format_duration(now - node.booting_since), format_duration(pool.boot_timeout)
        return f"It has been booting for {waited}; boot_timeout is {limit}."
    if node.phase == "lost" and isinstance(node.health, Unprovisioned):
        if vm.provisioning == "failed":
            return f"Its set-up failed{azure_says}, so it is not counted on."
        return (
            f"Azure has been creating it for {format_duration(now - node.born_at)}, so it is not counted on."
        )
    cause = f" Reason: {RULES[node.closing.reason].sentence}" if node.closing else ""
    return _STATES[node.phase].format(cause=cause, image="an old" if node.stale else "the latest")


def _work(node: Node, pool: Pool, now: float) -> str:
    report = node.report
    if node.stopped or node.phase == "booting" or not pool.reports:
        return ""
    if report is None:
        return "It has never reported, so it is presumed busy."
    load, lasted = report.load, format_duration(now - report.since)
    jobs = f"{load.running} job{'s' if load.running > 1 else ''}"
    named = f" ({load.job})" if load.job else ""
    doing = f"running {jobs}{named}, busy for {lasted}" if load.running else f"idle for {lasted}"
    offline = " Someone else took it offline in the scheduler, so it is left alone." if load.offline else ""
    return f"Last heard {format_duration(now - report.at)} ago: {doing}.{offline}"


def _outlook(node: Node, pool: Pool, now: float, halted: bool) -> str:
    if node.order in ("drain", "hold"):
        return f"It is kept on an operator's order ({node.order}) until `fleetkeeper node release`."
    reason = _pending_reason(node)
    if reason is None:
        return _when_lost(node, pool, now) if node.lost and node.report else ""
    action = action_for(reason, pool)
    if action is None:
        return ""
    # The node may not have been closed yet, so the question is what would block the action once it is.
    closed = closed_for(node, reason, "", now)
    cause = blocker(action, closed, pool, now)
    if cause is not None and cause in _OBSTACLES:
        return f"It would be {DONE[action]}, but {_OBSTACLES[cause].format(mode=pool.mode)}"
    if halted and standing_of(reason, pool) == "refreshing":
        return "It is kept as it is, because the new image does not start. A newer image resumes the rollout."
    left = interruptible_at(closed, pool) - now
    drain_timeout = f", or after drain_timeout, in {format_duration(left)}" if math.isfinite(left) else ""
    wait = _WAITS[cause].format(max_unavailable=pool.max_unavailable, drain_timeout=drain_timeout)
    return f"It will be {DONE[action]} {wait}."


def _pending_reason(node: Node) -> Reason | None:
    """Return the reason that the node is closed for, or that the next pass will close it for."""
    if node.parked and node.closed_for == "park":
        return None
    if node.order:
        return node.order
    if node.stopped and not node.parked:
        return "not_running"
    if node.closed_for:
        return node.closed_for
    if node.due:
        return node.due.reason
    return "stale_model" if node.stale else None


def _when_lost(node: Node, pool: Pool, now: float) -> str:
    if pool.has_scheduler:
        return "It is deleted once it has been silent for some minutes and its scheduler shows no work on it."
    if pool.remove_lost_after is None:
        return "It may still be working, so it is kept. To have such nodes deleted, set remove_lost_after."
    left = max(0, given_up_at(node, pool) - now)
    return f"It is deleted in {format_duration(left)}, unless it reports before then."
