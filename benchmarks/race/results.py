"""What a race yields, how it is printed, and the file in which it is kept."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

FILE = Path(__file__).with_name("results.json")
PAGE = FILE.with_suffix(".md")
_HEADING = """# Results of the races

`python -m benchmarks.race` writes this page. [Benchmarks](../../docs/benchmarks.md) explains the figures."""


class Target(Struct, frozen=True):
    text: str
    measured: str
    met: bool


class Result(Struct, frozen=True):
    title: str
    columns: list[str]
    figures: dict[str, list[float]]
    """For each contender, one figure for each column."""
    targets: list[Target]

    def __str__(self) -> str:
        """Markdown, lined up so that it reads in a terminal too."""
        table = [["", *self.columns]]
        table += [[name, *(f"{figure:,.10g}" for figure in line)] for name, line in self.figures.items()]
        first, *widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        table.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        lines = [" | ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]) for line in table]
        verdicts = [f"- {'Met' if t.met else '**Missed**'}: {t.text}: {t.measured}" for t in self.targets]
        return "\n".join([f"## {self.title}", "", *(f"| {line} |" for line in lines), "", *verdicts])


def at_most(text: str, figure: float, other: float, times: float) -> Target:
    """`text` has a `{}` for the multiple."""
    return Target(text.format(f"at most {times:g} x"), f"{figure / other:.3f} x", figure <= times * other)


def p95(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def load() -> dict[str, Result]:
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, Result]) if FILE.exists() else {}


def save(results: dict[str, Result]) -> None:
    """A line for each row, so that a rerun's diff shows which have moved."""
    lines = (b"%b: %b" % (msgspec.json.encode(row), msgspec.json.encode(r)) for row, r in results.items())
    FILE.write_bytes(b"{\n%b\n}\n" % b",\n".join(lines))


def publish(results: dict[str, Result], page: Path = PAGE) -> None:
    """Write every result as a table, for people to read."""
    page.write_text("\n\n".join([_HEADING, *map(str, results.values())]) + "\n", encoding="utf-8")
