"""An upgrade from the released code itself, in mid-rollout and mid-job, with the old copy still running."""

import asyncio
import contextlib
import io
import json
import subprocess
import sys
import tarfile

import pytest

from fleetkeeper import settings
from fleetkeeper.control.store import storage
from fleetkeeper.simulator.batch.processes import real_agents
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.guests import Guests
from fleetkeeper.simulator.http_link import HttpLink
from tests.support.served import client_environment, on_azurite
from tests.support.shared import ROOT
from tests.support.waiting import eventually
from tests.support.world import pool

RELEASE = "976948e"


@pytest.fixture
def released(tmp_path):
    """The command line of the released program."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not reach the release {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "released", filter="data")
    path = f"import sys; sys.path.insert(0, {str(tmp_path / 'released')!r})"
    return sys.executable, "-c", f"{path}; from fleetkeeper.cli.main import main; main()"


async def _formats(app):
    return {json.loads(row.text)["v"] for row in await app.tables.query(storage.POOLS, "ci", "n|", "o")}


async def test_a_rollout_and_a_job_that_the_release_began_end_under_this_code(cloud, tmp_path, released):
    linux, batch = cloud.add_set("linux", 3), cloud.add_set("batch", 1)
    pools = {"ci": pool(linux, demand=3, max_unavailable=1), "batch": pool(batch, demand="jobs", max_nodes=1)}
    gate = tmp_path / "may-end"
    command = ["sh", "-c", f'until [ -e "{gate}" ]; do sleep 0.2; done']
    async with contextlib.AsyncExitStack() as stack:
        site = await stack.enter_async_context(
            on_azurite(cloud, tmp_path, **{settings.SCHEDULE: "*/5 * * * * *"})
        )
        old = await site.serve(program=released)
        api, app = old.api, site.stage.app
        await api.call("PUT", "/config", {"pools": pools})
        ci = Ci(HttpLink(api.session, api.url, api.key), "ci")
        stack.push_async_callback(ci.close)
        ci.sends_boot_ids = False
        Guests(cloud).staff([linux], ci.hire)
        async with api.session.get(f"{api.url}/api/agent/fleetkeeper-agent.pyz") as reply:
            agent = await reply.read()
        token = (await api.call("POST", "/pools/batch/join-token"))["token"]
        await stack.enter_async_context(real_agents(cloud, [batch], api.url, "batch", token, zipapp=agent))
        job = (await api.call("POST", "/jobs", {"pool": "batch", "count": 6, "command": command}))["id"]

        async def tasks(state):
            return (await api.call("GET", f"/jobs/{job}"))["tasks"][state]

        await eventually(lambda: all(worker.open for worker in ci.workers.values()), 90)
        [long_job] = ci.occupy(linux.vms[:1])
        cloud.change_model(linux)
        await eventually(lambda: tasks("running"), 90)
        await eventually(lambda: cloud.calls_of("upgrade"), 90)
        assert await _formats(app) == {1}

        # The new copy starts beside the old one, and later takes over its address.
        beside = await site.serve()

        async def upgraded():
            return 2 in await _formats(app)

        await eventually(upgraded, 90)
        await old.kill()
        await site.serve(port=int(api.url.rpartition(":")[2]))
        await beside.kill()

        gate.touch()
        await eventually(lambda: len(linux.stale) == 1, 180)
        ci.finish(long_job)
        await eventually(lambda: [vm.disk for vm in linux.running] == [linux.model] * 3, 180)

        async def all_succeeded():
            return await tasks("succeeded") == 6

        await eventually(all_succeeded, 90)
        attempts = [len(task["attempts"]) for task in (await api.call("GET", f"/jobs/{job}/tasks"))["tasks"]]
        old_cli = await asyncio.create_subprocess_exec(
            *released, "status", "--json", env=client_environment(api), stdout=subprocess.PIPE
        )
        shown = json.loads((await old_cli.communicate())[0])
    assert attempts == [1] * 6 and not ci.interruptions
    assert (linux.created, linux.deleted, batch.deleted) == ([], [], [])
    assert shown["pools"]["ci"]["scale_sets"]["linux"]["nodes"] == 3
