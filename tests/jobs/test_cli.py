"""`fleetkeeper jobs`, against the real routes and a real agent."""

import asyncio
import csv
import io
import json

import pytest

from fleetkeeper.cli.jobs_watch import Pace
from fleetkeeper.simulator.batch.processes import real_agents
from tests.support import cli
from tests.support.batch import POOL, served_pool
from tests.support.waiting import eventually


@pytest.fixture
async def jobs(monkeypatch):
    async with (
        served_pool() as (api, workers, token, stage),
        real_agents(stage.cloud, [workers], api.url, POOL, token),
    ):
        monkeypatch.setenv("FLEETKEEPER_URL", api.url)
        monkeypatch.setenv("FLEETKEEPER_KEY", api.key)
        yield lambda *arguments: asyncio.to_thread(cli.run, "jobs", *arguments)


async def test_a_sweep_from_submission_to_export_and_retry(jobs, tmp_path):
    (tmp_path / "sweep.csv").write_text("Word;Code\r\n=1+1;0\r\n$(echo x) [red];3\r\n", encoding="utf-8-sig")
    script = f'echo "$1"; [ -e {tmp_path}/fixed ] || exit "$FLEETKEEPER_PARAM_CODE"'
    options = (
        "--pool",
        "BATCH",
        "--parameters",
        tmp_path / "sweep.csv",
        "--failed-retries",
        "never",
        "--keep-logs",
    )
    submitted = await jobs("submit", *options, "--name", "sweep", "--", "sh", "-c", script, "sh", "{{word}}")
    job_id = submitted.out.strip()
    assert "2 tasks with word, code" in submitted.err

    watched = await jobs("watch", job_id)
    assert watched.code == 1 and "1 of 2 succeeded, 1 failed" in watched.out
    assert f"Run: fleetkeeper jobs tasks {job_id} --state failed" in watched.out
    assert job_id in (await jobs("list", "--search", "SWE")).out
    assert (await jobs("list", "--search", "other")).out == "No job matches.\n"
    assert "No task has the state failing" in (await jobs("tasks", job_id, "--state", "failing")).out
    trace = (await jobs("trace", job_id, 1)).out
    assert all(part in trace for part in ("Attempt 1 on workers_0", "Exit code 3", "| $(echo x) [red]"))
    rows = list(csv.DictReader(io.StringIO((await jobs("show", job_id, "--export", "CSV")).out)))
    assert [(row["state"], row["exit_code"], row["param_word"]) for row in rows] == [
        ("succeeded", "0", "'=1+1"),
        ("failed", "3", "$(echo x) [red]"),
    ]
    exported = json.loads((await jobs("show", job_id, "--export", "json")).out)
    assert exported[0]["attempts"][0]["output"] == "=1+1\n"

    async def logged():
        return (await jobs("logs", job_id, 0)).out

    assert await eventually(logged) == "=1+1\n"
    (tmp_path / "fixed").touch()
    listed = (await jobs("tasks", "sweep", "--state", "failed")).out
    assert "$(echo x) [red]" in listed and "=1+1" not in listed
    assert (await jobs("retry", "sweep", 0)).code == 2
    await jobs("retry", "sweep", 1, "--reason", "fixed")
    assert (await jobs("watch", job_id, "--json")).json()["tasks"]["succeeded"] == 2
    assert (await jobs("cancel", job_id, "--json")).json()["state"] == "succeeded"


async def test_wrong_input_exits_2_names_the_cause_and_submits_nothing(jobs, tmp_path):
    (tmp_path / "bad.csv").write_text("a,b\n1\n")
    for options, message in [
        (["--pool", "nowhere"], "no pool 'nowhere'"),
        (["--count", "1000001"], "at most 1,000,000"),
        (["--count", "9" * 30], "at most"),
        (["--cpus", "64"], "more than any size"),
        (["--cpus", "nan"], "cpus"),
        (["--parameters", tmp_path / "bad.csv"], "bad.csv: Line 2"),
        (["--parameters", tmp_path / "absent.csv"], "absent.csv"),
        (["--parameters", tmp_path / "bad.csv", "--count", "2"], "not both"),
        (["--workdir", tmp_path / "absent"], "not a folder"),
        (["--output", "../x"], "leads outside"),
        (["--after", "nothing"], "no job with the id or name"),
        (["--gpus", "1"], "1 GPUs, more than any size"),
        (["--enforce-memory"], "needs a memory_gb"),
        (["--env", "NAME"], "NAME=VALUE"),
        (["--lost-retries", "lots"], "never or unlimited"),
        (["--name", "\udcff"], "cannot be sent"),
    ]:
        result = await jobs("submit", "--pool", POOL, *options, "--", "true")
        assert result.code == 2 and message in " ".join(result.err.split()), (options, result)
    assert (await jobs("show", "nothing")).code == 2
    assert (await jobs("list", "--json")).json() == {"jobs": []}


def test_the_estimate_follows_the_recent_pace():
    pace = Pace()
    assert pace.seconds_left(0, 10_000) is None
    for second in range(100, 1001, 100):
        estimate = pace.seconds_left(second, 10_000 - second)
    assert estimate == 9000
    for second in range(1100, 2001, 100):
        estimate = pace.seconds_left(second, 9000 - 4 * (second - 1000))
    assert estimate == 5000 / 4
