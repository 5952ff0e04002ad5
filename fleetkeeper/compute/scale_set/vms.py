"""Reads listings of VMs. This is the hot path: only the fields named here are ever built as objects.

Every parser raises `ValueError` for a body that cannot be trusted.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import get_args

import msgspec

from fleetkeeper.adapters.moments import parse_moment
from fleetkeeper.core.cloud import Power, Provisioning, Vm

_POWER: dict[str, Power] = {state: state for state in get_args(Power)}
_PROVISIONING: dict[str, Provisioning] = {state: state for state in get_args(Provisioning)}
_PROVISIONING |= {"": "succeeded", "canceled": "failed"}


class _Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class _Status(_Wire, frozen=True):
    code: str | None = None


class _View(_Wire, frozen=True):
    statuses: tuple[_Status, ...] | None = None
    in_standby_pool: bool | None = msgspec.field(default=None, name="isVMInStandbyPool")
    computer_name: str | None = None


class _OsProfile(_Wire, frozen=True):
    computer_name: str | None = None


class _Protection(_Wire, frozen=True):
    protect_from_scale_in: bool | None = None
    protect_from_scale_set_actions: bool | None = None


class _Link(_Wire, frozen=True):
    id: str | None = None


class _Hardware(_Wire, frozen=True):
    vm_size: str | None = None


class _Sku(_Wire, frozen=True):
    name: str | None = None


class _Image(_Wire, frozen=True):
    exact_version: str | None = None
    id: str | None = None


class _Storage(_Wire, frozen=True):
    image_reference: _Image | None = None


class _Properties(_Wire, frozen=True):
    storage_profile: _Storage | None = None
    hardware_profile: _Hardware | None = None
    vm_id: str | None = None
    priority: str | None = None
    provisioning_state: str | None = None
    latest_model_applied: bool | None = None
    time_created: str | None = None
    instance_view: _View | None = None
    os_profile: _OsProfile | None = None
    protection_policy: _Protection | None = None
    virtual_machine_scale_set: _Link | None = None


class _Tags(_Wire, frozen=True):
    profile_time: str | None = msgspec.field(default=None, name="VirtualMachineProfileTimeCreated")


class _Vm(_Wire, frozen=True):
    properties: _Properties
    name: str | None = None
    instance_id: str | None = None
    zones: tuple[str, ...] | None = None
    tags: _Tags | None = None
    sku: _Sku | None = None


class _Member(_Wire, frozen=True):
    """A VM under its set's own path. Azure may leave out `properties` when it has nothing to say there."""

    name: str
    properties: _Properties = _Properties()


class _TaggedVm(_Wire, frozen=True):
    properties: _Properties
    name: str
    tags: dict[str, str] | None = None


class _TaggedPage(_Wire, frozen=True):
    value: list[_TaggedVm]
    next_link: str | None = None


class _Page(_Wire, frozen=True):
    value: list[_Vm]
    next_link: str | None = None


_decode = msgspec.json.Decoder(_Page).decode
_NO_VIEW = _View()
_UNPROTECTED = _Protection()


def parse_uniform(body: bytes) -> tuple[list[Vm], str | None]:
    page = _decode(body)
    return [_vm(vm, vm.instance_id, None) for vm in page.value], page.next_link


def parse_flexible(set_id: str, body: bytes) -> tuple[list[Vm], str | None]:
    """The listing is of a whole resource group, so each VM must itself say that it belongs to the set.

    A VM that waits in a standby pool is left out: it would pass for a stopped node, and be deleted.
    """
    page = _decode(body)
    members = [
        _vm(vm, vm.name, vm.tags.profile_time if vm.tags else None)
        for vm in page.value
        if (link := vm.properties.virtual_machine_scale_set)
        and (link.id or "").lower() == set_id.lower()
        and not (vm.properties.instance_view or _NO_VIEW).in_standby_pool
    ]
    return members, page.next_link


