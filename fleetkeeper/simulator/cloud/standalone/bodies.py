"""The JSON that Azure returns for standalone VMs, their parts and their network."""

from msgspec.json import encode

from fleetkeeper.simulator.cloud.bodies import instance_view, merged, timestamp
from fleetkeeper.simulator.cloud.resources import Json, VmView
from fleetkeeper.simulator.cloud.standalone.resources import ADDRESS, CARD, DISK, Network, Part, StandaloneVm


def vm_body(vm: StandaloneVm, expand: bool) -> Json:
    """What the PUT gave, without its secrets, and with what Azure has filled in."""
    cards = [
        {"id": part.id, "properties": {"primary": True, "deleteOption": _delete_option(part)}}
        for part in vm.parts
        if part.kind == CARD
    ]
    disk = next(({"name": p.name, "managedDisk": {"id": p.id}} for p in vm.parts if p.kind == DISK), {})
    filled_in: Json = {
        "vmId": vm.vm_id,
        "provisioningState": vm.provisioning,
        "timeCreated": timestamp(vm.created_at),
        "userData": None,
        "osProfile": {"customData": None, "adminPassword": None, "secrets": []},
        "storageProfile": {"osDisk": {"osType": "Linux", **disk}, "dataDisks": []},
        "networkProfile": {"networkInterfaces": cards},
        "instanceView": instance_view(vm) if expand else None,
    }
    return {
        "name": vm.name,
        "id": vm.id,
        "type": "Microsoft.Compute/virtualMachines",
        "location": vm.pool.region,
        "tags": vm.tags,
        "properties": merged(vm.model.profile, filled_in),
    } | ({"zones": [vm.zone]} if vm.zone else {})


def vm_bytes(view: VmView, expand: bool) -> bytes:
    assert isinstance(view.state, StandaloneVm)
    if expand not in view.bodies:
        view.bodies[expand] = encode(vm_body(view.state, expand))
    return view.bodies[expand]


def _delete_option(part: Part) -> str:
    return "Delete" if part.goes_with_vm else "Detach"


def part_body(part: Part) -> Json:
    properties: Json = {"provisioningState": "Deleting" if part.deletion else "Succeeded"}
    body = {
        "name": part.name,
        "id": part.id,
        "type": part.resource_type,
        "location": part.pool.region,
        "tags": part.tags,
        "properties": properties,
    }
    if part.kind == DISK:
        properties["diskState"] = "Attached" if part.vm else "Unattached"
        properties["timeCreated"] = timestamp(part.created_at)
        return body | ({"managedBy": part.vm.id} if part.vm else {})
    if part.kind == ADDRESS:
        properties["publicIPAllocationMethod"] = "Static"
        if part.card and not part.card.gone:
            properties["ipConfiguration"] = {"id": f"{part.card.id}/ipConfigurations/primary"}
        return body | {"sku": {"name": "Standard", "tier": "Regional"}}
    subnet = {"subnet": {"id": part.network.subnet_id}} if part.network else {}
    properties["ipConfigurations"] = [{"id": f"{part.id}/ipConfigurations/primary", "properties": subnet}]
    if part.vm:
        properties["virtualMachine"] = {"id": part.vm.id}
    return body


def subnet_body(network: Network) -> Json:
    providers = network.id.partition("/virtualNetworks/")[0]
    properties: Json = {
        "provisioningState": "Succeeded",
        "addressPrefix": f"10.0.0.0/{network.prefix_length}",
        "defaultOutboundAccess": network.outbound == "default",
    }
    if network.outbound == "nat_gateway":
        properties["natGateway"] = {"id": f"{providers}/natGateways/outbound"}
    if network.outbound == "route_table":
        properties["routeTable"] = {"id": f"{providers}/routeTables/outbound"}
    return {"name": network.subnet, "id": network.subnet_id, "properties": properties}


def network_body(network: Network) -> Json:
    return {
        "name": network.name,
        "id": network.id,
        "type": "Microsoft.Network/virtualNetworks",
        "location": network.region,
        "properties": {
            "provisioningState": "Succeeded",
            "addressSpace": {"addressPrefixes": ["10.0.0.0/16"]},
            "subnets": [subnet_body(network)],
        },
    }


def usage_body(name: str, used: int, limit: int) -> Json:
    return {
        "name": {"value": name, "localizedValue": name},
        "currentValue": used,
        "limit": limit,
        "unit": "Count",
    }
