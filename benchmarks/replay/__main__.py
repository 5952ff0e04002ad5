"""`python -m benchmarks.replay [warm | speed | targets | agreement [TRACE] [SETTINGS]]`, or all four."""

import sys
from collections.abc import Callable

from benchmarks.replay import traces
from benchmarks.replay.agreement import agreement
from benchmarks.replay.speed import speed
from benchmarks.replay.targets import targets
from benchmarks.replay.warm import warm

if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {
        "warm": warm,
        "speed": speed,
        "targets": targets,
        "agreement": lambda: agreement(sys.argv[2:]),
    }
    if not traces.FOLDER.is_dir():
        print(f"Skipped: there are no traces in {traces.FOLDER}. docs/benchmarks.md gives their sources.")
    elif sys.argv[1:] and sys.argv[1] not in parts:
        sys.exit(f"There is no part {sys.argv[1]!r}; there are {', '.join(parts)}.")
    else:
        for name in sys.argv[1:2] or parts:
            parts[name]()
