"""A scenario's checks and events in plain words, for readers of a report who have never seen its file."""

import math
from collections.abc import Sequence

from fleetkeeper.common.durations import format_duration, format_time
from fleetkeeper.core.status import Mark
from fleetkeeper.simulator.clock import EPOCH
from fleetkeeper.simulator.invariants import Violation
from fleetkeeper.simulator.report import Check
from fleetkeeper.simulator.scenario.measures import MEASURES
from fleetkeeper.simulator.scenario.results import CaseResult, bounds_of, shown
from fleetkeeper.simulator.scenario.schema import Expectation, Happening, Scenario, sets_by_name

MOST_MARKS = 100
"""A happening that repeats more often than this has only evenly spaced repeats marked."""
_NO_PROBLEM = (
    "Every safety rule held throughout, such as never interrupting work and never passing a ceiling."
)


def checks_of(
    expectations: Sequence[Expectation], result: CaseResult, violations: Sequence[Violation], duration: float
) -> list[Check]:
    checks = [
        Check(sentence(expectation, finding.value), finding.ok, expectation.moment(duration))
        for expectation, finding in zip(expectations, result.expectations, strict=True)
    ]
    broke_at = {str(violation): violation.at for violation in violations}
    problems = [Check(problem, False, broke_at.get(problem, duration)) for problem in result.problems]
    return checks + (problems or [Check(_NO_PROBLEM, True, duration)])


def sentence(expectation: Expectation, value: float | None) -> str:
    """For example, `VMs in ci at 1h: 2 (expected at most 3).`"""
    where = expectation.quota or expectation.scale_set or expectation.pool
    words = [MEASURES[expectation.measure].title, f"in {where}" if where else "", _when(expectation)]
    found = "nothing to measure" if value is None else shown(expectation.measure, value)
    return f"{' '.join(filter(None, words))}: {found} (expected {_bounds(expectation)})."


def _when(expectation: Expectation) -> str:
    since = format_duration(expectation.since)
    if expectation.at is None and MEASURES[expectation.measure].covers == "moment":
        return "at the end"
    if expectation.at is None:
        return f"from {since} on" if expectation.since else ""
    at = format_duration(expectation.at)
    return f"from {since} to {at}" if expectation.since else f"at {at}"


def _bounds(expectation: Expectation) -> str:
    if expectation.at_most == 0:
        return "none"
    if expectation.at_least == expectation.at_most:
        return f"exactly {shown(expectation.measure, expectation.at_most)}"
    return bounds_of(expectation)


def events_of(timeline: Sequence[Happening], scenario: Scenario) -> dict[str, list[Mark]]:
    """What the timeline made happen, as marks for the chart of each pool that it touched."""
    marks: dict[str, list[Mark]] = {name: [] for name in scenario.config.pools}
    for happening in timeline:
        times = happening.times(scenario.duration)
        marked = times[:: max(1, math.ceil(len(times) / MOST_MARKS))]
        reason = _described(happening)
        for name in _pools_touched(happening, scenario):
            marks[name] += [
                Mark(at=format_time(EPOCH + at), action="scenario", times=1, nodes=0, reason=reason)
                for at in marked
            ]
    return marks


def _pools_touched(happening: Happening, scenario: Scenario) -> list[str]:
    named_pool = getattr(happening.event, "pool", None)
    named_set = getattr(happening.event, "scale_set", None)
    return [
        name
        for name, pool in scenario.config.pools.items()
        if named_pool in (None, name)
        if named_set in (None, *sets_by_name(name, pool))
    ]


def _described(happening: Happening) -> str:
    """For example, `evict (scale set: spot, count: 2)`."""
    written = happening.event.model_dump(exclude_unset=True, exclude_none=True)
    details = ", ".join(f"{key.replace('_', ' ')}: {value}" for key, value in written.items())
    return f"{happening.kind.replace('_', ' ')} ({details})"
