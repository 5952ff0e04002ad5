"""GitHub's saved JSON as a trace, and the words that a replay opens with."""

import json

import pytest
import yaml

from benchmarks.replay import traces
from fleetkeeper.config.runner_pools import SIZES, runner_pool
from tests.support.cli import run
from tests.support.github_history import NOW, api_job

DAY = 86400
JOBS = [api_job(NOW, 61), api_job(NOW + DAY, 600), api_job(NOW + 3 * DAY - 70, 60)]
"""They take 2, 10 and 1 started minutes, over exactly three days."""


def reply(*jobs, **options):
    return json.dumps({"total_count": len(jobs), "jobs": jobs}, **options)


@pytest.fixture
def replay(tmp_path):
    def play(text, *options, **configs):
        (tmp_path / "jobs.json").write_text(text, encoding="utf-8", newline="")
        for name, pool in configs.items():
            (tmp_path / name).write_text(json.dumps({"pools": {"ci": traces.pool_section(**pool)}}))
            options += "--config", name
        return run("replay", "jobs.json", *options)

    return play


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        reply(*JOBS),
        "\ufeff\r\n" + reply(*JOBS, indent=2).replace("\n", "\r\n"),
        reply(JOBS[0]) + reply(*JOBS[1:]),
        f"[{reply(JOBS[0])},{reply(*JOBS[1:])}]",
        json.dumps(JOBS),
        "\n".join(map(json.dumps, JOBS)),
        reply(*JOBS) + reply(*JOBS),
    ],
    ids=["reply", "pretty", "--paginate", "--slurp", "list", "lines", "saved twice"],
)
def test_every_way_of_saving_githubs_jobs_gives_the_same_bill(replay, text):
    result = replay(text, "--json").json()
    assert (result["jobs"], result["github"]["cost"], result["github"]["wait_mean_s"]) == (3, 0.078, 10)


def test_only_jobs_that_ran_on_a_paid_linux_runner_are_counted(replay):
    others = [
        api_job(NOW, 0, conclusion="skipped", runner_name=None, steps=[]),
        api_job(NOW, 900, waited=0, conclusion="cancelled", runner_name="", steps=[]),
        api_job(NOW, status="in_progress", conclusion=None, completed_at=None),
        api_job(NOW + 900, waited=-890, run_attempt=2),
        api_job(NOW, labels=["windows-latest"]),
        api_job(NOW, labels=["self-hosted", "linux", "8-core"]),
    ]
    result = replay(reply(*JOBS, *others), "--json").json()
    assert (result["jobs"], result["github"]["cost"]) == (3, 0.078)
    assert sorted(int(note[0]) for note in result["notes"] if "left out" in note) == [1, 1, 1, 1, 2]


def test_each_size_of_runner_has_its_price_and_its_pool(replay):
    labels = ["ubuntu-24.04", "ubuntu-24.04-arm", "ubuntu-latest-8-cores", "ubuntu-slim"]
    result = replay(reply(*(api_job(NOW, 600, labels=[label]) for label in labels)), "--json").json()
    assert {name: pool["cost"] for name, pool in result["github"]["pools"].items()} == {
        "fleetkeeper-2cpu": 0.08,
        "fleetkeeper-2cpu-arm64": 0.05,
        "fleetkeeper-8cpu": 0.22,
    }


def test_the_prices_of_machines_can_be_given(replay):
    prices = "--core-price", 0.1, "--spot-price", "50%", "--disk-and-address", 0.02, "--app-price", 10
    result = replay(reply(*JOBS), *prices, "--json").json()
    assert result["cost"] == pytest.approx(result["vm_hours"] * (2 * 0.1 / 2 + 0.02), abs=0.0002)
    assert result["app_cost"] == 1
    assert any("costs 0.1 USD an hour" in line and "Spot costs 50%" in line for line in result["assumptions"])
    assert replay(reply(*JOBS), "--core-price", "nan").code == 2


def test_the_pools_that_are_assumed_are_those_that_connect_writes(replay):
    pool = yaml.safe_load(replay(reply(*JOBS), "--json").json()["settings"])["pools"][SIZES[0].label]
    assert pool == runner_pool(SIZES[0], pool["max_nodes"], pool["demand"])


