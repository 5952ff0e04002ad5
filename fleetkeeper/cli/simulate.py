"""`fleetkeeper simulate`: plays a scenario in virtual time and says whether its expectations held."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetkeeper.cli.files import check_output, read_file, write_file
from fleetkeeper.cli.output import AsJson, counted, emit_json, say, styled
from fleetkeeper.common.errors import Refused

if TYPE_CHECKING:
    from fleetkeeper.simulator.scenario.results import CaseResult
    from fleetkeeper.simulator.scenario.schema import Scenario

_ONLY_CASE = "main"


def simulate(
    scenario: Annotated[
        str,
        typer.Argument(
            help="A file, or model-limit, quota, burst, spot-from-zero, aks-from-zero, bad-image or "
            "batch-evictions."
        ),
    ],
    seed: Annotated[int, typer.Option(help="The random seed. The same seed always gives the same run.")] = 0,
    case: Annotated[str | None, typer.Option(help="Run only this one of the scenario's cases.")] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write every case's checks and charts to an HTML file.")
    ] = None,
    show: Annotated[
        bool, typer.Option("--show", help="Print the scenario's file instead of running it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run Fleetkeeper against a simulated Azure, in virtual time."""
    from fleetkeeper.cli.simulate_cases import play_cases
    from fleetkeeper.simulator.report import render_report
    from fleetkeeper.simulator.scenario.files import parse_scenario
    from fleetkeeper.simulator.scenario.results import Result

    data = _read(scenario)
    parsed = parse_scenario(data)
    if show:
        sys.stdout.write(data.decode(errors="replace"))
        return
    if report:
        check_output("--report", report, inputs=map(Path, [scenario, *parsed.trace_files]))
    played = play_cases(data, _cases(parsed, case), seed, record=report is not None)
    cases = [each.result for each in played]
    result = Result(Path(scenario).stem, seed, all(each.ok for each in cases), cases)
    if as_json:
        emit_json(result)
    else:
        _print(parsed, cases)
    if report:
        is_partial = len(cases) < len(parsed.cases)
        title = f"{result.scenario}, only the case {cases[0].name}" if is_partial else result.scenario
        recordings = [each.recording for each in played if each.recording]
        write_file(report, render_report(title, parsed.description, recordings))
    if not result.ok:
        raise typer.Exit(1)


def _read(scenario: str) -> bytes:
    from fleetkeeper.config.document import MAX_BYTES
    from fleetkeeper.simulator.scenario.files import built_in, built_in_names

    names = built_in_names()
    if scenario.lower() in names:
        return built_in(scenario.lower())
    if scenario != "-" and not os.path.lexists(scenario):
        raise Refused(f"{scenario} is neither a file nor a built-in scenario: {', '.join(names)}.")
    return read_file(Path(scenario), MAX_BYTES)


def _cases(scenario: "Scenario", chosen: str | None) -> list[str]:
    names = list(scenario.cases) or [_ONLY_CASE]
    matching = [name for name in names if chosen is None or name.lower() == chosen.lower()]
    if not matching:
        raise Refused(f"The scenario has no case {chosen}; it has {', '.join(names)}.")
    return matching


def _print(scenario: "Scenario", cases: list["CaseResult"]) -> None:
    from fleetkeeper.simulator.scenario.results import shown

    if scenario.description:
        say(scenario.description.strip())
    for case in cases:
        say()
        say(case.name, style="bold")
        for finding in case.expectations:
            say(_verdict(finding.ok), str(finding))
        if not case.problems:
            say(_verdict(True), "every invariant held")
        for problem in case.problems:
            for number, line in enumerate(problem.splitlines()):
                say(" " * 10 if number else _verdict(False), line)
        figures = (f"{key} {shown(key, value)}" for key, value in case.measures.items() if value is not None)
        say("  ", ", ".join(figures), style="dim")
    failed = sum(not case.ok for case in cases)
    say()
    say(f"{failed} of {counted(len(cases), 'case')} failed." if failed else "Every expectation held.")


def _verdict(ok: bool) -> object:
    return styled("  ok      ", "green") if ok else styled("  FAILED  ", "red")
