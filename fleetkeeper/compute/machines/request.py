"""The body of the one request that creates a VM with its card, its address and its disk."""

import base64
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fleetkeeper.compute.machines.names import MODEL_TAG, Tags
from fleetkeeper.config.machines import Machines
from fleetkeeper.core.cloud import Choice

_NETWORK_API_VERSION = "2022-11-01"
_ADMIN = "azureuser"
_GOES_WITH_THE_VM = {"deleteOption": "Delete"}

Json = dict[str, Any]


class Order(NamedTuple):
    """What all the VMs of one launch have in common."""

    machines: Machines
    model: str
    choice: Choice
    region: str
    takes_address: bool


def vm_body(order: Order, name: str, tags: Tags, custom_data: str) -> Json:
    """The VM gets no managed identity, because a job that runs as root could use it."""
    properties: Json = {
        "hardwareProfile": {"vmSize": order.choice.size},
        "storageProfile": {
            "imageReference": _image(order.machines.image_to_use),
            "osDisk": _disk(order, name),
        },
        "osProfile": _os_profile(name, custom_data),
        "networkProfile": {
            "networkApiVersion": _NETWORK_API_VERSION,
            "networkInterfaceConfigurations": [_card(order, name, tags)],
        },
    }
    if order.choice.spot:
        # With a price of -1 the VM is never evicted for its price, and never costs more than a regular one.
        properties |= {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": -1}}
    return {
        "location": order.region,
        "tags": {**tags, MODEL_TAG: order.model},
        "properties": properties,
    }


def _image(image: str) -> Json:
    if image.lower().startswith("/communitygalleries/"):
        return {"communityGalleryImageId": image}
    if image.lower().startswith("/sharedgalleries/"):
        return {"sharedGalleryImageId": image}
    if image.startswith("/"):
        return {"id": image}
    return dict(zip(("publisher", "offer", "sku", "version"), image.split(":"), strict=True))


def _disk(order: Order, name: str) -> Json:
    """A managed disk takes the VM's tags."""
    disk: Json = {"name": f"{name}-disk", "createOption": "FromImage", **_GOES_WITH_THE_VM}
    if disk_gb := order.machines.disk_gb_to_use:
        disk["diskSizeGB"] = disk_gb
    if placement := order.choice.local_disk:
        return disk | {"caching": "ReadOnly", "diffDiskSettings": {"option": "Local", "placement": placement}}
    kind = "Premium_LRS" if order.choice.premium_disk else "StandardSSD_LRS"
    return disk | {"caching": "ReadWrite", "managedDisk": {"storageAccountType": kind}}


def _os_profile(name: str, custom_data: str) -> Json:
    """Azure demands a password or a key, so the VM gets a key whose private half is thrown away."""
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    public_key = {"path": f"/home/{_ADMIN}/.ssh/authorized_keys", "keyData": key.decode()}
    return {
        "computerName": name,
        "adminUsername": _ADMIN,
        "customData": base64.b64encode(custom_data.encode()).decode(),
        "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [public_key]}},
    }


def _card(order: Order, name: str, tags: Tags) -> Json:
    ip_configuration: Json = {"subnet": {"id": order.machines.subnet}}
    if order.takes_address:
        # A Standard address lets nothing in unless a security group allows it.
        ip_configuration["publicIPAddressConfiguration"] = {
            "name": f"{name}-address",
            "tags": dict(tags),
            "sku": {"name": "Standard"},
            "properties": {"publicIPAllocationMethod": "Static", **_GOES_WITH_THE_VM},
        }
    return {
        "name": f"{name}-card",
        "tags": dict(tags),
        "properties": {
            "primary": True,
            "ipConfigurations": [{"name": "primary", "properties": ip_configuration}],
            **_GOES_WITH_THE_VM,
        },
    }
