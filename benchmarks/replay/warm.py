"""The pool that `github connect` writes, untuned, against the wait and the price of GitHub's own runners."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from benchmarks.replay import traces
from benchmarks.replay.traces import DAY, TRAINING_DAYS
from fleetkeeper.config import Config, Pool
from fleetkeeper.config.runner_pools import RunnerSize, runner_pool
from fleetkeeper.replay.github.runners import STANDARD_LINUX
from fleetkeeper.replay.machines import Timings
from fleetkeeper.replay.market import Market
from fleetkeeper.replay.play import Replay
from fleetkeeper.replay.results import DAYS_A_MONTH
from fleetkeeper.replay.sorted_jobs import Arrival
from fleetkeeper.replay.tally import Tally

TIMINGS, MARKET = Timings(boot=110), Market()
LONGEST_WAIT, MOST_OF_WHOLE_BILL, MOST_OF_THIN_VM_BILL = 15, 0.40, 0.50

_MONDAY, _HOUR = 1767571200, 3600
_DEMAND = {"owner": "o", "token": "FLEETKEEPER_SECRET_TOKEN", "webhook_secret": "FLEETKEEPER_SECRET_HOOK"}


class Score(NamedTuple):
    """The bills are shares of what GitHub charges for the same jobs."""

    wait: float
    vm_bill: float
    whole_bill: float
    reruns: int
    quiet_vm_hours: float
    """The VM-hours of the day that begins a week after the last job."""


def connect_pool(spot: str = "prefer", **settings: object) -> Pool:
    section = runner_pool(RunnerSize(2, "x64"), 1000, _DEMAND)
    section["machines"]["spot"] = spot
    return Config.model_validate({"pools": {"ci": section | settings}}).pools["ci"]


def score(jobs: Sequence[Arrival], training_days: float, pool: Pool) -> Score:
    """Score the jobs that come after the training part. The bill runs on until the last of them has ended."""
    trained_at = jobs[0][0] + training_days * DAY
    ends_at = max(at + seconds for at, seconds, _ in jobs) + TIMINGS.boot + TIMINGS.delete
    scored, quiet = Tally(trained_at, ends_at), Tally(ends_at + 7 * DAY, ends_at + 8 * DAY)
    Replay(pool, TIMINGS, [scored, quiet], jobs[0][0], market=MARKET).play(jobs, quiet.until)
    on_github = sum(STANDARD_LINUX.price(seconds) for at, seconds, _ in jobs if at >= trained_at)
    app = MARKET.app_price * (ends_at - trained_at) / (DAYS_A_MONTH * DAY)
    return Score(
        wait=scored.wait_mean,
        vm_bill=scored.cost / on_github,
        whole_bill=(scored.cost + app) / on_github,
        reruns=scored.reruns,
        quiet_vm_hours=quiet.vm_hours,
    )


def one_pipeline_in(count: int, jobs: Sequence[Arrival]) -> list[Arrival]:
    """Keep pipelines at random. A pipeline is the jobs that were submitted at one moment."""
    random = Random(0)
    kept = {at for at in sorted({at for at, _, _ in jobs}) if random.randrange(count) == 0}
    return [job for job in jobs if job[0] in kept]


def daily_bursts(days: int, within: float, job_seconds: float) -> list[Arrival]:
    """Return one burst of 30 jobs a day, at a random moment within this many seconds."""
    random = Random(0)
    moments = [_MONDAY + day * DAY + random.uniform(0, within) for day in range(days)]
    return [(at, job_seconds * random.uniform(0.5, 1.5), None) for at in moments for _ in range(30)]


def _against(value: float, most: float, form: str) -> str:
    return f"{value:{form}} ({'meets' if value <= most else 'MISSES'} {most:g})"


def warm() -> None:
    pool, scores = connect_pool(), []
    real = {name: traces.arrivals(traces.file_of(name)) for name in TRAINING_DAYS}
    for name, jobs in real.items():
        scores.append(result := score(jobs, TRAINING_DAYS[name], pool))
        print(
            f"{name}: mean wait in seconds {_against(result.wait, LONGEST_WAIT, '.1f')}, "
            f"whole bill {_against(result.whole_bill, MOST_OF_WHOLE_BILL, '.3f')}, {result.reruns} re-runs",
            flush=True,
        )
    thin = {
        **{
            f"A tenth of {name}": (one_pipeline_in(10, jobs), TRAINING_DAYS[name])
            for name, jobs in real.items()
        },
        "A daily burst of 10-minute jobs, within half an hour": (daily_bursts(42, _HOUR / 2, 600), 14),
        "A daily burst of 10-minute jobs, at any hour": (daily_bursts(42, DAY, 600), 14),
        "A daily burst of 1-minute jobs, at any hour": (daily_bursts(42, DAY, 60), 14),
    }
    for name, (jobs, training_days) in thin.items():
        scores.append(result := score(jobs, training_days, pool))
        bill = _against(result.vm_bill, MOST_OF_THIN_VM_BILL, ".3f")
        print(f"{name}: VM bill {bill}, mean wait {result.wait:.1f} s", flush=True)
    quiet_vm_hours = sum(each.quiet_vm_hours for each in scores)
    print(f"VM-hours of all these pools, on the eighth day with no job: {_against(quiet_vm_hours, 0, 'g')}")
    for name, jobs in real.items():
        result = score(jobs, TRAINING_DAYS[name], connect_pool(spot="never"))
        print(
            f"{name} with no spot: mean wait {result.wait:.1f} s, whole bill {result.whole_bill:.3f}",
            flush=True,
        )
