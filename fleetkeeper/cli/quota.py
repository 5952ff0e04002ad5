"""`fleetkeeper quota`: the Azure quotas that Fleetkeeper knows of."""

from typing import Annotated

import typer

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason, show
from fleetkeeper.cli.moments import ahead
from fleetkeeper.cli.output import AsJson, bar, say, table
from fleetkeeper.cli.watch import Watch, present
from fleetkeeper.common.errors import Refused
from fleetkeeper.core.status import QuotaStatus, Status

app = typer.Typer()


@app.callback(invoke_without_command=True)
def quota(context: typer.Context, as_json: AsJson = False, watch: Watch = False) -> None:
    """Show the Azure quotas that limit your pools, or make Fleetkeeper forget one."""
    if context.invoked_subcommand is None:
        client = connect()
        if as_json:
            present(lambda: {"quotas": client.status().quotas}, print, as_json, watch)
        else:
            present(client.status, _render, as_json, watch)


@app.command()
def reset(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="The name that `fleetkeeper quota` shows in brackets."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Forget every quota.")] = False,
    region: Annotated[str | None, typer.Option(help="Forget it only in this region.")] = None,
    subscription: Annotated[str | None, typer.Option(help="Forget it only in this subscription.")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Forget what is known of a quota. Do this after Azure has raised it, to grow at once."""
    if everything == (name is not None):
        raise Refused("Name one quota, or give --all.")
    show(connect().reset_quota(name, region=region, subscription=subscription, reason=reason), as_json)


def _render(status: Status) -> None:
    if not status.quotas:
        say("No quota is known yet. Fleetkeeper learns of one when a pool grows, or when Azure refuses VMs.")
        return
    table(
        ["quota", "region", ">used", ">limit", "unit", "", "next try", "subscription"],
        [_row(entry, status.now) for entry in status.quotas],
    )
    if any(entry.guessed for entry in status.quotas):
        say()
        say("A guess is as much as Azure has allowed so far. Azure gave no figure, and may allow more.")


def _row(entry: QuotaStatus, now: str) -> tuple[object, ...]:
    return (
        entry.title,
        entry.region,
        entry.used,
        entry.limit,
        "vCPUs" if entry.unit == "vcpus" else entry.unit,
        "a guess" if entry.guessed else bar(entry.used, entry.limit),
        entry.next_probe and ahead(entry.next_probe, now),
        entry.subscription,
    )
