"""Which model each VM is on. The set and its VMs are read apart, so either may tell of a change first."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fleetkeeper.core.estimate.writes import READ_LAG
from fleetkeeper.core.model import model_history
from fleetkeeper.core.model.cloud import ScaleSet, Vm
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.model.model_history import ModelHistory
from fleetkeeper.core.model.nodes import Node


def never_backwards(known: ScaleSet | None, spec: ScaleSet) -> ScaleSet:
    """A lagging read may show an older profile than the last one did."""
    if known and known.profile_time and spec.profile_time and spec.profile_time < known.profile_time:
        return replace(known, capacity=spec.capacity, etag=spec.etag, updating=spec.updating)
    return spec


def place(
    history: ModelHistory, nodes: Sequence[Node], vms: Sequence[Vm], log: Iterable[Intent], now: float
) -> tuple[ModelHistory, list[Node]]:
    """Bring each node up to date with its listed VM. `history` already has the set's profile."""
    latest = history.latest.id
    pairs = list(zip(nodes, vms, strict=True))
    turned = (n for n, vm in pairs if not vm.latest_model and not n.stale and vm.profile_time is None)
    if any(node.model == latest for node in turned):
        history = model_history.note_hidden_change(history, now)
    upgrades = {write.id: write for write in log if write.upgrade}
    outdated = {node.model for node in nodes if node.stale}
    placed, newest = [], history.latest.id
    for node, vm in pairs:
        upgrade = upgrades.get(node.commitment.intent) if node.commitment else None
        if vm.profile_time is not None:
            history, tagged = model_history.note_tag(history, vm.profile_time)
            node = _as_listed(node, vm, tagged, tagged != history.latest.id)
        elif vm.latest_model:
            model = node.model if node.model == newest else _model_of_current(node, vm, history, upgrade, now)
            node = _as_listed(node, vm, model, False)
        else:
            node = _as_listed(_as_stale(node, vm, history, upgrade, outdated, now), vm, None, True)
        placed.append(node)
    return history, placed


def _as_listed(node: Node, vm: Vm, model: int | None, stale: bool) -> Node:
    model = model or node.model
    has_run = node.has_run or (vm.power == "running" and vm.provisioning != "creating")
    if node.model == model and node.stale == stale and node.has_run == has_run and node.vm == vm:
        return node
    # Azure may give a VM the latest model as it starts it, but never a new disk.
    old_disk = node.was_parked and node.model not in (None, model) and node.phase != "reimaging"
    node = replace(node, partly_reimaged=True) if old_disk else node
    return replace(node, vm=vm, model=model, stale=stale, has_run=has_run)


def _model_of_current(
    node: Node, vm: Vm, history: ModelHistory, upgrade: Intent | None, now: float
) -> int | None:
    """Just after a change, a lagging listing still calls the old model's VMs current. None if in doubt."""
    latest = history.latest
    if now - latest.at >= READ_LAG or len(history.entries) < 2:
        return latest.id
    if node.created_at >= latest.at or _target(upgrade, vm, history) == latest.id:
        return latest.id
    if node.model is not None and not node.stale:
        return node.model
    before = history.entries[-2]
    if latest.inferred or node.model == before.id:
        return latest.id
    # After two changes in quick succession, the listing may be older than either.
    may_be_older = len(history.entries) > 2 and before.at > max(node.created_at, now - READ_LAG)
    return None if may_be_older and node.model is None else before.id


def _target(upgrade: Intent | None, vm: Vm, history: ModelHistory) -> int | None:
    """The model that was the latest when this VM's upgrade was sent, if one was."""
    if upgrade and upgrade.sent_at and vm.instance_id in upgrade.upgrade and upgrade.model_key:
        return history.in_force(upgrade.model_key, upgrade.created_at)
    return None


def _as_stale(
    node: Node, vm: Vm, history: ModelHistory, upgrade: Intent | None, outdated: set[int | None], now: float
) -> Node:
    """A VM reads stale after its upgrade too, if the set has moved on meanwhile."""
    target = _target(upgrade, vm, history)
    if upgrade and target and target not in (history.latest.id, node.model):
        doubted_since = (node.older_than or 0) > target
        # Azure may go on with an upgrade that it has preempted, and then only the VM's image tells.
        if (upgrade.upgraded and not doubted_since) or node.vm.image not in ("", vm.image):
            return replace(node, model=target, older_than=None)
        if upgrade.state == "ended" and not upgrade.changed_nothing and vm.provisioning != "updating":
            return replace(node, model=None, older_than=history.latest.id)
    if upgrade and upgrade.upgraded and upgrade.state == "ended" and target == history.latest.id:
        # Either Azure skipped it, or the set has moved on and no read of the set shows that yet.
        return replace(node, model=None, older_than=None)
    # If it stayed current after the others of its model turned stale, it may have been on the next one.
    overtaken = not node.stale and (node.model is None or node.model in outdated)
    # A reimage, or someone else's upgrade, may have put it on a model that was soon outdated in turn.
    shows_upgrade = upgrade is not None and now < (upgrade.sent_at or now) + READ_LAG
    moved = node.stale and _is_rebuilt(node.vm, vm) and not shows_upgrade
    return replace(node, model=None, older_than=history.latest.id) if overtaken or moved else node


def _is_rebuilt(before: Vm, vm: Vm) -> bool:
    return any(old and new and old != new for old, new in ((before.image, vm.image), (before.size, vm.size)))


def is_named(history: ModelHistory, listed_at: float) -> bool:
    """Whether all that reads will ever say of the latest change is known."""
    return not history.latest.inferred or listed_at >= history.latest.at + READ_LAG
