"""`fleetkeeper config`: check a configuration, and change the one in force."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
import yaml
from pydantic import ValidationError

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.files import read_file
from fleetkeeper.cli.output import AsJson, emit_json, say, table
from fleetkeeper.config import Config
from fleetkeeper.config.diff import differences
from fleetkeeper.config.document import MAX_BYTES
from fleetkeeper.config.parse import normalised, normalised_json, parse_config
from fleetkeeper.config.schema import json_schema
from fleetkeeper.formats.views import Revision, Revisions

app = typer.Typer(help="Check, compare, apply and roll back the configuration.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A YAML or JSON file, or - for standard input.")]
Number = Annotated[
    int | None,
    typer.Argument(
        metavar="[REVISION]", help="A number from `config history`.", min=1, max=10**9, show_default=False
    ),
]

_STYLES = {"+": "green", "-": "red", "~": "yellow"}


@app.command()
def check(file: File, as_json: AsJson = False) -> None:
    """Validate a file offline, and print it with every default filled in."""
    _print(normalised(_read(file)), as_json)


@app.command()
def diff(
    file: File,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with status 1 if anything differs.")
    ] = False,
) -> None:
    """Show what applying a file would change."""
    new = _read(file)
    try:
        old = Config.model_validate(connect().config())
    except ValidationError:
        raise Failed("This CLI cannot read the app's configuration; is it the same release?") from None
    changes = [change.text for change in differences(old, new)]
    _print_changes(changes or ["No changes."])
    if changes and exit_code:
        raise typer.Exit(1)


@app.command()
def apply(file: File, reason: Reason = None, as_json: AsJson = False) -> None:
    """Make a file the configuration in force. If it is refused, nothing changes."""
    text = normalised_json(_read(file))
    _print_applied(connect().apply(text, reason=reason), as_json)


@app.command()
def show(revision: Number = None, as_json: AsJson = False) -> None:
    """Print the configuration in force, or an earlier revision."""
    _print(connect().config(revision), as_json)


@app.command()
def history(as_json: AsJson = False) -> None:
    """List the revisions that can be rolled back to."""
    reply = Revisions(connect().revisions())
    if as_json:
        return emit_json(reply)
    if not reply.revisions:
        return say("No configuration has been applied yet.")
    rows: list[tuple[object, ...]] = []
    for entry in reply.revisions:
        first, *rest = entry.changes or ("no changes",)
        rows.append((entry.revision, entry.at, entry.summary, first))
        rows += [("", "", "", change) for change in rest[:4]]
        rows += [("", "", "", "and more; see --json")] if rest[4:] else []
    return table([">revision", "when", "how", "changes"], rows)


@app.command()
def rollback(revision: Number = None, reason: Reason = None, as_json: AsJson = False) -> None:
    """Go back to an earlier configuration. By default, go back one revision."""
    _print_applied(connect().rollback(revision, reason=reason), as_json)


@app.command()
def schema() -> None:
    """Print the JSON Schema, for editors."""
    emit_json(json_schema())


def _read(file: Path) -> Config:
    return parse_config(read_file(file, MAX_BYTES))


def _print(document: object, as_json: bool) -> None:
    if as_json:
        emit_json(document)
    else:
        print(yaml.safe_dump(document, sort_keys=False), end="")


def _print_changes(changes: Iterable[str]) -> None:
    for change in changes:
        say(change, style=_STYLES.get(change[:1], ""))


def _print_applied(revision: Revision, as_json: bool) -> None:
    if as_json:
        return emit_json(revision)
    _print_changes(revision.changes)
    return say(f"Revision {revision.revision} is in force{'' if revision.changes else ', with no changes'}.")
