"""Reads from Azure's Network API: where a subnet is, and the quota of public addresses."""

from functools import partial
from typing import Any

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


class _WaysOut(Wire):
    nat_gateway: Any = None
    route_table: Any = None
    default_outbound_access: bool | None = None


class _Subnet(Wire):
    name: str
    properties: _WaysOut


class _Subnets(Wire):
    subnets: tuple[_Subnet, ...] = ()


class _Network(Wire):
    location: str
    properties: _Subnets


async def read_subnet(arm: Arm, subnet_id: str) -> Subnet:
    """A subnet has no location of its own, so its whole network is read."""
    network_id, _, name = subnet_id.rsplit("/", 2)
    reply = await arm.get(subscription_of(subnet_id), "lookup", arm_url(network_id, NETWORK_API_VERSION))
    network = parsed(partial(msgspec.json.decode, type=_Network), reply)
    for subnet in network.properties.subnets:
        if subnet.name.lower() == name.lower():
            ways = subnet.properties
            has_way_out = bool(ways.nat_gateway or ways.route_table or ways.default_outbound_access)
            return Subnet(network.location.replace(" ", "").lower(), has_way_out)
    raise AzureError(Failure("config", "SubnetNotFound", f"The network has no subnet called {name}."))


async def read_address_usage(arm: Arm, subscription: str, region: str) -> list[Usage]:
    """Return the tightest of the quotas of addresses, or nothing if Azure lists none."""
    path = f"/subscriptions/{subscription}/providers/Microsoft.Network/locations/{region}/usages"
    usages = await arm.get_all(subscription, "lookup", arm_url(path, NETWORK_API_VERSION), _parse_usages)
    return sorted(usages, key=lambda usage: usage.limit - usage.used)[:1]


def _parse_usages(body: bytes) -> Page[Usage]:
    page = msgspec.json.decode(body, type=Listing[UsageRow], strict=False)
    rows = [row for row in page.value if (row.name.value or "").lower() in _ADDRESS_QUOTAS]
    return [Usage(ADDRESSES, row.limit, row.current_value) for row in rows], page.next_link
