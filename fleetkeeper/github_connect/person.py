"""How the steps reach the person who runs the command."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Person(NamedTuple):
    tell: Callable[[str], None]
    open_page: Callable[[str], Awaitable[bool]]
    """Shows an address in a browser, without waiting for the person. Returns False if there is no browser."""
    patience: float = 900.0
    """Seconds to wait for each thing that the person has to do on GitHub."""
