"""Looks up what a listing does not say about a set's sizes: their figures, and their list prices."""

from msgspec.structs import replace

from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.control.app import App
from fleetkeeper.control.store.prices import stored_prices
from fleetkeeper.control.store.sizes import sizes_of
from fleetkeeper.core.cloud import ScaleSet, price_key
from fleetkeeper.core.observe.listing import Listing
from fleetkeeper.core.sets import SetState

_PRICES_GOOD_FOR = 3600.0


async def with_sizes(app: App, state: SetState, pool: Pool, entry: SetConfig, listing: Listing) -> SetState:
    """Return the state with the figures of every size that the set offers or that its VMs have."""
    spec, known = listing.spec, state.sizes
    if state.spec and (state.spec.size, state.spec.mix) != (spec.size, spec.mix):
        # The set was resized. Its old VMs keep their size, whose figures may be from the configuration alone.
        configured = {size.name.lower(): size for size in state.sizes_offered(entry)}
        known = known | configured | {name: size for name, size in known.items() if size.cpus}
        state = replace(state, quota_cpus=0, quota_names=())
    sizes_of_vms = dict.fromkeys([vm.size for vm in listing.vms])
    names = {name.lower(): name for name in (*sizes_of_vms, *(spec.mix or [spec.size])) if name}
    recheck = app.now() - state.sizes_checked_at >= pool.retry_interval
    unknown = [
        name
        for key, name in names.items()
        if key not in known or not state.sizes_checked_at or (recheck and not known[key].cpus)
    ]
    if unknown:
        found = await sizes_of(app, entry.ref.subscription, spec.region, unknown)
        known = known | {
            size.name.lower(): size for size in found if size.cpus or size.name.lower() not in known
        }
        state = replace(state, sizes_checked_at=app.now())
    # A size that one partial listing happens to lack is kept for as long as the list stays short.
    return replace(state, sizes=known if len(known) < 20 else {key: known[key] for key in names})


async def with_prices(app: App, state: SetState, entry: SetConfig, spec: ScaleSet, currency: str) -> SetState:
    """Return the state with the stored list prices of its sizes. `spec` is the set as it was just read."""
    if entry.hourly_price is not None or not currency:
        return replace(state, prices={}, prices_in="")
    has_same_sizes = state.spec is not None and (state.spec.size, state.spec.mix) == (spec.size, spec.mix)
    is_recent = app.now() - state.prices_checked_at < _PRICES_GOOD_FOR
    if state.prices and state.prices_in == currency and has_same_sizes and is_recent:
        return state
    listed = await stored_prices(app, spec.region, currency)
    keys = (price_key(size, spot, spec.runs_windows) for size in state.sizes for spot in (True, False))
    prices = {key: listed[key] for key in keys if key in listed}
    if not prices:
        return replace(state, prices={}, prices_in="")
    return replace(state, prices=prices, prices_in=currency, prices_checked_at=app.now())
