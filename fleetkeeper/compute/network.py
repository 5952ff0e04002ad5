"""Reads from Azure's Network API: where a subnet is, and the quota of public addresses."""

from typing import Any, TypeVar

import msgspec

from fleetkeeper.compute.arm.client import Arm, Page, parsed
from fleetkeeper.compute.scale_set.bodies import Listing, UsageRow, Wire
from fleetkeeper.compute.scale_set.urls import NETWORK_API_VERSION, arm_url
from fleetkeeper.config.set_ids import subscription_of
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Failure, Subnet, Usage
from fleetkeeper.core.quota import ADDRESSES

_ADDRESS_QUOTAS = ("publicipaddresses", "standardskupublicipaddresses", "ipv4standardskupublicipaddresses")
"""Each of these counts a Standard address."""

T = TypeVar("T")


class _WaysOut(Wire):
    nat_gateway: Any = None
    route_table: Any = None
    default_outbound_access: bool | None = None


class _Subnet(Wire):
    id: str = ""
    name: str = ""
    location: str = ""
    properties: _WaysOut = msgspec.field(default_factory=_WaysOut)

    def is_called(self, name: str) -> bool:
        return (self.name or self.id.rpartition("/")[2]).lower() == name.lower()

    @property
    def has_way_out(self) -> bool:
        ways = self.properties
        return bool(ways.nat_gateway or ways.route_table or ways.default_outbound_access)


class _Subnets(Wire):
    subnets: tuple[_Subnet, ...] | None = None


class _Network(Wire):
    location: str
    properties: _Subnets = msgspec.field(default_factory=_Subnets)


async def read_subnet(arm: Arm, subnet_id: str) -> Subnet:
    """Read the subnet's network, which has its region. A subnet is read alone only if that lists none."""
    network_id, _, name = subnet_id.rsplit("/", 2)
    network = await _read_if_there(arm, network_id, _Network)
    listed = network.properties.subnets if network else None
    if listed:
        subnet = next((each for each in listed if each.is_called(name)), None)
    else:
        subnet = await _read_if_there(arm, subnet_id, _Subnet)

    located = network or subnet
    if located is None or not located.location:
        raise AzureError(Failure("config", "NetworkNotFound", f"There is no virtual network {network_id}."))
    if subnet is None and listed is not None:
        raise AzureError(Failure("config", "SubnetNotFound", f"The network has no subnet called {name}."))
    region = located.location.replace(" ", "").lower()
    return Subnet(region, has_way_out=subnet is not None and subnet.has_way_out)


async def _read_if_there(arm: Arm, resource_id: str, kind: type[T]) -> T | None:
    try:
        reply = await arm.get(
            subscription_of(resource_id), "lookup", arm_url(resource_id, NETWORK_API_VERSION)
        )
    except AzureError as error:
        if error.failure.status == 404:
            return None
        raise
    return parsed(msgspec.json.Decoder(kind).decode, reply)


async def read_address_usage(arm: Arm, subscription: str, region: str) -> list[Usage]:
    """Return the tightest of the quotas of addresses, or nothing if Azure lists none."""
    path = f"/subscriptions/{subscription}/providers/Microsoft.Network/locations/{region}/usages"
    usages = await arm.get_all(subscription, "lookup", arm_url(path, NETWORK_API_VERSION), _parse_usages)
    return sorted(usages, key=lambda usage: usage.limit - usage.used)[:1]


def _parse_usages(body: bytes) -> Page[Usage]:
    page = msgspec.json.decode(body, type=Listing[UsageRow], strict=False)
    rows = [row for row in page.value if (row.name.value or "").lower() in _ADDRESS_QUOTAS]
    return [Usage(ADDRESSES, row.limit, row.current_value) for row in rows], page.next_link
