"""`fleetkeeper jobs submit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason
from fleetkeeper.cli.files import read_file
from fleetkeeper.cli.jobs_watch import transfer
from fleetkeeper.cli.output import AsJson, counted, emit_json, note, say
from fleetkeeper.common.errors import Refused
from fleetkeeper.jobs.rules import parameter_file
from fleetkeeper.jobs.rules.parameters import Row

LostRetries = Annotated[
    str, typer.Option(metavar="N", help="Retries of a task whose VM was lost: a number, never or unlimited.")
]
FailedRetries = Annotated[
    str, typer.Option(metavar="N", help="Retries of a task that failed: a number, never or unlimited.")
]
Delay = Annotated[
    str, typer.Option(metavar="DURATION", help="How long to wait before each of those retries.")
]


def submit(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after --.")],
    pool: Annotated[str, typer.Option(help="The pool to run in. Its demand must be of the type jobs.")],
    count: Annotated[int | None, typer.Option(help="How many tasks to run. By default, one.")] = None,
    parameters: Annotated[
        Path | None,
        typer.Option(help="CSV or JSON Lines, with a line for each task. Its fields fill in {{name}}."),
    ] = None,
    workdir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Start each task in a copy of this folder, without secrets or ignored files."
        ),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH", help="Send this secret or ignored path in the workdir. May be repeated."
        ),
    ] = None,
    output: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Keep the files that match. May be repeated.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="JOB", help="Start once that job has succeeded, with its outputs.")
    ] = None,
    name: Annotated[str, typer.Option(help="The job's name. By default, the program's name.")] = "",
    cpus: Annotated[float, typer.Option(help="How many CPUs each task needs.")] = 1,
    memory_gb: Annotated[float, typer.Option(help="How much memory each task needs.")] = 0,
    enforce_memory: Annotated[
        bool, typer.Option("--enforce-memory", help="Kill a task that uses more than --memory-gb.")
    ] = False,
    gpus: Annotated[int, typer.Option(help="How many GPUs each task needs.")] = 0,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set an environment variable. May be repeated."),
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Stop an attempt that runs for longer than this.")
    ] = None,
    priority: Annotated[int, typer.Option(help="Jobs with a higher priority run first.")] = 0,
    lost_retries: LostRetries = "unlimited",
    lost_delay: Delay = "5s",
    failed_retries: FailedRetries = "2",
    failed_delay: Delay = "15s",
    regular_after: Annotated[
        int | None, typer.Option(help="Move a task from spot to regular VMs after this many evictions.")
    ] = None,
    max_node_failures: Annotated[
        str,
        typer.Option(
            metavar="N", help="Give up on a task once this many nodes have died running it, or unlimited."
        ),
    ] = "4",
    keep_logs: Annotated[
        bool, typer.Option("--keep-logs", help="Store full output in Blob storage.")
    ] = False,
    idempotency_key: Annotated[
        str | None,
        typer.Option(help="Submitting again with the same key gives the same job, not a second one."),
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Submit a job, and print its id."""
    if count is not None and parameters:
        raise Refused("Give --count or --parameters, not both: a parameter file has one task on each line.")
    names, rows = _read(parameters) if parameters else ([], [])
    options: dict[str, Any] = {
        "name": name,
        "gpus": gpus,
        "enforce_memory": enforce_memory,
        "cpus": cpus,
        "memory_gb": memory_gb,
        "environment": dict(map(_variable, env or [])),
        "timeout": timeout,
        "priority": priority,
        "lost_retries": _limit("--lost-retries", lost_retries),
        "lost_delay": lost_delay,
        "failed_retries": _limit("--failed-retries", failed_retries),
        "failed_delay": failed_delay,
        "regular_after": regular_after,
        "max_node_failures": _limit("--max-node-failures", max_node_failures),
        "keep_logs": keep_logs,
        "idempotency_key": idempotency_key,
    }
    records = (dict(zip(names, row, strict=True)) for row in rows) if rows else None
    with transfer("Uploaded") as progress:
        job_id = connect().jobs.submit(
            pool,
            command,
            count=count,
            parameters=records,
            workdir=workdir,
            include=include or (),
            outputs=output or (),
            after=after,
            progress=progress,
            notify=note,
            reason=reason,
            **options,
        )
    count = len(rows) or count or 1
    if as_json:
        emit_json({"id": job_id})
    else:
        say(job_id)
        each = f" with {', '.join(names)}" if names else ""
        note(f"Submitted {counted(count, 'task')}{each}. Follow it with: fleetkeeper jobs watch {job_id}")


def _read(file: Path) -> tuple[list[str], list[Row]]:
    data = read_file(file, parameter_file.MAX_BYTES)
    try:
        return parameter_file.read_parameters(data)
    except Refused as error:
        raise Refused(f"{file}: {error}") from None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise Refused(f"--env takes NAME=VALUE, not {text[:80]!r}.")
    return name.strip(), value


def _limit(option: str, text: str) -> int | None:
    word = text.strip().lower()
    if word not in ("never", "unlimited") and not (word.isdecimal() and len(word) < 10):
        raise Refused(f"{option} takes a number, never or unlimited, not {text[:40]!r}.")
    return None if word == "unlimited" else 0 if word == "never" else int(word)
