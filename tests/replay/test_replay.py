"""`fleetkeeper replay`, from the command line."""

import json
import random
import xml.etree.ElementTree as ET

import pytest
import yaml

from benchmarks.replay import traces
from benchmarks.replay.agreement import SETTINGS, both_ways
from fleetkeeper.common.durations import format_time
from fleetkeeper.config import Config
from fleetkeeper.replay.machines import Timings
from fleetkeeper.replay.market import Market
from fleetkeeper.replay.play import Replay
from fleetkeeper.replay.tally import Tally
from tests.support.cli import run

MONDAY, HOUR = 1767571200, 3600


def _random_jobs(hours, seed=0):
    rng, at = random.Random(seed), MONDAY
    while (at := at + 1 + int(rng.expovariate(1 / 300))) < MONDAY + hours * HOUR:
        yield from ((at - MONDAY, rng.randint(60, 900)) for _ in range(rng.randint(1, 3)))


def _write_trace(file, jobs):
    rows = (",".join(map(str, (format_time(MONDAY + at), *rest))) for at, *rest in jobs)
    file.write_text("\n".join(["submitted_at,duration_s,label,cpus", *rows]))
    return file


def _pool(name, **settings):
    return traces.pool_section(**{"scale_sets": [traces.SET | {"id": traces.SET["id"] + name}]} | settings)


@pytest.fixture
def replay(tmp_path):
    def play(jobs, *options, pools=None, **settings):
        (tmp_path / "fleet.yaml").write_text(json.dumps({"pools": pools or {"ci": _pool("", **settings)}}))
        return run(
            "replay", _write_trace(tmp_path / "jobs.csv", jobs), "--config", tmp_path / "fleet.yaml", *options
        )

    return play


def test_one_job_pays_for_a_boot_its_run_the_timeout_and_the_delete(replay):
    result = replay([(0, 600)], "--json").json()
    assert result["jobs"] == 1 and 120 < result["wait_mean_s"] < 123
    assert result["wait_p95_s"] == pytest.approx(result["wait_mean_s"], abs=0.1)
    assert result["cost"] * HOUR == pytest.approx(120 + 600 + 600 + 60, abs=25)


def test_a_parked_node_starts_sooner_and_costs_its_disk(replay):
    result = replay(
        [(0, 60), (HOUR, 60)], "--json", "--warm-up", "30m", idle_timeout="1m", park_for="2h"
    ).json()
    assert (result["jobs"], result["boots"], result["starts"]) == (1, 0, 1) and 60 < result[
        "wait_mean_s"
    ] < 63
    assert result["cost"] == pytest.approx(result["vm_hours"] + 0.075 * result["parked_hours"], abs=0.002)
    assert result["parked_hours"] == pytest.approx(2.5, abs=0.1)


def test_the_order_of_rows_changes_nothing(replay):
    jobs = list(_random_jobs(2))
    assert replay(jobs, "--json").json() == replay(jobs[::-1], "--json").json()


def test_jobs_with_cpus_share_a_vm_and_one_too_large_is_refused(replay):
    assert replay([(0, 600, "", 1)] * 5 + [(0, 600)], "--json").json()["boots"] == 3
    refused = replay([(0, 600, "", 1), (0, 600, "", 16)])
    assert refused.code == 2 and "Line 3" in refused.err and "16 CPUs" in refused.err


def test_ceilings_and_max_jobs_make_jobs_wait_their_turn(replay):
    assert replay([(0, 600)] * 2, "--json", max_nodes=1).json()["wait_p95_s"] == pytest.approx(721, abs=2)
    assert replay([(0, 600)] * 2, "--json", max_nodes=1, max_jobs=1).json()["wait_p95_s"] == pytest.approx(
        842, abs=4
    )
    assert "2 jobs would never start" in replay([(0, 600)] * 2, max_nodes=0, forecast="80%").err


def test_a_second_set_takes_what_the_first_may_not(replay):
    sets = [traces.SET | {"max_nodes": 1}, {"id": traces.SET["id"] + "2", "hourly_price": 3}]
    result = replay([(0, HOUR)] * 2, "--json", scale_sets=sets, idle_timeout="1m").json()
    assert result["boots"] == 2 and result["cost"] == pytest.approx(2 * result["vm_hours"], rel=0.02)


