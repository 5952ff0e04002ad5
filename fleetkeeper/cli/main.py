"""The `fleetkeeper` command: its list of commands, and how each kind of failure ends it."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from fleetkeeper import __version__
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.help import PlainHelpGroup
from fleetkeeper.cli.output import note
from fleetkeeper.common.errors import Forbidden, Refused, Unauthorized

_COMMANDS: dict[str, dict[str, str]] = {
    "Try it": {
        "demo": "demo.demo",
        "replay": "replay.replay",
        "simulate": "simulate.simulate",
        "serve": "serve.serve",
    },
    "Set it up": {
        "init": "init.init",
        "doctor": "doctor.doctor",
        "selftest": "selftest.selftest",
        "join-token": "keys.join_token",
        "agent": "agent.agent",
        "github": "github.app",
        "config": "config.app",
        "keys": "keys.app",
    },
    "Look": {
        "status": "status.status",
        "why": "why.why",
        "nodes": "nodes.nodes",
        "cost": "cost.cost",
        "history": "history.history",
        "audit": "history.audit",
        "whoami": "keys.whoami",
        "models": "models.app",
        "quota": "quota.app",
    },
    "Steer": {
        "pause": "commands.pause",
        "resume": "commands.resume",
        "override": "commands.override",
        "drain": "removal.drain",
        "detach": "removal.detach",
        "backup": "backup.backup",
        "restore": "backup.restore",
        "jobs": "jobs.app",
        "node": "nodes.app",
        "poison": "poison.app",
    },
}
"""For each panel of the help, its commands, each with where in this package its function or group is."""
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fleetkeeper {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def build_app(wanted: str = "") -> typer.Typer:
    """If `wanted` names a command, only that one is imported, so that it starts quickly."""
    app = typer.Typer(
        cls=PlainHelpGroup,
        callback=_options,
        help="Keeps CI and batch workers on Azure at the right size and on the current image.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    commands = [(panel, *each) for panel, places in _COMMANDS.items() for each in places.items()]
    for panel, name, place in [each for each in commands if each[1] == wanted] or commands:
        module_name, attribute = place.split(".")
        module = import_module(f"fleetkeeper.cli.{module_name}")
        command = getattr(module, attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            app.command(name, context_settings=settings, rich_help_panel=panel)(command)
    return app


def _collect_garbage_seldom() -> None:
    """Imports make many lasting objects, which Python would search for garbage often, and again at exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> None:
    """Exits 0 when done, 1 when it failed, and 2 for wrong usage or input."""
    is_whole_process = argv is None
    if is_whole_process:
        _collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if argv is None else list(argv)
    try:
        build_app(arguments[0] if arguments else "")(arguments, prog_name="fleetkeeper")
    except (Refused, Failed) as error:
        note(str(error), "red")
        sys.exit(1 if isinstance(error, Failed | Unauthorized | Forbidden) else 2)
