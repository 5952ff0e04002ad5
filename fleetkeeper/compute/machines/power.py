"""Decides whose power state is worth a call, and what is taken for granted about the other VMs.

What is taken for granted only guides the plan. An action reads each VM that it takes.
"""

import random
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.node.node import Node

_READS_FOR_EACH_LISTING = 16
_ROUND = 6.0
"""A VM is read once in each such span of the clock, since Azure allows 12 reads of it a minute."""


def may_read_again(listed_at: float, now: float) -> bool:
    """Whether a listing may ask about the same VMs as the one before, which was made at `listed_at`."""
    return now // _ROUND != listed_at // _ROUND


def worth_reading(
    vms: Sequence[Vm], nodes: Mapping[str, Node], rng: random.Random, *, may_repeat: bool
) -> list[Vm]:
    """Return the VMs that have newly failed, and then a sample of those that may have been switched off."""
    newly_failed = [vm for vm in vms if _has_newly_failed(vm, nodes.get(vm.vm_id))]
    unheard = [vm for vm in vms if _may_be_off(vm, nodes.get(vm.vm_id)) and vm not in newly_failed]
    rng.shuffle(newly_failed)
    rng.shuffle(unheard)
    return [*newly_failed, *(unheard if may_repeat else ())][:_READS_FOR_EACH_LISTING]


def _has_newly_failed(vm: Vm, node: Node | None) -> bool:
    return vm.provisioning == "failed" and (node is None or node.vm.provisioning != "failed")


def _may_be_off(vm: Vm, node: Node | None) -> bool:
    """A VM that is heard from is running, and so is one that is still within its time to boot."""
    if node is None or vm.provisioning in ("creating", "deleting"):
        return False
    if node.vm.power != "running" and node.vm.provisioning != "creating":
        return True
    if node.evicted_at is not None:
        # Azure may stop an evicted VM and leave it listed, and such a node is never declared lost.
        return True
    return node.lost or (node.report is None and node.booting_since is None)


def presumed(vm: Vm, node: Node | None, read: Sequence[Vm]) -> Vm:
    """Fill in the state of a VM that was not read. `read` are the VMs that were."""
    is_heard = node is not None and node.report is not None and not node.lost
    if _has_newly_failed(vm, node):
        failed = _failed_like_the_others(vm, read)
        return replace(failed, power="running") if is_heard else failed
    if node is not None and node.evicted_at is not None and not node.stopped:
        return replace(vm, power="unknown")
    if node is not None and node.vm.provisioning != "creating":
        return replace(vm, power=node.vm.power, failure_code=node.vm.failure_code)
    return replace(vm, power="running" if is_heard or vm.provisioning == "succeeded" else "unknown")


def _failed_like_the_others(vm: Vm, read: Sequence[Vm]) -> Vm:
    """VMs of one kind fail together for one cause, so one that was read stands for the rest."""
    for other in read:
        if other.offering == vm.offering and other.provisioning == "failed":
            return replace(vm, failure_code=other.failure_code, power=other.power)
    # The failure is kept back until a later listing has read its cause.
    return replace(vm, provisioning="creating", power="unknown")
