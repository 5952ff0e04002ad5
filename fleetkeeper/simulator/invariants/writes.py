"""Checks on each write as it reaches Azure: its form, its timing, and what was known when it was sent."""

from collections import defaultdict

from fleetkeeper.config import Pool
from fleetkeeper.simulator.cloud import FLEETKEEPER, Call, ScaleSet, Vm
from fleetkeeper.simulator.cloud.aks import settings_in
from fleetkeeper.simulator.cloud.clusters import NodePool
from fleetkeeper.simulator.invariants.base import Check, Scene

AGREEMENT = 60.0
"""How far apart two listings must be before capacity without VMs may be cleared."""
FRESH = 120.0
"""A set whose last good read is older than this counts as unread."""
DEADLINE = 900.0
"""Of an operation, unless `boot_timeout` is longer. A resize's is `boot_timeout` itself."""


def _mode_allows(pool: Pool, kind: str) -> bool:
    if kind in ("resize", "start", "create_vm", "delete_part"):
        return pool.mode != "observe" and pool.owns_size
    return pool.mode == "manage" and (kind not in ("delete", "delete_vm") or pool.owns_size)


def _changes_more_than_capacity(call: Call, scale_set: ScaleSet) -> bool:
    if not (call.is_to_aks and scale_set.node_pool):
        return bool(call.body != {"sku": {"capacity": call.capacity}})
    properties = call.body["properties"]
    is_current = call.if_match == scale_set.etag
    changes_settings = is_current and settings_in(properties) != scale_set.node_pool.settings
    return changes_settings or "nodeImageVersion" in properties


class WriteCheck(Check):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._read_at: dict[ScaleSet, float] = {}
        self._listed_at: dict[ScaleSet, float] = {}
        self._quiet_listings: defaultdict[ScaleSet, list[float]] = defaultdict(list)
        """The first and the latest since one of our writes was in flight."""

    def call_answered(self, call: Call) -> None:
        if call.caller != FLEETKEEPER or call.error:
            return
        for scale_set in self._subjects(call):
            self._note_answer(call, scale_set)

    def _subjects(self, call: Call) -> list[ScaleSet]:
        """One listing of a resource group shows the machines of all its pools."""
        if call.scale_set:
            return [call.scale_set]
        if call.kind != "list_flexible_vms":
            return []
        path = call.path.lower()
        return [pool for pool in self.cloud.standalone.pools if path.startswith(f"{pool.group_id.lower()}/")]

    def _note_answer(self, call: Call, scale_set: ScaleSet) -> None:
        if call.operation:
            self._quiet_listings[scale_set].clear()
        elif not call.reply_lost:
            self._read_at[scale_set] = call.at
            if call.kind in ("list_vms", "list_flexible_vms"):
                self._listed_at[scale_set] = call.at
                if not any(operation.caller == FLEETKEEPER for operation in scale_set.operations):
                    self._quiet_listings[scale_set][1:] = [call.at]

    def call_arrived(self, call: Call) -> None:
        scale_set = call.scale_set
        if call.caller != FLEETKEEPER or not call.is_write or scale_set is None:
            return
        pools = self.pools(scale_set)
        if not any(_mode_allows(pool, call.kind) for pool in pools):
            where = (
                f"a pool in {pools[0].mode} mode with {pools[0].demand.type} demand" if pools else "no pool"
            )
            self.broke(10, f"a {call.kind} was sent to {scale_set.name}, which is in {where}")
        if scale_set not in self._listed_at or call.at - self._read_at[scale_set] > FRESH:
            self.broke(7, f"a {call.kind} was sent to {scale_set.name} without a recent read of it")
        if call.kind in ("create_vm", "delete_part"):
            return
        if scale_set.node_pool:
            self._check_node_pool(call, scale_set.node_pool)
        self._check_turn(call, scale_set, min((pool.boot_timeout for pool in pools), default=0))
        if call.kind in ("resize", "update"):
            self._check_resize(call, scale_set)
        elif not call.instance_ids or "*" in call.instance_ids:
            self.broke(2, f"a {call.kind} was sent to {scale_set.name} without instance ids")
        else:
            for instance_id in call.instance_ids:
                if vm := scale_set.named(instance_id):
                    self._check_target(call, vm, pools)

    def _check_node_pool(self, call: Call, pool: NodePool) -> None:
        if not call.is_to_aks:
            self.broke(2, f"a {call.kind} was sent to the scale set beneath the node pool {pool.name}")
        elif pool.settings["mode"] != "User":
            self.broke(10, f"a {call.kind} was sent to the system node pool {pool.name}")

    def _check_turn(self, call: Call, scale_set: ScaleSet, boot_timeout: float) -> None:
        if call.if_match not in (None, "*", scale_set.etag):
            return  # Azure refuses it, so it is never in flight.
        grows = call.kind == "start" or (call.kind == "resize" and (call.capacity or 0) >= scale_set.target)
        may_overtake = grows and not scale_set.node_pool
        for earlier in scale_set.operations:
            deadline = boot_timeout if earlier.kind == "resize" else max(boot_timeout, DEADLINE)
            ours = earlier.caller == FLEETKEEPER and call.at - earlier.started_at < deadline - self.scene.skew
            if ours and (not may_overtake or earlier.kind == "delete"):
                age = call.at - earlier.started_at
                self.broke(5, f"a {call.kind} was sent to {scale_set.name} {age:.0f} s into a {earlier.kind}")

    def _check_resize(self, call: Call, scale_set: ScaleSet) -> None:
        capacity, name = call.capacity, scale_set.name
        if capacity is None or _changes_more_than_capacity(call, scale_set):
            self.broke(2, f"a write to {name} held more than its capacity: {call.body}")
        elif call.if_match in (None, "*"):
            self.broke(2, f"a capacity write to {name} had no If-Match")
        elif call.if_match != scale_set.etag:
            return
        elif capacity < len(scale_set.staying):
            self.broke(
                2, f"capacity {capacity} was written to {name}, which has {len(scale_set.staying)} VMs"
            )
        elif capacity < scale_set.target:
            listings = self._quiet_listings[scale_set]
            if not listings or listings[-1] - listings[0] < AGREEMENT - self.scene.skew - 1:
                self.broke(2, f"the capacity of {name} was lowered without two listings 60 s apart")

    def _check_target(self, call: Call, vm: Vm, pools: list[Pool]) -> None:
        if vm.created_at > self._listed_at.get(vm.scale_set, call.at):
            self.broke(11, f"a {call.kind} named {vm.name}, a newer VM than any that was listed")
        age = call.at - vm.created_at
        early = pools and all(age + self.scene.skew < pool.boot_timeout for pool in pools)
        if call.kind in ("delete", "delete_vm") and vm.provisioning == "Creating" and early:
            self.broke(5, f"{vm.name} was deleted {age:.0f} s into its creation")
