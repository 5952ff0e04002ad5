"""`fleetkeeper poison`: messages that failed every attempt."""

from typing import Annotated

import typer

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason, show
from fleetkeeper.cli.output import AsJson, say, table
from fleetkeeper.cli.watch import Watch, present
from fleetkeeper.common.errors import Refused
from fleetkeeper.formats.views import Poison

app = typer.Typer(
    help="List and retry the app's own queue messages that failed every attempt.", no_args_is_help=True
)


@app.command("list")
def list_messages(as_json: AsJson = False, watch: Watch = False) -> None:
    """List the messages that failed every attempt. The app's log has the cause of each."""
    client = connect()
    present(client.poison, _render, as_json, watch)


@app.command()
def replay(
    message: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="An id from `poison list`.", show_default=False)
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Retry every message.")] = False,
    queue: Annotated[
        str | None, typer.Option(help="Retry only this queue: events, evictions, reconcile or actions.")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Retry messages that failed every attempt."""
    if everything == (message is not None):
        raise Refused("Give one message's id, or --all.")
    show(connect().replay_poison(message, queue=queue, reason=reason), as_json)


def _render(reply: Poison) -> None:
    total = sum(reply.counts.values())
    if not total:
        return say("There are no poisoned messages.")
    table(["queue", "id", "when", "message"], [(m.queue, m.id, m.at, m.about) for m in reply.messages])
    if total > len(reply.messages):
        say(f"and {total - len(reply.messages):,} more")
    return None
