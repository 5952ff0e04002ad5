"""What the VMs cost for a week of CI, with spot now and then sold out.

Any controller can trade cost for waits through its idle timeout. So each tuned baseline runs with many, and
Fleetkeeper is held against the one that its own mean wait just equals or beats.
"""

import asyncio
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from random import Random

from benchmarks.race.models.autoscaler import Autoscaler
from benchmarks.race.models.karpenter import Karpenter
from benchmarks.race.results import Result, at_most, p95
from benchmarks.race.rows.waits import SOLD_OUT, TUNED_AUTOSCALER
from benchmarks.race.running import POOL, Model, run_fleetkeeper, run_model
from benchmarks.race.track import DAY, HOUR, MINUTE, Course, SetPlan, Track
from benchmarks.replay.traces import SET
from fleetkeeper.config import Pool
from fleetkeeper.core.forecast import DemandHistory
from fleetkeeper.replay.machines import Timings
from fleetkeeper.replay.market import Market
from fleetkeeper.replay.play import Replay
from fleetkeeper.simulator.clock import EPOCH, now
from fleetkeeper.simulator.hosting import WARM

_LENGTH = 7 * DAY
_IDLE_MINUTES = (7, 9, 11, 13, 16)
_BUSY_RATE, _CALM_RATE = 12 / HOUR, 1 / HOUR
_OFFICE_NODES = 16
"""The minimum in office hours."""
_CRON_IDLE_MINUTES = {_OFFICE_NODES: (1, 3, 4, 5, 7), 20: (2, 4, 7), 24: (2, 7), 28: (2, 7), 32: (2, 7)}
"""By the minimum that cluster-autoscaler's cron job sets."""
_OFFICE = {"days": ["mon", "tue", "wed", "thu", "fri"], "start": "09:00", "end": "19:00"}
_TUNED = {"lost_after": "20m", "retry_interval": "1m"}
_SCHEDULED = {
    **_TUNED,
    "idle_timeout": "2m",
    "min_nodes_on": "spot",
    "schedules": [{**_OFFICE, "min_nodes": _OFFICE_NODES}],
}
_FORECASTING = {**_SCHEDULED, "forecast": "85%", "schedules": [{**_OFFICE, "min_nodes": 12}]}
"""It starts the week with no history. It does not park, since a disk is costly beside a spot VM."""
_LEARNING = {**_TUNED, "min_nodes_on": "spot", "warm_budget": "30%"}
"""It is given no schedule, and has learnt from the two weeks before."""
_LEARNER = "Fleetkeeper, with a warm budget"
_OURS: dict[str, Mapping[str, object]] = {
    "Fleetkeeper, tuned": _TUNED,
    "Fleetkeeper, scheduled": _SCHEDULED,
    "Fleetkeeper, with a forecast": _FORECASTING,
}
_AUTOSCALER = replace(
    TUNED_AUTOSCALER,
    scan_interval=1,
    first_backoff=MINUTE,
    longest_backoff=MINUTE,
    regular_unneeded_time=0,
    delay_after_add=0,
)


def _in_office_hours(seconds: float) -> bool:
    """Virtual time starts on a Monday at 09:00."""
    return seconds < 5 * DAY and seconds % DAY < 10 * HOUR


def _office_is_open() -> bool:
    return _in_office_hours(now() - EPOCH)


def _jobs(rng: Random) -> Iterator[tuple[float, float]]:
    """Yield a week's jobs as time and length. Pipelines have 1 to 12 jobs, with a median of 8 minutes."""
    at = 0.0
    while (at := at + rng.expovariate(_BUSY_RATE)) < _LENGTH:
        if _in_office_hours(at) or rng.random() < _CALM_RATE / _BUSY_RATE:
            for _ in range(rng.randint(1, 12)):
                yield at, rng.lognormvariate(math.log(8 * MINUTE), 0.6)


async def _pipelines(track: Track) -> None:
    for at, jobs in groupby(_jobs(track.random("pipelines")), key=itemgetter(0)):
        await track.until(at)
        for _, seconds in jobs:
            track.cis["ci"].submit(1, seconds)


def _two_weeks_of_history() -> DemandHistory:
    """Learn from two other weeks in a replay, which runs the app's own learning far faster than the app."""
    weeks = [(EPOCH - ago * _LENGTH, Random(f"{ago} weeks ago")) for ago in (2, 1)]
    jobs = [(began + at, seconds, None) for began, rng in weeks for at, seconds in _jobs(rng)]
    pool = Pool.model_validate({**POOL, "scale_sets": [SET], **_LEARNING})
    replay = Replay(pool, Timings(), [], jobs[0][0], market=Market(spot_sets=["ci"], evictions=0))
    # A replay runs on until its VMs have gone, and must end before the race begins.
    replay.play((job for job in jobs if job[0] < EPOCH - 2 * HOUR), until=EPOCH - HOUR / 2)
    return replay.history


