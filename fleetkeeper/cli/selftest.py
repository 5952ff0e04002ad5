"""`fleetkeeper selftest`."""

import json
import os
import shlex
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from fleetkeeper import settings
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.login import Subscription, machine_defaults, read_targets, with_azure
from fleetkeeper.cli.output import AsJson, emit_json, note, say, styled, table
from fleetkeeper.cli.signals import run_until_signalled
from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.errors import Refused
from fleetkeeper.config.set_ids import SetRef

if TYPE_CHECKING:
    from fleetkeeper.adoption.steps import Result
    from fleetkeeper.adoption.survey import Survey
    from fleetkeeper.adoption.waiting import Pace
    from fleetkeeper.compute.scale_set.terminal import TerminalCompute

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "dim"}
_VERDICTS = {True: "matches", False: "differs", None: "not seen"}


def selftest(
    scale_set: Annotated[
        str | None, typer.Argument(help="An empty scratch set: GROUP/SET, or its id.")
    ] = None,
    machines: Annotated[
        bool,
        typer.Option(
            "--machines", help="Test the calls of `machines` pools, in the deployment's group for machines."
        ),
    ] = False,
    subscription: Subscription = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    poll: Annotated[float, typer.Option(min=0.01, max=300, help="Seconds between looks at Azure.")] = 10,
    timeout: Annotated[int, typer.Option(min=1, max=7200, help="Seconds that any one wait may take.")] = 1200,
    as_json: AsJson = False,
) -> None:
    """Try Fleetkeeper's calls in your own subscription. Creates VMs, and asks first."""
    from fleetkeeper.adoption.waiting import Pace

    if machines == (scale_set is not None):
        raise Refused("Give either an empty scale set as GROUP/SET, or --machines.")
    pace = Pace(poll, timeout)
    if scale_set is None:
        result, look = _test_machines(pace, yes)
    else:
        result, look = _test_scale_set(scale_set, subscription, pace, yes)
    (emit_json if as_json else _show)(result)
    if not result.cleaned_up:
        raise Failed(f"The clean-up did not finish, and VMs may still be running. Look with: {look}")
    if not result.ok:
        raise Failed("The self-test failed. Whatever it created has been removed.")


def _test_scale_set(name: str, subscription: str | None, pace: "Pace", yes: bool) -> tuple["Result", str]:
    """Return the result, and the command that shows what the test may have left."""
    from fleetkeeper.adoption.scratch import Scratch
    from fleetkeeper.adoption.selftest import SelfTest, plan
    from fleetkeeper.config.set_ids import az_vmss

    if "/" not in name.strip("/"):
        raise Refused("Give the scale set as GROUP/SET, or by its id.")
    [target] = read_targets([name], subscription)
    if target.name is None:
        raise Refused(f"{target.group} is a resource group; name one scale set in it.")
    survey = _scratch_survey(target.ref)
    _announce(survey.ref.id, plan(survey))
    if not yes:
        _ask()
        survey = _scratch_survey(target.ref)  # The answer may have been long in coming.
    result = _run(lambda azure, tell: SelfTest(Scratch(azure, survey, pace), tell).run(), pace)
    return result, az_vmss("show", survey.ref)


def _test_machines(pace: "Pace", yes: bool) -> tuple["Result", str]:
    """Return the result, and the command that shows what the test may have left."""
    from fleetkeeper.adoption.scratch_machines import ScratchMachines
    from fleetkeeper.adoption.selftest_machines import MachinesSelfTest, plan, prepare

    group_id, subnet_id = machine_defaults()
    if not (group_id and subnet_id):
        raise Refused(
            "Run this in the folder from which `azd up` deployed machines, or set "
            f"{settings.MACHINES_GROUP} and {settings.MACHINES_SUBNET} to the ids of a group and a subnet."
        )
    section, market, doubts = with_azure(lambda azure: prepare(azure, group_id, subnet_id))
    _announce(group_id, plan(market))
    if not yes:
        _ask()

    def test(azure: "TerminalCompute", tell: Callable[[str], None]) -> Awaitable["Result"]:
        return MachinesSelfTest(ScratchMachines(azure, section, market, pace), doubts, tell).run()

    _, _, subscription, _, group = group_id.rstrip("/").split("/")
    return _run(test, pace), shlex.join(
        ["az", "resource", "list", "--subscription", subscription, "-g", group]
    )


def _announce(place: str, plan: list[str]) -> None:
    note(f"In {place}, the test will:")
    for line in plan:
        note(f"  - {line}")


def _scratch_survey(ref: SetRef) -> "Survey":
    from fleetkeeper.adoption.scratch import check_is_scratch
    from fleetkeeper.adoption.survey import Surveyor
    from fleetkeeper.adoption.targets import surveyed

    [found] = with_azure(lambda azure: Surveyor(azure).survey_all([ref]))
    survey = surveyed(ref, found)
    check_is_scratch(survey)
    return survey


def _ask() -> None:
    note("Go ahead? [y/N]")
    answer = sys.stdin.readline(100)
    if not answer:
        raise Refused("No answer came, and nothing was changed. In a script, give --yes.")
    if answer.strip().lower() not in ("y", "yes"):
        raise Failed("Nothing was changed.")


def _run(
    test: Callable[["TerminalCompute", Callable[[str], None]], Awaitable["Result"]], pace: "Pace"
) -> "Result":
    from fleetkeeper.compute.scale_set.terminal import connect

    began, results = time.monotonic(), []

    def tell(step: str) -> None:
        note(f"{format_duration(time.monotonic() - began):>7}  {step}")

    async def work() -> None:
        async with connect(os.environ, longest_wait=pace.timeout) as azure:
            results.append(await test(azure, tell))

    run_until_signalled(work())
    if not results:
        raise Failed("Interrupted before anything was changed.")
    return results[0]


def _show(result: "Result") -> None:
    steps = [(s.name, styled(s.outcome, _STYLES[s.outcome]), s.detail) for s in result.steps]
    table(("step", "outcome", ""), steps)
    say()
    rows = [(s.name, _setting(s.simulator), _setting(s.azure), _VERDICTS[s.matches]) for s in result.switches]
    table(("simulator switch", "default", "seen here", ""), rows)
    if any(switch.matches is False for switch in result.switches):
        say()
        say("A difference is no failure. To simulate what was seen, set those switches in your scenario.")


def _setting(value: bool | str | None) -> str | None:
    """As a scenario file spells it."""
    return json.dumps(value) if isinstance(value, bool) else value
