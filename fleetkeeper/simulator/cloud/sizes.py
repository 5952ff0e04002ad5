"""The VM sizes on offer. Prices are near Azure's for East US, and are for comparing runs."""

from typing import NamedTuple

SPOT_SHARE_OF_PRICE = 0.25


class VmSize(NamedTuple):
    name: str
    cpus: int
    memory_gb: float
    family: str
    architecture: str = "x64"
    gpus: int = 0
    price_factor: float = 1
    """Its regular price, relative to a Dsv5 with as many CPUs and as much memory."""
    spot_share: float | None = SPOT_SHARE_OF_PRICE
    """Its spot price as a share of the regular one. None means that it is not sold as spot."""
    local_disk: str | None = None
    """The placement under which its local disk can hold an ephemeral OS disk."""
    local_gb_per_cpu: float = 0
    generations: str = "V1,V2"
    nvme_only: bool = False
    trusted_launch: bool = True
    constrained_cpus: int | None = None
    """How many of its CPUs can be used, if not all."""

    @property
    def premium_storage(self) -> bool:
        return "s" in self.name.split("_")[1]

    @property
    def confidential(self) -> bool:
        return self.name.startswith("Standard_DC")

    @property
    def local_gb(self) -> float:
        return self.cpus * self.local_gb_per_cpu

    def hourly_price(self, spot: bool) -> float:
        regular = (self.cpus * 0.032 + self.memory_gb * 0.004 + self.gpus * 0.3) * self.price_factor
        return regular * (self.spot_share or 1) if spot else regular


def _series(cpu_counts: tuple[int, ...], *one_cpu_sizes: VmSize) -> dict[str, VmSize]:
    """Scale each size of one CPU, whose name has a gap for the count, to each of the counts."""
    sizes = (
        one._replace(name=f"Standard_{one.name.format(cpus)}", cpus=cpus, memory_gb=cpus * one.memory_gb)
        for one in one_cpu_sizes
        for cpus in cpu_counts
    )
    return {size.name: size for size in sizes}


def _with_disk(size: VmSize, placement: str, gb_per_cpu: float) -> VmSize:
    return size._replace(local_disk=placement, local_gb_per_cpu=gb_per_cpu)


def _v6(size: VmSize) -> VmSize:
    return size._replace(generations="V2", nvme_only=True)


def _arm(size: VmSize, *, trusted_launch: bool) -> VmSize:
    return size._replace(architecture="arm64", generations="V2", trusted_launch=trusted_launch)


def _priced(name: str, memory_gb: float, family: str, price_factor: float, spot_share: float) -> VmSize:
    return VmSize(name, 1, memory_gb, family, price_factor=price_factor, spot_share=spot_share)


_WITH_GPUS = (
    VmSize("Standard_NC4as_T4_v3", 4, 28, "Standard NCASv3_T4 Family", gpus=1),
    VmSize("Standard_NC16as_T4_v3", 16, 110, "Standard NCASv3_T4 Family", gpus=1),
    VmSize("Standard_NC64as_T4_v3", 64, 440, "Standard NCASv3_T4 Family", gpus=4),
    VmSize("Standard_NC24ads_A100_v4", 24, 220, "StandardNCADSA100v4Family", gpus=1),
    VmSize("Standard_NC48ads_A100_v4", 48, 440, "StandardNCADSA100v4Family", gpus=2),
)
SIZES = _series(
    (2, 4, 8, 16, 32, 48, 64),
    _with_disk(_priced("D{}s_v3", 4, "standardDSv3Family", 1, 0.25), "CacheDisk", 25),
    _priced("D{}s_v5", 4, "standardDSv5Family", 1, 0.25),
    _priced("D{}as_v5", 4, "standardDASv5Family", 0.896, 0.13),
    _v6(_with_disk(_priced("D{}ds_v6", 4, "StandardDdsv6Family", 1.297, 0.185), "NvmeDisk", 55)),
    _priced("E{}s_v5", 8, "standardESv5Family", 1, 0.25),
    _with_disk(_priced("F{}s_v2", 2, "standardFSv2Family", 1, 0.25), "CacheDisk", 16),
    _arm(_priced("D{}ps_v5", 4, "standardDPSv5Family", 1, 0.25), trusted_launch=False),
    _arm(
        _with_disk(_priced("D{}pds_v5", 4, "standardDPDSv5Family", 1.175, 0.25), "ResourceDisk", 37.5),
        trusted_launch=False,
    ),
) | {size.name: size for size in _WITH_GPUS}

_CHEAP_AND_UNFIT = (
    VmSize("Standard_B2s", 2, 4, "standardBSFamily", price_factor=0.52, spot_share=None),
    VmSize("Standard_B4ms", 4, 16, "standardBSFamily", price_factor=0.865, spot_share=None),
    VmSize("Standard_A4_v2", 4, 8, "standardAv2Family", price_factor=0.9, spot_share=0.1, generations="V1"),
    VmSize("Standard_D4_v3", 4, 16, "standardDv3Family", spot_share=0.1, generations="V1"),
    VmSize("Standard_DC4as_v5", 4, 16, "standardDCASv5Family", price_factor=0.896, spot_share=0.1),
    VmSize("Standard_E4-2s_v5", 4, 32, "standardESv5Family", spot_share=0.07, constrained_cpus=2),
)
"""A choice by price alone would take these: burstable, first generation, confidential and constrained."""
MORE_SIZES = _series(
    (2, 4, 8, 16),
    _with_disk(_priced("D{}ds_v5", 4, "standardDDSv5Family", 1.177, 0.17), "ResourceDisk", 37.5),
    _with_disk(_priced("D{}ads_v5", 4, "standardDADSv5Family", 1.073, 0.12), "ResourceDisk", 37.5),
    _v6(_priced("D{}as_v6", 4, "standardDav6Family", 0.948, 0.185)),
    _v6(_with_disk(_priced("D{}ads_v6", 4, "standardDadv6Family", 1.188, 0.185), "NvmeDisk", 55)),
    _with_disk(_priced("E{}ads_v5", 8, "standardEADSv5Family", 1.023, 0.16), "ResourceDisk", 37.5),
    _arm(_priced("D{}ps_v6", 4, "StandardDpsv6Family", 0.73, 0.185), trusted_launch=True),
    _arm(
        _with_disk(_priced("D{}pds_v6", 4, "StandardDpdsv6Family", 0.958, 0.185), "NvmeDisk", 55),
        trusted_launch=True,
    ),
) | {size.name: size for size in _CHEAP_AND_UNFIT}
"""These join the catalogue where Fleetkeeper picks sizes itself. Other runs are spared the longer lists."""
