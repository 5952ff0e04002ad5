"""What a `warm_budget` buys and what it costs, on the pool that `github connect` writes."""

import random

import pytest

from benchmarks.replay.warm import TIMINGS, connect_pool, daily_bursts, score
from fleetkeeper.replay.market import Market
from fleetkeeper.replay.play import Replay
from fleetkeeper.replay.tally import Tally

MONDAY, HOUR, DAY = 1767571200, 3600, 86400
REGULAR, SPOT = 0.108, 0.03075
"""An hour of a VM with its address."""


def _pipelines(days, every, seconds=600):
    rng, at = random.Random(0), MONDAY
    while (at := at + rng.expovariate(1 / every)) < MONDAY + days * DAY:
        yield from [(at, seconds, None)] * rng.randint(1, 4)


def _played(jobs, pool, evictions=0):
    tally = Tally()
    Replay(pool, TIMINGS, [tally], jobs[0][0], market=Market(evictions=evictions)).play(jobs)
    return tally


def test_a_busy_pool_waits_little_leaves_budget_unspent_and_is_empty_a_week_later():
    result = score(list(_pipelines(2, every=240)), 1, connect_pool())
    assert result.wait < 10 and result.vm_bill < 0.3 and result.quiet_vm_hours == 0


def test_a_pool_is_empty_a_week_later_however_much_it_has_saved():
    jobs = [(at, 20 * HOUR, None) for at, _, _ in _pipelines(2, every=3 * HOUR)]
    assert score(jobs, 1, connect_pool(warm_budget="1000%")).quiet_vm_hours == 0


@pytest.mark.parametrize(("spot", "cost_beside_regular"), [("prefer", 0.25), ("never", 1)])
def test_a_thin_pool_spends_most_of_its_budget_and_no_more(spot, cost_beside_regular):
    jobs = list(_pipelines(4, every=1800))
    worked = len(jobs) * 600 / HOUR
    tally = _played(jobs, connect_pool(spot, warm_budget="80%"))
    assert 0.5 < (tally.vm_hours - worked) * cost_beside_regular / worked <= 0.8
    assert tally.wait_mean < TIMINGS.boot


def test_spares_are_held_for_the_hour_of_a_daily_burst():
    result = score(daily_bursts(12, 600, 900), 9, connect_pool())
    assert result.wait < 40 and result.vm_bill < 0.4


def test_an_evicted_job_pays_for_its_lost_time_and_for_a_whole_run_on_a_regular_vm():
    tally = _played([(MONDAY, 100 * HOUR, None)], connect_pool(warm_budget="off"), evictions=1)
    on_regular = 100 + (TIMINGS.boot + 30 + TIMINGS.delete) / HOUR
    assert (tally.reruns, tally.boots) == (1, 2) and tally.waited == pytest.approx(2 * 111, abs=2)
    assert tally.cost == pytest.approx(on_regular * REGULAR + (tally.vm_hours - on_regular) * SPOT)


@pytest.mark.parametrize(("warm_budget", "least", "most"), [("off", 110, 400), ("1%", 1, 60)])
def test_spot_spares_pause_for_a_rerun_and_only_briefly_in_a_warm_pool(warm_budget, least, most):
    pool, tally = connect_pool(warm_budget=warm_budget, spare_nodes=20), Tally(since=MONDAY + 600)
    long_jobs = [(MONDAY, 10 * HOUR, None)] * 10
    short_jobs = [(MONDAY + at, 1, None) for at in range(600, HOUR, 30)]
    Replay(pool, TIMINGS, [tally], MONDAY, market=Market(evictions=1)).play([*long_jobs, *short_jobs])
    assert tally.wait_at(0.5) == 0 and least < tally.wait_at(1) < most


def test_idle_nodes_beyond_the_spares_go_soon_unless_the_pool_says_otherwise():
    pools = connect_pool(), connect_pool(idle_timeout="10m"), connect_pool(warm_budget="off")
    assert [pool.idle_timeout for pool in pools] == [60, 600, 600]
