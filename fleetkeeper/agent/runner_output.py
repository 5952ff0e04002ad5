"""What a GitHub runner prints. It goes to the agent's log and to the app, so secrets are removed first."""

import os

from fleetkeeper.agent.output import TAIL_BYTES, printable
from fleetkeeper.agent.redaction import without_secrets

_LONGEST_LINE = 64 * 1024
_JOB_STARTED = ": Running job: "
"""The runner prints this when GitHub gives it a job. Its exit status is 0 with or without one."""


class RunnerOutput:
    def __init__(self, config: str) -> None:
        self.tail = ""
        self.took_a_job = False
        self._config = config
        self._unfinished_line = b""

    def add(self, data: bytes) -> None:
        """A line waits for its end, because a secret may arrive in two parts."""
        lines, newline, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        self._pass_on(lines + newline)
        if len(self._unfinished_line) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        self._pass_on(self._unfinished_line)
        self._unfinished_line = b""

    def _pass_on(self, data: bytes) -> None:
        text = without_secrets(printable(data).replace(self._config, "***"))
        self.took_a_job |= _JOB_STARTED in text
        self.tail = (self.tail + text)[-TAIL_BYTES:]
        os.write(2, text.encode())