def test_machines_are_priced_by_their_size_and_go_after_their_last_job(replay):
    pool = {"scale_sets": [], "machines": {"cpus": 3, "spot": "never"}, "max_jobs": 1}
    result = replay([(0, 600), (700, 600)], "--json", **pool).json()
    assert result["boots"] == 2 and result["vm_hours"] * HOUR == pytest.approx(2 * (120 + 600 + 60), abs=8)
    assert result["cost"] == pytest.approx(result["vm_hours"] * (4 * 0.0515 + 0.005), abs=0.0002)
    assert "Give --core-price in EUR" in replay([(0, 600)], "--currency", "EUR", **pool).err


def test_an_evicted_job_joins_the_queue_again_but_only_once(replay):
    result = replay([(0, 100 * HOUR)], "--json", "--spot", "ci", "--evictions", "100%").json()
    assert (result["jobs"], result["reruns"], result["boots"]) == (1, 1, 2)
    assert result["wait_mean_s"] == pytest.approx(2 * 121, abs=2) and 100 < result["vm_hours"] < 110


def test_labels_map_jobs_to_pools(replay):
    github = {
        "type": "github",
        "owner": "o",
        "token": "FLEETKEEPER_SECRET_T",
        "labels": ["linux", "gpu"],
    }
    pools = {"small": _pool("a"), "big": _pool("b", demand=github, busy=None)}
    jobs = [(0, 60, "Small"), (0, 60, "gpu linux"), (0, 60, "mac-14"), (9, 60, "mac-15")]
    refused = replay(jobs, pools=pools)
    assert refused.code == 2 and "Line 4" in refused.err and "'mac-14'" in refused.err
    result = replay(jobs, "--json", "--map", "mac-14=-", "--map", "mac*=big", pools=pools).json()
    assert {name: each["jobs"] for name, each in result["pools"].items()} == {"small": 1, "big": 2}
    assert result["notes"] == ["1 job was left out by --map."]


def test_configurations_and_fixed_fleets_are_compared(replay, tmp_path):
    (tmp_path / "<b>.yaml").write_text(json.dumps({"pools": {"ci": _pool("", min_nodes=1)}}))
    options = "--config", tmp_path / "<b>.yaml", "--fixed", 3, "--report", tmp_path / "out.html", "--json"
    result = replay([(0, 60), (10 * HOUR - 60, 60)], *options).json()
    warm, fixed = result["others"]
    assert (warm["wait_mean_s"], fixed["wait_mean_s"], fixed["cost"]) == (0, 0, 30) and result["cost"] < 1
    page = (tmp_path / "out.html").read_text()
    assert "<svg" in page and "&lt;b&gt;.yaml" in page and "<b>" not in page


def test_the_lines_that_a_search_prints_give_the_figures_that_it_reports(replay, tmp_path):
    jobs = list(_random_jobs(4))
    text = replay(jobs, "--wait", "30s", "--report", tmp_path / "chart.svg").out
    found = replay(jobs, "--json", **_pasted(text)).json()
    assert found["wait_mean_s"] <= 30 and f"would cost ${found['cost']:,.2f}" in text.splitlines()[0]
    assert ET.parse(tmp_path / "chart.svg").getroot().tag.endswith("svg")


def test_a_budget_is_shared_between_pools_and_one_out_of_reach_fails(replay):
    pools = {"a": _pool("a"), "b": _pool("b")}
    jobs = [(at, seconds, "ab"[at % 2]) for at, seconds in _random_jobs(2)]
    result = replay(jobs, "--json", "--budget", 20, "--no-parking", pools=pools).json()
    found = result["others"][-1]
    assert found["cost"] <= 20 and found["wait_mean_s"] < result["wait_mean_s"] and not found["parked_hours"]
    missed = replay(jobs[:3], "--budget", 0, pools=pools)
    assert missed.code == 1 and "No settings met the goal" in missed.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--warm-up", "2h"), "leaves no job"),
        (("--warm-up", "7"), "--warm-up: '7' is not a duration"),
        (("--wait", "5s", "--budget", "3"), "one goal"),
        (("--map", "x=nowhere"), "one of these pools: ci"),
        (("--spot", "cheap"), "no scale set has that name. Known: ci"),
        (("--evictions", "5"), "--evictions: give a share"),
        (("--spot-price", "101%"), "--spot-price: give a share"),
        (("--app-price", "-1"), "--app-price: give a number"),
        (("--core-price", "0.1"), "only pools with machines"),
        (("--time-zone", "Mars"), "not an IANA time zone"),
    ],
)
def test_wrong_options_are_refused(replay, options, cause):
    result = replay([(0, 60), (HOUR, 60)], *options)
    assert result.code == 2 and cause in result.err and not result.out


