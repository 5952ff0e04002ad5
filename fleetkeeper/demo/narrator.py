"""Tells the story as it happens: what the cloud does, what the app decides, and which outcomes hold."""

import asyncio
import contextlib
import inspect
import json
import logging
import textwrap
import time
from collections.abc import Callable, Iterator
from typing import Literal

Voice = Literal["chapter", "azure", "github", "fleetkeeper", "ok", "warning"]
Tell = Callable[[float, Voice, str], None]
"""Takes the seconds since the start, who speaks, and one line."""

_TIMEOUT = 60.0
_NAMES_SHOWN = 3
_LONGEST_REASON = 150


class OutcomeMissed(Exception):
    """The message is the outcome that did not hold."""


class Narrator(logging.Handler):
    """The app's own lines are its log, reworded."""

    def __init__(self, tell: Tell) -> None:
        super().__init__()
        self._tell, self._began = tell, time.monotonic()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Tell what the app logs for the length of the block."""
        log = logging.getLogger("fleetkeeper")
        level = log.level
        log.setLevel(logging.INFO)
        log.addHandler(self)
        try:
            yield
        finally:
            log.removeHandler(self)
            log.setLevel(level)

    def say(self, voice: Voice, text: str) -> None:
        self._tell(time.monotonic() - self._began, voice, text)

    def check(self, outcome: str, holds: object) -> None:
        if not holds:
            raise OutcomeMissed(outcome)
        self.say("ok", outcome)

    async def expect(self, outcome: str, probe: Callable[[], object]) -> None:
        await self.wait(outcome, probe)
        self.say("ok", outcome)

    async def wait(self, outcome: str, probe: Callable[[], object]) -> None:
        """Return once `probe`, which may be async, is true."""
        deadline = time.monotonic() + _TIMEOUT
        while not (await result if inspect.isawaitable(result := probe()) else result):
            if time.monotonic() > deadline:
                raise OutcomeMissed(f"{outcome} (waited {_TIMEOUT:.0f} s)")
            await asyncio.sleep(0.5 if inspect.isawaitable(result) else 0.1)

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            self.say("warning", message)
        elif message.startswith("{") and (line := json.loads(message))["event"] == "decision":
            if line["action"] == "config":
                return  # The chapters say what they configure.
            named = 0 < len(line["nodes"]) <= _NAMES_SHOWN
            subject = ", ".join(line["nodes"]) if named else line["scale_set"] or line["pool"]
            count = f" +{line['count']}" if line["action"] == "grow" else ""
            reason = textwrap.shorten(line["reason"], _LONGEST_REASON, placeholder=" ...")
            self.say("fleetkeeper", f"{line['action']} {subject}{count}: {reason}")
