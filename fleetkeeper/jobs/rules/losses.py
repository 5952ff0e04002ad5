"""Whether the attempts on a node are lost, and why.

Azure's word that a VM is gone or stopped loses its attempts at once. Silence alone proves nothing, because a
node that is cut off works on, so each of its attempts is awaited until `demand.awaited_until`.
"""

from fleetkeeper.config import Pool
from fleetkeeper.core.node.handshake import heartbeat
from fleetkeeper.core.node.node import Node
from fleetkeeper.jobs.rules.tasks import Cause

_LISTING_TIMEOUT = 45.0
"""Seconds to wait for the listing that tells an eviction from a crash."""


def is_only_silent(node: Node) -> bool:
    """Whether the node has stopped calling while Azure shows nothing wrong with its VM."""
    is_switching_off = node.vm.power in ("deallocating", "deallocated")
    return node.phase == "lost" and not is_switching_off


def last_heard_at(node: Node) -> float:
    return node.report.at if node.report else node.born_at


def cause_of_certain_loss(node: Node | None, *, spot: bool) -> Cause:
    """Why the attempts are lost on a node that is known to run nothing. None is a node with no record."""
    taken_away: Cause = "evicted" if spot else "removed"
    if node is None:
        return taken_away
    if node.commitment is not None:
        return "removed"
    if node.evicted_at is not None:
        return "evicted"
    if node.phase in ("gone", "deleting") or node.vm.power in ("deallocating", "deallocated"):
        return taken_away
    return "node_down"


def eviction_listed_by(node: Node, pool: Pool) -> float:
    """From when a listing would show that this silent node was evicted.

    The node may have lived until its next call was due, and listings lag behind an eviction.
    """
    return last_heard_at(node) + heartbeat(pool) + pool.lost_after


def cause_of_silence(node: Node, pool: Pool, *, spot: bool, listed_at: float, now: float) -> Cause | None:
    """Why a silent node's attempts are lost once their time is up. None while a listing is awaited.

    Only `node_down` counts against a task. On spot, silence is more often an eviction without notice than a
    crash, so a task is blamed only if a listing shows the VM still running.
    """
    if not spot or listed_at >= eviction_listed_by(node, pool):
        return "node_down"
    if now >= eviction_listed_by(node, pool) + _LISTING_TIMEOUT:
        return "silent"
    return None
