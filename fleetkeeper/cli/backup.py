"""`fleetkeeper backup` and `restore`."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason, show
from fleetkeeper.cli.files import read_file
from fleetkeeper.cli.output import AsJson, note
from fleetkeeper.common.errors import Refused
from fleetkeeper.formats.backup import MAX_BYTES, opened


def backup(
    file: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="The file to write. By default, the backup is printed.")
    ] = Path("-"),
) -> None:
    """Save the configuration, pauses, held nodes, image history, keys and tokens to a file."""
    data = connect().backup()
    if str(file) == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        _replace(file.resolve(), data)
    except OSError as error:
        raise Refused(f"Cannot write {file}: {error.strerror}.") from None
    note(f"Wrote {len(data):,} bytes to {file}.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The backup, or - for standard input.")],
    force: Annotated[
        bool, typer.Option("--force", help="Restore even if the account already has a configuration.")
    ] = False,
    paused: Annotated[bool, typer.Option("--paused", help="Leave every pool paused.")] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Put a backup into an empty storage account. Running work goes on."""
    data = read_file(file, MAX_BYTES)
    opened(data)
    show(connect().restore(data, force=force, paused=paused, reason=reason), as_json)


def _replace(file: Path, data: bytes) -> None:
    """The last backup stays whole until the new one is, and only its owner can read it."""
    if file.exists() and not file.is_file():
        raise Refused(f"{file} is not a regular file. Name one, or leave it out to use standard output.")
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        new = Path(folder, file.name)
        new.touch(0o600)
        new.write_bytes(data)
        new.replace(file)
