"""Runs each command that talks to the app as a real process, with its output going to a pipe."""

import asyncio
import os
import resource
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from benchmarks.interfaces.fleet import BATCH_POOL, POOL, SCALE_SET
from benchmarks.interfaces.server import Cost, Server
from fleetkeeper import settings
from fleetkeeper.local.bundle import ROOT

FLEETKEEPER = "from fleetkeeper.cli.main import main; main()"

COMMANDS = (
    "status",
    f"status {POOL}",
    "status --json",
    "why",
    f"why {POOL}",
    "why {node}",
    "why --at 20h",
    "nodes",
    f"nodes {POOL}",
    "nodes --json",
    "cost",
    "cost --by day,pool",
    "cost --by repository --csv",
    "history",
    f"history {POOL}",
    "history --since 2d",
    "audit",
    "audit --by nobody",
    "whoami",
    f"models show {POOL}/{SCALE_SET}",
    "quota",
    "quota reset cores",
    "poison list",
    "poison replay --all",
    "jobs list",
    "jobs show sweep",
    "jobs show sweep --export csv",
    "jobs watch build",
    "jobs tasks sweep",
    "jobs trace sweep 0",
    "jobs logs build 0",
    "jobs fetch build outputs",
    f"jobs submit --pool {BATCH_POOL} --count 10000 -- work",
    "jobs cancel queued",
    "jobs retry queued",
    "config show",
    "config diff fleet.json",
    "config apply fleet.json",
    "config history",
    "config rollback",
    "keys create by-command --role reader",
    "keys list",
    "keys revoke by-command",
    f"join-token {POOL}",
    "pause --all",
    "resume --all",
    f"override {POOL} --max-nodes 5000 --for 1h",
    f"override {POOL} --clear",
    f"drain {POOL}",
    f"drain {POOL} --cancel",
    f"detach {POOL}",
    f"resume {POOL}",
    "node drain {node}",
    "node reimage {node}",
    "node remove {node}",
    "node hold {node}",
    "node release {node}",
    "node revoke {node}",
    "node readmit {node}",
    "backup backup.json",
    "restore backup.json --force",
)
"""Whatever a command changes, a later one undoes or can live with."""

LEFT_OUT = {
    ("demo", "replay", "simulate", "serve", "config check", "config schema"): "they call no app",
    ("init", "doctor", "selftest", "github connect"): "they wait for Azure, GitHub or a person",
    ("models check", "models wait"): "they wait for a pass, and their requests are among the routes",
    ("agent",): "it never ends, and its requests are among the routes",
}


async def measure(server: Server, wanted: Callable[[str], bool]) -> AsyncIterator[tuple[str, Cost]]:
    await compile_bytecode(server)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fleet.json").write_text(server.fleet.changed_config(4000), encoding="utf-8")
        for command in COMMANDS:
            if wanted(name := f"fleetkeeper {command}"):
                arguments = command.format(node=server.fleet.node).split()
                with server.measuring() as cost:
                    cost.client_cpu = await cpu_of_python(server, FLEETKEEPER, arguments, folder)
                yield name, cost


async def compile_bytecode(server: Server) -> None:
    """The help imports every command."""
    await cpu_of_python(server, FLEETKEEPER, ["--help"])


async def cpu_of_python(
    server: Server, code: str, arguments: Sequence[str] = (), folder: str | None = None
) -> float:
    """Return the CPU seconds of a whole Python process that runs this code."""
    environment = os.environ | {
        settings.URL: server.url,
        settings.TOKEN: server.fleet.key,
        "PYTHONPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONUNBUFFERED": "",
    }
    before = _cpu_of_children()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", code, *arguments),
        cwd=folder,
        env=environment,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"`{' '.join(arguments) or code}` failed: {errors.decode()}")
    return _cpu_of_children() - before


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
