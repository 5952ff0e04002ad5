"""Machines under settings and replies that the simulator never has."""

import pytest

from fleetkeeper import settings
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Subnet
from tests.support.canned_arm import canned_arm

SUBNET = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/n/subnets/ci"
NOT_FOUND = {"error": {"code": "ResourceNotFound", "message": "No such network."}}, 404
WITH_GATEWAY = {"name": "CI", "properties": {"natGateway": {"id": "gateway"}}}
STAND_IN = {settings.ARM_ENDPOINT: "http://127.0.0.1:9"}


def network(**properties):
    return {"location": "East US", "properties": properties}, 200


async def read_subnet(replies):
    async with canned_arm() as arm:
        for body, status in replies:
            arm.answer(body, status)
        return await arm.compute.subnet(SUBNET)


@pytest.mark.parametrize(
    ("replies", "has_way_out"),
    [
        ([network(subnets=[WITH_GATEWAY])], True),
        ([network(subnets=[{"id": SUBNET}])], False),
        ([network(), (WITH_GATEWAY, 200)], True),
        ([({"location": "eastus"}, 200), NOT_FOUND], False),
        ([NOT_FOUND, (WITH_GATEWAY | {"location": "eastus"}, 200)], True),
    ],
)
async def test_a_subnet_is_found_in_its_network_or_at_its_own_address(replies, has_way_out):
    assert await read_subnet(replies) == Subnet("eastus", has_way_out)


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([network(subnets=[{"name": "other"}])], "no subnet called ci"),
        ([network(subnets=[]), NOT_FOUND], "no subnet called ci"),
        ([NOT_FOUND, NOT_FOUND], "no virtual network"),
    ],
)
async def test_a_subnet_that_does_not_exist_is_named(replies, message):
    with pytest.raises(AzureError) as raised:
        await read_subnet(replies)
    assert message in raised.value.failure.message


def test_a_deployment_is_named_for_its_storage_account_in_the_form_that_the_template_writes():
    deployed = {
        f"{settings.STORAGE}__{service}ServiceUri": f"https://fk123.{service}.core.windows.net/"
        for service in ("queue", "table")
    }
    assert settings.deployment_name(deployed) == "fk123"
    assert settings.deployment_name({f"{settings.STORAGE}__accountName": "fk123"}) == "fk123"


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ({"WEBSITE_HOSTNAME": "app.azurewebsites.net"}, "https://app.azurewebsites.net"),
        ({"WEBSITE_HOSTNAME": "localhost:7072", **STAND_IN}, "http://localhost:7072"),
        (STAND_IN, "http://localhost:7071"),
    ],
)
def test_vms_are_told_the_address_that_the_functions_host_serves(given, url):
    assert settings.own_url(given) == url


@pytest.mark.parametrize("given", [{}, {settings.URL: "http://127.0.0.1:7071"}])
def test_no_vm_is_bought_on_azure_that_could_not_reach_the_app(given):
    with pytest.raises(settings.BadSetting, match="FLEETKEEPER_URL"):
        settings.own_url(given)
