"""The benchmark of commands, routes and views misses none, and keeps up with the product."""

from typer.main import get_command

from benchmarks.interfaces import commands, routes
from benchmarks.interfaces.fleet import SMALL
from benchmarks.interfaces.server import serving
from fleetkeeper.api.table import AGENT_ROUTES, ROUTES
from fleetkeeper.cli.main import build_app


def command_names(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (f"{name} {inner}" for inner in command_names(command))
        else:
            yield name


def test_every_command_is_measured_or_left_out_for_a_reason():
    covered = [*commands.COMMANDS, *(name for names in commands.LEFT_OUT for name in names)]
    every = command_names(get_command(build_app()))
    assert [name for name in every if not any(f"{line} ".startswith(f"{name} ") for line in covered)] == []


async def test_every_route_is_measured_or_left_out_for_a_reason():
    async with serving(SMALL) as server:
        costs = {name: cost async for name, cost in routes.measure(server, lambda _: True)}
    measured = {name.partition("?")[0] for name in costs}
    missed = [each.name for each in (*ROUTES, *AGENT_ROUTES) if f"{each.method} /{each.path}" not in measured]
    assert missed == ["agent_runner"]
    assert all(cost.requests == 1 for cost in costs.values())
    assert costs["GET /pools/{pool}/nodes"].rows_read >= SMALL.pools[0]