def test_a_reply_without_its_later_pages_says_how_many_jobs_are_missing(replay):
    assert "127 jobs are missing" in replay(json.dumps({"total_count": 130, "jobs": JOBS})).out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"total_count": 1, "workflow_runs": [{"id": 1}]}', "lists workflow runs, not their jobs"),
        ('{"jobs": [{"databaseId": 1, "startedAt": "2026-01-05T09:30:00Z"}]}', "`gh run` leaves out"),
        ('{"jobs": [{"job_id": 501, "time": {}}]}', "For Slurm, export with"),
        ('{"message": "Not Found"}', "not one of GitHub's jobs"),
        (reply(*JOBS) + "\n" + reply(*JOBS)[:200], "line 2: this is not whole JSON"),
        (reply(JOBS[0] | {"created_at": "yesterday"}), "created_at"),
        (reply(), "no jobs that ran"),
        (reply(api_job(NOW, labels=["macos-15"])), "No Linux job"),
        ("[" * 100_000, "nested too deeply"),
        ("submitted_at,duration_s\n2026-01-05T09:30:00Z,5\n", "Give --config"),
    ],
    ids=range(10),
)
def test_other_json_is_refused_with_the_way_out(replay, text, cause):
    result = replay(text)
    assert result.code == 2
    assert cause in result.err


def test_the_output_opens_with_the_saving_and_ends_with_settings_that_give_it(replay, tmp_path):
    text = reply(*(api_job(NOW + day * DAY, 3600) for day in range(2)), api_job(NOW + 3 * DAY - 3610, 3600))
    options = "--app-price", 5, "--evictions", "0%"
    cost = replay(text, *options, "--json").json()["cost"]
    out, whole = replay(text, *options).out, cost + 0.5
    assert out.splitlines()[0] == (
        f"From 1 Feb to 4 Feb 2026, 3 jobs cost $1.08 on GitHub's runners ($10.80 a month); "
        f"with Fleetkeeper they would cost ${whole:.2f} (${10 * whole:.2f} a month), app included, "
        f"which saves ${10.8 - 10 * whole:.2f} a month ({1 - whole / 1.08:.0%}), "
        "and the mean wait would rise from 10 s to 120 s."
    )
    assert 3 * 0.03075 < cost < 3 * 0.03075 * (1 + 0.8 * 4)
    assert out.index("Assumptions") < out.index("$0.006") < out.index("Settings to paste")

    (tmp_path / "pasted.yaml").write_text(out[out.index("\n# ") :])
    pasted = replay(text, "--config", "pasted.yaml", *options, "--json").json()
    assert (pasted["cost"], pasted["github"]["cost"]) == (cost, 1.08)


def test_a_search_states_its_goal_and_its_settings_go_into_the_new_pools(replay):
    steady = [api_job(NOW + number * 1200, 600) for number in range(24)]
    result = replay(reply(*steady), "--wait", "100s", "--json").json()
    assert result["search"]["goal"] == "The least cost at which each pool's mean wait is within 1m40s."
    pool = yaml.safe_load(result["settings"])["pools"]["fleetkeeper-2cpu"]
    assert pool.items() >= result["search"]["settings"]["fleetkeeper-2cpu"].items()
    assert pool["park_for"] == "never" and pool["warm_budget"] and pool["demand"]["type"] == "github"


TABLE = "submitted_at,duration_s\n2026-01-05T09:00:00Z,3600\n2026-01-08T08:00:00Z,3600\n"


def test_other_traces_are_set_against_todays_settings_in_their_currency(replay):
    today, lean = {"idle_timeout": "2h"}, {"idle_timeout": "1m"}
    result = replay(TABLE, "--json", "--currency", "eur", today=today, lean=lean).json()
    before, after = result["cost"], result["others"][0]["cost"]
    assert result["summary"] == (
        f"From 5 Jan to 8 Jan 2026, 2 jobs cost {before:.2f} EUR with today's settings "
        f"({10 * before:.2f} EUR a month); with lean they would cost {after:.2f} EUR "
        f"({10 * after:.2f} EUR a month), which saves {10 * (before - after):.2f} EUR a month "
        f"({1 - after / before:.0%}), and the mean wait would stay at 120 s."
    )


def test_a_dearer_alternative_is_not_called_a_saving(replay):
    summary = replay(TABLE, "--json", "--fixed", 1, today={}).json()["summary"]
    assert "with a fleet fixed at 1 they" in summary and "which adds" in summary and "saves" not in summary


def test_no_money_is_made_up_without_a_price_and_no_month_from_an_hour(replay):
    unpriced = {"scale_sets": [traces.SET["id"]]}
    summary = replay(TABLE[: TABLE.rindex("2026")], "--json", today=unpriced).json()["summary"]
    assert summary.startswith("On 5 Jan 2026, 1 job cost 1.2")
    assert "VM-hours with today's settings (too short a time to tell a month's cost)" in summary
