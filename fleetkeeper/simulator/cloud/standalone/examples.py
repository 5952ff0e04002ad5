"""A PUT that Azure accepts, for the VMs that a story begins with and for tests of the simulator."""

import base64
from collections.abc import Mapping

from fleetkeeper.simulator.cloud.resources import Json
from fleetkeeper.simulator.cloud.standalone.resources import Network

_PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43


def vm_request(
    name: str,
    network: Network,
    *,
    size: str = "Standard_D2s_v5",
    spot: bool = False,
    address: bool = True,
    tags: Mapping[str, str] | None = None,
    custom_data: bytes = b"",
) -> Json:
    """The VM, its card and its address all get the tags."""
    tagged = {"tags": dict(tags or {})}
    ip: Json = {"subnet": {"id": network.subnet_id}}
    if address:
        ip["publicIPAddressConfiguration"] = tagged | {
            "name": f"{name}-address",
            "sku": {"name": "Standard"},
            "properties": {"deleteOption": "Delete", "publicIPAllocationMethod": "Static"},
        }
    card = {"deleteOption": "Delete", "ipConfigurations": [{"name": "primary", "properties": ip}]}
    key = {"path": "/home/worker/.ssh/authorized_keys", "keyData": _PUBLIC_KEY}
    image = {"publisher": "canonical", "offer": "ubuntu-24_04-lts", "sku": "server", "version": "latest"}
    properties: Json = {
        "hardwareProfile": {"vmSize": size},
        "storageProfile": {
            "imageReference": image,
            "osDisk": {"name": f"{name}-disk", "createOption": "FromImage", "deleteOption": "Delete"},
        },
        "osProfile": {
            "computerName": name,
            "adminUsername": "worker",
            "customData": base64.b64encode(custom_data).decode(),
            "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [key]}},
        },
        "networkProfile": {
            "networkApiVersion": "2022-11-01",
            "networkInterfaceConfigurations": [tagged | {"name": f"{name}-card", "properties": card}],
        },
    }
    if spot:
        properties |= {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": -1.0}}
    return tagged | {"location": network.region, "properties": properties}
