"""Holds every Compute body that the simulator serves against the SDK's models, so that it invents nothing."""

import enum
import json
import re
import typing
from asyncio import sleep

import pytest
from azure.mgmt.compute import models

from fleetkeeper.compute.scale_set.urls import flexible_listing
from fleetkeeper.simulator.cloud import READS, REGION, SUBSCRIPTION, Switches
from fleetkeeper.simulator.cloud.routes import AKS_READS
from tests.support.shared import shared
from tests.support.wired_cloud import ref, wired

COMPUTE = f"/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute"
OTHER_PROVIDERS = {
    "autoscale",
    "permissions",
    "standby_pools",
    "standby_view",
    "feature",
    "get_network",
    "network_usages",
}
"""Reads that Compute's SDK has no model for."""


def allowed_types(hint):
    """The classes that a type hint allows, with `Optional`, `Union` and forward references undone."""
    if isinstance(hint, typing.ForwardRef | str):
        name = getattr(hint, "__forward_arg__", hint)
        return [getattr(models, name.removeprefix("_models."))]
    if typing.get_origin(hint) is typing.Union:
        return [kind for part in typing.get_args(hint) for kind in allowed_types(part)]
    return [hint]


def inventions(value, hint, path="body"):
    """Whatever in `value` the SDK's type does not have: a field, an enum value, or a JSON type."""
    kinds = allowed_types(hint)
    kind = next((k for k in kinds if isinstance(k, enum.EnumType)), kinds[0])
    origin = typing.get_origin(kind)
    if origin is list and isinstance(value, list):
        for item in value:
            yield from inventions(item, typing.get_args(kind)[0], path)
    elif isinstance(value, dict) and origin is None and hasattr(kind, "as_dict"):
        fields = {field._rest_name: name for name, field in kind()._attr_to_rest_field.items()}
        hints = {
            n: h for base in reversed(kind.__mro__) for n, h in vars(base).get("__annotations__", {}).items()
        }
        for key, item in value.items():
            if key in fields:
                yield from inventions(item, hints[fields[key]], f"{path}.{key}")
            else:
                yield f"{path}.{key}"
    elif origin is typing.Literal:
        yield from [] if value in typing.get_args(kind) else [f"{path}={value}"]
    elif isinstance(kind, enum.EnumType):
        if kind is not models.VirtualMachineSizeTypes and value not in [each.value for each in kind]:
            yield f"{path}={value}"  # The SDK says of its list of sizes that it is no longer kept up.
    elif not isinstance(value, origin or (kind if kind in (bool, int, float) else str)):
        yield f"{path}={value!r}"


def test_the_check_finds_a_field_a_value_and_a_type_that_the_sdk_lacks():
    body = {"properties": {"protectionPolicy": {}, "priority": "Cheap", "vmId": 7}, "name": "a"}
    assert [re.split("[.=]", found)[2] for found in inventions(body, models.VirtualMachine)] == [
        "protectionPolicy",
        "priority",
        "vmId",
    ]


async def eventful_sets(cloud):
    """Sets of every kind, whose VMs are in every state."""
    sets = [
        cloud.add_set("uniform", [3, 3], spot=True, zones=("1",), overprovision=True),
        cloud.add_set("local", 6, ephemeral=True, size="Standard_NC4as_T4_v3"),
        cloud.add_set("flexible", [3, 3], spot=True, zones=("1",), standby=2, detach_disks=True),
        cloud.add_set("mix", 6, mix=["Standard_D4s_v5", "Standard_E8s_v5"]),
    ]
    for scale_set in sets:
        cloud.protect(scale_set.vms[0])
        cloud.fail(scale_set.vms[1])
        cloud.deallocate(scale_set.vms[2])
        cloud.delete(scale_set.vms[3:4])
        cloud.change_model(scale_set, {"osProfile": {"customData": "YQ=="}})
    await sleep(1)
    return sets


@pytest.mark.parametrize("switches", [Switches(), Switches(custom_data_shown=True, profile_time="fixed")])
@wired
async def test_no_body_has_anything_that_the_sdk_lacks(cloud, compute, switches):
    found = set()

    def check(model, path, method="GET", body=None):
        reply = cloud.request(method, path, body)
        assert reply.status == 200, reply.body
        served = json.loads(reply.body)
        found.update(inventions(served.get("value", [served]), list[model], model.__name__))

    for scale_set in await eventful_sets(cloud):
        members, vm = f"{scale_set.id}/virtualMachines", scale_set.vms[0]
        check(models.VirtualMachineScaleSet, scale_set.id)
        check(models.VirtualMachineScaleSet, scale_set.id, "PATCH", {"sku": {"capacity": 6}})
        check(models.VirtualMachineScaleSetVM, members)
        check(models.VirtualMachineScaleSetVM, f"{members}/{vm.instance_id}")
        if scale_set.flexible:
            check(models.VirtualMachine, flexible_listing(ref(scale_set)))
            check(models.VirtualMachine, f"{vm.id}?$expand=instanceView")
            check(models.VirtualMachineInstanceView, f"{vm.id}/instanceView")
        else:
            check(models.VirtualMachineScaleSetVM, f"{members}?$expand=instanceView")
            check(models.VirtualMachineScaleSetVM, f"{members}?$select=instanceView")
            check(models.VirtualMachineScaleSetVMInstanceView, f"{vm.id}/instanceView")
    check(models.VirtualMachineScaleSet, f"{COMPUTE}/virtualMachineScaleSets")
    group = cloud.standalone.add_group()
    standalone = cloud.standalone.add_vm(group, "alone", spot=True, tags={"a": "b"})
    check(models.VirtualMachine, f"{standalone.id}?$expand=instanceView")
    check(models.Disk, f"{group.id}/providers/Microsoft.Compute/disks")
    check(models.Usage, f"{COMPUTE}/locations/{REGION}/usages")
    check(models.ResourceSku, f"{COMPUTE}/skus")
    assert found == set()
    assert {call.kind for call in cloud.calls if not call.is_write} == set(READS) - OTHER_PROVIDERS - {
        "poll",
        *AKS_READS,
    }


@wired
async def test_operations_and_errors_have_only_the_fields_of_recorded_ones(cloud, compute):
    """The SDK has a model for the error, and none for the operation around it."""
    recorded = json.loads(shared("azure", "samples", "compute", "operation_failed.json").read_bytes())
    cloud.stock_out()
    growth = await compute.writer().resize(ref(cloud.add_set("workers")), 1, None)
    await sleep(60)
    operation = json.loads(cloud.request("GET", growth.url).body)
    cloud.throttle(60)
    refusal = json.loads(cloud.request("GET", growth.url).body)
    assert operation.keys() == recorded.keys()
    assert list(inventions([operation["error"], refusal["error"]], list[models.ApiError])) == []
