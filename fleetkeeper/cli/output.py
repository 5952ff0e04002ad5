"""Everything that the CLI prints. Names and Azure's messages are data: never markup, never escape codes.

Results go to standard output (`say`, `table`, `emit_json`), progress and errors to standard error (`note`).
"""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import typer
from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from fleetkeeper.cli.layout import laid_out

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_UNLIMITED_WIDTH = 10_000
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def plain(value: object) -> str:
    """`value` on one line, with control and direction characters spelled out."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\n\r\t" else ascii(c)[1:-1] for c in text)


def spreadsheet_text(text: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula, and no terminal for a command."""
    text = "\n".join(map(plain, text.splitlines()))
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if formula else text


def styled(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(plain(value), style)


def console(*, stderr: bool = False) -> Console:
    """For a pipe, lines are never wrapped, so that they can be searched."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNLIMITED_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def say(*parts: object, style: str = "") -> None:
    """One line of the result, from strings and `styled` parts."""
    console().print(Text.assemble(*map(styled, parts), style=style), soft_wrap=True)


def note(message: str, style: str = "") -> None:
    """Progress or an error, which may span lines."""
    for line in message.split("\n"):
        console(stderr=True).print(styled(line, style), soft_wrap=True)


def emit_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2), flush=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns whose name starts with `>` are aligned right. None shows as a dash."""
    header = [styled(name.lstrip(">").upper(), "bold dim") for name in columns]
    body = [[styled("-", "dim") if cell is None else styled(cell) for cell in row] for row in rows]
    screen = console()
    segments = laid_out([header, *body], [name.startswith(">") for name in columns], screen)
    screen.print(Segments(segments), crop=False)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def bar(used: int, limit: int) -> Text:
    """Ten cells, red from four fifths full."""
    full = min(10, max(0, 10 * used // limit)) if limit > 0 else 10
    return Text.assemble(("#" * full, "red" if full >= 8 else "green"), ("." * (10 - full), "dim"))
