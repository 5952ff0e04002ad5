"""Follows each node that an action has taken, and hands it back once the action can no longer hit it."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import Failure
from fleetkeeper.core.intents import ActOnVms, Intent
from fleetkeeper.core.model_history import ModelHistory
from fleetkeeper.core.node.blockers import ready_for
from fleetkeeper.core.node.lifecycle import (
    Booted,
    CallEnded,
    Park,
    apply,
    reimaged,
    released,
    started,
    with_incarnation,
)
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import ANY_MODEL, Committed, Disk, ModelSpan, Result
from fleetkeeper.core.observe import writes
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot

Effect = Literal["none", "ignored", "parked", "started", "partial", "unconfirmed", "presumed", "wiped"]
"""What an action did to a node.

- `ignored`: Azure reported success, and reads contradict that.
- `partial`: a reimage did not finish, and may have changed the model or replaced the disk.
- `unconfirmed`: a reimage ended and its result is forgotten. `presumed` is the second such in a row.
"""
_DISK_AFTER: dict[Effect, Disk] = {
    "partial": "needs_wipe",
    "unconfirmed": "needs_second_wipe",
    "presumed": "presumed_wiped",
    "wiped": "sound",
    "ignored": "sound",
}


def take_results(snapshot: PoolSnapshot) -> list[Node]:
    """Note the result of each call that has just ended on its nodes, and return the nodes that were taken."""
    ended = {intent.id: intent for intent in snapshot.ended if isinstance(intent, ActOnVms)}
    going_on = {intent.id for intent in snapshot.intents}
    taken = []
    for node in snapshot.nodes.values():
        commitment = node.commitment
        if commitment is None or node.gone:
            continue
        if commitment.intent in ended:
            models = snapshot.sets[node.set_key].models
            node = _after_call(node, commitment, ended[commitment.intent], models)
        elif commitment.result is None and commitment.intent not in going_on:
            # The intent's row was damaged, or a sender that had been held up committed the node too late.
            node = apply(node, CallEnded(Result(commitment.kind, "failed")))
        taken.append(node)
    snapshot.nodes.update((node.id, node) for node in taken)
    return taken


def _after_call(node: Node, commitment: Committed, call: ActOnVms, models: ModelHistory) -> Node:
    if call.changed_nothing or node.vm.instance_id not in call.instances:
        if commitment.upgraded_to is None:
            return released(node)
        # The upgrade before this call may have restarted the VM.
        return apply(node, CallEnded(Result(call.kind, "failed")))
    result = Result(call.kind, call.outcome if call.outcome in ("succeeded", "forgotten") else "failed")
    if call.kind != "upgrade":
        return apply(node, CallEnded(result))
    node = with_incarnation(node, disk="needs_wipe")
    if not result.succeeded:
        return apply(node, CallEnded(result))
    latest = models.latest.id
    model = models.in_force(call.model_key, call.created_at) or latest
    node = replace(node, models=ModelSpan(min(model, latest), latest))
    return apply(node, CallEnded(result, upgraded_to=model))


def intents_holding(nodes: Iterable[Node]) -> set[str]:
    """Return the ids of the intents that these nodes are committed to."""
    return {node.commitment.intent for node in nodes if node.commitment and not node.gone}


def stand_ins(nodes: Sequence[Node], log: Sequence[Intent], now: float) -> list[Intent]:
    """Make up the writes that nodes are committed to and that the log lacks, as after a damaged row.

    Each is a write without an answer, so its nodes stay closed until reads show the set at rest.
    """
    logged = {write.id for write in log}
    missing: dict[str, Intent] = {}
    for node in nodes:
        if node.commitment and node.commitment.intent not in logged:
            missing[node.commitment.intent] = ActOnVms(
                id=node.commitment.intent,
                set_key=node.set_key,
                kind=node.commitment.kind,
                created_at=node.commitment.since,
                state="ended",
                outcome="unknown",
                answered_at=now,
            )
    return list(missing.values())


def hand_back(snapshot: PoolSnapshot, pool: Pool, key: str, now: float) -> None:
    """Release those of the set's committed nodes whose action is over and shows in reads."""
    log = {write.id: write for write in snapshot.sets[key].log}
    can_reimage = "reimage" in snapshot.ledgers[key].traits(snapshot.sets[key]).batch_sizes
    for node in snapshot.nodes_of(key):
        commitment, state = node.commitment, snapshot.sets[key]
        if commitment is None or commitment.intent not in log:
            continue
        write = log[commitment.intent]
        if node.awaits_second_call and can_reimage and _reimage_may_follow(node, write, state, pool, now):
            continue
        effect = _effect(node, commitment, write, state, pool, now)
        if effect == "ignored" and not state.backoff(now, commitment.kind):
            text = f"Azure accepted the {commitment.kind}, but {node.vm.name} is unchanged. Is it protected?"
            failure = Failure("config", "ActionHadNoEffect", text)
            snapshot.sets[key] = state.failed(commitment.kind, failure, now, pool.retry_interval)
            snapshot.note_change(pool, now, "failed", text, [node])
        if effect is not None:
            snapshot.nodes[node.id] = _handed_back(node, effect, write, pool, now)


