"""What an event from Azure does: it makes the pools that it concerns list their scale sets again.

Events may be lost, late or repeated, so the listing decides what is true. The one exception is an eviction
notice, which marks its node as evicted at once, because the node must take no more work.
"""

from collections.abc import Sequence

from fleetkeeper import settings
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.control.app import App
from fleetkeeper.control.drive import BACKGROUND_TIMEOUT, reconcile_now
from fleetkeeper.control.store.nodes import LONGEST_NAME, change_node, nodes_called
from fleetkeeper.control.wake import hint
from fleetkeeper.core.cloud import Signal
from fleetkeeper.core.node.lifecycle import with_incarnation
from fleetkeeper.core.node.node import Node

_CONFIG_MAX_AGE = 1.0


async def on_signals(app: App, signals: Sequence[Signal]) -> None:
    signals = [signal for signal in signals if not _is_our_own_action(app, signal)]
    if not signals:
        return
    pools = (await app.fleet.read(_CONFIG_MAX_AGE)).pools
    for signal in signals:
        for name, pool in pools.items():
            sets = [entry.ref for entry in pool.scale_sets if _may_concern(app, signal, entry.ref)]
            if sets:
                await _on_signal(app, name, sets, signal)


async def _on_signal(app: App, pool: str, sets: list[SetRef], signal: Signal) -> None:
    """Handle one signal for one pool. `sets` are the pool's scale sets that the signal may be about."""
    to_relist = {ref.key for ref in sets} if signal.scale_set else set()
    for vm_name in _vms_to_look_up(signal):
        nodes = await _nodes_named(app, pool, sets, vm_name)
        if signal.kind == "evicted":
            await _mark_evicted(app, pool, nodes, signal)
        to_relist.update(node.set_key for node in nodes)
        # A Flexible set names its VMs after itself, which places a VM that has not been listed yet.
        to_relist.update(ref.key for ref in sets if vm_name.startswith(f"{ref.name.lower()}_"))
    for set_key in sorted(to_relist):
        await hint(app, pool, set_key, writer=_model_writer(app, signal))
    if to_relist:
        await reconcile_now(app, pool, BACKGROUND_TIMEOUT)


def _vms_to_look_up(signal: Signal) -> list[str]:
    """A node's row is needed to mark the node as evicted, or to find a set that the signal does not name."""
    if signal.scale_set and signal.kind != "evicted":
        return []
    return [name.lower() for name in signal.vm_names if len(name) <= LONGEST_NAME]


async def _nodes_named(app: App, pool: str, sets: list[SetRef], vm_name: str) -> list[Node]:
    """Return the nodes of these sets whose VM has this name, including any that has lately gone."""
    keys = {ref.key for ref in sets}
    nodes = (stored.value for stored in await nodes_called(app, pool, vm_name))
    return [node for node in nodes if node.set_key in keys and node.vm.name.lower() == vm_name]


async def _mark_evicted(app: App, pool: str, namesakes: list[Node], notice: Signal) -> None:
    for node in namesakes:
        if node.gone or node.evicted_at is not None:
            continue
        if _predates(notice, node, name_was_reused=len(namesakes) > 1):
            continue
        await change_node(app, pool, node.id, lambda old: with_incarnation(old, evicted_at=app.now()))


def _predates(notice: Signal, node: Node, name_was_reused: bool) -> bool:
    """Whether the notice is older than the VM. Azure reuses names, so it may be about an earlier VM."""
    created_at = node.vm.created_at or (node.born_at if name_was_reused else 0)
    return notice.at is not None and notice.at < created_at


def _model_writer(app: App, signal: Signal) -> tuple[float, str] | None:
    """Return when someone else wrote to the set, and who. The history of models names them by the change."""
    if not signal.wrote_set or not signal.caller or _is_from_us(app, signal):
        return None
    return signal.at or app.now(), signal.caller


def _is_our_own_action(app: App, signal: Signal) -> bool:
    """The app already follows its own reimages and deletes to their end."""
    return _is_from_us(app, signal) and signal.operation.lower().endswith("/action")


def _is_from_us(app: App, signal: Signal) -> bool:
    our_id = settings.client_id(app.settings)
    return our_id is not None and (signal.caller or "").lower() == our_id.lower()


def _may_concern(app: App, signal: Signal, ref: SetRef) -> bool:
    if ref.is_machines and signal.kind == "changed" and _is_from_us(app, signal):
        # Each of a pool's own machines brings two such events, about calls that the app already follows.
        return False
    return ref.may_hold(signal.subscription, signal.group, signal.scale_set)
