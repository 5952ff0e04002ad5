"""Which node each listed VM is, and whether a VM that a listing lacks has really gone."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fleetkeeper.core.config import Pool
from fleetkeeper.core.durations import CLOCK_SKEW
from fleetkeeper.core.estimate import writes
from fleetkeeper.core.model.cloud import Vm
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.model.lifecycle import Booted, Excused, Listed, ProvedGone, Succeed, Unlisted, apply
from fleetkeeper.core.model.nodes import Missing, Node
from fleetkeeper.core.model.sets import SetState

_MISSING_FOR = 30.0
_MISSED_BY = 4
"""With no other evidence, a VM has gone once this many listings over `_MISSING_FOR` have lacked it."""


def identify(
    set_key: str,
    known: Mapping[str, Node],
    vms: Sequence[Vm],
    log: Sequence[Intent],
    pool: Pool,
    close_id: str,
    now: float,
) -> list[Node]:
    """A node for each listed VM, in order: the known one, its successor after a reimage, or a new one."""
    strangers = [vm for vm in vms if vm.vm_id not in known]
    wiped = _being_wiped(known, vms) if strangers else {}
    origins = _origins([vm for vm in strangers if vm.instance_id not in wiped], known, log)
    nodes = []
    for vm in vms:
        node = known.get(vm.vm_id)
        if node is None and vm.instance_id in wiped:
            node = _successor(wiped[vm.instance_id], close_id, now)
        elif node is None:
            origin = origins.get(vm.vm_id)
            node = Node(vm=vm, set_key=set_key, born_at=min(now, vm.created_at or now), origin=origin)
            node = apply(node, Booted(now)) if origin and pool.reports else node
        nodes.append(node if node.listed else replace(apply(node, Listed()), to_forget=False))
    return nodes


def _successor(old: Node, close_id: str, now: float) -> Node:
    """It may instead be a new VM that was given the instance id, so nothing shows yet that it has run."""
    return apply(replace(old, evicted_at=None, has_run=False), Succeed(close_id), Booted(now), Excused())


def _being_wiped(known: Mapping[str, Node], vms: Sequence[Vm]) -> dict[str, Node]:
    """By instance id: nodes that a reimage may have given a new vmId."""
    listed = {vm.vm_id for vm in vms}
    return {
        node.vm.instance_id: node
        for node in known.values()
        if node.phase == "reimaging" and node.id not in listed
    }


def _origins(new: list[Vm], known: Mapping[str, Node], log: Sequence[Intent]) -> dict[str, str]:
    """The growth behind each new VM: any made just as we wrote, and then as many others as were asked for."""
    sent = [(write, write.sent_at) for write in writes.growths(log) if write.sent_at is not None]
    if not new or not (sent or writes.growths(log)):
        return {}
    origins, appeared = {}, Counter(node.origin for node in known.values())
    for vm in new:
        made_then = [
            write
            for write, sent_at in sent
            if sent_at - CLOCK_SKEW <= (vm.created_at or 0) <= (write.answered_at or sent_at) + CLOCK_SKEW
        ]
        # A growth that reads as unsent may have been sent since its row was read.
        still_owed = [
            write
            for write in writes.growths(log)
            if appeared[write.id] < write.count
            and (vm.created_at is None or vm.created_at >= write.created_at - CLOCK_SKEW)
        ]
        likely = [write for write in still_owed if write in made_then or write.sent_at is None]
        candidates = likely or made_then or still_owed
        if candidates:
            origins[vm.vm_id] = candidates[0].id
            appeared[candidates[0].id] += 1
    return origins


def absent(
    nodes: Sequence[Node],
    listed: Sequence[Node],
    state: SetState,
    log: Sequence[Intent],
    heartbeats: Mapping[str, float],
    pool: Pool,
    now: float,
) -> list[Node]:
    """The nodes that a listing lacks, each as missing or gone."""
    if not nodes:
        return []
    complete = _capacity_agrees(listed, state, log, now)
    instance_ids = {node.vm.instance_id for node in listed}
    judged = []
    for node in (apply(node, Unlisted(now)) for node in nodes):
        # The capacity may have let go of a VM that is still being deleted.
        vouched = complete and node.phase != "deleting"
        replaced = node.vm.instance_id in instance_ids
        if replaced or _has_gone(node, vouched, log, heartbeats.get(node.id, 0), pool, now):
            node = replace(apply(node, ProvedGone()), to_forget=True)
        judged.append(node)
    return judged


def _has_gone(node: Node, vouched: bool, log: Sequence[Intent], beat: float, pool: Pool, now: float) -> bool:
    missing, commitment = node.presence, node.commitment
    assert isinstance(missing, Missing)
    if commitment and commitment.kind == "remove":
        own = [write for write in log if write.id == commitment.intent]
        if any(writes.in_flight(write, pool, now) for write in own):
            return False
        succeeded = commitment.result is not None and commitment.result.succeeded
        # A delete that failed or was preempted is over too, but its VM may hang in Deleting for hours.
        ran_out = all(write.outcome == "unknown" and not writes.may_be_running(write) for write in own)
        if succeeded or (node.vm.provisioning == "deleting" and ran_out):
            return True
    withdrawn = node.vm.provisioning == "creating" and any(
        write.id == node.origin and write.outcome == "failed" for write in log
    )
    if vouched or withdrawn or node.evicted_at is not None:
        return True
    heard_at = max(beat, node.report.at if node.report else 0)
    speaks = heard_at > missing.since and now - heard_at < pool.lost_after
    return missing.listings >= _MISSED_BY and now - missing.since >= _MISSING_FOR and not speaks


def _capacity_agrees(listed: Sequence[Node], state: SetState, log: Sequence[Intent], now: float) -> bool:
    """Whether the capacity shows that the listing left nothing out.

    A lagging capacity lacks VMs that someone else has just made, and a lagging listing still has VMs that
    Azure has just taken or that we have deleted. Counting any of them could hide a VM that was left out.
    """

    def counts(node: Node) -> bool:
        just_made = node.origin is None and now - node.created_at < writes.READ_LAG
        just_taken = node.taken_at is not None and now >= node.taken_at and not node.stopped
        return (
            node.phase != "deleting"
            and node.vm.provisioning != "deleting"
            and not just_made
            and not just_taken
        )

    has_capacity = state.spec is not None and state.spec.capacity is not None
    return has_capacity and sum(map(counts, listed)) == writes.expected_capacity(state, log)


def after_not_found(
    nodes: Sequence[Node], since: float, heartbeats: Mapping[str, float], now: float
) -> list[Node]:
    """The nodes that are gone with their set, which Azure has been saying since then that it cannot find."""
    if now - since < _MISSING_FOR:
        return []
    return [
        replace(apply(node, Unlisted(now), ProvedGone()), to_forget=True)
        for node in nodes
        if not node.gone
        and max(heartbeats.get(node.id, 0), node.report.at if node.report else 0) < now - _MISSING_FOR
    ]
