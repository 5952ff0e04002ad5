"""An operator's order for one node. This module only stores the order, and the pass carries it out."""

from msgspec.structs import replace

from fleetkeeper.common.errors import NotFound, StateConflict
from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.operator import audit
from fleetkeeper.control.operator.audit import NOBODY, Author
from fleetkeeper.control.operator.lookup import label_of, locate_node
from fleetkeeper.control.operator.revocation import join_token_warnings
from fleetkeeper.control.store.nodes import change_node
from fleetkeeper.control.wake import wake
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Order
from fleetkeeper.core.plan.why_node import obstacle
from fleetkeeper.formats.views import Done

_PROMISES: dict[Order | None, str] = {
    "drain": "is being drained: it is closed to new work and kept until you release or remove it",
    "hold": "is held: it is closed to new work and kept, even if it stops, until you release it",
    "reimage": "will be reimaged",
    "remove": "will be deleted",
    "force_remove": "has had its token revoked, and will be deleted now, whatever it is running",
    None: "is released, and is treated like any other node again",
}


async def give(app: App, pool: str, name: str, order: Order | None, by: Author = NOBODY) -> Done:
    """Set a node's order, or withdraw it with None."""
    fleet = await app.fleet.read()
    pool, found = await locate_node(app, dict([fleet.find(pool)]), name)
    config, name = fleet.config.pools[pool], found.vm.name
    if order is None and found.order is None:
        return Done(f"{name} has no order to withdraw.")

    def ordered(node: Node) -> Node:
        _check_possible(node, config, order)
        return replace(node, order=order)

    decision = audit.entry(
        app,
        by,
        pool,
        "order" if order else "release",
        f"An operator gave the order: {order}." if order else f"An operator withdrew: {found.order}.",
        scale_set=label_of(config, found),
        nodes=(name,),
    )
    if order == "force_remove":
        # The token goes first, so that a compromised node is cut off even if the order cannot be stored.
        _check_possible(found, config, order)
        await tokens.revoke_node(app, pool, found.id)
    node = await change_node(app, pool, found.id, ordered, decision)
    if node is None:
        raise NotFound(f"{name} has gone.")
    await audit.add_to_trail(app, by, decision)
    await wake(app, pool)
    is_replaced = order == "reimage" and config.machines is not None
    promise = "will be replaced by a new VM" if is_replaced else _PROMISES[order]
    message = f"{name} {promise}{_when(node, config)}."
    warnings = _warnings(node, config, fleet.is_paused(pool))
    if order == "force_remove":
        warnings += join_token_warnings(pool, config)
    elif found.order == "force_remove":
        warnings += (f"Its token stays revoked until `fleetkeeper node readmit {name}`.",)
    return Done(message, warnings)


def _check_possible(node: Node, pool: Pool, order: Order | None) -> None:
    """A reimage or delete that cannot happen is refused, not left to fire after some later change of mode."""
    name = node.vm.name
    if node.phase in ("gone", "deleting"):
        raise StateConflict(f"It is too late: {name} {'has gone' if node.gone else 'is being deleted'}.")
    if node.commitment is not None and order in (None, "hold"):
        raise StateConflict(f"It is too late: {name} is {node.phase}. Try again when that has ended.")
    if order in ("reimage", "remove"):
        cause = obstacle(order, node, pool)
        if cause:
            raise StateConflict(f"Cannot {order} {name}: {cause}")
    pool_may_delete = pool.mode == "manage" and pool.owns_size
    if order == "force_remove" and not pool_may_delete:
        cause = obstacle("remove", node, pool)
        raise StateConflict(f"Cannot remove {name}: {cause} `fleetkeeper node revoke` still cuts it off.")


def _when(node: Node, pool: Pool) -> str:
    if node.order not in ("reimage", "remove"):
        return ""
    if pool.busy == "never" and not node.stopped:
        return " now, whatever it is running"
    return " once it is idle"


def _warnings(node: Node, pool: Pool, paused: bool) -> tuple[str, ...]:
    if node.order is None:
        return ()
    if paused:
        return ("The pool is paused, so the order takes effect when it is resumed.",)
    if pool.mode == "observe":
        return ("The pool is in observe mode, so the node keeps taking work until that changes.",)
    if not pool.reports and node.order in ("drain", "hold"):
        return (f"With busy: {pool.busy} nodes do not ask before taking work, so stop its worker yourself.",)
    return ()
