"""The `fleetkeeper` command: its list of commands, and how each kind of failure ends it."""

import io
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from fleetkeeper import __version__
from fleetkeeper.cli import (
    agent,
    backup,
    commands,
    config,
    cost,
    demo,
    doctor,
    github,
    history,
    init,
    jobs,
    keys,
    models,
    nodes,
    poison,
    quota,
    removal,
    replay,
    selftest,
    serve,
    simulate,
    status,
    why,
)
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.help import PlainHelpGroup
from fleetkeeper.cli.output import note
from fleetkeeper.common.errors import Forbidden, Refused, Unauthorized

app = typer.Typer(
    cls=PlainHelpGroup,
    help="Keeps CI and batch workers on Azure at the right size and on the current image.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fleetkeeper {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


_COMMANDS: dict[str, tuple[Callable[..., None], ...]] = {
    "Try it": (demo.demo, replay.replay, simulate.simulate, serve.serve),
    "Set it up": (init.init, doctor.doctor, selftest.selftest, keys.join_token),
    "Look": (status.status, why.why, nodes.nodes, cost.cost, history.history, history.audit, keys.whoami),
    "Steer": (
        commands.pause,
        commands.resume,
        commands.override,
        removal.drain,
        removal.detach,
        backup.backup,
        backup.restore,
    ),
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.command(context_settings=agent.PASS_THROUGH, rich_help_panel="Set it up")(agent.agent)
app.add_typer(github.app, name="github", rich_help_panel="Set it up")
app.add_typer(config.app, name="config", rich_help_panel="Set it up")
app.add_typer(keys.app, name="keys", rich_help_panel="Set it up")
app.add_typer(models.app, name="models", rich_help_panel="Look")
app.add_typer(quota.app, name="quota", rich_help_panel="Look")
app.add_typer(jobs.app, name="jobs", rich_help_panel="Steer")
app.add_typer(nodes.app, name="node", rich_help_panel="Steer")
app.add_typer(poison.app, name="poison", rich_help_panel="Steer")


def main(argv: Sequence[str] | None = None) -> None:
    """Exits 0 when done, 1 when it failed, and 2 for wrong usage or input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(argv, prog_name="fleetkeeper")
    except (Refused, Failed) as error:
        note(str(error), "red")
        sys.exit(1 if isinstance(error, Failed | Unauthorized | Forbidden) else 2)
