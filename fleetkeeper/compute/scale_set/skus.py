"""Reads the SKU API's replies: what each size has, and whether the subscription may use it."""

from typing import NamedTuple

import msgspec

from fleetkeeper.compute.scale_set.bodies import Listing, Wire
from fleetkeeper.core.cloud import Size, Sku

_LOCAL_DISKS = {
    "NvmeDisk": ("NvmeDiskSizeInMiB", 2**10),
    "CacheDisk": ("CachedDiskBytes", 2**30),
    "ResourceDisk": ("MaxResourceVolumeMB", 2**10),
}
"""For each place that an ephemeral disk can be, the capability that gives its room, and its units in a GB."""


class _Capability(Wire):
    name: str | None = None
    value: str | None = None


class _Restriction(Wire):
    type: str | None = None


class ResourceSku(Wire):
    resource_type: str | None = None
    name: str | None = None
    family: str | None = None
    capabilities: list[_Capability] | None = None
    restrictions: list[_Restriction] | None = None


def parse_skus(body: bytes) -> tuple[list[Sku], str | None]:
    page = msgspec.json.decode(body, type=Listing[ResourceSku])
    rows = [row for row in page.value if row.name and (row.resource_type or "").lower() == "virtualmachines"]
    return [_sku(row) for row in rows], page.next_link


class DoubtfulSizes(NamedTuple):
    """The names of sizes that Fleetkeeper uses, though no source says that Azure lets it."""

    nvme_only: set[str]
    restricted_by_zone: set[str]

    @classmethod
    def among(cls, rows: list[ResourceSku]) -> "DoubtfulSizes":
        nvme_only = _Capability("DiskControllerTypes", "NVMe")
        return cls(
            {row.name or "" for row in rows if nvme_only in (row.capabilities or ())},
            {row.name or "" for row in rows if _Restriction("Zone") in (row.restrictions or ())},
        )


def _sku(row: ResourceSku) -> Sku:
    has = {capability.name or "": capability.value or "" for capability in row.capabilities or ()}
    # `vCPUs` is what a quota is charged, even for a constrained size that offers fewer.
    size = Size(
        name=row.name or "",
        cpus=int(_amount(has.get("vCPUs", ""))),
        memory_gb=_amount(has.get("MemoryGB", "")),
        family=row.family or "",
        architecture=has.get("CpuArchitectureType", "").lower(),
        gpus=int(_amount(has.get("GPUs", ""))),
    )
    local_disk_gb, local_disk = _largest_local_disk(has)
    return Sku(
        size=size,
        usable_cpus=int(_amount(has.get("vCPUsAvailable", ""))) or size.cpus,
        # A restriction by zone does not matter, because a VM is asked for in no zone.
        is_restricted=any(restriction.type == "Location" for restriction in row.restrictions or ()),
        is_generation_2="V2" in has.get("HyperVGenerations", "V2"),
        sold_as_spot=has.get("LowPriorityCapable") != "False",
        takes_premium_disks=has.get("PremiumIO") == "True",
        local_disk=local_disk,
        local_disk_gb=local_disk_gb,
    )


def _largest_local_disk(has: dict[str, str]) -> tuple[int, str]:
    if has.get("EphemeralOSDiskSupported") != "True":
        return 0, ""
    supported = has.get("SupportedEphemeralOSDiskPlacements", "CacheDisk,ResourceDisk")
    rooms = [
        (int(_amount(has.get(capability, ""), most=10**15) // units), place)
        for place, (capability, units) in _LOCAL_DISKS.items()
        if place in supported
    ]
    return max(rooms, default=(0, ""))


def _amount(text: str, most: float = 10**6) -> float:
    try:
        return float(text) if 0 <= float(text) < most else 0
    except ValueError:
        return 0
