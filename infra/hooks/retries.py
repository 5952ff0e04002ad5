"""Waiting for Azure, where a new role or a new app takes minutes to work."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fleetkeeper.common.errors import Refused

MINUTES = 10
PAUSE = 10.0

T = TypeVar("T")


class NotYet(Refused):
    """A failure that time may mend."""


@contextmanager
def transient(pattern: str) -> Iterator[None]:
    """Turn a failure whose message matches `pattern`, in any letter case, into `NotYet`."""
    try:
        yield
    except Refused as error:
        if re.search(pattern, str(error), re.IGNORECASE):
            raise NotYet(str(error)) from None
        raise


def retry(waiting_for: str, attempt: Callable[[], T]) -> T:
    """Repeat `attempt` while it raises `NotYet`. After `MINUTES`, the last `NotYet` is raised."""
    deadline = time.monotonic() + MINUTES * 60
    announced = False
    while True:
        try:
            return attempt()
        except NotYet:
            if time.monotonic() >= deadline:
                raise
        if not announced:
            print(f"Waiting up to {MINUTES} minutes for {waiting_for}", flush=True)
            announced = True
        time.sleep(PAUSE)


def warn(text: str) -> None:
    print(f"WARNING: {text}", file=sys.stderr, flush=True)
