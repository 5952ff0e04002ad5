"""Checks the options of `fleetkeeper replay` that say what Azure charges, and how often it evicts."""

import re
from collections.abc import Iterable

from fleetkeeper.common.errors import Refused
from fleetkeeper.config import Config
from fleetkeeper.replay.market import Market


def amount(flag: str, value: float, *, least: float, most: float) -> float:
    if not least <= value <= most:
        raise Refused(f"{flag}: give a number from {least:g} to {most:,g}.")
    return value


def share(flag: str, text: str) -> float:
    match = re.fullmatch(r"(\d{1,3}(?:\.\d{1,3})?) *%|0", text.strip(), re.ASCII)
    if not match or float(match[1] or 0) > 100:
        raise Refused(f"{flag}: give a share from 0% to 100%, such as 25%.")
    return float(match[1] or 0) / 100


def check_market(market: Market, configs: Iterable[Config], currency: str) -> None:
    """Refuse options that do not suit these configurations."""
    pools = [pool for config in configs for pool in config.pools.values()]
    labels = [entry.label for pool in pools if not pool.machines for entry in pool.scale_sets]
    for name in market.spot_sets:
        if name.lower() not in map(str.lower, labels):
            raise Refused(f"--spot {name}: no scale set has that name. Known: {', '.join(labels) or 'none'}.")
    has_machines = any(pool.machines for pool in pools)
    if market.core_price is not None and pools and not has_machines:
        raise Refused("--core-price: only pools with machines take it. Give each scale set an hourly_price.")
    if market.core_price is None and has_machines and currency != "USD":
        raise Refused(f"The list prices of machines are in USD. Give --core-price in {currency}.")