async def _stock_outs(track: Track) -> None:
    """About three a day, with a median of 30 minutes. Each begins by evicting a third of the spot VMs."""
    rng, victims, at = track.random("stock-outs"), track.random("victims"), 0.0
    while (at := at + rng.expovariate(3 / DAY)) < _LENGTH:
        await track.until(at)
        track.cloud.stock_out(spot=True, code=SOLD_OUT)
        running = track.sets["ci"][0].running
        for vm in victims.sample(running, round(len(running) / 3)):
            track.cloud.evict(vm)
        at = min(_LENGTH, at + rng.lognormvariate(math.log(30 * MINUTE), 0.8))
        await track.until(at)
        track.cloud.restock()


async def _week(track: Track) -> None:
    await asyncio.gather(_pipelines(track), _stock_outs(track), track.until(_LENGTH))


COURSE = Course({"ci": [SetPlan("spot", True), SetPlan("regular")]}, _week)


def _tunings() -> dict[str, Model]:
    """Both let an idle regular VM go at once, which saves more than any other option."""
    karpenter = Karpenter(
        batch_idle=0.1, batch_max=1, regular_consolidate_after=0, budget=1, node_repair=True
    )
    models: dict[str, Model] = {}
    for minutes in _IDLE_MINUTES:
        models[f"cluster-autoscaler, tuned, idle {minutes}m"] = replace(
            _AUTOSCALER, unneeded_time=minutes * MINUTE
        )
    for minutes in _IDLE_MINUTES[::2]:
        models[f"Karpenter, tuned, idle {minutes}m"] = replace(karpenter, consolidate_after=minutes * MINUTE)
    models["Karpenter, tuned, keeps spot in office hours"] = replace(karpenter, spot_frozen=_office_is_open)
    return models


def _figures(track: Track) -> list[float]:
    waits, hours = track.waits, track.vm_hours
    cost = sum(scale_set.hourly_price * hours[scale_set] for scale_set in hours)
    rest = (sum(waits) / len(waits), p95(waits), sum(hours.values()), hours[track.sets["ci"][1]])
    return [round(cost, 2), *(round(figure, 1) for figure in rest)]


def rival(tuned: dict[str, list[float]], mean_wait: float) -> str:
    """Of the settings that no other beats on both counts, the quickest that waits at least this long."""
    by_wait = sorted(tuned, key=lambda name: tuned[name][1])
    front = [name for i, name in enumerate(by_wait) if all(tuned[name][0] < tuned[o][0] for o in by_wait[:i])]
    return next((name for name in front if tuned[name][1] >= mean_wait), front[-1])


def _with_cron() -> dict[str, Model]:
    """cluster-autoscaler has no schedules, but a job beside it can move a set's minimum."""
    return {
        f"cluster-autoscaler, tuned, cron job for {nodes}, idle {minutes}m": replace(
            _AUTOSCALER, minimum=partial(_office_minimum, nodes), unneeded_time=minutes * MINUTE
        )
        for nodes, timeouts in _CRON_IDLE_MINUTES.items()
        for minutes in timeouts
    }


def _office_minimum(nodes: int) -> int:
    return nodes if _office_is_open() else 0


def _ours(settings: Mapping[str, object], history: DemandHistory | None = None) -> list[float]:
    regular = {"idle_timeout": "10s"}
    return _figures(run_fleetkeeper(COURSE, WARM, settings=settings, regular=regular, history=history))


def week() -> Result:
    ours = {name: _ours(settings) for name, settings in _OURS.items()}
    learner = _ours(_LEARNING, _two_weeks_of_history())
    defaults: dict[str, Model] = {"cluster-autoscaler": Autoscaler(), "Karpenter": Karpenter()}
    plain, tuned, cron = (
        {name: _figures(run_model(COURSE, model)) for name, model in models.items()}
        for models in (defaults, _tunings(), _with_cron())
    )
    cost, wait, *_ = ours["Fleetkeeper, with a forecast"]
    best = rival(cron, wait)
    targets = [at_most(f"Fleetkeeper, with a forecast: cost {{}} that of {best}", cost, cron[best][0], 1)]
    best = rival(cron, learner[1])
    targets.append(at_most(f"{_LEARNER}: cost {{}} that of {best}", learner[0], cron[best][0], 0.95))
    for name, field in (*((name, tuned) for name in ours), ("Fleetkeeper, with a forecast", cron)):
        cost, wait, *_ = ours[name]
        best = rival(field, wait)
        targets += [
            at_most(f"{name}: cost {{}} that of {best}", cost, field[best][0], 0.9),
            at_most(f"{name}: mean wait {{}} that baseline's", wait, field[best][1], 1),
        ]
    columns = ["VM cost", "mean wait, s", "p95 wait, s", "VM-hours", "of them regular"]
    return Result(
        "A week of CI with stock-outs", columns, ours | {_LEARNER: learner} | plain | tuned | cron, targets
    )
