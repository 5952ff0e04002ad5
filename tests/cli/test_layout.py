"""The CLI's tables, against those that Rich makes."""

import io

import pytest
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fleetkeeper.cli import output
from fleetkeeper.cli.output import styled, table

ROWS = [
    ("linux_1", 3, styled("ready", "green") + styled(" (new)", "red")),
    ("日本語のノード", 1200, Text("two\nlines")),
    ("", 0, "a sentence that is longer than a narrow terminal has room for"),
    ("last", 7, ""),
]


def screen(width, **options):
    return Console(file=io.StringIO(), width=width, **options)


def printed(monkeypatch, rows, width, **options):
    console = screen(width, **options)
    monkeypatch.setattr(output, "console", lambda: console)
    table(["node", ">running", "state"], rows)
    return console.file.getvalue().splitlines()


@pytest.mark.parametrize("width", [10_000, 80, 50])
def test_a_table_looks_as_richs_does(monkeypatch, width):
    grid, console = Table(box=None, pad_edge=False), screen(width)
    for name, justify in [("NODE", "left"), ("RUNNING", "right"), ("STATE", "left")]:
        grid.add_column(name, justify=justify, overflow="fold")
    for row in ROWS:
        grid.add_row(*map(styled, row))
    console.print(grid)
    expected = [line.rstrip() for line in console.file.getvalue().splitlines()]
    assert printed(monkeypatch, ROWS, width) == expected


@pytest.mark.parametrize("width", [30, 12])
def test_a_narrow_terminal_loses_no_character(monkeypatch, width):
    narrow, wide = printed(monkeypatch, ROWS, width), printed(monkeypatch, ROWS, 10_000)
    assert max(map(cell_len, narrow)) <= width
    assert sorted("".join(narrow).replace(" ", "")) == sorted("".join(wide).replace(" ", ""))


@pytest.mark.parametrize("width", [200, 26])
def test_cells_keep_their_colours_on_one_line_and_on_two(monkeypatch, width):
    rows = [("n" * 8, 1, ROWS[0][2]), ("n", None, styled("on hold now", "yellow"))]
    text = "".join(printed(monkeypatch, rows, width, force_terminal=True, color_system="standard"))
    for piece in ("\x1b[1;2mNODE", "\x1b[32mready", "(new)\x1b[0m", "\x1b[2m-", "\x1b[33mon hold"):
        assert piece in text


def test_only_cells_that_do_not_fit_are_wrapped(monkeypatch):
    wrapped, wrap = [], Text.wrap
    monkeypatch.setattr(Text, "wrap", lambda *args, **more: wrapped.append(args[0]) or wrap(*args, **more))
    printed(monkeypatch, [ROWS[0]] * 100 + [ROWS[2]], 50)
    assert [text.plain for text in wrapped] == [ROWS[2][2]]
