"""Sizes are chosen by what the subscription may use, then by quota, then by price."""

import pytest

from fleetkeeper.config.machines import Machines
from fleetkeeper.core.cloud import Size, Sku, Usage
from fleetkeeper.core.size_choice import NoSizeFits, choose, headroom


def sku(name, cpus=2, memory_gb=8, architecture="x64", **traits):
    family = "".join(letter for letter in name.split("_")[0] if not letter.isdigit()) + name[-2:]
    size = Size(f"Standard_{name}", cpus, memory_gb, f"standard{family}Family", architecture)
    return Sku(size=size, **{"usable_cpus": cpus} | traits)


SKUS = [
    sku("D2as_v5"),
    sku("D4as_v5", 4, 16),
    sku("D2s_v5"),
    sku("D2ads_v5", local_disk="ResourceDisk", local_disk_gb=75),
    sku("D2ls_v5", memory_gb=4, is_restricted=True),
    sku("D2ps_v5", architecture="arm64"),
    sku("D2_v2", is_generation_2=False),
    sku("E4-2s_v5", 4, 32, usable_cpus=2),
    sku("B2s_v2"),
    sku("DC2as_v5"),
    sku("E64s_v5", 64, 512),
    sku("NC4as_T4_v3", 4, 28, sold_as_spot=False),
]
REGULAR = {"d2as_v5": 0.086, "d4as_v5": 0.172, "d2s_v5": 0.096, "d2ads_v5": 0.12, "d2ls_v5": 0.01}
PRICES = {f"standard_{name}": price for name, price in REGULAR.items()}
PRICES |= {f"{name} spot": price / 5 for name, price in PRICES.items()}


def chosen(limits=None, prices=PRICES, **section):
    choices = choose(Machines(**section), SKUS, limits or {}, prices)
    return [choice.name.removeprefix("Standard_") for choice in choices]


def test_spot_comes_first_and_each_kind_is_in_order_of_its_price_with_the_disk():
    assert chosen() == ["D2ads_v5 spot", "D2as_v5 spot", "D2s_v5 spot", "D2as_v5", "D2s_v5", "D2ads_v5"]


def test_a_local_disk_is_used_only_where_the_os_disk_fits():
    def local_disks(**section):
        return {choice.local_disk for choice in choose(Machines(**section), SKUS, {}, PRICES)}

    assert local_disks() == {"", "ResourceDisk"}
    assert local_disks(disk_gb=75) == local_disks(image="a:b:c:latest") == {""}


def test_a_quota_that_allows_no_vm_takes_its_sizes_out():
    assert chosen({"lowprioritycores": 0, "standarddasv5family": 1}) == ["D2s_v5", "D2ads_v5"]


def test_with_no_quota_at_all_the_best_size_stays_so_that_its_quota_can_be_named():
    limits = {"lowprioritycores": 0} | {each.size.family.lower(): 0 for each in SKUS}
    assert chosen(limits) == ["D2as_v5"]
    assert chosen(limits, spot="only") == ["D2ads_v5 spot"]


def test_a_missing_price_never_counts_as_zero():
    assert chosen(prices={"standard_d2s_v5": 0.096}, spot="never") == ["D2s_v5", "D2as_v5", "D2ads_v5"]
    assert chosen(prices={}, spot="never") == ["D2as_v5", "D2s_v5", "D2ads_v5"]


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"cpus": 3}, ["D4as_v5"]),
        ({"memory_gb": 9}, ["D4as_v5"]),
        ({"architecture": "ARM64"}, ["D2ps_v5"]),
        ({"sizes": ["standard_nc4as_t4_v3", "Standard_D4as_v5"]}, ["D4as_v5", "NC4as_T4_v3"]),
    ],
)
def test_the_section_limits_the_sizes(section, expected):
    assert chosen(spot="never", **section) == expected


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"sizes": ["Standard_D2as_v55"]}, "no size Standard_D2as_v55 .* Did you mean Standard_D2as_v5"),
        ({"cpus": 128}, "No D, E or F size .* at least 128 vCPUs. Ask for less"),
        ({"sizes": ["Standard_D2ls_v5"]}, "does not let this subscription .* Ask Azure's support"),
        ({"sizes": ["Standard_E4-2s_v5"], "cpus": 4}, "None of the listed sizes"),
        ({"sizes": ["Standard_NC4as_T4_v3"], "spot": "only"}, "sold as spot here. Set spot to prefer"),
    ],
)
def test_where_no_size_fits_the_message_has_the_cause_and_the_next_step(section, message):
    with pytest.raises(NoSizeFits, match=message):
        chosen(**section)


@pytest.mark.parametrize(
    ("family_limit", "takes_addresses", "expected"),
    [
        (10, True, (3, 1, "PublicIPAddresses")),
        (10, False, (6, 1, "cores")),
        (4, False, (3, 1, "standardDasv5Family")),
    ],
)
def test_headroom_names_the_quota_to_raise(family_limit, takes_addresses, expected):
    kinds = [(choice, SKUS[0]) for choice in choose(Machines(), SKUS[:1], {}, {})]
    limits = {"cores": 10, "lowPriorityCores": 3, "standardDasv5Family": family_limit, "PublicIPAddresses": 3}
    found = headroom(kinds, [Usage(name, limit, 0) for name, limit in limits.items()], takes_addresses)
    assert (found.total, found.spot, found.tightest.name) == expected
