"""The JSON that Azure returns, at about its real size, so that parsing it costs what it really does."""

import random
import uuid
from datetime import UTC, datetime
from functools import lru_cache

import msgspec

from fleetkeeper.simulator.cloud.resources import Json, Model, Operation, ScaleSet, SetView, Vm, VmView
from fleetkeeper.simulator.cloud.settings import Switches


def guid(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


@lru_cache(maxsize=4096)
def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0+00:00")


def merged(old: Json, changes: Json) -> Json:
    """Objects merge key by key; lists and all else are replaced, and null clears them."""
    result = dict(old)
    for key, value in changes.items():
        both_objects = isinstance(value, dict) and isinstance(old.get(key), dict)
        if value is not None:
            result[key] = merged(old[key], value) if both_objects else value
        elif not isinstance(old.get(key), dict):
            result.pop(key, None)
    return result


def first_profile(name: str, ephemeral: bool, detach_disks: bool) -> Json:
    disk = {
        "osType": "Linux",
        "createOption": "FromImage",
        "caching": "ReadOnly" if ephemeral else "ReadWrite",
        "managedDisk": {"storageAccountType": "Premium_LRS"},
        "diskSizeGB": 30,
    } | ({"deleteOption": "Detach"} if detach_disks else {})
    address = {"name": "ipconfig", "properties": {"privateIPAddressVersion": "IPv4"}}
    card = {"primary": True, "enableAcceleratedNetworking": False, "ipConfigurations": [address]}
    return {
        "osProfile": {
            "computerNamePrefix": name,
            "adminUsername": "azureuser",
            "linuxConfiguration": {"disablePasswordAuthentication": True, "provisionVMAgent": True},
            "secrets": [],
            "allowExtensionOperations": True,
        },
        "storageProfile": {
            "osDisk": disk | ({"diffDiskSettings": {"option": "Local"}} if ephemeral else {}),
            "imageReference": {"publisher": "Example", "offer": "worker", "sku": "linux", "version": "1.0.1"},
        },
        "networkProfile": {"networkInterfaceConfigurations": [{"name": "nic", "properties": card}]},
    }


def _shown_profile(scale_set: ScaleSet, model: Model, switches: Switches) -> Json:
    profile = {key: value for key, value in model.profile.items() if key != "userData"}
    if not switches.custom_data_shown:
        profile["osProfile"] = {k: v for k, v in profile["osProfile"].items() if k != "customData"}
    if scale_set.spot:
        profile |= {"priority": "Spot", "evictionPolicy": scale_set.eviction_policy}
        profile["billingProfile"] = {"maxPrice": -1.0}
    if scale_set.flexible or switches.profile_time == "moves":
        profile["timeCreated"] = timestamp(model.created_at)
    elif switches.profile_time == "fixed":
        profile["timeCreated"] = timestamp(scale_set.created_at)
    return profile


def scale_set_body(scale_set: ScaleSet, view: SetView, switches: Switches) -> Json:
    properties = {
        "singlePlacementGroup": scale_set.single_placement_group,
        "orchestrationMode": "Flexible" if scale_set.flexible else "Uniform",
        "upgradePolicy": {"mode": "Manual"},
        "virtualMachineProfile": _shown_profile(scale_set, view.model, switches),
        "provisioningState": view.provisioning,
        "platformFaultDomainCount": 1,
    } | ({} if scale_set.flexible else {"overprovision": scale_set.overprovision})
    sku = {"name": view.model.size.name, "tier": "Standard"}
    if view.model.mix:
        sku = {"name": "Mix"}
        sizes = [{"name": size.name} for size in view.model.mix]
        properties["skuProfile"] = {"vmSizes": sizes, "allocationStrategy": "CapacityOptimized"}
    return {
        "name": scale_set.name,
        "id": scale_set.id,
        "type": "Microsoft.Compute/virtualMachineScaleSets",
        "location": scale_set.region,
        "tags": scale_set.tags,
        "sku": sku | {"capacity": view.capacity},
        "etag": view.etag,
        "properties": merged(properties, scale_set.properties),
    } | ({"zones": scale_set.zones} if scale_set.zones else {})


def instance_view(vm: Vm) -> Json:
    state = vm.provisioning.lower()
    status = {"code": f"ProvisioningState/{state}", "level": "Info", "displayStatus": f"Provisioning {state}"}
    if vm.error and state == "failed":
        code = f"ProvisioningState/failed/{vm.error.code}"
        status |= {"code": code, "level": "Error", "message": vm.error.message}
    power = {"code": f"PowerState/{vm.power}", "level": "Info", "displayStatus": f"VM {vm.power}"}
    return {
        "platformUpdateDomain": 0,
        "platformFaultDomain": 0,
        "hyperVGeneration": "V2",
        "statuses": [status, power] if vm.power else [status],
    } | ({"isVMInStandbyPool": True} if vm.standby else {})


def _vm_properties(vm: Vm) -> Json:
    profile, disk = vm.model.profile, f"{vm.name}_OsDisk_1_{vm.vm_id.replace('-', '')}"
    disk_id = f"{vm.scale_set.group_id.upper()}/providers/Microsoft.Compute/disks/{disk}"
    system = {k: v for k, v in profile["osProfile"].items() if k not in ("computerNamePrefix", "customData")}
    return {
        "vmId": vm.vm_id,
        "hardwareProfile": {"vmSize": vm.size.name},
        "storageProfile": {
            "imageReference": vm.disk.image | {"exactVersion": vm.disk.image.get("version")},
            "osDisk": merged(
                profile["storageProfile"]["osDisk"], {"name": disk, "managedDisk": {"id": disk_id}}
            ),
            "dataDisks": [],
        },
        "osProfile": {"computerName": vm.computer_name, **system},
        "networkProfile": {"networkInterfaces": [{"id": f"{vm.id}/networkInterfaces/nic"}]},
        "provisioningState": vm.provisioning,
        "timeCreated": timestamp(vm.created_at),
    }


def _profile_tag(moment: float) -> str:
    at = datetime.fromtimestamp(moment, UTC)
    half = "AM" if at.hour < 12 else "PM"
    return f"{at.month}/{at.day}/{at.year} {at.hour % 12 or 12}:{at:%M:%S} {half} +00:00"


def _protection(vm: Vm) -> Json:
    """Only a scale set's own VM resource has it. The plain VM that a Flexible set holds does not."""
    policy = {"protectFromScaleIn": True, "protectFromScaleSetActions": vm.protection == "actions"}
    return {"protectionPolicy": policy} if vm.protection else {}


def _vm_body(vm: Vm, stale: bool, expand: bool) -> Json:
    scale_set, properties = vm.scale_set, _vm_properties(vm)
    body: Json = {"name": vm.name, "id": vm.id, "location": scale_set.region, "tags": {}}
    if scale_set.flexible:
        body["type"] = "Microsoft.Compute/virtualMachines"
        body["tags"] = {"VirtualMachineProfileTimeCreated": _profile_tag(vm.model.created_at)}
        properties["virtualMachineScaleSet"] = {"id": scale_set.id}
    else:
        body["type"] = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"
        body |= {"instanceId": vm.instance_id, "sku": {"name": vm.size.name, "tier": "Standard"}}
        properties |= {"latestModelApplied": not stale, "modelDefinitionApplied": "VirtualMachineScaleSet"}
        properties["networkProfileConfiguration"] = vm.model.profile["networkProfile"]
        properties |= _protection(vm)
    if expand:
        properties["instanceView"] = instance_view(vm)
    return body | ({"zones": [vm.zone]} if vm.zone else {}) | {"properties": properties}


def vm_bytes(view: VmView, expand: bool) -> bytes:
    if expand not in view.bodies:
        view.bodies[expand] = msgspec.json.encode(_vm_body(view.state, view.stale, expand))
    return view.bodies[expand]


def member_body(vm: Vm) -> Json:
    """The little that a Flexible set's own list tells."""
    return {"name": vm.name, "id": vm.id, "instanceId": vm.instance_id, "location": vm.scale_set.region}


def whole_member_body(vm: Vm) -> Json:
    """One VM of a Flexible set, read under the set's own path."""
    return member_body(vm) | {"properties": _vm_properties(vm) | _protection(vm)}


def selected_body(vm: Vm) -> Json:
    """With `$select`, names are dropped and every VM reads stale."""
    properties = {"latestModelApplied": False, "instanceView": instance_view(vm)}
    return {"id": vm.id, "instanceId": vm.instance_id, "properties": properties}


def operation_body(operation: Operation) -> Json:
    body: Json = {
        "startTime": timestamp(operation.started_at),
        "status": operation.status,
        "name": operation.id,
    }
    if operation.ended_at is not None:
        body["endTime"] = timestamp(operation.ended_at)
        if operation.error:
            body["error"] = operation.error.body
    return body


def autoscale_body(scale_set: ScaleSet) -> Json:
    name = f"{scale_set.name}-autoscale"
    profile = {"name": "default", "capacity": {"minimum": "1", "maximum": "10", "default": "1"}, "rules": []}
    return {
        "id": f"{scale_set.group_id}/providers/microsoft.insights/autoscalesettings/{name}",
        "name": name,
        "type": "Microsoft.Insights/autoscaleSettings",
        "location": scale_set.region,
        "properties": {"enabled": True, "targetResourceUri": scale_set.id, "profiles": [profile]},
    }


def standby_pool_body(scale_set: ScaleSet) -> Json:
    kind, name = "Microsoft.StandbyPool/standbyVirtualMachinePools", f"{scale_set.name}-standby"
    return {
        "id": f"{scale_set.group_id}/providers/{kind}/{name}",
        "name": name,
        "type": kind,
        "location": scale_set.region,
        "properties": {
            "virtualMachineState": "Deallocated",
            "attachedVirtualMachineScaleSetId": scale_set.id,
        },
    }


def standby_view_body(scale_set: ScaleSet) -> Json:
    counts = [{"state": "Deallocated", "count": len(scale_set.standby or ())}]
    return {"name": "latest", "properties": {"instanceCountSummary": [{"instanceCountsByState": counts}]}}
