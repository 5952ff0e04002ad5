"""Ends `azd up` by saying what to run next."""

import os
import shutil

from infra.hooks import options, sample
from infra.hooks.options import Values

_INSTALL_CLI = {
    "posix": "python3 -m venv .venv && . .venv/bin/activate && pip install .",
    "nt": r"python -m venv .venv; .venv\Scripts\Activate.ps1; pip install .",
}


def show(values: Values) -> None:
    steps = _steps(values)
    if steps and shutil.which("fleetkeeper") is None:
        steps.insert(0, ("To install the fleetkeeper command, run in this folder:", _INSTALL_CLI[os.name]))
    for purpose, command in steps:
        print(f"\n{purpose}\n  {command}", flush=True)


def _steps(values: Values) -> list[tuple[str, str]]:
    steps = []
    if options.flag(values, "FLEETKEEPER_SAMPLE_FLEET"):
        submit = f"fleetkeeper jobs submit --pool {sample.POOL} --count 4 -- echo hello"
        steps.append(("To try the sample fleet:", submit))
    if values.get("FLEETKEEPER_MACHINES_GROUP"):
        purpose = "To run GitHub Actions jobs, with your organization in place of my-org:"
        steps.append((purpose, "fleetkeeper github connect my-org"))
    return steps
