"""Commands that change how the fleet runs without changing its configuration."""

from typing import Annotated

import typer

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.output import AsJson, emit_json, note, say
from fleetkeeper.common.errors import Refused
from fleetkeeper.common.limits import MAX_NODES
from fleetkeeper.formats.views import Done

PoolOrAll = Annotated[
    str | None, typer.Argument(metavar="[POOL]", help="Name one pool, or give --all.", show_default=False)
]
Reason = Annotated[
    str | None,
    typer.Option(
        help="Why you are doing this. It is kept with your name in the history.", show_default=False
    ),
]
Everything = Annotated[bool, typer.Option("--all", help="Apply this to every pool.")]


def show(done: Done, as_json: bool) -> None:
    """Print the app's answer to a command."""
    if as_json:
        return emit_json(done)
    say(done.message)
    for warning in done.warnings:
        note(warning, "yellow")
    return None


def pause(
    pool: PoolOrAll = None, everything: Everything = False, reason: Reason = None, as_json: AsJson = False
) -> None:
    """Stop creating, reimaging and deleting VMs. Running work goes on."""
    check_scope(pool, everything)
    show(connect().pause(pool, reason=reason), as_json)


def resume(
    pool: PoolOrAll = None, everything: Everything = False, reason: Reason = None, as_json: AsJson = False
) -> None:
    """Let Fleetkeeper manage a paused pool again."""
    check_scope(pool, everything)
    show(connect().resume(pool, reason=reason), as_json)


def override(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="The pool to change.")],
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="How long the change lasts, such as 2h.")
    ] = None,
    nodes: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MAX_NODES,
            help="Keep at least this many nodes. A fixed-size pool keeps exactly this many.",
        ),
    ] = None,
    max_nodes: Annotated[
        int | None, typer.Option(min=0, max=MAX_NODES, help="Allow at most this many nodes.")
    ] = None,
    scale_set: Annotated[
        str | None, typer.Option(metavar="SET", help="Apply --max-nodes to this scale set alone.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Go back to the configured sizes now.")] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Change a pool's size or its max_nodes for a while, without editing the configuration."""
    if clear:
        if any(value is not None for value in (duration, nodes, max_nodes, scale_set)):
            raise Refused("--clear takes no other options.")
        return show(connect().clear_override(pool, reason=reason), as_json)
    if max_nodes is None and (nodes is None or scale_set is not None):
        raise Refused("Give --nodes or --max-nodes; --scale-set goes with --max-nodes.")
    if duration is None:
        raise Refused("An override needs an expiry, as --for 2h.")
    done = connect().override(
        pool,
        duration,
        nodes=nodes,
        max_nodes=max_nodes if scale_set is None else None,
        set_max_nodes={} if scale_set is None or max_nodes is None else {scale_set: max_nodes},
        reason=reason,
    )
    return show(done, as_json)


def check_scope(pool: str | None, everything: bool) -> None:
    if everything == (pool is not None):
        raise Refused("Name one pool, or give --all.")
