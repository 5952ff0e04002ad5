"""The paths of Compute's resources."""

from functools import lru_cache
from urllib.parse import quote, urlencode

from fleetkeeper.config.set_ids import SetRef

API_VERSION = "2026-04-01"
SKUS_API_VERSION = "2021-07-01"
DISKS_API_VERSION = "2024-03-02"
NETWORK_API_VERSION = "2024-05-01"
PROVIDER = "providers/Microsoft.Compute"


@lru_cache(maxsize=1024)
def arm_url(path: str, version: str = API_VERSION, **options: str) -> str:
    """`options` are OData's, such as `filter`."""
    query = {"api-version": version} | {f"${name}": value for name, value in options.items()}
    return f"{quote(path, safe='/()')}?{urlencode(query, safe='$', quote_via=quote)}"


def group_id(subscription: str, group: str) -> str:
    return f"/subscriptions/{subscription}/resourceGroups/{group}"


def plain_vms(ref: SetRef) -> str:
    """Where a Flexible set's VMs live, among the other VMs of its resource group."""
    return f"{group_id(ref.subscription, ref.group)}/{PROVIDER}/virtualMachines"


def flexible_listing(ref: SetRef) -> str:
    return arm_url(plain_vms(ref), filter=f"'virtualMachineScaleSet/id' eq '{ref.id}'", expand="instanceView")


def skus_url(subscription: str, region: str) -> str:
    path = f"/subscriptions/{subscription}/{PROVIDER}/skus"
    return arm_url(path, SKUS_API_VERSION, filter=f"location eq '{region}'")
