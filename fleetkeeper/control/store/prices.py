"""Azure's list prices, stored for each region and currency.

The Retail Prices API is slow, so nothing that work waits for calls it. A pass that finds the row missing or
old queues a message, and goes on with what the row has.
"""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, AzureError, Conflict
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.history import log
from fleetkeeper.control.store.rows import Address

_GOOD_FOR = 12 * 3600.0
_RETRY_AFTER = 1800.0


class PriceList(Struct, frozen=True, omit_defaults=True):
    prices: dict[str, float] = {}
    """What a VM costs in an hour, by `price_key`."""
    read_at: float = 0
    asked_at: float = 0
    """When a message last asked for a new list."""


class ReadPrices(Struct, frozen=True):
    """The message, on the `actions` queue, that asks for a new list."""

    region: str
    currency: str


def is_about_prices(message: str | bytes) -> bool:
    return "region" in storage.decode(message, dict[str, object])


async def stored_prices(app: App, region: str, currency: str) -> dict[str, float]:
    """Return the prices that are stored, and have newer ones fetched later if these are old."""
    if app.prices is None or not currency:
        return {}
    address = _address(region, currency)
    stored = await storage.load_or_blank(app.tables, *address, PriceList)
    known, now = (stored.value if stored else None) or PriceList(), app.now()
    if now - known.read_at >= _GOOD_FOR and now - known.asked_at >= _RETRY_AFTER:
        # On a conflict, another pool has just asked.
        with suppress(Conflict):
            await storage.save(
                app.tables, *address, replace(known, asked_at=now), stored.etag if stored else None
            )
            await storage.post(app.queues, storage.ACTIONS, ReadPrices(region, currency))
    return known.prices


async def fetch_prices(app: App, region: str, currency: str) -> dict[str, float]:
    """Fetch, store and return the region's prices. After a failure there are none, and the old list stays."""
    if app.prices is None:
        return {}
    try:
        prices = await app.prices.of_region(region, currency)
    except AzureError as error:
        log.warning("The prices of %s could not be read: %s", region, error)
        return {}
    if prices:
        await storage.save(app.tables, *_address(region, currency), PriceList(prices, app.now()), ANY)
    return prices


def _address(region: str, currency: str) -> Address:
    return storage.FLEET, "prices", f"{region}|{currency}".lower()
