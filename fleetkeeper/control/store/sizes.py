"""VM sizes from the SKU API. That API's reply is large and slow, so each region's sizes are stored."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec import Struct

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, AzureError, Deferred
from fleetkeeper.control.store import storage
from fleetkeeper.core.cloud import Size, Sku
from fleetkeeper.core.quota import place_key

_MISS_KEPT = 900.0
"""How long to go without asking again for a size that was not there, or after a refusal."""
_READ_TIMEOUT = 20.0
_SKUS_GOOD_FOR = 86400.0


class Catalogue(Struct, frozen=True):
    read_at: float
    sizes: dict[str, tuple[int, float, str, str]]
    """Each size's vCPUs, memory, family and architecture, by its name in lower case."""
    gpus: dict[str, int] | None = None
    """The GPUs of the sizes that have any. A row of format 1 has None here, so the API is read again."""

    def size(self, name: str) -> Size:
        figures = self.sizes.get(name.lower(), (0, 0, "", ""))
        return Size(name, *figures, gpus=(self.gpus or {}).get(name.lower(), 0))


async def sizes_of(app: App, subscription: str, region: str, names: Sequence[str]) -> list[Size]:
    """Return what is known of each size, which is only its name if the SKU API cannot be read."""
    address = (storage.FLEET, "sizes", place_key(subscription, region))
    stored = await storage.load_or_blank(app.tables, *address, Catalogue)
    catalogue = (stored.value if stored else None) or Catalogue(0, {})
    lacks_a_size = any(name.lower() not in catalogue.sizes for name in names)
    is_due = catalogue.gpus is None or (lacks_a_size and abs(app.now() - catalogue.read_at) >= _MISS_KEPT)
    found = await _read(app, subscription, region) if is_due else None
    if found is not None:
        sizes = {
            size.name.lower(): (size.cpus, size.memory_gb, size.family, size.architecture) for size in found
        }
        gpus = {size.name.lower(): size.gpus for size in found if size.gpus}
        catalogue = Catalogue(app.now(), catalogue.sizes | sizes, (catalogue.gpus or {}) | gpus)
        await storage.save(app.tables, *address, catalogue, ANY)
    return [catalogue.size(name) for name in names]


async def _read(app: App, subscription: str, region: str) -> list[Size] | None:
    """Return the region's sizes. After a refusal the list is empty, and None means to try again soon."""
    try:
        async with asyncio.timeout(_READ_TIMEOUT):
            return [sku.size for sku in await app.compute.skus(subscription, region)]
    except (Deferred, TimeoutError):
        return None
    except AzureError as error:
        return None if error.failure.kind in ("transient", "throttled") else []


class SkuList(Struct, frozen=True):
    """All that choosing a size needs to know. This is stored only for regions that have `machines`."""

    read_at: float
    skus: list[Sku]


async def skus_of(
    app: App, subscription: str, region: str, suffice: Callable[[list[Sku]], bool]
) -> list[Sku]:
    """Return the region's sizes. This raises `AzureError` or `Deferred` only if none are stored.

    Stored sizes that do not `suffice` are read again sooner, because Azure may have granted more since.
    """
    address = (storage.FLEET, "skus", place_key(subscription, region))
    stored = await storage.recall(app.tables, *address, SkuList)
    if stored:
        good_for = _SKUS_GOOD_FOR if suffice(stored.skus) else _MISS_KEPT
        if app.now() - stored.read_at < good_for:
            return stored.skus
    try:
        skus = await app.compute.skus(subscription, region)
    except (AzureError, Deferred):
        if stored is None:
            raise
        return stored.skus
    await storage.save(app.tables, *address, SkuList(app.now(), skus), ANY)
    return skus
