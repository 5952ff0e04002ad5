"""Plays the same jobs through `replay` and through the whole app on the full simulator."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.race.track import Track
from benchmarks.replay import traces
from benchmarks.replay.traces import DAY
from fleetkeeper.config import Config
from fleetkeeper.config.share import RECOMMENDED_WARM_BUDGET
from fleetkeeper.replay.machines import Timings
from fleetkeeper.replay.market import Market
from fleetkeeper.replay.play import Replay
from fleetkeeper.replay.sorted_jobs import Arrival
from fleetkeeper.replay.tally import Tally
from fleetkeeper.simulator.clock import EPOCH, run_virtual
from fleetkeeper.simulator.hosting import WARM
from fleetkeeper.simulator.scenario.files import parse_scenario
from fleetkeeper.simulator.scenario.run import play_case
from fleetkeeper.simulator.world import World

SETTINGS = {
    "timeout": {"idle_timeout": "10m"},
    "warm": {"idle_timeout": "2m", "park_for": "4h", "forecast": "90%"},
}
_RARE_HEARTBEATS = {"lost_after": "10m"}
"""Check-ins are most of what the full simulator spends its time on."""
_FIRST_JOB_AT = 60
_MACHINES = traces.pool_section(
    scale_sets=[], machines={"cpus": 2}, max_jobs=1, warm_budget=RECOMMENDED_WARM_BUDGET, **_RARE_HEARTBEATS
)
"""The pool that `github connect` writes, but for its demand, since the simulator's CI pushes its own."""


class Figures(NamedTuple):
    cost: float
    wait_mean: float


def both_ways(file: Path, skip: int, length: int, settings: Mapping[str, object]) -> tuple[Figures, Figures]:
    """Those of the full simulator, and those of the replay."""
    measures = [{"measure": measure, "at_least": 0} for measure in ("cost", "wait_mean")]
    scenario = {
        "duration": f"{length}s",
        "config": {"pools": {"ci": traces.pool_section(**settings)}},
        "timeline": [{"at": f"{_FIRST_JOB_AT}s", "replay": {"file": str(file), "skip": f"{skip}s"}}],
        "expect": measures,
    }
    result = run_virtual(play_case(parse_scenario(json.dumps(scenario)), "main", 0)).result
    if result.problems:
        raise RuntimeError(f"Fleetkeeper broke a rule on {file.name}: {result.problems[0]}")

    tally = Tally(EPOCH, EPOCH + length)
    replay = Replay(traces.pool(**settings), Timings(), [tally], EPOCH)
    replay.play(_jobs_from_epoch(file, skip, length), tally.until)
    return Figures(*(each.value or 0 for each in result.expectations)), Figures(tally.cost, tally.wait_mean)


def _jobs_from_epoch(file: Path, skip: int, length: int) -> list[Arrival]:
    jobs = traces.arrivals(file)
    begins_at = jobs[0][0] + skip
    shift = EPOCH + _FIRST_JOB_AT - begins_at
    shifted = [(at + shift, seconds, cpus) for at, seconds, cpus in jobs if at >= begins_at]
    return [job for job in shifted if job[0] < EPOCH + length]


def machines_both_ways(file: Path, skip: int, length: int) -> tuple[Figures, Figures]:
    """Like `both_ways`, on spot machines that Azure evicts at random. The cost is in VM-hours."""
    jobs, tally = _jobs_from_epoch(file, skip, length), Tally(EPOCH, EPOCH + length)
    pool = Config.model_validate({"pools": {"ci": _MACHINES}}).pools["ci"]
    Replay(pool, Timings(), [tally], EPOCH).play(jobs, tally.until)
    return run_virtual(_simulate_machines(jobs, length)), Figures(tally.vm_hours, tally.wait_mean)


async def _simulate_machines(jobs: list[Arrival], length: int) -> Figures:
    async with World(hosting=WARM) as world:
        machines, random = world.add_machines("ci"), Random(0)
        ci = world.add_ci("ci", machines)
        ci.last_freed_first = True
        track = Track(0, world.cloud, {"ci": [machines]}, {"ci": ci})

        async def evict_each_minute() -> None:
            while True:
                await asyncio.sleep(60)
                for vm in machines.running:
                    if random.random() < Market().evictions / 60:
                        world.cloud.evict(vm)

        await world.configure(ci=_MACHINES)
        world.tasks.spawn(evict_each_minute())
        for at, seconds, _ in jobs:
            if at - EPOCH > world.time:
                await world.run_until(at - EPOCH)
            ci.submit(1, seconds)
        await world.run_until(length)
        track.stop_watch()
        if problems := await world.problems():
            raise RuntimeError(f"Fleetkeeper broke a rule on machines: {problems[0]}")
        return Figures(machines.vm_hours, sum(track.waits) / len(jobs))


def agreement(chosen: list[str]) -> None:
    """The first day after each trace's training part. `chosen` may name traces, settings or `machines`."""
    for name, days in traces.TRAINING_DAYS.items():
        day = traces.file_of(name), days * DAY, DAY
        for title, settings in SETTINGS.items():
            if set(chosen) <= {name, title}:
                _print(f"{name}, {title}", *both_ways(*day, settings | _RARE_HEARTBEATS))
        if set(chosen) <= {name, "machines"}:
            _print(f"{name}, machines", *machines_both_ways(*day))


def _print(title: str, full: Figures, short: Figures) -> None:
    cost, wait = (f"{b:,.1f} against {a:,.1f} ({b / a - 1:+.1%})" for a, b in zip(full, short, strict=True))
    print(f"{title}: cost {cost}, mean wait {wait}", flush=True)
