"""Counts and money in sentences that people read."""

import re
from collections.abc import Sequence

_CHOICE = re.compile(r"\[([^|\]]*)(?:\|([^\]]*))?\]")


def counted(count: int, phrase: str) -> str:
    """`counted(1, "node[s] [is|are] up")` is `1 node is up`."""

    def choose(match: re.Match[str]) -> str:
        one, several = (match[1], match[2]) if match[2] is not None else ("", match[1])
        return one if count == 1 else several

    return f"{count} {_CHOICE.sub(choose, phrase)}"


def listed(things: Sequence[str]) -> str:
    """Join one or more things, as in `a, b and c`."""
    *others, last = things
    return f"{', '.join(others)} and {last}" if others else last


def money(amount: float, currency: str) -> str:
    """Write an amount as `1,250.00 USD`. One under 0.10 keeps up to four decimals, as in `0.0125 USD`."""
    is_small = abs(amount) < 0.1 and round(amount, 4) != round(amount, 2)
    figure = f"{amount:.4f}".rstrip("0") if is_small else f"{amount:,.2f}"
    return f"{figure} {currency}".rstrip()
