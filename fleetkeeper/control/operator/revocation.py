"""Cuts one node off from the app, and lets it back in."""

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.operator import audit
from fleetkeeper.control.operator.audit import Author
from fleetkeeper.control.operator.lookup import label_of, locate_node
from fleetkeeper.core.node.node import Node
from fleetkeeper.formats.views import Done


async def revoke(app: App, pool: str, name: str, by: Author) -> Done:
    pool, config, node = await _locate(app, pool, name)
    await tokens.revoke_node(app, pool, node.id)
    await _record(app, by, pool, config, node, "Revoked the node's token.")
    way_back = "" if config.machines else " until it is reimaged or readmitted"
    return Done(
        f"Revoked the token of {node.vm.name}. It cannot join again{way_back}.",
        (
            "Its agent can no longer report, so it will count as lost. Hold it to keep it for inspection.",
            *join_token_warnings(pool, config),
        ),
    )


async def readmit(app: App, pool: str, name: str, by: Author) -> Done:
    pool, config, node = await _locate(app, pool, name)
    if config.machines:
        raise StateConflict(
            f"{node.vm.name} is a machine, which joins only once. "
            f"To have it replaced: `fleetkeeper node remove {node.vm.name} --force`."
        )
    await tokens.readmit_node(app, pool, node.id)
    await _record(app, by, pool, config, node, "Let the node join again.")
    return Done(f"{node.vm.name} may join again, with the pool's join token.")


def join_token_warnings(pool: str, config: Pool) -> tuple[str, ...]:
    """A machine knows no token but its own."""
    if config.machines:
        return ()
    return (f"Root on that VM may know the join token. Replace it: `fleetkeeper join-token {pool}`.",)


async def _locate(app: App, pool: str, name: str) -> tuple[str, Pool, Node]:
    pool, config = (await app.fleet.read()).find(pool)
    _, node = await locate_node(app, {pool: config}, name)
    return pool, config, node


async def _record(app: App, by: Author, pool: str, config: Pool, node: Node, text: str) -> None:
    entry = audit.entry(app, by, pool, "token", text, scale_set=label_of(config, node), nodes=(node.vm.name,))
    await audit.store(app, by, entry)