COUNTABLE = [
    {},
    {"park_for": "10m", "forecast": "90%"},
    {"park_for": "2h"},
    {"forecast": "90%"},
    {"park_for": "10m", "warm_budget": "200%"},
    {"park_for": "2h", "forecast": "90%", "max_jobs": 1},
    {"max_jobs": 1, "warm_budget": "80%"},
    {"park_for": "10m", "forecast": "90%", "max_jobs": 2},
    {"scale_sets": [], "machines": {}, "max_jobs": 1, "warm_budget": "80%"},
]


@pytest.mark.parametrize("seed", range(len(COUNTABLE)))
def test_the_shortcut_decides_as_the_planner_does(seed, monkeypatch):
    rng = random.Random(seed)
    section = traces.pool_section(
        idle_timeout=rng.choice(["30s", "5m"]),
        min_nodes=rng.choice([0, 2]),
        spare_nodes=rng.choice([0, 1]),
        max_nodes=rng.choice([5, 50]),
        **COUNTABLE[seed],
    )
    pool = Config.model_validate({"pools": {"ci": section}}).pools["ci"]
    market = Market(spot_sets=["ci"] * (seed % 2), evictions=0.3)
    jobs = [(MONDAY + at, seconds, None) for at, seconds in _random_jobs(5, seed)]
    counted, planned = Tally(), Tally()
    Replay(pool, Timings(), [counted], MONDAY, market=market).play(jobs)
    monkeypatch.setattr("fleetkeeper.replay.play.can_count", lambda pool: False)
    monkeypatch.setattr(Replay, "_is_settled", lambda *_: False)
    Replay(pool, Timings(), [planned], MONDAY, market=market).play(jobs)
    assert counted.waits == planned.waits and counted.cost == pytest.approx(planned.cost)


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_a_scenario_that_takes_the_same_file_agrees_with_the_replay(settings, tmp_path):
    """Over enough jobs that one which waits a boot longer, by the chance of a poll, is not itself 3%."""
    file = _write_trace(tmp_path / "jobs.csv", _random_jobs(12))
    full, short = both_ways(file, 0, 12 * HOUR, settings | {"lost_after": "10m"})
    assert tuple(short) == pytest.approx(tuple(full), rel=0.03)


def test_a_scenario_names_the_line_of_a_bad_trace(tmp_path):
    file = _write_trace(tmp_path / "jobs.csv", [(0, 60), (5, "soon")])
    scenario = {
        "duration": "1h",
        "config": {"pools": {"ci": _pool("")}},
        "timeline": [{"replay": {"file": str(file)}}],
    }
    (tmp_path / "story.yaml").write_text(json.dumps(scenario))
    result = run("simulate", tmp_path / "story.yaml")
    assert result.code == 2 and "line 3: duration_s 'soon' is not a number" in result.err


def _pasted(text):
    return yaml.safe_load(text[text.index("\npools:") :])["pools"]["ci"]


@pytest.mark.parametrize("goal", [("--search",), ("--wait", "80s"), ("--budget", 9), ()], ids=str)
def test_a_search_without_parking_never_recommends_the_parking_that_the_pool_has(replay, goal):
    jobs = [(hour * HOUR, 60) for hour in range(6)]
    result = json.loads(replay(jobs, "--json", "--no-parking", *goal, idle_timeout="1m", park_for="2h").out)
    assert result["search"]["settings"]["ci"]["park_for"] == "never"
    assert {trial["settings"]["park_for"] for trial in result["search"]["tried"]["ci"]} == {"never"}
    assert result["others"][-1]["parked_hours"] == 0


def test_a_search_recommends_only_what_the_pool_can_be_given(replay):
    jobs = [(hour * HOUR, 60) for hour in range(6)]
    queue = {"type": "queue", "name": "builds"}
    settings = _pasted(replay(jobs, "--wait", "110s", demand=queue, busy="always").out)
    assert settings["busy"] == "check-in" and settings["park_for"] != "never"
    assert replay(jobs, demand=queue, **settings).code == 0

    fixed = replay(jobs, "--search", "--json", demand={"type": "target", "nodes": 1}).json()
    assert fixed["search"]["settings"] == {}
