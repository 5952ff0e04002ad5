"""Which VMs a `machines` section gets in this subscription: their region, sizes and number."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from fleetkeeper import settings
from fleetkeeper.common.errors import Refused
from fleetkeeper.config import Config
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.set_ids import subscription_of
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import AzureError, Deferred
from fleetkeeper.control.store.prices import fetch_prices, stored_prices
from fleetkeeper.control.store.quotas import load_quotas
from fleetkeeper.control.store.sizes import skus_of
from fleetkeeper.core.cloud import Selection, Usage, price_key
from fleetkeeper.core.market import Market
from fleetkeeper.core.quota import QuotaState, foreign_usages, place_key, unit_of
from fleetkeeper.core.size_choice import RANKING_CURRENCY, NoSizeFits, any_fits
from fleetkeeper.formats.machines import MachineOffering, MachinesReport, QuotaToRaise

_CHECK_TIMEOUT = 25.0
_PRICES_TIMEOUT = 20.0
"""How long a person who asks about machines is kept waiting for a first price list."""

_ReadUsages = Callable[[App, str, str, bool], Awaitable[list[Usage]]]


async def select(app: App, machines: Machines) -> Selection:
    """Choose the sizes for a pool. This raises `AzureError` or `Deferred`, and never waits for prices."""
    market = await _read_market(app, machines, _usages_or_learnt)
    return _selection(machines, market, await stored_prices(app, market.region, RANKING_CURRENCY))


async def has_prices(app: App, region: str) -> bool:
    return bool(await stored_prices(app, region, RANKING_CURRENCY))


async def describe(app: App, machines: Machines) -> MachinesReport:
    """Say what a pool with this section would get, before there is such a pool."""
    machines = machines.with_defaults(*settings.machine_defaults(app.settings))
    try:
        market = await _read_market(app, machines, _usages)
    except (AzureError, Deferred) as error:
        raise Refused(
            f"Azure did not say which VMs this subscription can have ({error}). Try again."
        ) from None
    currency = (await app.fleet.read(max_age=30)).config.currency or "USD"
    lists = {
        each: await _prices_now(app, market.region, each) for each in sorted({RANKING_CURRENCY, currency})
    }
    selection, prices = _selection(machines, market, lists[RANKING_CURRENCY]), lists[currency]
    at_once, spot_at_once, tightest = market.room_for(selection.choices)
    return MachinesReport(
        region=market.region,
        currency=currency,
        at_once=at_once,
        spot_at_once=spot_at_once,
        limited_by=QuotaToRaise(tightest.name, tightest.limit, unit_of(tightest.name)) if tightest else None,
        offerings=[
            MachineOffering(
                size=choice.size,
                cpus=sku.size.cpus,
                memory_gb=sku.size.memory_gb,
                spot=choice.spot,
                hourly_price=prices.get(price_key(choice.size, choice.spot)),
            )
            for choice, sku in market.with_skus(selection.choices)
        ],
        problem=selection.problem or None,
    )


async def check_new_machines(app: App, config: Config) -> None:
    """Refuse a configuration with new `machines` that no size fits.

    If Azure does not answer, the configuration is let through, and `why` reports whatever is wrong.
    """
    in_force = _sections((await app.fleet.read_to_replace()).config)
    with suppress(AzureError, Deferred, TimeoutError):
        async with asyncio.timeout(_CHECK_TIMEOUT):
            for name, machines in _sections(app.fleet.as_deployed(config)).items():
                machines.place(f"pools.{name}.machines")
                if machines != in_force.get(name) and (problem := (await select(app, machines)).problem):
                    raise Refused(f"pools.{name}.machines: {problem} Nothing was changed.")


async def all_sets(app: App) -> list[MachinesSet]:
    pools = (await app.fleet.read(max_age=30)).pools.values()
    return [entry for pool in pools for entry in pool.scale_sets if isinstance(entry, MachinesSet)]


def _sections(config: Config) -> dict[str, Machines]:
    sets = ((name, entry) for name, pool in config.pools.items() for entry in pool.scale_sets)
    return {name: entry.machines for name, entry in sets if isinstance(entry, MachinesSet)}


def _selection(machines: Machines, market: Market, prices: dict[str, float]) -> Selection:
    selection = Selection(region=market.region, takes_addresses=market.takes_addresses, priced=bool(prices))
    try:
        return replace(selection, choices=tuple(market.choices(machines, prices)))
    except NoSizeFits as problem:
        return replace(selection, problem=str(problem))


async def _read_market(app: App, machines: Machines, read_usages: _ReadUsages) -> Market:
    """Each quota counts as used only what belongs to no pool."""
    group_id, subnet_id = machines.place()
    settings.own_url(app.settings)  # This refuses if a new VM could not be told where to call.
    subscription, subnet = subscription_of(group_id), await app.compute.subnet(subnet_id)
    takes_addresses = subnet.gives_addresses(machines.public_ip)
    skus = await skus_of(app, subscription, subnet.region, suffice=partial(any_fits, machines))
    usages = await read_usages(app, subscription, subnet.region, takes_addresses)
    return Market(subnet.region, takes_addresses, skus, usages)


async def _usages(app: App, subscription: str, region: str, with_addresses: bool) -> list[Usage]:
    """Return the Usage API's figures. Where the app's role does not reach those, refusals have shown some."""
    try:
        figures = await app.compute.usages(subscription, region, with_addresses=with_addresses)
    except AzureError as error:
        if error.failure.kind != "auth":
            raise
        figures = []
    # The claims are read last, so that they cover every VM of ours that Azure has counted.
    return await _without_own_use(app, place_key(subscription, region), figures)


async def _usages_or_learnt(app: App, subscription: str, region: str, with_addresses: bool) -> list[Usage]:
    """Like `_usages`, but never fail. A pool that needs VMs is better off with old figures than with none."""
    try:
        return await _usages(app, subscription, region, with_addresses)
    except (AzureError, Deferred):
        return await _without_own_use(app, place_key(subscription, region), [])


async def _without_own_use(app: App, place: str, figures: list[Usage]) -> list[Usage]:
    stored = (await load_quotas(app)).get(place)
    return foreign_usages(stored.value if stored else QuotaState(), figures)


async def _prices_now(app: App, region: str, currency: str) -> dict[str, float]:
    """Return the stored prices, and if there are none wait a little for a first list."""
    prices = await stored_prices(app, region, currency)
    with suppress(TimeoutError):
        async with asyncio.timeout(_PRICES_TIMEOUT):
            return prices or await fetch_prices(app, region, currency)
    return {}
