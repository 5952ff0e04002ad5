"""Lays a table out in columns.

Rich's own `Table` measures and renders each cell as a page of its own, which takes seconds for the nodes of a
large fleet. Here only a cell that does not fit on one line is wrapped.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.text import Text

_GAP = 2
_BLANK = Text()


def laid_out(rows: Sequence[Sequence[Text]], aligned_right: Sequence[bool], screen: Console) -> list[Segment]:
    """Return the table's lines, each ended by a line break. No line ends in padding."""
    natural_widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    widths = _narrowed(natural_widths, screen.width - _GAP * (len(natural_widths) - 1))
    segments: list[Segment] = []
    for row in rows:
        cells = [_lines(cell, width, screen) for cell, width in zip(row, widths, strict=True)]
        for line in zip_longest(*cells, fillvalue=_BLANK):
            segments += _padded(line, widths, aligned_right, screen)
    return segments


def _width(cell: Text) -> int:
    return max(map(cell_len, cell.plain.split("\n")))


def _narrowed(widths: list[int], room: int) -> list[int]:
    """Take from the widest column until the table fits, or until no column has anything to give."""
    narrowed = [min(width, max(room, 1)) for width in widths]
    while sum(narrowed) > room and max(narrowed) > 1:
        narrowed[narrowed.index(max(narrowed))] -= 1
    return narrowed


def _lines(cell: Text, width: int, screen: Console) -> list[Text]:
    if "\n" not in cell.plain and cell.cell_len <= width:
        return [cell]
    lines = list(cell.wrap(screen, max(width, 1), overflow="fold"))
    for line in lines:
        line.rstrip()
    return lines


def _padded(
    line: Sequence[Text], widths: Sequence[int], aligned_right: Sequence[bool], screen: Console
) -> Iterator[Segment]:
    position = column_start = 0
    for text, width, is_right in zip(line, widths, aligned_right, strict=True):
        if length := text.cell_len:
            start = column_start + (width - length if is_right else 0)
            yield Segment(" " * (start - position))
            yield from Segment.apply_style(text.render(screen), screen.get_style(text.style or "none"))
            position = start + length
        column_start += width + _GAP
    yield Segment.line()
