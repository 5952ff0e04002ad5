"""Every `az` command line that the hooks run, the code prints or the docs show, before the real parser."""

import json
import subprocess
from pathlib import Path

import pytest

from infra import uninstall
from tests.support.command_lines import UNKNOWN, command_lines
from tests.support.shared import tool


@pytest.fixture
def objections(az_environment):
    python, script = Path(tool("az")).with_name("python"), Path(__file__).with_name("parse_only.py")

    def parsed(lines):
        lines = list(dict.fromkeys(map(tuple, lines)))
        done = subprocess.run(
            [python, script], input=json.dumps(lines), env=az_environment, capture_output=True, text=True
        )
        assert done.returncode == 0 and "loopback only" not in done.stderr, done.stderr
        return {words: said for words, said in zip(lines, json.loads(done.stdout), strict=True) if said}

    return parsed


def test_the_parser_refuses_what_is_wrong(objections):
    wrong = ["az vmss lisst", "az vmss list --grup x", "az vmss scale -g x -n x", "az vmss list --output xml"]
    assert len(objections(line.split() for line in wrong)) == len(wrong)


def test_it_accepts_every_line_in_the_docs_and_the_code(objections):
    # A value that only a run would give may have to be a number, and a number also serves as a name.
    lines = {
        tuple("1" if word == UNKNOWN else word for word in words): place
        for words, place in command_lines("az").items()
    }
    assert any("--enable-spot-restore" in words for words in lines), "doctor's fixes were not found"
    refused = [
        f"{lines[words]}: {' '.join(words)}: {said}"
        for words, said in objections(lines).items()
        # A line with no flag at all only names a command.
        if any(word.startswith("-") for word in words) or "required" not in said
    ]
    assert not refused, "\n".join(refused)


@pytest.mark.usefixtures("no_processes")
def test_it_accepts_every_line_that_the_hooks_run(objections, project, azure, tools):
    azure.role_delay = 0
    project.up(MANAGED_GROUPS="ci", MAINTENANCE_EVENTS="true", PRIVATE_NETWORKING="true")
    project.up(MACHINES="true", MACHINES_OUTBOUND="nat")
    project.up(MACHINES_OUTBOUND="address")
    project.up(MACHINES="false")
    project.up(MACHINES="true")
    azure.delete_group(project.machines_group)
    for stack in azure.stacks.values():
        stack.out_of_sync = True
    uninstall.uninstall(project.values, purge=True)
    assert all(tools.calls(start) for start in azure.commands), (
        "the stand-in answers a command that was not run"
    )
    assert not objections(call.words for call in tools.calls("az"))
