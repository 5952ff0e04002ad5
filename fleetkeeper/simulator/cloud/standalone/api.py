"""The answers to calls about standalone VMs, their parts and their network."""

import re
from typing import TYPE_CHECKING

import msgspec
from msgspec.json import encode

from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.bodies import instance_view
from fleetkeeper.simulator.cloud.errors import ArmError
from fleetkeeper.simulator.cloud.reads import Asked, Reads
from fleetkeeper.simulator.cloud.standalone import bodies, validation
from fleetkeeper.simulator.cloud.standalone.put_body import PutBody
from fleetkeeper.simulator.cloud.standalone.resources import (
    ADDRESS,
    CARD,
    DISK,
    PART_KINDS,
    MachinePool,
    ResourceGroup,
    StandaloneVm,
)
from fleetkeeper.simulator.cloud.wire import Request, Response

if TYPE_CHECKING:
    from fleetkeeper.simulator.cloud import Cloud

_VM_NAME = re.compile(r"[A-Za-z0-9]([\w.-]{0,62}\w)?")


def _not_found(resource: str, group: str) -> ArmError:
    message = f"The Resource '{resource}' under resource group '{group}' was not found."
    return ArmError(404, "ResourceNotFound", message)


def _linked_actions(put: PutBody) -> list[str]:
    """The rights that a PUT needs beside the right to write VMs."""
    kinds = (CARD, ADDRESS) if put.address else (CARD,)
    actions = [f"Microsoft.Network/{kind}/{verb}" for kind in kinds for verb in ("write", "join/action")]
    return [*actions, "Microsoft.Network/virtualNetworks/subnets/join/action"]


class StandaloneApi:
    """Has one method for each kind of call. The front door tells the caller where to poll a write."""

    def __init__(self, cloud: "Cloud", reads: Reads) -> None:
        self._cloud, self._standalone, self._reads = cloud, cloud.standalone, reads

    def create_vm(self, asked: Asked, request: Request) -> Response:
        call, group, name = asked.call, self._group(asked), asked.path.rpartition("/")[2]
        put = msgspec.json.decode(request.body, type=PutBody)
        if not _VM_NAME.fullmatch(name):
            raise validation.invalid(f"The entity name '{name}' is invalid according to its validation rule.")
        for action in _linked_actions(put):
            if self._cloud.guards.forbids(action, call.scale_set):
                raise errors.linked_unauthorized(call.action, action, put.subnet_id)
        writes, profile = self._standalone.writes, call.body["properties"]
        if vm := group.vm(name):
            only_if_missing = call.if_none_match == "*"
            if only_if_missing and self._standalone.switches.if_none_match_honoured:
                raise ArmError(412, "PreconditionFailed", f"The resource '{name}' already exists.")
            call.operation = writes.repeat(vm, put, profile, call.caller)
            return Response(200, {}, encode(bodies.vm_body(vm, expand=False)))
        self._count_inline_writes(asked, 2 if put.address else 1)
        assert isinstance(call.scale_set, MachinePool)
        vm = writes.create(call.scale_set, name, put, profile, call.caller)
        call.operation = vm.operation
        return Response(201, {}, encode(bodies.vm_body(vm, expand=False)))

    def delete_vm(self, asked: Asked, request: Request) -> Response:
        vm = self._group(asked).vm(asked.parts["vm"])
        if vm is None:
            return Response(204, {})
        if not vm.doomed:
            self._count_inline_writes(asked, sum(part.kind != DISK for part in vm.parts))
        asked.call.operation = self._standalone.writes.delete(vm, asked.call.caller)
        return Response(202, {})

    def get_vm(self, asked: Asked, request: Request) -> Response:
        group, name = self._group(asked), asked.parts["vm"]
        views = (view for pool in group.pools.values() for view in pool.shown_vms())
        view = next((view for view in views if view.state.name.lower() == name), None)
        if view is None:
            raise _not_found(f"Microsoft.Compute/virtualMachines/{name}", group.name)
        if "view" in asked.parts:
            return Response(200, {}, encode(instance_view(view.state)))
        return Response(200, {}, bodies.vm_bytes(view, asked.expand))

    def list_flexible_vms(self, asked: Asked, request: Request) -> Response:
        """The list of a group's VMs, under the name that it has in the table of routes."""
        if "$filter" in asked.query or asked.expand:
            raise errors.expand_needs_filter()
        pools = list(self._group(asked).pools.values())
        return self._reads.page(asked, lambda: [bodies.vm_bytes(v, False) for v in self._reads.listed(pools)])

    def evict(self, asked: Asked, request: Request) -> Response:
        vm = self._vm(asked)
        if not vm.spot:
            raise errors.eviction_needs_spot()
        self._cloud.evict(vm)
        return Response(204, {})

    def list_parts(self, asked: Asked, request: Request) -> Response:
        return self._reads.objects(asked, self._group(asked).shown_parts(PART_KINDS[asked.parts["kind"]]))

    def delete_part(self, asked: Asked, request: Request) -> Response:
        part = self._group(asked).part(asked.parts["kind"], asked.parts["part"])
        if part is None:
            return Response(204, {})
        asked.call.operation = self._standalone.parts.delete(part, asked.call.caller)
        return Response(202, {})

    def get_network(self, asked: Asked, request: Request) -> Response:
        for network in self._standalone.networks:
            if asked.path.lower() == network.id.lower():
                return Response(200, {}, encode(bodies.network_body(network)))
            if asked.path.lower() == network.subnet_id.lower():
                return Response(200, {}, encode(bodies.subnet_body(network)))
        raise _not_found(asked.path.partition("/providers/")[2], asked.parts["group"])

    def network_usages(self, asked: Asked, request: Request) -> Response:
        self._reads.check_subscription_read(asked.call)
        standalone = self._standalone
        addresses = standalone.parts.addresses_in(asked.call.subscription, asked.parts["region"])
        usages = [
            bodies.usage_body("VirtualNetworks", len(standalone.networks), 1000),
            bodies.usage_body("StaticPublicIPAddresses", addresses, standalone.address_limit),
            bodies.usage_body("PublicIPAddresses", addresses, standalone.address_limit),
            bodies.usage_body("PublicIpPrefixes", 0, 2147483647),
        ]
        return self._reads.objects(asked, usages)

    def _count_inline_writes(self, asked: Asked, count: int) -> None:
        if self._standalone.switches.inline_parts_count_as_writes:
            self._cloud.guards.take_network_tokens(asked.call, count)

    def _group(self, asked: Asked) -> ResourceGroup:
        group = self._standalone.group_at(asked.parts)
        if group is None:
            message = f"Resource group '{asked.parts['group']}' could not be found."
            raise ArmError(404, "ResourceGroupNotFound", message)
        return group

    def _vm(self, asked: Asked) -> StandaloneVm:
        vm = self._group(asked).vm(asked.parts["vm"])
        if vm is None:
            raise errors.known("NotFound")
        return vm
