"""The last check before a call on named VMs, and the point of no return for each node."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import AzureError
from fleetkeeper.control.store import heartbeats
from fleetkeeper.control.store.nodes import change_node, load_node
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.intents import ActOnVms
from fleetkeeper.core.node.blockers import needs_no_confirmation, ready_for
from fleetkeeper.core.node.handshake import with_heartbeat
from fleetkeeper.core.node.lifecycle import Commit, NextCall, Unconfirm, apply, released
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Confirmed

_NODES_AT_ONCE = 8


async def commit_nodes(
    app: App, pool_name: str, pool: Pool, intent: ActOnVms, vms: Sequence[Vm]
) -> tuple[str, ...]:
    """Commit those of the intent's nodes that are still safe, and return their instance ids.

    `vms` is a listing made just now. A reopening writes the same row by ETag, so only one of the two wins.
    """
    committer, turns = _Committer(app, pool_name, pool, intent), asyncio.Semaphore(_NODES_AT_ONCE)

    async def commit(vm: Vm) -> bool:
        async with turns:
            # A VM whose protection could not be read is taken as protected.
            if vm.protection_error:
                vm = replace(vm, protected_from_actions=True)
            return await committer.commit(vm)

    listed = {vm.vm_id: vm for vm in vms if vm.provisioning != "deleting"}
    candidates = [listed[vm_id] for vm_id in intent.nodes if vm_id in listed]
    results = await together(commit(vm) for vm in candidates)
    unread = next((vm.protection_error for vm in candidates if vm.protection_error), None)
    if unread and not any(results):
        message = (
            "The VMs' instance protection could not be read, so only an operator's order acts on them. "
            f"{unread.code}: {unread.message}"
        )
        raise AzureError(replace(unread, code="ProtectionUnreadable", message=message))
    return tuple(vm.instance_id for vm, committed in zip(candidates, results, strict=True) if committed)


class _Committer:
    def __init__(self, app: App, pool_name: str, pool: Pool, intent: ActOnVms) -> None:
        self._app, self._pool_name, self._pool, self._intent = app, pool_name, pool, intent
        make_scheduler = app.schedulers.get(pool.demand.type)
        self._scheduler = make_scheduler(app, pool_name, pool) if make_scheduler else None

    async def commit(self, vm: Vm) -> bool:
        """Commit the VM's node to the intent if that is still safe, and return whether it is committed."""
        app, pool_name = self._app, self._pool_name
        stored = await load_node(app, pool_name, vm.vm_id)
        if stored is None:
            return False
        checked = stored.value
        heard_at = await heartbeats.of_node(app, pool_name, checked) if checked.lost else None

        def is_ready(node: Node) -> bool:
            fresh = with_heartbeat(replace(self._let_go(node), vm=vm), heard_at)
            same_vm = node.vm.instance_id == vm.instance_id
            return same_vm and ready_for(self._intent.action, fresh, self._pool, app.now())

        def take(node: Node) -> Node:
            if node.closing != checked.closing or self._is_ours(node) or not is_ready(node):
                return node
            if node.awaits_second_call:
                return apply(node, NextCall(self._intent.id))
            return apply(node, Commit(self._intent.id, self._intent.action, app.now()))

        if not is_ready(checked):
            if checked.awaits_second_call:
                await change_node(app, pool_name, vm.vm_id, self._let_go)
            return False
        if not await self._scheduler_agrees(replace(checked, vm=vm)):
            await change_node(app, pool_name, vm.vm_id, lambda node: _unconfirmed(self._let_go(node)))
            return False
        after = await change_node(app, pool_name, vm.vm_id, take)
        return after is not None and self._is_ours(after) and is_ready(after)

    async def _scheduler_agrees(self, node: Node) -> bool:
        """Ask the pool's scheduler once more whether the node is idle, unless the answer does not matter."""
        if self._scheduler is None:
            return True
        # An upgrade may have restarted the VM, and a scheduler's fresh worker starts open.
        was_upgraded = node.commitment is not None and node.commitment.upgraded_to is not None
        if not was_upgraded and needs_no_confirmation(node, self._pool, self._app.now()):
            return True
        return await self._scheduler.close(node)

    def _is_ours(self, node: Node) -> bool:
        """An earlier try of this same call may have committed the node, and then been put off."""
        return node.commitment is not None and node.commitment.intent == self._intent.id

    def _let_go(self, node: Node) -> Node:
        """Return the node without its commitment, if that is to this intent or to the upgrade before it."""
        follows_upgrade = node.awaits_second_call and self._intent.kind == "reimage"
        return released(node) if follows_upgrade or self._is_ours(node) else node


def _unconfirmed(node: Node) -> Node:
    return apply(node, Unconfirm()) if isinstance(node.service, Confirmed) else node
