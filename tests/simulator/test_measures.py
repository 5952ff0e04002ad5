"""Every measure honours `since`, `at` and `scale_set`, or the scenario is refused."""

import json

import pytest

from fleetkeeper.simulator.scenario.measures import MEASURES
from tests.support.cli import run

SETS = "/subscriptions/s/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/"
CI = {"mode": "manage", "demand": {"type": "push"}, "busy": "check-in", "max_nodes": 1}
BATCH = {"mode": "manage", "demand": {"type": "jobs"}, "max_nodes": 1}
OF_ONE_MOMENT = {
    *("vms", "vms_running", "vms_stale", "capacity", "leftovers", "models", "halted_sets", "quota_unused"),
    *("jobs_waiting", "tasks_left", "batch_time", "batch_floor", "batch_time_over_floor"),
}


@pytest.fixture
def simulate(tmp_path):
    def play(expect, timeline=(), pool=CI, sets=("a",), duration="30m"):
        scenario = {
            "duration": duration,
            "scale_sets": {"a": {"vms": 1, "spot": True, "hourly_price": 6}},
            "config": {
                "pools": {"ci": pool | {"min_nodes": 1, "scale_sets": [SETS + name for name in sets]}}
            },
            "timeline": timeline,
            "expect": [each | {"at_least": 0} for each in expect],
        }
        (tmp_path / "story.json").write_text(json.dumps(scenario))
        return run("simulate", tmp_path / "story.json", "--json")

    return play


def values(result):
    return [finding["value"] for finding in json.loads(result.out)["cases"][0]["expectations"]]


def test_cost_and_vm_hours_count_from_since_to_at(simulate):
    periods = [{}, {"since": "20m"}, {"at": "10m"}, {"since": "10m", "at": "15m"}]
    assert values(simulate([{"measure": "cost"} | each for each in periods])) == [3, 1, 1, 0.5]
    assert values(simulate([{"measure": "vm_hours", "since": "15m"}])) == [0.25]


def test_busy_share_is_that_of_the_period(simulate):
    expect = [{"measure": "busy_share", "since": "2m", "at": "8m"}, {"measure": "busy_share", "since": "15m"}]
    assert values(simulate(expect, [{"submit": {"duration": "10m"}}])) == [1, 0]


def test_what_happens_to_an_earlier_job_counts_in_the_period_in_which_it_happens(simulate):
    timeline = [{"submit": {"duration": "10m"}}, {"at": "6m", "evict": {"scale_set": "a"}}]
    expect = [
        {"measure": "jobs_evicted", "since": "5m"},
        {"measure": "jobs_evicted", "since": "8m"},
        {"measure": "jobs_done", "since": "5m"},
        {"measure": "jobs_submitted", "since": "5m"},
    ]
    assert values(simulate(expect, timeline)) == [1, 0, 1, 0]


def test_nothing_is_counted_in_a_period_after_all_has_happened(simulate):
    timeline = [{"submit": {"count": 2, "duration": "5m"}}, {"at": "3m", "evict": {"scale_set": "a"}}]
    names = [name for name in MEASURES if name not in {*OF_ONE_MOMENT, "fewest_working", "quota_refusal_gap"}]
    expect = [{"measure": name, "since": "1799s", "at": "1799s"} for name in names]
    expect += [{"measure": "tasks_succeeded"}, {"measure": "attempts_lost"}]
    *counted, succeeded, lost = values(simulate(expect, timeline, BATCH))
    assert (succeeded, lost) == (2, 2)
    assert [name for name, value in zip(names, counted, strict=True) if value] == []


@pytest.mark.parametrize("measure", sorted(OF_ONE_MOMENT))
def test_a_measure_of_one_moment_refuses_since(simulate, measure):
    quota = {"quota": "cores"} if measure == "quota_unused" else {}
    result = simulate([{"measure": measure, "since": "5m"} | quota], duration="5m")
    assert result.code == 2
    assert f"does not go with {measure}" in result.err


def test_a_measure_of_a_whole_pool_refuses_one_of_its_several_sets(simulate):
    expect = [{"measure": "jobs_done", "scale_set": "a"}]
    assert simulate(expect, duration="1m").code == 0
    refused = simulate(expect, sets=("a", "b"), duration="1m")
    assert refused.code == 2
    assert "write pool: ci" in refused.err
