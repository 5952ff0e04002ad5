"""Azure Compute and AKS, played on the wire. It shares no code with the product, so that it can catch it out.

`Cloud.handle` answers requests. The other methods are the hand of fate, and of other people in the
subscription: they skip rights and rate limits, and raise `ArmError` where Azure would refuse.
"""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Literal

from msgspec.json import encode

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.aks import Aks
from fleetkeeper.simulator.cloud.api import Api
from fleetkeeper.simulator.cloud.bodies import first_profile, merged
from fleetkeeper.simulator.cloud.catalogue import Restriction
from fleetkeeper.simulator.cloud.errors import ArmError
from fleetkeeper.simulator.cloud.events import Events
from fleetkeeper.simulator.cloud.guards import Guards, Refusal
from fleetkeeper.simulator.cloud.machines import Machines
from fleetkeeper.simulator.cloud.operations import Operations, Shortage
from fleetkeeper.simulator.cloud.prices import Prices
from fleetkeeper.simulator.cloud.quotas import Quotas
from fleetkeeper.simulator.cloud.resources import (
    FLEETKEEPER,
    GROUP,
    OUTSIDER,
    REGION,
    SUBSCRIPTION,
    Broken,
    Json,
    Model,
    Operation,
    ScaleSet,
    Vm,
    WriteKind,
)
from fleetkeeper.simulator.cloud.routes import READS, WRITES
from fleetkeeper.simulator.cloud.settings import Faults, Switches, Timings
from fleetkeeper.simulator.cloud.sizes import SIZES, VmSize
from fleetkeeper.simulator.cloud.standalone import Standalone, StandaloneVm
from fleetkeeper.simulator.cloud.stuck import Order
from fleetkeeper.simulator.cloud.wire import Call, Request, Response, Watcher
from fleetkeeper.simulator.cloud.writes import Writes

__all__ = [
    "ENDPOINT", "FLEETKEEPER", "GROUP", "OUTSIDER", "READS", "REGION", "SUBSCRIPTION", "WRITES", "ArmError",
    "Call", "Cloud", "Faults", "Operation", "ScaleSet", "Switches", "Timings", "Vm", "VmSize", "Watcher",
]  # fmt: skip

ENDPOINT = "http://127.0.0.1:9"
"""Stands for Resource Manager in process. Nothing connects to it."""
_DAY = 86400


def _image(number: int) -> Json:
    return {"storageProfile": {"imageReference": {"version": f"1.0.{number}"}}}


