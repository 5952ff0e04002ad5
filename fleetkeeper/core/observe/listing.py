"""Takes in a listing of a scale set, or the failure to get one, and records what has happened."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.core import model_history
from fleetkeeper.core.cloud import Failure, ScaleSet, Vm
from fleetkeeper.core.intents import Intent
from fleetkeeper.core.ledger import Books, Ledger
from fleetkeeper.core.model_changes import HIDDEN_CHANGE, summary_of
from fleetkeeper.core.model_history import Model
from fleetkeeper.core.models import is_named, record_models
from fleetkeeper.core.node.lifecycle import Booted, CreationFailed, MayBeOpen, Unpark, apply
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Unprovisioned, Unwatched
from fleetkeeper.core.observe import presence, writes
from fleetkeeper.core.observe.failures import note_failed_vms
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot

_LONGEST_OPERATION = 5400.0
"""Azure gives an operation's extensions 90 minutes."""


class Listing(NamedTuple):
    set_key: str
    spec: ScaleSet
    vms: Sequence[Vm]
    asked_at: float


def take_listing(snapshot: PoolSnapshot, pool: Pool, listing: Listing, now: float) -> None:
    key = listing.set_key
    before = snapshot.books_of(key)
    state, nodes, _ = _after_listing(snapshot, pool, before, listing, now)
    if state.models.unannounced and is_named(state.models, listing.asked_at):
        snapshot.note(pool, now, "model", _describe(state.models.latest), key)
        state = replace(state, models=replace(state.models, unannounced=False))
    snapshot.sets[key] = state.cleared("read")

    known = {node.id: node for node in before.nodes}
    changed_or_parked = [node for node in nodes if node is not known.get(node.id) or node.parked]
    changed = [_unparked_if_started(node, now) if node.parked else node for node in changed_or_parked]
    if not pool.reports:
        changed = [_given_up_if_setup_failed(node, known.get(node.id)) for node in changed]
    snapshot.nodes.update((node.id, node) for node in changed)
    if before.state.listed_at is not None:
        _note_losses(snapshot, pool, key, known, changed, now)


def _after_listing(snapshot: PoolSnapshot, pool: Pool, before: Books, listing: Listing, now: float) -> Books:
    """Return the set's state and nodes as the listing shows them, without changing the snapshot."""
    key, ledger = listing.set_key, snapshot.ledgers[listing.set_key]
    state = replace(before.state, spec=listing.spec, listed_at=listing.asked_at, relist=False)
    state = replace(state, log=tuple(_ended_if_shown(write, state, ledger, now) for write in state.log))
    books = before._replace(state=state)

    identified = presence.identify(key, listing.vms, books, ledger, pool, snapshot.token, now)
    upgrades = {write.id: write.created_at for write in books.writes if write.kind == "upgrade"}
    pairs = list(zip(identified, listing.vms, strict=True))
    history, listed = record_models(state.models, (before.state.spec, listing.spec), pairs, upgrades, now)

    listed_ids = {vm.vm_id for vm in listing.vms}
    others = [node for node in before.nodes if node.id not in listed_ids]
    unlisted = [node for node in others if not node.gone]
    judged = presence.judge_unlisted(
        unlisted, books._replace(nodes=listed), ledger, snapshot.heartbeats, pool, now
    )
    nodes = [*listed, *judged, *(node for node in others if node.gone)]

    notes = ledger.after_listing(before, books._replace(nodes=nodes), pool, now)
    state = replace(state, models=model_history.pruned(history, nodes), notes=notes)
    return Books(state, nodes, books.intents)


def _ended_if_shown(write: Intent, state: SetState, ledger: Ledger, now: float) -> Intent:
    """A write whose end nobody saw has ended once a read that must show it finds the set at rest."""
    if not writes.may_be_running(write):
        return write
    at_rest = state.spec is not None and not state.spec.updating
    too_old = now - (write.answered_at or write.created_at) >= _LONGEST_OPERATION
    if too_old or (at_rest and ledger.reads_show(write, state)):
        return replace(write, ended_at=state.listed_at)
    return write


