import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fleetkeeper.simulator.scenario.files import built_in
from fleetkeeper.simulator.scenario.measures import MEASURES
from tests.support.cli import run

MANUAL = (Path(__file__).parents[2] / "docs/simulator.md").read_text()
SMALL = """
duration: 10m
config:
  pools:
    linux:
      mode: manage
      scale_sets: [/subscriptions/s/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/a]
      demand: {type: push}
      busy: check-in
      max_nodes: 5
timeline:
  - {at: 1m, submit: {count: 3, duration: 1m, longest: 3m}}
expect:
  - {measure: jobs_done, at_least: 3}
"""


def _file(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return str(tmp_path / "mine.yaml")


@pytest.mark.parametrize("name", ["quota", "spot-from-zero", "aks-from-zero", "burst", "bad-image"])
def test_a_built_in_scenario_meets_its_expectations(name):
    result = run("simulate", name)
    assert result.code == 0, result.out


def test_model_limit_holds_at_a_tenth_of_its_size(tmp_path):
    text = built_in("model-limit").decode().replace("250", "25").replace("count: 240", "count: 24")
    text = text.replace("duration: 6d", "duration: 4d").replace("at_least: 24", "at_least: 16")
    result = run(
        "simulate",
        _file(tmp_path, text.replace("at_least: 800", "at_least: 500")),
        "--case",
        "manage",
        "--seed",
        "7919",
    )
    assert result.code == 0, result.out


def test_one_seed_gives_the_same_bytes_in_any_process(tmp_path):
    def output(seed, hash_seed):
        program = "from fleetkeeper.cli.main import main; main()"
        command = [
            sys.executable,
            "-c",
            program,
            "simulate",
            _file(tmp_path, SMALL),
            "--json",
            "--seed",
            seed,
        ]
        return subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed})

    first = output("1", "1")
    assert first == output("1", "2")
    assert (
        run("simulate", _file(tmp_path, SMALL), "--json", "--seed", 2).json()["cases"]
        != json.loads(first)["cases"]
    )


def test_a_failed_expectation_exits_1_and_is_named(tmp_path):
    result = run("simulate", _file(tmp_path, SMALL.replace("at_least: 3", "at_least: 4")))
    assert result.code == 1 and "FAILED  jobs_done is at least 4: 3" in result.out


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("jobs_done", "jobs_don", "jobs_done"),
        ("at: 1m", "at: 11m", "before the end"),
        ("submit: {count: 3, duration: 1m, longest: 3m}", "evict: {scale_set: b}", "no scale set b"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(tmp_path, old, new, told):
    result = run("simulate", _file(tmp_path, SMALL.replace(old, new)))
    assert result.code == 2 and told in result.err and "line" in result.err.lower()


def test_the_manual_names_every_measure_and_its_example_runs(tmp_path):
    assert [name for name in MEASURES if f"`{name}`" not in MANUAL] == []
    assert run("simulate", _file(tmp_path, re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])).code == 0
