"""Commands that look at a whole fleet do not take its pools one after another."""

import asyncio
import json

import pytest
import pytest_asyncio

from benchmarks.interfaces.fleet import Size
from benchmarks.interfaces.server import serving
from fleetkeeper import settings
from fleetkeeper.simulator.hosting import FLEX
from tests.support.cli import run

pytestmark = pytest.mark.asyncio(loop_scope="module")

POOLS, NODES_A_POOL, TASKS = 12, 4, 1000
BATCH_POOLS = 2


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def server():
    """Each batch pool has 120 finished jobs."""
    async with serving(Size("many", pools=(NODES_A_POOL,) * POOLS, days=6, tasks=TASKS)) as server:
        yield server


@pytest.fixture
def measured(server, monkeypatch):
    monkeypatch.setenv(settings.URL, server.url)
    monkeypatch.setenv(settings.TOKEN, server.fleet.key)

    async def output_and_cost(*arguments):
        with server.measuring() as cost:
            result = await asyncio.to_thread(run, *arguments)
        assert result.code == 0, result.err
        return result.out, cost

    return output_and_cost


def calls_in_a_row(cost):
    """The wait is in virtual time, so it counts the calls that had to wait for one another."""
    return cost.storage_wait / FLEX.storage_latency


async def test_nodes_takes_one_request_and_reads_the_pools_side_by_side(measured):
    output, cost = await measured("nodes", "--json")
    assert [len(nodes) for nodes in json.loads(output).values()] == [NODES_A_POOL] * POOLS
    assert cost.requests == 1
    assert calls_in_a_row(cost) < 5


async def test_nodes_of_one_pool_reads_no_other(measured):
    output, cost = await measured("nodes", "CI-0", "--json")
    assert list(json.loads(output)) == ["ci-0"]
    assert cost.rows_read <= 2 * NODES_A_POOL + 2


async def test_a_backup_reads_the_pools_side_by_side_and_no_heartbeats(measured, tmp_path):
    _, cost = await measured("backup", tmp_path / "backup.json")
    saved = json.loads((tmp_path / "backup.json").read_text())["rows"]
    assert sum(row["kind"] == "node" for row in saved) == POOLS * NODES_A_POOL
    assert cost.rows_read <= len(saved) + 2
    assert calls_in_a_row(cost) < 25


async def test_a_jobs_name_is_looked_up_with_two_calls_for_each_pool(measured):
    output, cost = await measured("jobs", "list", "--search", "sweep", "--json")
    assert [job["name"] for job in json.loads(output)["jobs"]] == ["sweep"]
    assert cost.storage_calls <= 2 * BATCH_POOLS + 3
    assert calls_in_a_row(cost) < 6


async def test_a_short_list_of_jobs_reads_few_finished_ones(measured):
    output, cost = await measured("jobs", "list", "--limit", "5", "--json")
    assert len(json.loads(output)["jobs"]) == 5
    assert cost.rows_read < 50


async def test_tasks_are_listed_500_to_a_request(measured, server):
    output, cost = await measured("jobs", "tasks", server.fleet.jobs["sweep"])
    assert len(output.splitlines()) == 1 + TASKS
    assert cost.requests == TASKS / 500
