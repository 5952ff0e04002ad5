"""Reading the Retail Prices API, and the SKU API's capabilities, from real and from made-up replies."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from azure.core.pipeline.transport import AioHttpTransport

from fleetkeeper import settings
from fleetkeeper.compute.prices import RetailPrices
from fleetkeeper.compute.scale_set.skus import parse_skus
from fleetkeeper.control.ports import AzureError
from tests.support.shared import shared


def row(price, meter="D2as v5", product="Virtual Machines Dasv5 Series", **changes):
    return {
        "retailPrice": price,
        "currencyCode": "USD",
        "armSkuName": "Standard_D2as_v5",
        "armRegionName": "eastus",
        "meterName": meter,
        "productName": product,
        "type": "Consumption",
    } | changes


async def prices_from(pages, region="eastus", currency="USD"):
    async def answer(request):
        page = pages[int(request.query.get("$skip", 0))]
        return web.Response(body=page) if isinstance(page, bytes) else web.json_response(page)

    application = web.Application()
    application.router.add_get("/api/retail/prices", answer)
    async with TestServer(application) as server, AioHttpTransport() as transport:
        return await RetailPrices(str(server.make_url("")), transport).of_region(region, currency)


async def test_only_a_vms_own_hourly_rows_count_and_links_lead_nowhere_else():
    first = [
        row(0.086),
        row(0.178, product="Dasv5 Series Cloud Services"),
        row(0.017, "D2as v5 Low Priority"),
    ]
    second = [
        row(0.011, "D2as v5 Spot"),
        row(0.178, product="Virtual Machines Dasv5 Series Windows"),
        row(400, type="Reservation"),
        row(0, armSkuName="Standard_Free"),
        row(9, currencyCode="JPY"),
    ]
    pages = [{"Items": first, "NextPageLink": "https://elsewhere.invalid/x?$skip=1"}, {"Items": second}]
    assert await prices_from(pages) == {
        "standard_d2as_v5": 0.086,
        "standard_d2as_v5 spot": 0.011,
        "standard_d2as_v5 windows": 0.178,
    }


@pytest.mark.parametrize(
    "page",
    [b"<html>", {"Items": [], "NextPageLink": "/?$skip=0"}, {"Items": [], "NextPageLink": "/?$skip=7"}],
)
async def test_a_list_that_is_not_whole_is_no_list(page):
    with pytest.raises(AzureError):
        await prices_from([page])


async def test_the_thirteen_real_rows_of_one_size_give_only_its_vm_prices():
    reply = json.loads(shared("azure/samples/machines/retail_prices_d2as_v5.json").read_bytes())
    prices = await prices_from([reply | {"NextPageLink": None}], "uksouth", "GBP")
    # The sample's regular row for Windows names no size.
    assert prices == {
        "standard_d2as_v5": 0.077842,
        "standard_d2as_v5 spot": 0.010119,
        "standard_d2as_v5 spot windows": 0.019429,
    }


def test_real_capabilities_and_restrictions_are_read():
    modern, restricted = (
        parse_skus(shared(f"azure/samples/machines/skus_{name}.json").read_bytes())[0]
        for name in ("modern", "restricted")
    )
    assert {sku.local_disk for sku in modern if sku.local_disk_gb} >= {"NvmeDisk"}
    assert {sku.size.architecture for sku in modern} == {"x64", "arm64"}
    assert (restricted[0].is_restricted, restricted[0].is_generation_2, restricted[0].sold_as_spot) == (
        True,
        False,
        False,
    )


def test_prices_are_asked_of_the_public_api_only_in_the_public_cloud():
    assert settings.prices_endpoint({}, settings.PUBLIC_ARM) == "https://prices.azure.com"
    assert settings.prices_endpoint({}, "http://127.0.0.1:8080") is None
    with pytest.raises(settings.BadSetting, match="loopback only"):
        settings.prices_endpoint({settings.PRICES_ENDPOINT: "http://prices.example"}, settings.PUBLIC_ARM)
