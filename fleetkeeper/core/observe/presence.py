"""Decides which node each listed VM is, and whether a VM that a listing lacks has really gone."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.intents import Intent, Launch
from fleetkeeper.core.ledger import Books, Ledger
from fleetkeeper.core.node.handshake import allowed_silence
from fleetkeeper.core.node.lifecycle import (
    Booted,
    Listed,
    MayBeOpen,
    ProvedGone,
    Unlisted,
    VmIdChanged,
    apply,
    with_incarnation,
)
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Committed, Incarnation, Missing
from fleetkeeper.core.observe import writes

_MISSING_FOR = 30.0
_MISSED_BY = 4
"""With no other evidence, a VM has gone once this many listings over `_MISSING_FOR` have lacked it."""


def identify(
    set_key: str, vms: Sequence[Vm], books: Books, ledger: Ledger, pool: Pool, close_id: str, now: float
) -> list[Node]:
    """Return a node for each listed VM, in order: the known one, a reimaged one's successor, or a new one."""
    nodes = {node.id: node for node in books.nodes}
    unknown = [vm for vm in vms if vm.vm_id not in nodes]
    if unknown:
        being_wiped = _being_wiped(books.nodes, vms)
        new = [vm for vm in unknown if vm.instance_id not in being_wiped]
        nodes |= _new_nodes(set_key, new, ledger.bind(new, books), books.nodes, pool, now)
        for vm in unknown:
            if vm.instance_id in being_wiped:
                nodes[vm.vm_id] = _successor(being_wiped[vm.instance_id], close_id, now)
    return [_listed_again(nodes[vm.vm_id]) for vm in vms]


def _listed_again(node: Node) -> Node:
    return node if node.listed else replace(apply(node, Listed()), to_forget=False)


def _new_nodes(
    set_key: str,
    vms: Sequence[Vm],
    launches: Mapping[str, Launch],
    known: Sequence[Node],
    pool: Pool,
    now: float,
) -> dict[str, Node]:
    """Return a node for each new VM, by vmId. A VM that we launched fills its launch's first open request."""
    nodes = {}
    requests_filled = Counter(node.origin for node in known)
    for vm in vms:
        born_at = min(now, vm.created_at or now)
        node = Node(vm=vm, set_key=set_key, incarnation=Incarnation(born_at))
        if launch := launches.get(vm.vm_id):
            node = replace(node, origin=launch.id, replaces=launch.replacement(requests_filled[launch.id]))
            if pool.reports:
                node = apply(node, Booted(now))
            requests_filled[launch.id] += 1
        nodes[vm.vm_id] = node
    return nodes


def _being_wiped(known: Sequence[Node], vms: Sequence[Vm]) -> dict[str, Node]:
    """Return the nodes that a reimage may have given a new vmId, by instance id."""
    listed = {vm.vm_id for vm in vms}
    return {
        node.vm.instance_id: node for node in known if node.phase == "reimaging" and node.id not in listed
    }


def _successor(old: Node, close_id: str, now: float) -> Node:
    """Carry a node that is being reimaged over to the new vmId that its instance id now has.

    The VM may instead be a new one that was given the instance id, so nothing shows that it has run.
    """
    unproven = with_incarnation(old, evicted_at=None, has_run=False)
    return apply(unproven, VmIdChanged(close_id), Booted(now), MayBeOpen())


def judge_unlisted(
    unlisted: Sequence[Node],
    listed: Books,
    ledger: Ledger,
    heartbeats: Mapping[str, float],
    pool: Pool,
    now: float,
) -> list[Node]:
    """Mark each node that a listing lacks as missing or gone. `listed` has the nodes that it shows."""
    if not unlisted:
        return []
    listing_is_complete = ledger.listing_is_complete(listed, now)
    instance_ids = {node.vm.instance_id for node in listed.nodes}
    log = listed.writes

    def has_gone(node: Node) -> bool:
        if node.vm.instance_id in instance_ids:
            return True  # Another VM has taken over the instance id.
        if node.commitment and node.commitment.kind == "remove":
            deletes = [write for write in log if write.id == node.commitment.intent]
            if any(writes.in_flight(write, pool, now) for write in deletes):
                return False
            if _was_deleted(node, node.commitment, deletes):
                return True
        if node.evicted_at is not None or _was_withdrawn(node, log):
            return True
        # A set may have stopped counting a VM that is still being deleted.
        if listing_is_complete and node.phase != "deleting":
            return True
        return _has_long_been_missing(node, heartbeats.get(node.id, 0), pool, now)

    missing = [apply(node, Unlisted(now)) for node in unlisted]
    return [_gone(node) if has_gone(node) else node for node in missing]


def _was_deleted(node: Node, commitment: Committed, deletes: Sequence[Intent]) -> bool:
    if commitment.result is not None and commitment.result.succeeded:
        return True
    # A delete that failed or was preempted is over too, but its VM may hang in Deleting for hours.
    ran_to_its_end = all(write.result_unknown and not writes.may_be_running(write) for write in deletes)
    return node.vm.provisioning == "deleting" and ran_to_its_end


def _was_withdrawn(node: Node, log: Sequence[Intent]) -> bool:
    """Azure may take back the VMs of a launch that has failed."""
    launch_failed = any(write.id == node.origin and write.outcome == "failed" for write in log)
    return launch_failed and node.vm.provisioning == "creating"


def _has_long_been_missing(node: Node, heartbeat: float, pool: Pool, now: float) -> bool:
    missing = node.presence
    assert isinstance(missing, Missing)
    heard_at = _last_heard(node, heartbeat)
    if heard_at > missing.since and now - heard_at < allowed_silence(node, pool):
        return False
    return missing.listings >= _MISSED_BY and now - missing.since >= _time_to_be_heard(node)


def _time_to_be_heard(node: Node) -> float:
    return _MISSING_FOR + node.seldom_interval


def gone_with_their_set(
    nodes: Sequence[Node], not_found_since: float, heartbeats: Mapping[str, float], now: float
) -> list[Node]:
    """Return the nodes that are gone, now that Azure has kept saying that it cannot find their set."""
    if now - not_found_since < _MISSING_FOR:
        return []
    return [
        _gone(apply(node, Unlisted(now)))
        for node in nodes
        if not node.gone and now - _last_heard(node, heartbeats.get(node.id, 0)) > _time_to_be_heard(node)
    ]


def _last_heard(node: Node, heartbeat: float) -> float:
    return max(heartbeat, node.report.at if node.report else 0)


def _gone(node: Node) -> Node:
    return replace(apply(node, ProvedGone()), to_forget=True)
