"""Carries a pass's closings to the scheduler that places the pool's work, and brings back its answers."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Scheduler, SourceError
from fleetkeeper.control.store.history import log_line
from fleetkeeper.control.store.nodes import change_node
from fleetkeeper.core.node.lifecycle import Confirm, apply
from fleetkeeper.core.node.node import Node

_CALLS_AT_ONCE = 8
_CONFIG_MAX_AGE = 5.0
_MOST_FAILURES = 24
"""Once this many nodes have failed in one pass, the scheduler is taken to be at fault, and the rest wait."""


async def tell_scheduler(app: App, name: str, scheduler: Scheduler, nodes: Iterable[Node]) -> bool:
    """Tell the scheduler of each node that was closed, reopened or lost. Return whether any was confirmed.

    A call that fails is still owed, and the next pass makes it again.
    """
    slots, failures = asyncio.Semaphore(_CALLS_AT_ONCE), 0

    async def tell(node: Node) -> bool:
        nonlocal failures
        async with slots:
            try:
                if failures >= _MOST_FAILURES:
                    return False
                return await _tell(app, name, scheduler, node)
            except SourceError as error:
                failures += 1
                log_line("source_failed", pool=name, node=node.vm.name, cause=str(error))
                return False

    pool = (await app.fleet.read(_CONFIG_MAX_AGE)).pools.get(name)
    observes = pool is None or pool.mode == "observe"
    # Observe mode only undoes our own closings. Gone VMs come last, so that they hold up no live one.
    owed = [node for node in nodes if node.cordoned or (node.to_forget and not observes)]
    if len(owed) > _MOST_FAILURES:
        app.random.shuffle(owed)  # Otherwise the same failing nodes could hold up the rest in every pass.
    owed.sort(key=lambda node: (not node.listed, node.evicted_at is None))
    return any(await asyncio.gather(*(tell(node) for node in owed)))


async def _tell(app: App, name: str, scheduler: Scheduler, node: Node) -> bool:
    """Bring the scheduler in line with one node, and return whether that confirmed the node's closing."""
    closing = node.closing
    if node.to_forget:
        await scheduler.forget(node)
        await change_node(app, name, node.id, lambda old: replace(old, to_forget=False))
    if not node.cordoned or not node.listed:
        return False
    if node.commitment is not None or node.parked:
        return False
    if closing is None:
        await scheduler.reopen(node)
        await change_node(app, name, node.id, lambda old: replace(old, cordoned=old.closing is not None))
        return False
    if closing.confirmed:
        return False
    if closing.reason in ("evicted", "not_running"):
        await scheduler.evict(node)
    elif not await scheduler.close(node):
        return False

    def confirm(old: Node) -> Node:
        return apply(old, Confirm()) if old.closing == closing else old

    await change_node(app, name, node.id, confirm)
    return True
