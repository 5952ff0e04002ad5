"""`fleetkeeper init`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetkeeper.cli.login import Subscription, read_targets, with_azure
from fleetkeeper.cli.output import counted, note
from fleetkeeper.common.errors import Refused

if TYPE_CHECKING:
    from fleetkeeper.adoption.survey import Survey
    from fleetkeeper.compute.scale_set.terminal import TerminalCompute


def init(
    targets: Annotated[
        list[str],
        typer.Argument(metavar="TARGET...", help="A resource group, GROUP/SET, GROUP/CLUSTER, or an id."),
    ],
    subscription: Subscription = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write, or - to print it.")
    ] = Path("fleet.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a first fleet.yaml from the scale sets that you have. Its pools only observe."""
    from fleetkeeper.adoption.node_pools import handover
    from fleetkeeper.adoption.starter import MACHINES_STARTER, NO_SCALE_SET_NEEDED, starter_config
    from fleetkeeper.adoption.survey import Surveyor
    from fleetkeeper.adoption.targets import EmptyGroup, find_sets, surveyed

    prints = str(output) == "-"
    if not prints and not force and output.exists():
        raise Refused(f"{output} exists. Choose another file with --output, or replace it with --force.")
    wanted = read_targets(targets, subscription)

    async def survey(azure: "TerminalCompute") -> list["Survey"]:
        refs = await find_sets(azure, wanted)
        return list(map(surveyed, refs, await Surveyor(azure).survey_all(refs)))

    try:
        surveys = with_azure(survey)
    except EmptyGroup as empty:
        if len(wanted) > 1:
            raise
        note(f"{empty} {NO_SCALE_SET_NEEDED}")
        surveys = []
    text = starter_config(surveys) if surveys else MACHINES_STARTER
    if prints:
        print(text, end="")
        return
    _write(output, text, force)
    written = f"{counted(len(surveys), 'pool')} in observe mode" if surveys else "1 pool of machines"
    note(f"Wrote {output}: {written}.")
    for line in (line for found in surveys for line in handover(found)):
        note(line)
    note(f"Next: fleetkeeper doctor {shlex.quote(str(output))}")


def _write(file: Path, text: str, force: bool) -> None:
    try:
        with file.open("w" if force else "x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise Refused(f"Cannot write {file}: {error.strerror}.") from None