def parse_tagged(body: bytes) -> tuple[list[tuple[Vm, Mapping[str, str]]], str | None]:
    """Return each VM of a resource group that has tags, with those tags."""
    page = msgspec.json.decode(body, type=_TaggedPage)
    return [
        (_standalone(vm), vm.tags) for vm in page.value if vm.tags and vm.properties.vm_id
    ], page.next_link


def parse_one(body: bytes) -> Vm:
    return _standalone(msgspec.json.decode(body, type=_TaggedVm))


def _standalone(vm: _TaggedVm) -> Vm:
    is_spot = (vm.properties.priority or "").lower() in ("spot", "low")
    return msgspec.structs.replace(_vm(_Vm(vm.properties, vm.name), vm.name, None), spot=is_spot)


def with_protection(vm: Vm, body: bytes) -> Vm:
    """`body` is the same VM, read under its set's own path."""
    protection = msgspec.json.decode(body, type=_Member).properties.protection_policy or _UNPROTECTED
    return msgspec.structs.replace(
        vm,
        protected_from_scale_in=protection.protect_from_scale_in is True,
        protected_from_actions=protection.protect_from_scale_set_actions is True,
    )


def distinct(vms: list[Vm]) -> list[Vm]:
    """Pages shift as VMs come and go, so a VM may be listed twice. Its later state wins."""
    by_id = {vm.vm_id: vm for vm in vms}
    if len(by_id) < len(vms):
        for vm in vms:
            if by_id[vm.vm_id].instance_id.lower() != vm.instance_id.lower():
                raise ValueError(f"Azure listed the VM {vm.vm_id[:40]!r} under two instance ids.")
    if len({vm.instance_id for vm in by_id.values()}) < len(by_id):
        raise ValueError("Azure listed two VMs under one instance id.")
    return list(by_id.values())


def _vm(vm: _Vm, instance_id: str | None, profile_time: str | None) -> Vm:
    properties = vm.properties
    if not properties.vm_id or not instance_id:
        raise ValueError("a VM is listed without its vmId or instance id")
    view = properties.instance_view or _NO_VIEW
    protection = properties.protection_policy or _UNPROTECTED
    os_profile, hardware = properties.os_profile, properties.hardware_profile
    image = properties.storage_profile.image_reference if properties.storage_profile else None
    provisioning, power, failure_code = _states(properties.provisioning_state, view.statuses)
    return Vm(
        vm_id=properties.vm_id.lower(),
        instance_id=instance_id,
        name=vm.name or "",
        computer_name=(os_profile.computer_name if os_profile else None) or view.computer_name or "",
        size=(hardware.vm_size if hardware else None) or (vm.sku.name if vm.sku else None) or "",
        provisioning=provisioning,
        power=power,
        failure_code=failure_code,
        latest_model=properties.latest_model_applied is not False,
        image=(image.exact_version or image.id or "") if image else "",
        profile_time=parse_moment(profile_time) if profile_time else None,
        created_at=parse_moment(properties.time_created) if properties.time_created else None,
        zone=vm.zones[0] if vm.zones else "",
        protected_from_scale_in=protection.protect_from_scale_in is True,
        protected_from_actions=protection.protect_from_scale_set_actions is True,
    )


@lru_cache(maxsize=512)
def _states(
    provisioning: str | None, statuses: tuple[_Status, ...] | None
) -> tuple[Provisioning, Power, str]:
    power: Power = "unknown"
    failure_code = ""
    for status in statuses or ():
        topic, state, detail, *_ = f"{status.code}//".split("/")
        if topic.lower() == "powerstate":
            power = _POWER.get(state.lower(), "unknown")
        elif topic.lower() == "provisioningstate":
            provisioning = provisioning or state
            failure_code = detail[:100] if state.lower() == "failed" else ""
    # A state that we do not know, such as Migrating, is taken as Azure at work on the VM.
    return _PROVISIONING.get((provisioning or "").lower(), "updating"), power, failure_code
