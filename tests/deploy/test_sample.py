"""The sample fleet's hook. test_first_day.py takes it as far as a finished job."""

import asyncio

import pytest

from fleetkeeper.common.errors import Refused
from fleetkeeper.simulator.cloud import Cloud
from infra.hooks import app_group, sample
from infra.hooks.app import App
from tests.support.deployed import app_settings, granted
from tests.support.first_release import install_first_release
from tests.support.served import in_process
from tests.support.world import pool

pytestmark = pytest.mark.usefixtures("no_processes")


async def test_it_adds_one_pool_of_machines_and_keeps_the_users_pools_and_changes(project, azure):
    project.provision(SAMPLE_FLEET="true", OBSERVED_GROUPS="ci")
    cloud = Cloud()
    place = {name: value for name, value in app_settings(azure).items() if "MACHINES" in name}
    async with in_process(cloud, **place) as (_, api):
        await api.call("PUT", "/config", {"pools": {"mine": pool(cloud.add_set("mine"))}})
        azure.key, values = api.key, project.values | {"FLEETKEEPER_URL": api.url}

        async def config_after_hook():
            await asyncio.to_thread(sample.create, values, App(values))
            return await api.call("GET", "/config")

        config = await config_after_hook()
        assert set(config["pools"]) == {"mine", "sample"} and "machines" in config["pools"]["sample"]
        config["pools"]["sample"]["max_nodes"] = 9
        await api.call("PUT", "/config", config)
        assert (await config_after_hook())["pools"]["sample"]["max_nodes"] == 9


def test_the_released_sample_keeps_its_role_gains_none_and_goes_with_azd_down(project, azure, capsys):
    before = dict(azure.resources)
    install_first_release(azure, with_stack=False)
    azure.add_group(group := f"{app_group.find(project.values)}-sample")
    project.up(SAMPLE_FLEET="true")
    assert "Microsoft.Compute/virtualMachineScaleSets/write" in granted(azure, group)
    assert not project.machines_group
    assert "To replace them with machines" in capsys.readouterr().out
    project.up(SAMPLE_FLEET="false")
    assert not granted(azure, group)
    project.down()
    assert azure.resources == before


def test_the_sample_does_not_give_an_existing_deployment_the_right_to_create_vms(project, azure):
    install_first_release(azure, with_stack=False)
    with pytest.raises(Refused, match="azd env set FLEETKEEPER_MACHINES true"):
        project.provision(SAMPLE_FLEET="true")
