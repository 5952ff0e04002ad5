"""`fleetkeeper nodes`, and the orders that an operator gives to one node."""

from typing import Annotated, get_args

import typer

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason, show
from fleetkeeper.cli.output import AsJson, say, styled, table
from fleetkeeper.cli.status import OptionalPool
from fleetkeeper.cli.watch import Watch, present
from fleetkeeper.common.errors import Refused
from fleetkeeper.core.node.node import Phase
from fleetkeeper.formats.views import NodeView

app = typer.Typer(help="Drain, reimage, delete or hold one node, or revoke its token.", no_args_is_help=True)

NodeName = Annotated[
    str,
    typer.Argument(
        metavar="NODE",
        help="The VM's name, computer name or vmId. If two VMs share a name, write POOL/NAME or SET/NAME.",
    ),
]

_PHASE_STYLES = {
    "ready": "green",
    "booting": "cyan",
    "reimaging": "cyan",
    "closed": "yellow",
    "starting": "cyan",
    "parking": "dim",
    "parked": "dim",
}


def nodes(
    pool: OptionalPool = None,
    phase: Annotated[
        str | None, typer.Option(help="List only the nodes in this phase, such as ready or lost.")
    ] = None,
    stale: Annotated[bool, typer.Option("--stale", help="List only the nodes on an old image.")] = False,
    as_json: AsJson = False,
    watch: Watch = False,
) -> None:
    """List nodes, with their state, their image and what they are running."""
    if phase is not None and phase.lower() not in get_args(Phase):
        raise Refused(f"There is no phase {phase[:40]!r}; the phases are {', '.join(get_args(Phase))}.")
    client = connect()

    def wanted(node: NodeView) -> bool:
        return (phase is None or node.phase == phase.lower()) and (node.stale or not stale)

    def fetch() -> dict[str, list[NodeView]]:
        return {name: list(filter(wanted, listed)) for name, listed in client.nodes_by_pool(pool).items()}

    present(fetch, _render, as_json, watch)


@app.command()
def drain(node: NodeName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Give a node no new work, and keep its VM. Another node takes its place."""
    show(connect().order(node, "drain", reason=reason), as_json)


@app.command()
def reimage(node: NodeName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Reimage a node once its work has finished."""
    show(connect().order(node, "reimage", reason=reason), as_json)


@app.command()
def remove(
    node: NodeName,
    force: Annotated[
        bool, typer.Option("--force", help="Revoke its token and delete it now, ending its work.")
    ] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Delete a node once its work has finished."""
    show(connect().order(node, "force_remove" if force else "remove", reason=reason), as_json)


@app.command()
def hold(node: NodeName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Keep a node for inspection, even if it is stopped or broken. It gets no new work."""
    show(connect().order(node, "hold", reason=reason), as_json)


@app.command()
def release(node: NodeName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Undo a hold or a drain, or call off a reimage or a removal."""
    show(connect().release(node, reason=reason), as_json)


@app.command()
def revoke(node: NodeName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Revoke a node's token. It cannot join again until it is reimaged or readmitted."""
    show(connect().revoke_node(node, reason=reason), as_json)


@app.command()
def readmit(node: NodeName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Let a revoked node join again."""
    show(connect().readmit_node(node, reason=reason), as_json)


def _render(by_pool: dict[str, list[NodeView]]) -> None:
    rows = [_row(pool, node) for pool, listed in by_pool.items() for node in listed]
    if rows:
        table(["node", "from", "state", "image", ">running", "job"], rows)
    else:
        say("No nodes.")


def _row(pool: str, node: NodeView) -> tuple[object, ...]:
    model = "" if node.model is None else f" (model {node.model})"
    return (
        node.name,
        f"{pool}/{node.scale_set}",
        styled(node.state, _PHASE_STYLES.get(node.phase, "red")),
        styled(f"old{model}", "yellow") if node.stale else f"latest{model}",
        node.running,
        node.job or None,
    )
