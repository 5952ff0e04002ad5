"""Learns from writes that have ended and from VMs that failed: back-offs, bad models and quota facts."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from fleetkeeper.common.wording import counted
from fleetkeeper.config import Pool
from fleetkeeper.core.backoff import scope_of
from fleetkeeper.core.cloud import Failure
from fleetkeeper.core.intents import ActOnVms, Intent, Launch
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.quota import key_of
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot

_NO_HARDWARE = ("capacity", "sku_unavailable", "spot_price")
"""A start needs hardware too, so where a start fails in one of these ways, a new VM would fail as well."""


def backoff_scope(intent: Intent) -> str:
    """Return the scope of the back-off that a failure of this intent starts, and that its success ends."""
    if isinstance(intent, Launch):
        return scope_of("grow", intent.offering)
    return intent.action if isinstance(intent, ActOnVms) else "remove"


def learn_from_outcome(snapshot: PoolSnapshot, pool: Pool, intent: Intent, now: float) -> None:
    key, failure = intent.set_key, intent.failure
    vm_ids = intent.nodes if isinstance(intent, ActOnVms) else ()
    nodes = [snapshot.nodes[vm_id] for vm_id in vm_ids if vm_id in snapshot.nodes]
    if intent.outcome == "dropped":
        reason = f"The {intent.kind} was called off, because things had changed by the time to send it."
        snapshot.note(pool, now, "dropped", reason, key, nodes)
    elif intent.outcome == "succeeded":
        snapshot.sets[key] = _after_success(snapshot.sets[key], intent, now)
    elif failure is not None and intent.outcome != "preempted":
        state = _backed_off(snapshot.sets[key], intent, failure, nodes, pool, now)
        if _tried_latest_model(state, intent, nodes):
            state = _blaming_model(state, failure)
        if isinstance(intent, Launch):
            state = _with_quota_facts(state, intent, failure)
        snapshot.sets[key] = snapshot.ledgers[key].after_failure(intent, state)
        reason = f"Could not {intent.kind}: {failure.code or failure.kind}: {failure.message}"
        snapshot.note(pool, now, "failed", reason, key, nodes)


def _after_success(state: SetState, intent: Intent, now: float) -> SetState:
    """End the back-off from before the intent was sent. An upgrade is only half a reimage, and ends none."""
    scope = backoff_scope(intent)
    backoff = state.backoffs.get(scope)
    if backoff is None or intent.kind == "upgrade":
        return state
    return state.cleared(scope) if backoff.at <= (intent.sent_at or now) else state


def _backed_off(
    state: SetState, intent: Intent, failure: Failure, nodes: list[Node], pool: Pool, now: float
) -> SetState:
    scopes = {backoff_scope(intent): None}
    if intent.kind == "start" and failure.kind in _NO_HARDWARE:
        scopes |= {scope_of("grow", node.vm.offering): None for node in nodes}
    tried_at = intent.sent_at if intent.outcome == "failed" else None
    for scope in scopes:
        state = state.failed(scope, failure, now, pool.retry_interval, tried_at)
    return state


def _tried_latest_model(state: SetState, intent: Intent, nodes: list[Node]) -> bool:
    if intent.kind in ("grow", "upgrade"):
        return _latest_was_in_force(state, intent.created_at)
    # A reimage tries the model that its upgrade gave, however much later it is sent.
    return any(node.commitment and node.commitment.upgraded_to == state.models.latest.id for node in nodes)


def _latest_was_in_force(state: SetState, moment: float) -> bool:
    return state.models.latest.at <= moment or len(state.models.entries) == 1


def _blaming_model(state: SetState, failure: Failure) -> SetState:
    return state.suspecting_model() if failure.kind == "provisioning" else state


def _with_quota_facts(state: SetState, launch: Launch, failure: Failure) -> SetState:
    """Note which quota a refusal shows the set to draw on, and how many vCPUs each of its VMs takes."""
    if launch.offering:
        # The set has several offerings, and a fact about one of them does not hold for the set.
        return state
    name = key_of(failure.usage.name) if failure.usage else ""
    if name and name not in state.quota_names:
        state = replace(state, quota_names=(*state.quota_names, name))
    if state.spec is None or state.spec.mix:
        return state
    if not failure.cpus_asked or not launch.sent_count:
        return state
    cpus, remainder = divmod(failure.cpus_asked, launch.sent_count)
    return state if remainder else replace(state, quota_cpus=cpus)


def note_failed_vms(snapshot: PoolSnapshot, pool: Pool, nodes: Iterable[Node], now: float) -> None:
    """Back off the offerings of VMs that failed to start.

    VMs may show that a launch has failed before its operation does, and a preempted operation never will.
    """
    by_offering: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        by_offering[node.offering_key].append(node)
    for failed in by_offering.values():
        _note_failed_vms_of_one_offering(snapshot, pool, failed, now)


def _note_failed_vms_of_one_offering(
    snapshot: PoolSnapshot, pool: Pool, nodes: list[Node], now: float
) -> None:
    newest = max(nodes, key=lambda node: node.born_at)
    key, scope = newest.set_key, scope_of("grow", newest.vm.offering)
    state = snapshot.sets[key]
    if _is_already_known(state, scope, newest):
        return
    code, message = newest.vm.failure_code, counted(len(nodes), "VM[s] failed to start.")
    if newest.gone and not code:
        failure = Failure("capacity", "AllocationWithdrawn", message)
    else:
        # The VM's code is judged as the operation's is, so the failure has one kind whichever comes first.
        failure = Failure(snapshot.ledgers[key].failure_kind(code), code or "ProvisioningFailed", message)
    state = state.failed(scope, failure, now, pool.retry_interval, newest.born_at)
    if _latest_was_in_force(state, newest.born_at):
        state = _blaming_model(state, failure)
    snapshot.sets[key] = state
    snapshot.note_change(pool, now, "failed", f"{failure.code}: {message}", nodes)


def _is_already_known(state: SetState, scope: str, failed: Node) -> bool:
    backoff = state.backoffs.get(scope)
    if backoff and not backoff.is_transient and backoff.at + backoff.took >= failed.born_at:
        return True
    return any(write.id == failed.origin and write.outcome == "failed" for write in state.log)
