"""`fleetkeeper drain` and `fleetkeeper detach`: get a pool ready to be removed from the configuration."""

import time
from typing import Annotated

import typer

from fleetkeeper.cli.client import Client, Unavailable, connect
from fleetkeeper.cli.commands import Everything, PoolOrAll, Reason, check_scope, show
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.models import Timeout, deadline_after
from fleetkeeper.cli.output import AsJson, note
from fleetkeeper.common.errors import Refused

POLL_INTERVAL = 5.0

Wait = Annotated[
    bool, typer.Option("--wait", help="Wait until it is safe to take the pool out of the configuration.")
]


def drain(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="The pool to empty.")],
    scale_set: Annotated[str | None, typer.Option(help="Drain only this scale set of the pool.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="End the drain, and grow again.")] = False,
    wait: Wait = False,
    timeout: Timeout = "1d",
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Empty a pool: create no more VMs, and delete each one once its work has ended."""
    if cancel and wait:
        raise Refused("--cancel takes effect at once, so it takes no --wait.")
    deadline, client = deadline_after(timeout), connect()
    command = client.cancel_drain if cancel else client.drain
    show(command(pool, scale_set=scale_set, reason=reason), as_json)
    if wait:
        _wait_until_removable(client, pool, scale_set, deadline)


def detach(
    pool: PoolOrAll = None,
    everything: Everything = False,
    wait: Wait = False,
    timeout: Timeout = "1h",
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Stop managing a pool, and leave its VMs running and open to work. Undo this with `resume`.

    With --all, pools of `machines` are drained instead, because an uninstall deletes their VMs.
    """
    check_scope(pool, everything)
    deadline, client = deadline_after(timeout), connect()
    show(client.detach(pool, reason=reason), as_json)
    if wait:
        _wait_until_removable(client, pool, None, deadline)


def _wait_until_removable(client: Client, pool: str | None, scale_set: str | None, deadline: float) -> None:
    """Print the obstacles whenever they change. A wait of hours outlasts an app that is briefly away."""
    last_shown: list[str] = []
    while True:
        try:
            obstacles = client.removal(pool, scale_set=scale_set).obstacles
        except Unavailable as error:
            obstacles = [str(error).rstrip(".")]
        if not obstacles:
            note("Nothing prevents the removal now.")
            return
        if obstacles != last_shown:
            note("\n  ".join(["Waiting, because:", *obstacles]))
            last_shown = obstacles
        if time.monotonic() >= deadline:
            raise Failed(f"Gave up waiting, and the command stays in force. {'; '.join(obstacles)}.")
        time.sleep(POLL_INTERVAL)