def _unparked_if_started(node: Node, now: float) -> Node:
    """Take a node out of parking if someone else has started its VM, since its worker may then be open."""
    if not node.listed or node.vm.provisioning == "deleting":
        return node
    if node.vm.power not in ("starting", "running"):
        return node
    return apply(node, Unpark(), Booted(now), MayBeOpen())


def _given_up_if_setup_failed(node: Node, old: Node | None) -> Node:
    """Where nodes do not report, a creation that ends in Failed is the only sign that a VM cannot work."""
    was_being_created = old.vm.provisioning == "creating" if old else node.origin is not None
    if not was_being_created or node.vm.provisioning != "failed" or node.stopped:
        return node
    return apply(node, CreationFailed()) if isinstance(node.health, Unwatched) else node


def take_read_failure(snapshot: PoolSnapshot, pool: Pool, key: str, failure: Failure, now: float) -> None:
    """A set that cannot be read keeps its last known nodes, unless Azure keeps saying that it is gone."""
    earlier = snapshot.sets[key].backoffs.get("read")
    if earlier is None or earlier.failure.code != failure.code:
        snapshot.note(pool, now, "failed", f"Could not read it: {failure.code}: {failure.message}", key)
    state = snapshot.sets[key] = snapshot.sets[key].failed("read", failure, now, pool.retry_interval)
    if earlier is None or state.spec is None:
        return
    if earlier.failure.status != 404 or failure.status != 404:
        return
    nodes = snapshot.nodes_of(key)
    gone = presence.gone_with_their_set(nodes, earlier.since, snapshot.heartbeats, now)
    if gone:
        snapshot.nodes.update((node.id, node) for node in gone)
        snapshot.note_change(pool, now, "gone", "Azure says that their scale set no longer exists.", gone)
    if len(gone) == sum(not node.gone for node in nodes):
        snapshot.sets[key] = replace(state, spec=replace(state.spec, capacity=0), log=(), notes={})


def _note_losses(
    snapshot: PoolSnapshot, pool: Pool, key: str, known: Mapping[str, Node], changed: list[Node], now: float
) -> None:
    """Record the VMs that have just gone or stopped unasked, and tell evictions from failures to start."""
    offerings = snapshot.ledgers[key].offerings(snapshot.sets[key])
    spot_offerings = {offering.name for offering in offerings if offering.spot}
    evicted, failed = [], []
    for node in changed:
        old = known.get(node.id)
        if not _is_down(node) or (old and _is_down(old)):
            continue
        if node.commitment or node.parked:
            continue
        if not node.incarnation.has_run or isinstance(node.health, Unprovisioned):
            if node.vm.provisioning in ("creating", "failed"):
                failed.append(node)
        elif old and node.vm.offering in spot_offerings and _looks_evicted(node):
            evicted.append(node)
    if evicted:
        snapshot.note_change(pool, now, "evicted", "Azure took these spot VMs back.", evicted)
        snapshot.memory = replace(snapshot.memory, evictions=snapshot.memory.evictions + len(evicted))
    note_failed_vms(snapshot, pool, failed, now)


def _looks_evicted(node: Node) -> bool:
    if node.vm.provisioning == "deleting":
        return False
    return node.taken_at is not None or not was_shut_down(node.vm)


def was_shut_down(vm: Vm) -> bool:
    """A VM that is shut down from inside keeps its host. An eviction deallocates a VM, or deletes it."""
    return vm.power == "stopped"


def _is_down(node: Node) -> bool:
    setup_failed = isinstance(node.health, Unprovisioned) and node.vm.provisioning == "failed"
    return node.gone or node.stopped or setup_failed


def _describe(model: Model) -> str:
    return f"The image or its settings changed: {summary_of(model) or HIDDEN_CHANGE}."
