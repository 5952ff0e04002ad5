"""Finds the cards, addresses and disks that have outlived their VMs.

Each is meant to go with its VM. Azure does not promise that after an eviction or a failed create.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from fleetkeeper.compute.arm.client import Arm, Page
from fleetkeeper.compute.machines.names import CREATED_TAG, VM_TAG, Owner
from fleetkeeper.compute.scale_set.bodies import Listing, Wire
from fleetkeeper.compute.scale_set.urls import DISKS_API_VERSION, NETWORK_API_VERSION, arm_url
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Failure

SETTLED_AFTER = 180.0
"""A new VM may have its card before any listing shows the VM. Azure also reserves a card for this long."""

_API_VERSIONS = {
    "Microsoft.Network/networkInterfaces": NETWORK_API_VERSION,
    "Microsoft.Network/publicIPAddresses": NETWORK_API_VERSION,
    "Microsoft.Compute/disks": DISKS_API_VERSION,
}


class _Attachment(Wire):
    virtual_machine: Any = None
    ip_configuration: Any = None
    provisioning_state: str | None = None


class _ListedPart(Wire):
    name: str
    tags: dict[str, str] | None = None
    managed_by: str | None = None
    properties: _Attachment = msgspec.field(default_factory=_Attachment)


class Part(NamedTuple):
    name: str
    url: str
    tags: dict[str, str]
    is_free: bool
    """Nothing is attached to the part, and Azure is not already deleting it."""


class Leftover(NamedTuple):
    url: str
    can_go_now: bool
    """The part is free and old enough."""


class Search(NamedTuple):
    found: list[Leftover]
    refusal: Failure | None
    """Why Azure would not list some kind of part."""


async def list_parts(arm: Arm, ref: SetRef) -> list[Part]:
    """Return every card, address and disk of the resource group, whoever made it."""
    of_each_kind = await together(_list_kind(arm, ref, kind) for kind in _API_VERSIONS)
    return [part for parts in of_each_kind for part in parts]


async def find_leftovers(
    arm: Arm, ref: SetRef, owner: Owner, vm_names: Collection[str], now: float
) -> Search:
    """Find the owner's parts that belong to none of these VMs. A kind that is refused hides no other."""
    refusals = []

    async def list_if_allowed(kind: str) -> list[Part]:
        try:
            return await _list_kind(arm, ref, kind)
        except AzureError as error:
            if error.failure.status == 404:
                return []
            if error.failure.kind not in ("auth", "config"):
                raise
            refusals.append(error.failure)
            return []

    found = [
        Leftover(part.url, part.is_free and _has_settled(part.tags, now))
        for parts in await together(map(list_if_allowed, _API_VERSIONS))
        for part in parts
        if owner.owns(part.tags) and part.tags[VM_TAG] not in vm_names
    ]
    return Search(found, refusals[0] if refusals else None)


async def _list_kind(arm: Arm, ref: SetRef, kind: str) -> list[Part]:
    path, version = f"{ref.group_id}/providers/{kind}", _API_VERSIONS[kind]
    parts = await arm.get_all(ref.subscription, "lookup", arm_url(path, version), _parse)
    return [
        Part(part.name, arm_url(f"{path}/{part.name}", version), part.tags or {}, _is_free(part))
        for part in parts
    ]


def _parse(body: bytes) -> Page[_ListedPart]:
    page = msgspec.json.decode(body, type=Listing[_ListedPart])
    return page.value, page.next_link


def _is_free(part: _ListedPart) -> bool:
    if part.managed_by or part.properties.virtual_machine or part.properties.ip_configuration:
        return False
    return part.properties.provisioning_state != "Deleting"


def _has_settled(tags: dict[str, str], now: float) -> bool:
    created_at = tags.get(CREATED_TAG, "")
    return created_at.isdecimal() and now - int(created_at) >= SETTLED_AFTER
