"""The Retail Prices API, with the rows that mislead a careless reader."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import parse_qsl, urlencode, urlsplit

from msgspec.json import encode

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud.resources import REGION, Json
from fleetkeeper.simulator.cloud.sizes import VmSize
from fleetkeeper.simulator.cloud.wire import Request, Response

PATH = "/api/retail/prices"
PER_DOLLAR = {"USD": 1.0, "EUR": 0.92, "GBP": 0.78, "JPY": 150.0}

_WINDOWS_PER_CPU = 0.046
_LOW_PRIORITY_SHARE = 0.2
_FILTER_FIELDS = {"priceType": "type"} | {
    name: name
    for name in ("armRegionName", "armSkuName", "meterName", "productName", "serviceName", "skuName")
}
_EQUALS = re.compile(r"(\w+) eq '([^']*)'")
_CONTAINS = re.compile(r"contains\((\w+), ?'([^']*)'\)")


class _BadQuery(Exception):
    pass


def _meters(size: VmSize) -> Iterator[tuple[str, str, str, float]]:
    """The product, the end of the meter's name, the type and the price in dollars of each row of a size."""
    series = re.sub(r"^Standard_|[\d-]+(?=[a-z_])|_", "", size.name)
    linux = f"Virtual Machines {series} Series"
    windows, cloud_services = f"{linux} Windows", f"{series} Series Cloud Services"
    regular = size.hourly_price(spot=False)
    licensed = regular + size.cpus * _WINDOWS_PER_CPU
    yield cloud_services, " Low Priority", "Consumption", licensed * 2 * _LOW_PRIORITY_SHARE
    yield windows, "", "Consumption", licensed
    yield linux, "", "Consumption", regular
    yield cloud_services, "", "Consumption", licensed
    yield linux, "", "Reservation", regular * 8760 * 0.59
    yield linux, " Low Priority", "Consumption", regular * _LOW_PRIORITY_SHARE
    yield windows, " Low Priority", "Consumption", licensed * 2 * _LOW_PRIORITY_SHARE
    yield windows, "", "DevTestConsumption", regular
    if size.spot_share is not None:
        yield linux, " Spot", "Consumption", regular * size.spot_share
        yield windows, " Spot", "Consumption", licensed * size.spot_share
        yield windows, " Spot", "DevTestConsumption", regular * size.spot_share


@lru_cache(maxsize=1024)
def _rows(size: VmSize, region: str, currency: str) -> list[Json]:
    meter = size.name.removeprefix("Standard_").replace("_", " ")
    return [
        {
            "currencyCode": currency,
            "tierMinimumUnits": 0.0,
            "retailPrice": round(dollars * PER_DOLLAR[currency], 6),
            "unitPrice": round(dollars * PER_DOLLAR[currency], 6),
            "armRegionName": region,
            "effectiveStartDate": "2024-08-01T00:00:00Z",
            "meterName": meter + ending,
            "productName": product,
            "skuName": size.name + ending,
            "serviceName": "Virtual Machines",
            "serviceFamily": "Compute",
            "unitOfMeasure": "1 Hour",
            "type": price_type,
            "isPrimaryMeterRegion": True,
            "armSkuName": size.name,
        }
        for product, ending, price_type, dollars in _meters(size)
    ]


def _comparison(text: str) -> Callable[[Json], bool]:
    equals = _EQUALS.fullmatch(text)
    match = equals or _CONTAINS.fullmatch(text)
    if not match or match[1] not in _FILTER_FIELDS:
        raise _BadQuery("Invalid OData parameters supplied")
    field, value = _FILTER_FIELDS[match[1]], match[2]
    return (lambda row: row[field] == value) if equals else (lambda row: value in row[field])


def _filtered(rows: list[Json], odata: str) -> list[Json]:
    """Terms are joined by `and`. Each is a comparison, or several in brackets joined by `or`."""
    for term in odata.split(" and ") if odata else ():
        alternatives = term[1:-1].split(" or ") if term.startswith("(") else [term]
        comparisons = [_comparison(text) for text in alternatives]
        rows = [row for row in rows if any(holds(row) for holds in comparisons)]
    return rows


class Prices:
    def __init__(self, sizes: Mapping[str, VmSize]) -> None:
        self._sizes = sizes
        self.regions = [REGION]
        self.page_size = 1000
        self.unlisted: set[str] = set()
        """Names of sizes that have no rows."""
        self.failure: int | None = None
        """While this is set, every request is answered with it as the status."""
        self.requests: list[tuple[float, Request]] = []

    def handle(self, request: Request) -> Response:
        self.requests.append((now(), request))
        try:
            status, body = (self.failure, {}) if self.failure else (200, self._page(request.url))
        except _BadQuery as error:
            status, body = 400, {"Error": {"Code": "BadRequest", "Message": str(error)}}
        return Response(status, {"Content-Type": "application/json; charset=utf-8"}, encode(body))

    def _page(self, url: str) -> Json:
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query))
        currency, skip = query.get("currencyCode", "USD").strip("'"), query.get("$skip", "0")
        if currency not in PER_DOLLAR:
            raise _BadQuery(f"Unsupported currency: {currency}")
        if not skip.isdecimal():
            raise _BadQuery("Invalid OData parameters supplied")
        sizes = [size for size in self._sizes.values() if size.name not in self.unlisted]
        rows = [row for region in self.regions for size in sizes for row in _rows(size, region, currency)]
        rows = _filtered(rows, query.get("$filter", ""))
        end = int(skip) + self.page_size
        items = rows[int(skip) : end]
        next_page = parts._replace(query=urlencode(query | {"$skip": end})).geturl()
        return {
            "BillingCurrency": currency,
            "CustomerEntityId": "Default",
            "CustomerEntityType": "Retail",
            "Items": items,
            "NextPageLink": next_page if end < len(rows) else None,
            "Count": len(items),
        }
