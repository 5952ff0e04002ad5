"""A user's first day, from `azd up` to `azd down`.

The hooks run against the stand-ins for `az` and `azd`, and the app is `fleetkeeper serve` on Azurite.
The simulated cloud gets the group that the hooks deploy, and refuses what their roles do not grant.
"""

import asyncio
import json
import subprocess
import time

import pytest

from fleetkeeper import settings
from fleetkeeper.common.errors import Refused
from fleetkeeper.simulator.batch.processes import real_agents
from fleetkeeper.simulator.cloud import Cloud, Timings
from infra.hooks import package, retries
from tests.support.azd_project import DECLARED
from tests.support.deployed import app_settings, granted, roles
from tests.support.empty_subscription import add_deployed_pool
from tests.support.served import FLEETKEEPER, on_azurite
from tests.support.waiting import eventually


class Mirror:
    """Makes the simulated cloud refuse what the deployed roles do not grant on the user's own set."""

    def __init__(self, azure, cloud, own_set):
        self._azure, self._cloud, self._own_set = azure, cloud, own_set
        self._actions = granted(roles({"any": "manage"}), "any")
        loop = asyncio.get_running_loop()
        azure.on_change = lambda: asyncio.run_coroutine_threadsafe(self._follow(), loop).result()

    async def _follow(self):
        missing = self._actions - granted(self._azure, self._own_set.group)
        self._cloud.guards.denials[:] = [(action, self._own_set) for action in missing]


async def test_the_first_day(project, azure, tools, wheels, tmp_path, monkeypatch, capsys):
    cloud = Cloud(timings=Timings().scaled(0.005))
    linux = cloud.add_set("linux", 1, group="ci")
    Mirror(azure, cloud, linux)
    before = dict(azure.resources)
    skip = azure.clock.sleep
    monkeypatch.setattr(retries, "PAUSE", 5)
    monkeypatch.setattr(
        azure.clock, "sleep", lambda seconds: (time.sleep(0.5 * (seconds == 5)), skip(seconds))
    )

    async with on_azurite(cloud, tmp_path) as site:
        # azd up
        await asyncio.to_thread(project.hook, "prepackage")
        assert (package.OUTPUT / "function_app.py").exists()
        options = {"OBSERVED_GROUPS": "ci,trial", "HEALTH_EVENTS": "true", "SAMPLE_FLEET": "true"}
        await asyncio.to_thread(project.provision, **options, SCHEDULE="* * * * * *")
        sample = add_deployed_pool(azure, cloud, "sample")
        passed_on = (settings.SCHEDULE, settings.MACHINES_GROUP, settings.MACHINES_SUBNET)
        served = await site.serve(**{name: app_settings(azure)[name] for name in passed_on})
        api, project.url, azure.key = served.api, served.api.url, served.api.key
        await asyncio.to_thread(project.deployed)
        assert len(azure.of_type("eventSubscriptions")) == 4

        # The CLI finds the app through azd.
        (tmp_path / ".azure/ci").mkdir(parents=True)
        for name in ("azure.yaml", ".azure/ci/.env"):
            (tmp_path / name).touch()
        status = await asyncio.to_thread(
            subprocess.check_output, [*FLEETKEEPER, "status", "--json"], cwd=tmp_path
        )
        assert list(json.loads(status)["pools"]) == ["sample"]

        # The sample pool grows from zero, and the real agent finishes a job.
        async with real_agents(cloud, [sample], api.url, "sample", join_token=""):
            job = await api.call(
                "POST", "/jobs", {"pool": "sample", "count": 2, "command": ["echo", "hello"]}
            )

            async def succeeded():
                return (await api.call("GET", f"/jobs/{job['id']}"))["tasks"]["succeeded"] == 2

            await eventually(succeeded, timeout=150, interval=0.5)
            await asyncio.to_thread(
                subprocess.check_output, [*FLEETKEEPER, "drain", "sample", "--wait"], cwd=tmp_path
            )
        assert not sample.vms

        # The user's own set is observed. Asking for more is refused by Azure until its group is managed.
        config = await api.call("GET", "/config")
        pool = {"scale_sets": [linux.id], "demand": {"type": "target", "nodes": 2}, "max_nodes": 2}

        async def configure(mode):
            config["pools"]["linux"] = pool | {"mode": mode, "retry_interval": "1s"}
            await api.call("PUT", "/config", config)

        async def seen(field):
            return (await api.call("GET", "/status"))["pools"]["linux"]["scale_sets"]["linux"][field]

        await configure("observe")
        assert await eventually(lambda: seen("nodes"), interval=0.3) == 1
        await configure("manage")
        assert (await eventually(lambda: seen("last_error"), interval=0.3))["kind"] == "auth"
        assert linux.capacity == 1
        await asyncio.to_thread(project.up, OBSERVED_GROUPS="trial", MANAGED_GROUPS="ci")
        await eventually(lambda: len(linux.running) == 2, timeout=120)

        # The user's pool still has VMs, and is not detached.
        with pytest.raises(Refused, match="linux: "):
            await asyncio.to_thread(project.down)
        await asyncio.to_thread(
            subprocess.check_output, [*FLEETKEEPER, "detach", "--all", "--wait"], cwd=tmp_path
        )
        await asyncio.to_thread(project.down)

    assert (azure.resources, azure.stacks) == (before, {})
    assert list(dict.fromkeys(project.ran)) == list(DECLARED)
    printed = capsys.readouterr()
    assert "WARNING: Events" not in printed.err
    told = printed.out + printed.err + str(project.values) + str([call.words for call in tools.calls()])
    assert api.key not in told
