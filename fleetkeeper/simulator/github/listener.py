"""Stands in for the GitHub runner: it takes one job from the broker at the address given, and runs it.

This file is run by itself on a VM, so it imports only the standard library.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener


def main(broker: str) -> None:
    def call(route: str, **body: object) -> Any:
        with build_opener(ProxyHandler({})).open(broker + route, json.dumps(body).encode()) as reply:
            return json.load(reply)

    config = os.environ.pop("ACTIONS_RUNNER_INPUT_JITCONFIG")
    Path(".runner").write_text(config)
    for name in ("_diag", "_work"):
        Path(name).mkdir(exist_ok=True)

    print("2027-01-01 00:00:00Z: Listening for Jobs", flush=True)
    job = call("/take", config=config)
    print("2027-01-01 00:00:00Z: Running job: build", flush=True)
    step = subprocess.run(["sh", "-ec", job["script"]], cwd="_work", capture_output=True, text=True)
    call("/finish", id=job["id"], status=step.returncode, output=step.stdout + step.stderr)


if __name__ == "__main__":
    main(sys.argv[1])