def _reimage_may_follow(node: Node, upgrade: Intent, state: SetState, pool: Pool, now: float) -> bool:
    """A node stays committed between its two calls, for as long as the second can soon be sent."""
    if now >= (upgrade.ended_at or now) + pool.boot_timeout:
        return False
    return not state.backoff(now, "reimage") and ready_for("reimage", released(node), pool, now)


def _effect(
    node: Node, commitment: Committed, write: Intent, state: SetState, pool: Pool, now: float
) -> Effect | None:
    """Return what the action did to the node, or None while the node must stay committed."""
    result = commitment.result
    if result is None or not _is_at_rest_after(write, node, state, pool, now):
        return None
    reads_cover = writes.reads_cover(state, write.ended_at)
    if commitment.kind in ("park", "start"):
        # The VM's own power state tells, whatever became of the operation.
        if node.stopped == (commitment.kind == "park"):
            return "parked" if node.stopped else "started"
    elif write.outcome == "preempted":
        # Azure may go on with the work of an operation that it has preempted.
        if not reads_cover:
            return None
    elif commitment.kind == "remove" and not result.succeeded:
        return "none"
    if commitment.kind == "reimage":
        effect = _effect_of_reimage(node, commitment, result, state)
        return None if effect == "ignored" and not reads_cover else effect
    if not reads_cover:
        return None
    return "ignored" if result.succeeded else "none"


def _is_at_rest_after(write: Intent, node: Node, state: SetState, pool: Pool, now: float) -> bool:
    """Whether a listing from after the write's end shows the VM, with Azure no longer at work on it."""
    if write.ended_at is None or (state.listed_at or 0) < write.ended_at or not node.listed:
        return False
    if node.vm.provisioning in ("creating", "updating"):
        return now >= write.ended_at + pool.boot_timeout
    return node.vm.provisioning != "deleting"


def _effect_of_reimage(node: Node, commitment: Committed, result: Result, state: SetState) -> Effect:
    if result.call == "upgrade" or result.verdict == "failed":
        return "partial"
    if node.vm.protected_from_actions:
        # A batch succeeds without the VMs that were protected meanwhile.
        return "partial"
    if result.verdict == "forgotten":
        if node.vm.provisioning != "succeeded":
            return "partial"
        return "presumed" if node.incarnation.disk == "needs_second_wipe" else "unconfirmed"
    is_unmoved = node.stale and commitment.upgraded_to == state.models.latest.id
    return "ignored" if is_unmoved else "wiped"


def _handed_back(node: Node, effect: Effect, write: Intent, pool: Pool, now: float) -> Node:
    if effect == "parked":
        disk = node.incarnation.disk if node.needs_wipe else "was_parked"
        parked = apply(node, Park(write.ended_at or now))
        return with_incarnation(parked, disk=disk, evicted_at=None, maintenance=False)
    if effect == "started":
        return started(node, now)
    if node.phase != "reimaging":
        return released(node)
    if effect in ("partial", "unconfirmed"):
        node = with_incarnation(released(node), disk=_DISK_AFTER[effect])
        # The VM may be on a new disk by now, so what it said before no longer shows that it can work.
        return apply(node, Booted(now)) if pool.reports else node
    if effect == "ignored":
        node = replace(node, models=ANY_MODEL)
    return reimaged(node, now, _DISK_AFTER[effect], pool.reports)
