"""The Resource SKUs API: what each size can do, and where the subscription may not use it."""

from functools import lru_cache
from typing import Literal

from msgspec.json import encode

from fleetkeeper.simulator.cloud.resources import Json
from fleetkeeper.simulator.cloud.sizes import VmSize

Restriction = Literal["Location", "Zone"]
_ZONES = ["1", "2", "3"]
_ROOM = {
    "CacheDisk": ("CachedDiskBytes", 2**30),
    "ResourceDisk": ("MaxResourceVolumeMB", 1024),
    "NvmeDisk": ("NvmeDiskSizeInMiB", 1024),
}
"""For each placement, the capability that gives its room, and how many of that unit make a GiB."""


def _capabilities(size: VmSize) -> Json:
    capabilities: Json = {
        "MaxResourceVolumeMB": 0,
        "vCPUs": size.cpus,
        "vCPUsAvailable": size.constrained_cpus or size.cpus,
        "MemoryGB": f"{size.memory_gb:g}",
        "HyperVGenerations": size.generations,
        "CpuArchitectureType": "Arm64" if size.architecture == "arm64" else "x64",
        "LowPriorityCapable": size.spot_share is not None,
        "PremiumIO": size.premium_storage,
        "AcceleratedNetworkingEnabled": True,
        "EphemeralOSDiskSupported": size.local_disk is not None,
    }
    if size.gpus:
        capabilities["GPUs"] = size.gpus
    if size.nvme_only:
        capabilities["DiskControllerTypes"] = "NVMe"
    if not size.trusted_launch:
        capabilities["TrustedLaunchDisabled"] = True
    if size.confidential:
        capabilities["ConfidentialComputingType"] = "SNP"
    if size.local_disk:
        name, per_gb = _ROOM[size.local_disk]
        capabilities["SupportedEphemeralOSDiskPlacements"] = size.local_disk
        capabilities[name] = int(size.local_gb * per_gb)
    return capabilities


def _restriction_body(restriction: Restriction, region: str) -> Json:
    where = {"locations": [region]} | ({"zones": _ZONES} if restriction == "Zone" else {})
    return {
        "type": restriction,
        "values": [region],
        "restrictionInfo": where,
        "reasonCode": "NotAvailableForSubscription",
    }


@lru_cache(maxsize=1024)
def sku_row(size: VmSize, region: str, restriction: Restriction | None) -> bytes:
    row = {
        "resourceType": "virtualMachines",
        "name": size.name,
        "tier": "Standard",
        "size": size.name.removeprefix("Standard_"),
        "family": size.family,
        "locations": [region],
        "locationInfo": [{"location": region, "zones": _ZONES, "zoneDetails": []}],
        "capabilities": [{"name": name, "value": str(value)} for name, value in _capabilities(size).items()],
        "restrictions": [_restriction_body(restriction, region)] if restriction else [],
    }
    return encode(row)
