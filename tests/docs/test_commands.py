"""Every `fleetkeeper` command in the README and under docs/ works as it is written there.

Each example runs against its own local app, on a simulated Azure whose fleet has the names that the docs
use. A command that cannot run here is parsed instead. The `az` and `azd` lines have checks of their own.
"""

import base64
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fleetkeeper.agent import options as agent_options
from fleetkeeper.control.store import storage
from fleetkeeper.simulator.cloud import SUBSCRIPTION, Cloud, Timings
from tests.support import manual
from tests.support.changes import learn_a_quota
from tests.support.fake_azure_tools import FakeTools
from tests.support.served import in_process
from tests.support.shared import ROOT
from tests.support.team import Team, wipe
from tests.support.terminal import Terminal
from tests.support.waiting import eventually
from tests.support.world import pool

PLACEHOLDERS = {
    "POOL": "ci",
    "SET": "linux-spot",
    "NODE": "linux_7",
    "FILE": "fleet.yaml",
    "REVISION": "1",
    "NAME": "cores",
    "JOB": "earlier",
    "$URL": "http://127.0.0.1:9",
    "$IMDS": "http://127.0.0.1:9",
}
ONLY_PARSED = {
    "agent": "it needs a VM; tests/agent runs it",
    "serve": "it runs until it is stopped; tests/e2e runs it",
    "demo": "it runs until it is stopped; tests/e2e runs it",
    "github connect": "it needs GitHub and a browser; tests/github_connect runs it",
    "selftest": "it asks first, and takes minutes; tests/adoption runs it",
    "jobs watch": "it waits for programs that only the reader has",
}
OPTIONS_ONLY_PARSED = {
    "--watch": "it runs until it is stopped",
    "--github": "it calls github.com",
    "--at": "it needs an app that ran at that time; tests/operate runs it",
}


def examples_in(page):
    """What a reader would type in one go: the commands of a block, or the command in a span."""
    examples = [manual.commands_in(block.text) for block in manual.blocks_in(page)]
    for span in manual.spans_in(page):
        examples += [[command] for command in manual.commands_in(span) if not is_mention(command)]
    return [tuple(commands) for commands in examples if commands]


def is_mention(command):
    """Whether a span only names a command, as in "`fleetkeeper doctor` warns of it", and cannot be typed."""
    found, rest = manual.find_command(command.arguments)
    takes_arguments = any(parameter.param_type_name == "argument" for parameter in found.params)
    return not rest and (takes_arguments or hasattr(found, "commands") or not can_run(command))


def filled(command, **values):
    """The command with a value for each placeholder, optional or not."""
    values = PLACEHOLDERS | values
    return command._replace(arguments=tuple(values.get(word.strip("[]"), word) for word in command.arguments))


def parse(command):
    """Raise unless the CLI takes the command's arguments. Nothing is run."""
    found, rest = manual.find_command(filled(command).arguments)
    if found.name == "agent":
        agent_options.parse(rest)
    else:
        found.make_context(found.name, rest)


def can_run(command):
    if OPTIONS_ONLY_PARSED.keys() & set(command.arguments):
        return False
    return not any(f"{command} ".startswith(f"{name} ") for name in ONLY_PARSED)


EXAMPLES = {example: name for name, page in manual.current_pages().items() for example in examples_in(page)}
"""Each example, with a page that shows it."""


class Reader:
    """Someone who follows the docs, with the files and the fleet that the docs assume."""

    def __init__(self, cloud, team, terminal):
        self.cloud, self.team, self.terminal = cloud, team, terminal

    async def configure_fleet(self):
        add_set = self.cloud.add_set
        pools = {
            "ci": pool(add_set("linux-spot"), demand=0, tags={"team": "web"}),
            "linux": pool(add_set("linux", vms=8), demand=8, tags={"team": "web"}),
            "batch": pool(add_set("batch", size="Standard_NC4as_T4_v3"), demand="jobs", mode="observe"),
            "fleetkeeper-4cpu": pool(add_set("runners"), demand=0),
        }
        self.terminal.file.write_text(json.dumps({"pools": pools}))
        # A rollback needs an earlier revision.
        await self.team.api.call("PUT", "/config", {"pools": pools, "history_retention": "7d"})
        await self.team.api.call("PUT", "/config", {"pools": pools})

        async def is_listed():
            return (await self.team.api.send("GET", "/nodes/linux_7")).status == 200

        await eventually(is_listed)

    async def prepare_for(self, command):
        """Bring about what the command acts on, and return the values of placeholders that this gives."""
        line = str(command)
        if "JOB" in command.arguments:
            await self.terminal.out("jobs submit --pool batch --name earlier --count 1 -- true")
        if line.startswith("quota reset"):
            await learn_a_quota(self.team)
        if line.startswith("restore"):
            await self.terminal.out(f"backup {command.arguments[1]}")
            await wipe(self.team.app)
        if line.startswith("poison replay"):
            await self.team.app.queues.send(f"{storage.EVENTS}-poison", base64.b64encode(b"[]").decode())
            [message] = (await self.team.api.call("GET", "/poison"))["messages"]
            return {"ID": message["id"]}
        return {}

    async def type(self, command):
        """Fail unless the command exits 0."""
        values = await self.prepare_for(command)
        printed = await self.terminal.out(str(filled(command, **values)))
        if command.output_file:
            write(Path(command.output_file), printed)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def write_readers_files(folder):
    start = datetime(2026, 1, 5, tzinfo=UTC)
    jobs = [f"{(start + timedelta(days=day)).isoformat()},412,linux\n" for day in range(9)]
    write(folder / "jobs.csv", "".join(["submitted_at,duration_s,label\n", *jobs]))
    write(folder / "slopes.csv", "slope\n2.0\n")
    shutil.copytree(ROOT / "examples", folder / "examples")


@pytest.fixture
async def reader(tmp_path, monkeypatch):
    tools = FakeTools(tmp_path / "bin")
    tools.answer("az account show", {"id": SUBSCRIPTION})
    monkeypatch.setenv("PATH", str(tools.folder))
    folder = tmp_path / "project"
    folder.mkdir()
    write_readers_files(folder)
    cloud = Cloud(1, timings=Timings().scaled(0.002))
    cloud.guards.rate_limits = False
    for group in ("ci", "ci-linux"):
        cloud.add_set(f"{group}-to-adopt", vms=1, group=group)
    cloud.aks.add_node_pool("armspot", spot=True)
    async with in_process(cloud) as (stage, api):
        yield Reader(cloud, Team(stage, api), Terminal(stage, api, folder, monkeypatch))


def title(example):
    return f"{EXAMPLES[example]}: {example[0]}"[:70]


@pytest.mark.parametrize("example", EXAMPLES, ids=title)
async def test_an_example_works(reader, example):
    # `init` writes the reader's first configuration, so an example with it starts from an empty app.
    if not any(command.arguments[0] == "init" for command in example):
        await reader.configure_fleet()
    for command in example:
        if command.arguments[0] == "simulate":
            # The scenario is only loaded here, because tests/simulator plays each built-in one.
            parse(command)
            await reader.type(command._replace(arguments=(*command.arguments[:2], "--show")))
        elif can_run(command):
            await reader.type(command)
        else:
            parse(command)


async def test_a_command_that_parses_but_is_refused_is_caught(reader):
    [[command]] = examples_in("```sh\nfleetkeeper pause  # then wait\n```\n")
    parse(command)
    with pytest.raises(AssertionError, match="Name one pool"):
        await reader.type(command)
