"""Chooses the sizes of a pool's own machines: by what the subscription may use, then by quota, then by price.

The choice is a short list, and the planner asks its entries in order. Each family has a quota of its own, and
each size has stock of its own, so the list has several families in it.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from fleetkeeper.config.machines import Machines
from fleetkeeper.core.cloud import Choice, Sku, Usage, price_key
from fleetkeeper.core.quota import ADDRESSES, REGIONAL, SPOT, key_of

_PLAIN_SIZE = re.compile(r"Standard_[DEF]\d+(?P<letters>[a-z]*)_v(?P<version>\d+)")
"""This leaves out the burstable, confidential, constrained and GPU sizes, which suit few jobs."""
_MOST_SPOT = 8
_FEWEST_REGULAR, _MOST_REGULAR = 4, 10
_DISK_PER_GB_HOUR = 0.00022
"""About what a premium disk costs, in dollars. It only ranks sizes, and enters no sum that is shown."""

RANKING_CURRENCY = "USD"
"""Sizes are ranked in dollars whatever the user's currency, because the disk's price is added to theirs."""

Prices = Mapping[str, float]
"""What a VM costs in an hour in `RANKING_CURRENCY`, by `price_key`."""
Limits = Mapping[str, int]
"""The quotas that are known, by `key_of` their names."""


class NoSizeFits(Exception):
    """The message gives the cause and the next step."""


def choose(machines: Machines, skus: Sequence[Sku], limits: Limits, prices: Prices) -> list[Choice]:
    """Return the kinds of VM to ask for, best first, or raise `NoSizeFits`."""
    fitting = _fitting(machines, skus)
    ranked = {spot: _ranked(machines, fitting, spot, prices) for spot in machines.priorities}
    if not any(ranked.values()):
        raise NoSizeFits("None of the sizes that fit is sold as spot here. Set spot to prefer.")
    with_quota = {spot: _within_quota(each, spot, limits) for spot, each in ranked.items()}
    if not any(with_quota.values()):
        # The best size is kept all the same, so that `why` can name the quota that holds it back.
        last_resort = next(spot for spot in reversed(ranked) if ranked[spot])
        with_quota[last_resort] = ranked[last_resort][:1]
    return [_choice(machines, sku, spot) for spot, each in with_quota.items() for sku in each]


def any_fits(machines: Machines, skus: Sequence[Sku]) -> bool:
    try:
        return bool(_fitting(machines, skus))
    except NoSizeFits:
        return False


def _fitting(machines: Machines, skus: Sequence[Sku]) -> list[Sku]:
    if machines.sizes is None:
        candidates = [sku for sku in skus if _PLAIN_SIZE.fullmatch(sku.size.name) and sku.is_generation_2]
    else:
        candidates = _named(machines.sizes, skus)
    fitting = [sku for sku in candidates if not sku.is_restricted and _is_enough(sku, machines)]
    if not fitting:
        raise NoSizeFits(_why_none_fits(machines, candidates))
    if machines.sizes is not None:
        return fitting
    fewest_cpus = min(sku.size.cpus for sku in fitting)
    return [sku for sku in fitting if sku.size.cpus <= 2 * fewest_cpus]


def _named(names: Iterable[str], skus: Sequence[Sku]) -> list[Sku]:
    by_name = {sku.size.name.lower(): sku for sku in skus}
    wanted = {name.lower(): name for name in names}
    for key, name in wanted.items():
        if key not in by_name:
            similar = [by_name[each].size.name for each in get_close_matches(key, by_name)]
            advice = f"Did you mean {' or '.join(similar)}?" if similar else "Take it out of sizes."
            raise NoSizeFits(f"Azure has no size {name} in this region. {advice}")
    return [by_name[key] for key in wanted]


def _is_enough(sku: Sku, machines: Machines) -> bool:
    if (sku.size.architecture or "x64") != machines.architecture:
        return False
    if sku.usable_cpus < machines.cpus:
        return False
    return sku.size.memory_gb >= (machines.memory_gb or 0)


def _why_none_fits(machines: Machines, candidates: Sequence[Sku]) -> str:
    memory = f" and {machines.memory_gb:g} GB" if machines.memory_gb else ""
    needs = f"is {machines.architecture} with at least {machines.cpus} vCPUs{memory}"
    if any(_is_enough(sku, machines) for sku in candidates):
        return (
            f"Azure does not let this subscription use any size that {needs} in this region. "
            "Ask Azure's support for access, or use a subnet in another region."
        )
    if machines.sizes is not None:
        return f"None of the listed sizes {needs}. List others, or change cpus, memory_gb or architecture."
    return f"No D, E or F size in this region {needs}. Ask for less, or list other sizes under sizes."


def _ranked(machines: Machines, fitting: Sequence[Sku], spot: bool, prices: Prices) -> list[Sku]:
    """Return the sizes, cheapest first. Unless the user listed them, each family gives only its cheapest."""

    def rank(sku: Sku) -> tuple[object, ...]:
        price = prices.get(price_key(sku.size.name, spot), math.inf)
        return price + _disk_price(machines, sku), *_likely_price_order(sku)

    ranked = sorted((sku for sku in fitting if sku.sold_as_spot or not spot), key=rank)
    if machines.sizes is not None:
        return ranked
    cheapest_of_family: dict[str, Sku] = {}
    for sku in ranked:
        cheapest_of_family.setdefault(key_of(sku.size.family), sku)
    return list(cheapest_of_family.values())


def _disk_price(machines: Machines, sku: Sku) -> float:
    """A managed disk can cost as much as a small spot VM, so a size with room for a local one often wins."""
    return 0 if _fits_local_disk(machines, sku) else (machines.disk_gb_to_use or 0) * _DISK_PER_GB_HOUR


def _fits_local_disk(machines: Machines, sku: Sku) -> bool:
    """Trusted launch takes 1 GB beside the OS disk."""
    return machines.disk_gb_to_use is not None and machines.disk_gb_to_use < sku.local_disk_gb


def _likely_price_order(sku: Sku) -> tuple[object, ...]:
    """Order sizes that have no price. A local disk (`d`) costs more, and an AMD processor (`a`) less."""
    name = _PLAIN_SIZE.fullmatch(sku.size.name)
    letters, version = (name["letters"], int(name["version"])) if name else ("", 0)
    return sku.size.cpus, sku.size.memory_gb, "d" in letters, "a" not in letters, -version, sku.size.name


def _within_quota(ranked: Sequence[Sku], spot: bool, limits: Limits) -> list[Sku]:
    """Return the cheapest sizes of which a quota allows a VM, in enough families to fill the region's."""
    if spot:
        return [sku for sku in ranked if sku.size.cpus <= limits.get(key_of(SPOT), math.inf)][:_MOST_SPOT]
    chosen: list[Sku] = []
    quota_by_family: dict[str, int] = {}
    for sku in ranked:
        family = key_of(sku.size.family)
        if sku.size.cpus <= limits.get(family, math.inf):
            chosen.append(sku)
            quota_by_family[family] = limits.get(family, 0)
        # Once these families' quotas add up to the region's, a further family brings only more stock.
        fills_the_region = sum(quota_by_family.values()) >= limits.get(REGIONAL, math.inf)
        if len(chosen) >= (_FEWEST_REGULAR if fills_the_region else _MOST_REGULAR):
            break
    return chosen


