"""Boots examples/agent/cloud-init.yaml against the real app. `make boot-check` runs this, as root.

systemd, cloud-init and needrestart are the real ones, from Debian in place of Ubuntu. Azure, its metadata
service, GitHub and the runner are stand-ins.
"""

import asyncio
import re

import pytest

from fleetkeeper.client import Client
from fleetkeeper.simulator.batch.metadata import MetadataService
from fleetkeeper.simulator.cloud import Cloud
from fleetkeeper.simulator.github.broker import Broker
from fleetkeeper.simulator.github.site import GitHubSite, serving
from tests.boot.machine import FIND_TOKENS, booted
from tests.boot.releases import VERSION, releases
from tests.support.batch import POOL, finished, served_pool
from tests.support.github import GitHubRig
from tests.support.rig import TOKEN
from tests.support.served import in_process
from tests.support.shared import ROOT
from tests.support.waiting import eventually

AGENT_PID = "systemctl show --value --property MainPID fleetkeeper-agent"
UPGRADE_A_LIBRARY = """
    library=$(realpath /usr/lib/*/libexpat.so.1)
    cp $library $library.new && mv $library.new $library
    needrestart -r a -l
"""


@pytest.fixture
async def metadata():
    service = MetadataService()
    async with service.served():
        yield service
    assert service.refusals == []


def custom_data(**settings):
    """The shipped file, with these values in its agent.env."""
    text = (ROOT / "examples/agent/cloud-init.yaml").read_text()
    for name, value in settings.items():
        text, found = re.subn(rf"(?m)^( +{name})=.*$", rf"\g<1>={value}", text)
        assert found == 1, name
    return text


def joining(api, pool, token, metadata, vm):
    return {
        "FLEETKEEPER_URL": api.url,
        "FLEETKEEPER_POOL": pool,
        "FLEETKEEPER_JOIN_TOKEN": token,
        "METADATA_URL": metadata.base(vm.vm_id, vm.name),
    }


async def test_a_new_vm_finishes_a_batch_task_through_an_upgrade_of_its_libraries(metadata, tmp_path):
    script = f"""
        touch /meeting/started; until [ -e /meeting/go ]; do sleep 0.1; done
        (id -un; grep -o 'fleetkeeper-agent.service/task' /proc/self/cgroup; {FIND_TOKENS}) > result"""
    async with (
        served_pool() as (api, workers, token, _),
        booted(custom_data(**joining(api, POOL, token, metadata, workers.vms[0]))) as machine,
    ):
        await machine.run("mkdir --mode=777 /meeting")
        job = {"pool": POOL, "count": 1, "command": ["sh", "-c", script], "outputs": ["result"]}
        job_id = (await api.call("POST", "/jobs", job))["id"]
        await eventually((machine.disk / "meeting/started").exists, timeout=120)
        assert "/etc/fleetkeeper/agent.env" in await machine.run(FIND_TOKENS), "root finds the tokens"

        agent = await machine.run(AGENT_PID)
        assert "fleetkeeper-agent.service" in await machine.run(UPGRADE_A_LIBRARY)
        (machine.disk / "meeting/go").touch()
        job = await finished(api, job_id)
        assert (job["state"], job["attempts"]) == ("succeeded", {"lost": 0, "failed": 0})
        assert await machine.run(AGENT_PID) == agent
        with Client(api.url, key=api.key) as client:
            await asyncio.to_thread(client.jobs.fetch, job_id, tmp_path)

        await machine.run(f"rm /etc/needrestart/conf.d/fleetkeeper.conf; {UPGRADE_A_LIBRARY}")
        assert await machine.run(AGENT_PID) != agent, "without its exclusion, needrestart restarts the agent"
    assert (tmp_path / "0/result").read_text() == "fleetkeeper-task\nfleetkeeper-agent.service/task\n"


@pytest.mark.parametrize("release", ["latest", VERSION])
async def test_a_new_vm_finishes_a_github_job(metadata, release):
    cloud, github = Cloud(), GitHubRig()
    linux = cloud.add_set("linux", 1)
    script = f"mkdir ~/.cache; touch built; id -un; {FIND_TOKENS}"
    broker = Broker(GitHubSite(github.github), script)
    async with (
        github.front.serving(),
        serving(broker.answer) as broker_url,
        # The agent starts after the download, so only the boot script can have asked for notices by then.
        serving(releases(broker_url, before_download=lambda: metadata.polls)) as releases_url,
        in_process(cloud, **{TOKEN: github.token}) as (_, api),
    ):
        demand = {**github.config(), "address": github.front.address, "token": TOKEN}
        pool = {"mode": "manage", "scale_sets": [linux.id], "demand": demand, "max_nodes": 1}
        await github.submit(1)
        await api.call("PUT", "/config", {"pools": {"ci": pool}})
        token = (await api.call("POST", "/pools/ci/join-token"))["token"]
        runner = {"GITHUB_RUNNER": release, "GITHUB_RUNNER_RELEASES": releases_url}
        async with booted(custom_data(**joining(api, "ci", token, metadata, linux.vms[0]), **runner)):
            await eventually(lambda: broker.results, timeout=120)
    assert broker.results == [(0, "fleetkeeper-task\n")]
    assert [job["status"] for job in github.jobs] == ["completed"]


async def test_a_setting_that_was_not_filled_in_is_named(metadata):
    async with booted(custom_data(METADATA_URL=metadata.base("unused", "unused"))) as machine:
        await eventually(lambda: "Fill in FLEETKEEPER_URL" in machine.boot_log(), timeout=120)
