"""Takes in a listing of a scale set, or the failure to get one, and records what has happened."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.core.config import Pool
from fleetkeeper.core.estimate import Listing, after_listing
from fleetkeeper.core.estimate.models import is_named
from fleetkeeper.core.estimate.presence import after_not_found
from fleetkeeper.core.model.cloud import Failure
from fleetkeeper.core.model.lifecycle import Booted, Excused, Unpark, apply
from fleetkeeper.core.model.model_history import Model
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.model.snapshot import PoolSnapshot
from fleetkeeper.core.observe.outcomes import note_failed_vms


def take_listing(snapshot: PoolSnapshot, pool: Pool, listing: Listing, now: float) -> None:
    key = listing.set_key
    old, before = snapshot.sets[key], {node.id: node for node in snapshot.nodes_of(key)}
    state, nodes = after_listing(
        old,
        before,
        snapshot.intents_of(key),
        listing,
        heartbeats=snapshot.heartbeats,
        pool=pool,
        close_id=snapshot.token,
        now=now,
    )
    if state.models.unannounced and is_named(state.models, listing.asked_at):
        snapshot.note(pool, now, "model", _describe(state.models.latest), key)
        state = replace(state, models=replace(state.models, unannounced=False))
    snapshot.sets[key] = state.cleared("read")
    touched = [node for node in nodes if node is not before.get(node.id) or node.parked]
    changed = [_started_by_another(node, now) if node.parked else node for node in touched]
    snapshot.nodes.update((node.id, node) for node in changed)
    if old.listed_at is not None:
        _note_losses(snapshot, pool, key, [(before.get(node.id), node) for node in changed], now)


def _started_by_another(node: Node, now: float) -> Node:
    running = node.listed and node.vm.power in ("starting", "running") and node.vm.provisioning != "deleting"
    return apply(node, Unpark(), Booted(now), Excused()) if running else node


def take_read_failure(snapshot: PoolSnapshot, pool: Pool, key: str, failure: Failure, now: float) -> None:
    """A set that cannot be read keeps its last known nodes, unless Azure keeps saying that it is gone."""
    state = snapshot.sets[key]
    earlier = state.backoffs.get("read")
    if earlier is None or earlier.failure.code != failure.code:
        snapshot.note(pool, now, "failed", f"Could not read it: {failure.code}: {failure.message}", key)
    state = snapshot.sets[key] = state.failed("read", failure, now, pool.retry_interval)
    if earlier is None or not earlier.failure.status == failure.status == 404 or state.spec is None:
        return
    nodes = snapshot.nodes_of(key)
    gone = after_not_found(nodes, earlier.since, snapshot.heartbeats, now)
    if gone:
        snapshot.nodes.update((node.id, node) for node in gone)
        snapshot.note_change(pool, now, "gone", "Azure says that their scale set no longer exists.", gone)
    if len(gone) == sum(not node.gone for node in nodes):
        snapshot.sets[key] = replace(state, spec=replace(state.spec, capacity=0), log=(), gap_since=None)


def _note_losses(
    snapshot: PoolSnapshot, pool: Pool, key: str, changes: Sequence[tuple[Node | None, Node]], now: float
) -> None:
    """Tell evictions from VMs that never started."""
    evicted, failed = [], []
    for old, node in changes:
        if (
            (old and (old.stopped or old.gone))
            or node.commitment
            or node.parked
            or not (node.gone or node.stopped)
        ):
            continue
        provisioning = node.vm.provisioning
        if not node.has_run and provisioning in ("creating", "failed"):
            failed.append(node)
        elif old and node.has_run and provisioning != "deleting":
            evicted.append(node)
    spec = snapshot.sets[key].spec
    if evicted and spec and spec.spot:
        snapshot.note_change(pool, now, "evicted", "Azure took these spot VMs back.", evicted)
        snapshot.memory = replace(snapshot.memory, evictions=snapshot.memory.evictions + len(evicted))
    if failed:
        note_failed_vms(snapshot, pool, key, failed, now)


def _describe(model: Model) -> str:
    paths = ", ".join(change.path for change in model.changes[:5]) or "a value that Azure does not show"
    return f"Model {model.id} changed {paths}."
