"""How an attempt ended, for people: its exit status in words, and its output without colour codes."""

import re

_SIGNALS = {
    1: ("SIGHUP", "its terminal hung up"),
    2: ("SIGINT", "it was interrupted"),
    3: ("SIGQUIT", "it was told to quit"),
    4: ("SIGILL", "an instruction that this CPU lacks"),
    5: ("SIGTRAP", "a breakpoint or a failed check"),
    6: ("SIGABRT", "it aborted itself"),
    7: ("SIGBUS", "a bad memory access"),
    8: ("SIGFPE", "an arithmetic error"),
    9: ("SIGKILL", "often a lack of memory"),
    10: ("SIGUSR1", "another process sent it"),
    11: ("SIGSEGV", "a segmentation fault"),
    12: ("SIGUSR2", "another process sent it"),
    13: ("SIGPIPE", "it wrote to a closed pipe"),
    14: ("SIGALRM", "its own timer ran out"),
    15: ("SIGTERM", "it was told to stop"),
    24: ("SIGXCPU", "it reached its limit on CPU time"),
    25: ("SIGXFSZ", "it reached its limit on file size"),
    31: ("SIGSYS", "a forbidden system call"),
}
"""Nodes run Linux, so these are Linux's numbers whatever system this code runs on."""
_SHELL_OFFSET = 128
"""A shell whose command is killed exits with this number plus the signal's."""

_TERMINAL_CODE = re.compile("[\x1b\ufffd](?:\\[[0-9;:?]*[A-HJKSTfhlm]|\\(B)")
"""The agent reports the escape character as U+FFFD, and a log keeps it as it is."""


def exit_text(exit_code: int) -> str:
    """A negative exit code is the number of the signal that killed the command."""
    if -exit_code in _SIGNALS:
        name, meaning = _SIGNALS[-exit_code]
        return f"killed by {name} ({meaning})"
    if exit_code < 0:
        return f"killed by signal {-exit_code}"
    if exit_code - _SHELL_OFFSET in _SIGNALS:
        name, meaning = _SIGNALS[exit_code - _SHELL_OFFSET]
        return f"exit code {exit_code}, which a shell gives for {name} ({meaning})"
    return f"exit code {exit_code}"


def without_terminal_codes(output: str) -> str:
    """Remove the codes that set colours and move the cursor."""
    return _TERMINAL_CODE.sub("", output)
