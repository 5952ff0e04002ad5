"""Turns a boot script's report of a failure into one line that is safe to store and to show."""

from typing import Annotated

from msgspec import Meta

from fleetkeeper.agent.redaction import without_secrets
from fleetkeeper.jobs.rules.endings import exit_text, without_terminal_codes

MAX_BODY = 16_384
_OUTPUT_SHOWN = 600

Step = Annotated[str, Meta(pattern=r"^[a-z_]{1,40}\Z")]
ExitStatus = Annotated[int, Meta(ge=1, le=255)]


def cause(step: str, exit_status: int, timed_out: bool, output: bytes) -> str:
    result = "did not end in time" if timed_out else f"failed with {exit_text(exit_status)}"
    last_output = _last_output(output)
    printed = f"Its last output: {last_output}" if last_output else "It printed nothing."
    return f"the boot step {step} {result}. {printed}"


def _last_output(output: bytes) -> str:
    lines = without_terminal_codes(output.decode(errors="replace")).splitlines()
    # Secrets go after the control characters, which could otherwise hide one by splitting it.
    text = without_secrets(" | ".join(filter(None, map(_printable, lines))))
    return text if len(text) <= _OUTPUT_SHOWN else f"... {text[-_OUTPUT_SHOWN:]}"


def _printable(line: str) -> str:
    kept = (character for character in line if character.isprintable() or character.isspace())
    return " ".join("".join(kept).split())
