"""A whole `fleetkeeper status`, answered and printed, against a process that imports httpx and typer."""

import statistics

from benchmarks.interfaces.commands import FLEETKEEPER, compile_bytecode, cpu_of_python
from benchmarks.interfaces.server import Server
from benchmarks.timing import verdict

TARGET = 2
_ROUNDS = 15


async def measure(server: Server) -> str:
    """The two take turns, so that a busy spell on the machine falls on both alike."""
    await compile_bytecode(server)
    samples = [
        (
            await cpu_of_python(server, FLEETKEEPER, ["status"]),
            await cpu_of_python(server, "import httpx, typer"),
        )
        for _ in range(_ROUNDS)
    ]
    status, libraries = map(statistics.median, zip(*samples, strict=True))
    return (
        f"`fleetkeeper status` takes {status * 1000:.0f} ms of CPU, and importing httpx and typer "
        f"{libraries * 1000:.0f} ms. That is {verdict(status / libraries, TARGET)}"
    )
