"""Reads what VMs cost from Azure's Retail Prices API, which takes no credential."""

import asyncio
from urllib.parse import quote, urlencode, urlsplit

import msgspec
from azure.core import exceptions
from azure.core.pipeline import AsyncPipeline
from azure.core.rest import AsyncHttpResponse, HttpRequest

from fleetkeeper.compute.arm.client import Transport, no_answer, parsed
from fleetkeeper.core.cloud import price_key

_TIMEOUT = 120.0
_MOST_PAGES = 100
"""A page has 1,000 rows, and a large region has about 10,000."""


class _Row(msgspec.Struct, rename="camel"):
    retail_price: float = 0
    currency_code: str = ""
    arm_sku_name: str = ""
    arm_region_name: str = ""
    meter_name: str = ""
    product_name: str = ""
    type: str = ""
    effective_start_date: str = ""


class _Page(msgspec.Struct, rename="pascal"):
    items: list[_Row]
    next_page_link: str | None = None


class RetailPrices:
    def __init__(self, endpoint: str, transport: Transport) -> None:
        self._url = f"{endpoint}/api/retail/prices"
        self._pipeline = AsyncPipeline[HttpRequest, AsyncHttpResponse](transport, policies=[])

    async def of_region(self, region: str, currency: str) -> dict[str, float]:
        try:
            async with asyncio.timeout(_TIMEOUT):
                rows = await self._rows(region, currency)
        except (exceptions.AzureError, OSError) as error:
            raise no_answer("NoReply", f"No usable reply came ({type(error).__name__}).") from None
        ours = [row for row in rows if (row.arm_region_name, row.currency_code) == (region, currency)]
        # Where a price has changed, the row that took effect last comes last, and so stands.
        ours.sort(key=lambda row: row.effective_start_date)
        return {_key(row): row.retail_price for row in ours if _is_hourly_price_of_a_vm(row)}

    async def _rows(self, region: str, currency: str) -> list[_Row]:
        wanted = (
            "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' "
            f"and armRegionName eq '{region}' and contains(productName, 'Virtual Machines')"
        )
        query = urlencode({"currencyCode": f"'{currency}'", "$filter": wanted}, safe="$", quote_via=quote)
        rows: list[_Row] = []
        for _ in range(_MOST_PAGES):
            reply = (await self._pipeline.run(HttpRequest("GET", f"{self._url}?{query}"))).http_response
            if reply.status_code != 200:
                raise no_answer(f"HTTP{reply.status_code}", "The Retail Prices API refused the request.")
            page = parsed(msgspec.json.Decoder(_Page).decode, reply)
            rows += page.items
            if not page.next_page_link:
                return rows
            # Only the link's query is used, so a reply cannot send the app to another host.
            query = urlsplit(page.next_page_link).query
        raise no_answer("EndlessListing", f"The price list has over {_MOST_PAGES} pages.")


def _is_hourly_price_of_a_vm(row: _Row) -> bool:
    """The same size also has rows for Cloud Services, for reservations and for Batch's low priority."""
    if row.type != "Consumption" or not row.product_name.startswith("Virtual Machines"):
        return False
    if not row.arm_sku_name:
        return False
    return row.retail_price > 0 and not row.meter_name.endswith("Low Priority")


def _key(row: _Row) -> str:
    is_spot, is_windows = row.meter_name.endswith("Spot"), row.product_name.endswith("Windows")
    return price_key(row.arm_sku_name, is_spot, is_windows)