class Cloud:
    def __init__(
        self,
        seed: int = 0,
        *,
        switches: Switches | None = None,
        timings: Timings | None = None,
        faults: Faults | None = None,
    ) -> None:
        def stream(name: str) -> random.Random:
            return random.Random(f"{seed}/{name}")

        self.switches, self.timings = switches or Switches(), timings or Timings()
        self.faults = faults or Faults()
        self.sizes = dict(SIZES)
        self.restrictions: dict[str, Restriction] = {}
        """By size: where the subscription may not use it."""
        self.prices = Prices(self.sizes)
        self.calls: list[Call] = []
        self.watchers: list[Watcher] = []
        self.guards = Guards(self.switches)
        self.quotas = Quotas(self.switches, self.sizes)
        self.events = Events(stream("events"), self.switches, self.timings, self.faults)
        self._machines = Machines(
            stream("vms"), self.switches, self.timings, self.quotas, self.events, self.watchers
        )
        self.operations = Operations(self._machines, stream("operations"), self.faults)
        self.writes = Writes(self._machines, self.operations)
        self._sets: dict[str, ScaleSet] = {}
        self.aks = Aks(self)
        self.standalone = Standalone(self, self._machines, stream("standalone"))
        self._api = Api(self, stream("api"))

    @property
    def sets(self) -> list[ScaleSet]:
        return list(self._sets.values())

    def find(self, set_id: str) -> ScaleSet | None:
        """By the id of a scale set, of the node pool above it, or of a pool's machines."""
        if found := self._sets.get(set_id.lower()):
            return found
        beneath = (pool.scale_set for cluster in self.aks.clusters for pool in cluster.node_pools)
        others = (*beneath, *self.standalone.pools)
        return next((each for each in others if each.entry_id.lower() == set_id.lower()), None)

    def handle(self, request: Request) -> Response | None:
        """Answer at once. None is a reply that got lost."""
        return self._api.handle(request)

    def request(self, method: str, path: str, body: object = None, caller: str = OUTSIDER) -> Response | None:
        """`handle` for a path or a whole URL, and a body to send as JSON."""
        url = (
            path if "://" in path else f"{ENDPOINT}{path}{'&' if '?' in path else '?'}api-version=2026-04-01"
        )
        return self.handle(Request(method, url, {}, b"" if body is None else encode(body), caller))

    def calls_of(self, *kinds: str, to: ScaleSet | None = None, caller: str = FLEETKEEPER) -> list[Call]:
        return [
            call
            for call in self.calls
            if call.caller == caller and (not kinds or call.kind in kinds) and to in (None, call.scale_set)
        ]

    def add_set(
        self,
        name: str,
        vms: int | Sequence[int] = 0,
        *,
        size: str = "Standard_D4s_v5",
        mix: Sequence[str] = (),
        ephemeral: bool = False,
        detach_disks: bool = False,
        standby: int | None = None,
        **options: Any,
    ) -> ScaleSet:
        """Add a set whose VMs already run. `options` are fields of `ScaleSet`.

        A sequence of counts spreads the VMs over models, oldest first: `[3, 0]` is three stale VMs.
        `mix` names the sizes of an instance-mix set, which is Flexible. Its first VMs take them in turn.
        With `detach_disks`, old OS disks are kept. `standby` attaches a standby pool of that many VMs.
        """
        counts = [vms] if isinstance(vms, int) else vms
        sizes = tuple(self.sizes[each] for each in mix or [size])
        profile = first_profile(name, ephemeral, detach_disks)
        model = Model(1, sizes[0], profile, now() - _DAY, mix=sizes if mix else ())
        if (mix or detach_disks or standby is not None) and not options.setdefault("flexible", True):
            raise errors.bad_request("Instance mix, delete options and standby pools need a Flexible set.")
        if ephemeral and (mix or detach_disks or options.get("eviction_policy") == "Deallocate"):
            raise errors.bad_request("Ephemeral OS disks cannot be kept, deallocated or used in a mix.")
        options.setdefault("hourly_price", model.size.hourly_price(options.get("spot", False)))
        scale_set = ScaleSet(name=name, model=model, **options)
        self._sets[scale_set.id.lower()] = scale_set
        for number, count in enumerate(counts, 1):
            profile, created_at = merged(model.profile, _image(number)), model.created_at + 60 * number
            scale_set.model = replace(model, number=number, profile=profile, created_at=created_at)
            for index in range(count):
                self._machines.create(scale_set, sizes[index % len(sizes)], OUTSIDER).created_at = created_at
        scale_set.target = sum(counts)
        scale_set.show(0)
        for vm in scale_set.vms:
            vm.provisioning, vm.power = "Succeeded", "running"
            scale_set.show_vm(vm, 0)
        for vm in scale_set.vms:
            self._machines.boot(vm)
        if standby is not None:
            scale_set.standby = [self._machines.add_standby(scale_set) for _ in range(standby)]
        return scale_set

    def remove_set(self, scale_set: ScaleSet) -> None:
        """Delete the set with its VMs, at once. Its operations are canceled."""
        del self._sets[scale_set.id.lower()]
        if scale_set.node_pool:
            scale_set.node_pool.cluster.node_pools.remove(scale_set.node_pool)
        self.operations.preempt(scale_set)
        self.events.set_deleted(scale_set, OUTSIDER)
        scale_set.target = 0
        for vm in scale_set.vms:
            self._machines.halt(vm, "delete", OUTSIDER)
            self._machines.remove(vm)

    def resize(self, scale_set: ScaleSet, capacity: int, caller: str = OUTSIDER) -> Operation:
        return self.writes.update(scale_set, caller, capacity=capacity)

    def delete(self, vms: Sequence[Vm], caller: str = OUTSIDER) -> Operation:
        """The VMs must be of one set. Standalone VMs take an operation each, and the last is returned."""
        if standalone := [vm for vm in vms if isinstance(vm, StandaloneVm)]:
            return [self.standalone.writes.delete(vm, caller) for vm in standalone][-1]
        return self.writes.act("delete", vms[0].scale_set, [vm.instance_id for vm in vms], caller)

    def change_model(
        self,
        scale_set: ScaleSet,
        profile: Json | None = None,
        *,
        broken: Broken | None = None,
        caller: str = OUTSIDER,
    ) -> Operation:
        """Merge `profile` into the VM profile; without one, move to a new image version."""
        changes = profile or _image(scale_set.model.number + 1)
        return self.writes.update(scale_set, caller, profile=changes, broken=broken)

    def change_size(self, scale_set: ScaleSet, size: str, caller: str = OUTSIDER) -> Operation:
        """A new model. Each VM keeps its size until it is upgraded."""
        return self.writes.update(scale_set, caller, size=self.sizes[size])

    def stick(
        self, kind: WriteKind | None = None, scale_set: ScaleSet | None = None, seconds: float = math.inf
    ) -> None:
        """The next such operation on VMs hangs before it does its work. Growth is `resize`."""
        self.operations.stuck.orders.append(Order(kind, scale_set, seconds))

    def stick_in_deleting(self, vm: Vm, seconds: float = math.inf) -> None:
        """Once someone deletes this VM, it hangs in Deleting, and the operation with it."""
        vm.delete_stuck_for = seconds

    def release_stuck(self) -> None:
        """Whatever hangs goes on at its usual pace, and whatever was going to hang will not."""
        for scale_set in (*self.sets, *self.standalone.pools):
            for operation in scale_set.operations:
                operation.stuck_for = 0
            for vm in scale_set.vms:
                vm.delete_stuck_for = 0
        self.operations.stuck.release()

    def misread_capacity(self, scale_set: ScaleSet, capacity: int = 0) -> None:
        """The next read of the set, alone or in its group's listing, gives this capacity."""
        scale_set.misreads.append(capacity)

    def evict(self, vm: Vm, *, notice: bool = True, events: bool = True) -> None:
        self._machines.evict(vm, notice, events)

    def deallocate(self, vm: Vm) -> None:
        self._machines.deallocate(vm, "stop", OUTSIDER)

    def fail(self, vm: Vm, code: str = "AllocationFailed", *, running: bool = False) -> None:
        """Make a VM read Failed: either it is not running, or it works on regardless."""
        if running:
            vm.provisioning, vm.error = "Failed", errors.known(code)
            self._machines.show(vm)
        else:
            self.deallocate(vm)
            self._machines.fail_to_allocate(vm, errors.known(code))

    def protect(self, vm: Vm, protection: Literal["scale_in", "actions"] | None = "actions") -> None:
        vm.protection = protection
        self._machines.show(vm)

    def stock_out(
        self,
        scale_set: ScaleSet | None = None,
        *,
        size: str | None = None,
        spot: bool | None = None,
        room: int = 0,
        code: str = "AllocationFailed",
    ) -> None:
        """Matching sets get `room` more VMs; after that their resizes are accepted, and fail late."""
        self.operations.shortages.append(Shortage(scale_set, size, spot, room, code))

    def restock(self, scale_set: ScaleSet | None = None) -> None:
        """End the shortages that cover one set, or all of them."""
        shortages = self.operations.shortages
        shortages[:] = [shortage for shortage in shortages if scale_set and not shortage.concerns(scale_set)]

    def deny(self, action: str = "*", scale_set: ScaleSet | None = None) -> None:
        """Take a right away. `action` may hold `*`."""
        self.guards.denials.append((action, scale_set))

    def refuse(
        self,
        error: str | ArmError,
        kinds: Collection[str] | None = None,
        scale_set: ScaleSet | None = None,
        *,
        subscription: str | None = None,
        seconds: float = math.inf,
        times: float = math.inf,
    ) -> Refusal:
        """Answer matching calls with an error, or with the one that Azure gives under a code."""
        refusal = Refusal(
            error=errors.known(error) if isinstance(error, str) else error,
            kinds=kinds,
            scale_set=scale_set,
            subscription=subscription,
            until=now() + seconds,
            times=times,
        )
        self.guards.refusals.append(refusal)
        return refusal

    def throttle(
        self,
        seconds: float,
        retry_after: int = 60,
        kinds: Collection[str] | None = None,
        subscription: str | None = None,
    ) -> Refusal:
        """Answer 429 for a while, as if others had used the limits up."""
        error = errors.compute_throttled("HighCostGet", retry_after)
        return self.refuse(error, kinds, subscription=subscription, seconds=seconds)
