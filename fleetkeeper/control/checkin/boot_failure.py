"""A boot script's report that it has failed. The next pass gives the VM up."""

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.store.nodes import change_node
from fleetkeeper.control.wake import wake
from fleetkeeper.core.node.lifecycle import with_incarnation
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Booting, Unwatched


async def report(app: App, pool_name: str, vm_id: str, join_token: str, cause: str) -> None:
    """Note the first failure of a VM that has not joined. `cause` completes "On VM, ..."."""
    pool_name, pool, found = await tokens.node_yet_to_join(app, pool_name, vm_id, join_token)

    def noted(node: Node) -> Node:
        if node.incarnation.boot_failure or not _holds_no_work(node, pool):
            return node
        return with_incarnation(node, boot_failure=f"On {node.vm.name}, {cause}")

    await change_node(app, pool_name, found.id, noted)
    await wake(app, pool_name)


def _holds_no_work(node: Node, pool: Pool) -> bool:
    """In a user's own scale set, a VM of which no report is awaited may have another worker on it."""
    if isinstance(node.health, Unwatched):
        return pool.machines is not None
    return isinstance(node.health, Booting)
