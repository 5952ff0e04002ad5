"""Runs the steps of a self-test, cleans up whatever happens, and reports what was seen."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from fleetkeeper.adoption.findings import explain
from fleetkeeper.compute.scale_set.ledger import REIMAGE_REFUSED
from fleetkeeper.control.ports import AzureError

Setting = bool | str
Action = Callable[[], Awaitable[str | None]]
"""The work of one step. It may return a remark for the report."""


class Unexpected(Exception):
    """Azure did not do what Fleetkeeper counts on."""


class Skipped(Exception):
    """A step does not apply here."""


class Step(Struct, frozen=True):
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str = ""


class Switch(Struct, frozen=True):
    name: str
    simulator: Setting
    azure: Setting | None
    """None if this run could not tell."""
    matches: bool | None


class Result(Struct, frozen=True):
    ok: bool
    cleaned_up: bool
    steps: list[Step]
    switches: list[Switch]


async def run_steps(
    actions: Sequence[tuple[str, Action]],
    *,
    clean_up: Action,
    tell: Callable[[str], None],
    defaults: Mapping[str, Setting],
    seen: Mapping[str, Setting],
) -> Result:
    """The actions fill in `seen`. Being cancelled ends the steps, but neither the clean-up nor the result."""
    steps: list[Step] = []

    async def attempt(name: str, action: Action) -> bool:
        tell(name)
        step = await _outcome(name, action)
        steps.append(step)
        return step.outcome != "failed"

    try:
        for name, action in actions:
            if not await attempt(name, action):
                break
    except asyncio.CancelledError:
        steps.append(Step(name, "failed", "Interrupted."))
    finally:
        cleaning = asyncio.create_task(attempt("clean up", clean_up))
        while not cleaning.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(cleaning)
    switches = [
        Switch(name, default, seen.get(name), seen[name] == default if name in seen else None)
        for name, default in defaults.items()
    ]
    return Result(all(step.outcome != "failed" for step in steps), cleaning.result(), steps, switches)


async def _outcome(name: str, action: Action) -> Step:
    try:
        return Step(name, "passed", await action() or "")
    except Skipped as reason:
        return Step(name, "skipped", str(reason))
    except Unexpected as error:
        return Step(name, "failed", str(error))
    except AzureError as error:
        if error.failure.code == REIMAGE_REFUSED:
            return Step(name, "skipped", "Azure does not reimage this set's VMs, so they get replaced.")
        return Step(name, "failed", f"{error.failure.kind}: {explain(error.failure)}")
