"""One-job runners from end to end: the real agent asks the real app, which asks the played GitHub."""

import base64
import getpass

import pytest

from fleetkeeper.simulator.batch.processes import AgentProcesses
from fleetkeeper.simulator.cloud import Cloud
from tests.support.github import GitHubRig
from tests.support.rig import TOKEN
from tests.support.served import in_process
from tests.support.waiting import eventually

RUNNER = """#!/bin/sh
[ -e "$0.broken" ] && echo "Must not run with sudo" && exit 1
env > "$0.env"
touch "$0.up-$ACTIONS_RUNNER_INPUT_JITCONFIG"
while [ -e "$0.up-$ACTIONS_RUNNER_INPUT_JITCONFIG" ]; do sleep 0.1; done
"""
"""Stands for run.sh. It lives for as long as a file that names its configuration."""


@pytest.fixture
async def fleet(tmp_path):
    cloud, github, runner = Cloud(), GitHubRig(), tmp_path / "run.sh"
    linux = cloud.add_set("linux", 1)
    runner.write_text(RUNNER)
    runner.chmod(0o755)
    async with github.front.serving(), in_process(cloud, **{TOKEN: github.token}) as (_, api):
        demand = {**github.config(), "address": github.front.address, "token": TOKEN}
        pool = {"mode": "manage", "scale_sets": [linux.id], "demand": demand, "max_nodes": 1}
        # By default an agent under a scheduler calls minutes apart, and the tests wait for its next call.
        pool |= {"max_jobs": "unlimited", "busy_lost_after": "1m"}
        await api.call("PUT", "/config", {"pools": {"ci": pool}})
        token = (await api.call("POST", "/pools/ci/join-token"))["token"]
        options = ["--url", api.url, "--pool", "ci", "--user", getpass.getuser(), "--runner-command", runner]
        agents = AgentProcesses(cloud, [linux], tmp_path, options, token)
        async with agents.metadata.served():
            agents.start(linux.vms[0])
            yield github, api, (github.token, token)
            print(agents.log(linux.vms[0]))
            agents.kill(linux.vms[0])
    for file in tmp_path.glob("run.sh.up-*"):  # A runner outlives its agent.
        file.unlink()


async def test_the_agent_runs_a_fresh_runner_for_each_job_and_none_while_it_is_closed(fleet, tmp_path):
    github, api, secrets = fleet

    async def next_runner():
        [file] = await eventually(lambda: list(tmp_path.glob("run.sh.up-*")))
        runner = github.runners[int(base64.b64decode(file.name.partition("-")[2]))]
        runner["status"] = "online"
        github.dispatch()
        return runner, file

    async def reported_job():
        return (await api.call("GET", "/nodes/linux_0"))["node"]["running"]

    await github.submit(2)
    first, file = await next_runner()
    assert await eventually(reported_job) == 1
    assert not any(secret in (tmp_path / "run.sh.env").read_text() for secret in secrets)
    await github.finish()
    file.unlink()

    second, file = await next_runner()
    assert (second["busy"], second["id"] > first["id"]) == (True, True)
    await api.call("PUT", "/pools/ci/nodes/linux_0/order", {"order": "drain"})
    await eventually(lambda: "closed: drain" in (next(tmp_path.glob("*/log"))).read_text())
    assert second["id"] in github.runners, "a runner that has a job stays"
    await github.finish()
    file.unlink()
    await eventually(lambda: "closed to new work" in (next(tmp_path.glob("*/log"))).read_text())
    assert github.runners == {}

    await api.call("DELETE", "/pools/ci/nodes/linux_0/order")
    third, _ = await next_runner()
    assert third["id"] > second["id"]


@pytest.fixture
def broken_runner(tmp_path):
    (tmp_path / "run.sh.broken").touch()


async def test_why_shows_the_last_output_of_a_runner_that_exits_at_once(broken_runner, fleet):
    github, api, _ = fleet

    async def remark():
        why = (await api.call("GET", "/status"))["pools"]["ci"]["why"]
        return next((each["text"] for each in why if "the runner exited" in each["text"]), None)

    assert "status 1, without finishing a job. Its last output: 'Must not run with sudo'" in await eventually(
        remark
    )
    assert len(github.runners) == 1