def _choice(machines: Machines, sku: Sku, spot: bool) -> Choice:
    return Choice(
        size=sku.size.name,
        spot=spot,
        local_disk=sku.local_disk if _fits_local_disk(machines, sku) else "",
        premium_disk=sku.takes_premium_disks,
    )


class Headroom(NamedTuple):
    """How many VMs the quotas allow at once. A figure is None where no quota is known."""

    total: int | None
    spot: int | None
    tightest: Usage | None
    """The quota to raise for more."""


def headroom(kinds: Sequence[tuple[Choice, Sku]], usages: Sequence[Usage], takes_addresses: bool) -> Headroom:
    """Work out how many of these VMs can run at once, beside what `usages` count as used by others."""
    quotas = {key_of(usage.name): usage for usage in usages}
    spot_cpus = [sku.size.cpus for choice, sku in kinds if choice.spot]
    regular = [sku.size for choice, sku in kinds if not choice.spot]

    def room(name: str, each: int) -> float:
        """Return how many more VMs the quota allows, if each takes so much of it."""
        usage = quotas.get(key_of(name))
        return math.inf if usage is None else max(0, usage.limit - usage.used) // each

    spot = room(SPOT, min(spot_cpus)) if spot_cpus else 0
    total, tightest = spot, SPOT
    if regular:
        in_region = room(REGIONAL, min(size.cpus for size in regular))
        cpus_by_family: dict[str, int] = {}
        for size in regular:
            cpus_by_family.setdefault(size.family, size.cpus)
        in_families = sum(room(family, cpus) for family, cpus in cpus_by_family.items())
        total += min(in_region, in_families)
        tightest = REGIONAL if in_region <= in_families else regular[0].family
    if takes_addresses and room(ADDRESSES, 1) < total:
        total, tightest = room(ADDRESSES, 1), ADDRESSES
    return Headroom(_if_known(total), _if_known(min(spot, total)), quotas.get(key_of(tightest)))


def _if_known(count: float) -> int | None:
    return None if math.isinf(count) else int(count)
