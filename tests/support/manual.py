"""Reads the docs: their pages, the code that a page shows, and the `fleetkeeper` commands in that code."""

import itertools
import re
import shlex
import subprocess
from functools import cache
from typing import NamedTuple

import pytest
from typer.main import get_command

from fleetkeeper.cli.main import build_app
from tests.support.shared import ROOT

RELEASE = "93b6fd0"
"""The latest release. A program that follows its docs must keep working."""
_OPERATORS = {"&&", "||", "|", ";", ">", "<", ")"}
_COMMAND = re.compile(
    r"""(?:^ *|^\$ |&& |; |\| )fleetkeeper (?=((?:[^\n'"#]|'[^']*'|"[^"]*")+))""", re.MULTILINE
)
"""A command's words run to a comment or to the end of its line, or further if a quoted argument does."""


class Block(NamedTuple):
    language: str
    text: str


class Command(NamedTuple):
    arguments: tuple[str, ...]
    """The words after `fleetkeeper`."""
    output_file: str | None = None

    def __str__(self):
        return shlex.join(self.arguments)


@cache
def current_pages():
    """The text of README.md and of each page under docs/, by file name."""
    files = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    return {file.name: file.read_text(encoding="utf-8") for file in files}


@cache
def released_pages():
    """The same pages as they were released. Skips the test where git's history does not reach that far."""
    listed = _git("ls-tree", "--name-only", RELEASE, "README.md", "docs/")
    paths = [path for path in listed.split() if path.endswith(".md")]
    return {path.removeprefix("docs/"): _git("show", f"{RELEASE}:{path}") for path in paths}


def _git(*arguments):
    ran = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, encoding="utf-8", check=False)
    if ran.returncode:
        pytest.skip(f"this checkout's history does not reach the release {RELEASE}")
    return ran.stdout


def blocks_in(page):
    """The fenced blocks, with continued lines joined."""
    parts = _split_at_fences(page)
    return [Block(*part.replace("\\\n", " ").split("\n", 1)) for part in parts[1::2]]


def spans_in(page):
    """The texts between backticks, outside fenced blocks."""
    prose = _split_at_fences(page)[::2]
    return [span.replace("\n", " ") for part in prose for span in re.findall(r"`([^`]+)`", part)]


def _split_at_fences(page):
    return re.split(r"^ *```", page, flags=re.MULTILINE)


def before_operator(words):
    """The words of one command: those before the first of the shell's operators."""
    return tuple(itertools.takewhile(lambda word: word not in _OPERATORS, words))


def commands_in(code):
    """The `fleetkeeper` commands that start a line, or follow a prompt or one of the shell's operators."""
    commands = []
    for match in _COMMAND.finditer(code):
        words = shlex.split(match[1])
        arguments = before_operator(words)
        rest = words[len(arguments) :]
        commands.append(Command(arguments, rest[1] if rest[:1] == [">"] else None))
    return commands


def find_command(arguments):
    """The CLI's command that these arguments call, and the arguments that follow its name."""
    command, rest = get_command(build_app()), list(arguments)
    while rest and rest[0] in getattr(command, "commands", ()):
        command = command.commands[rest.pop(0)]
    if command.name == "models" and rest:
        # `models SET` is short for `models show SET`.
        command = command.commands["show"]
    return command, rest
