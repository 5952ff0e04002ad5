"""Checks that growth, once Azure has accepted it, leaves a pool within what was asked for and allowed."""

from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.config.draining import DrainingSet
from fleetkeeper.control.store import rows
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.status import PoolStatus
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import FLEETKEEPER, Operation, Vm
from fleetkeeper.simulator.cloud.wire import StopCause
from fleetkeeper.simulator.invariants.base import Check, Scene

_NOTICING = 120.0


class CeilingCheck(Check):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._deleted_by_others: dict[Vm, float] = {}
        self._taken_by_azure: dict[Vm, float] = {}
        self._unread: set[str] = set()
        """Ids of sets that could not be read at the last pass. What others did there cannot be known."""
        scene.around.journal.on_pass.append(self._passed)

    def _passed(self, _: str, status: PoolStatus) -> None:
        self._note_queued_deletes()
        unread = {entry.scale_set for entry in status.why if entry.code == "unreadable"}
        self._unread -= {shown.id for shown in status.scale_sets.values()}
        self._unread |= {shown.id for label, shown in status.scale_sets.items() if label in unread}

    def _note_queued_deletes(self) -> None:
        """Someone else's delete shows in no read until Azure begins it, so its time counts from then."""
        for vm in self._deleted_by_others:
            if not vm.gone and vm.provisioning != "Deleting":
                self._deleted_by_others[vm] = now()

    def write_accepted(self, operation: Operation) -> None:
        if operation.caller != FLEETKEEPER:
            self._deleted_by_others |= {vm: now() for vm in operation.vms if vm.doomed}
        if operation.caller != FLEETKEEPER or operation.kind not in ("resize", "create") or not operation.vms:
            return
        self._note_queued_deletes()
        pools = self.pools(operation.scale_set)
        for invariant, breach in ((6, self._over_ceiling), (3, self._over_target)):
            breaches = [breach(pool, operation.vms[0]) for pool in pools]
            if breaches and all(breaches):
                self.broke(invariant, f"growing {operation.scale_set.name} made {breaches[0]}")

    def _members(self, pool: Pool) -> list[tuple[SetConfig, list[Vm]]]:
        return [
            (entry, [vm for vm in found.vms if self._counts(vm, entry, pool)])
            for entry in pool.scale_sets
            if (found := self.cloud.find(entry.id))
        ]

    def _counts(self, vm: Vm, entry: SetConfig, pool: Pool) -> bool:
        """Not if someone else made or deleted it too lately for a listing to show that."""
        shown_by = now() - pool.resync_interval - _NOTICING
        if vm.spare or self._deleted_by_others.get(vm, 0) >= shown_by:
            return False
        return vm.created_by == FLEETKEEPER or (vm.created_at < shown_by and entry.id not in self._unread)

    def _over_ceiling(self, pool: Pool, new: Vm) -> str | None:
        grown, members = new.scale_set, self._members(pool)
        total = sum(len(vms) for _, vms in members)
        if pool.max_nodes is not None and total > pool.max_nodes:
            return f"{total} VMs in a pool with max_nodes {pool.max_nodes}"
        for entry, vms in members:
            if (
                self.cloud.find(entry.id) is grown
                and entry.max_nodes is not None
                and len(vms) > entry.max_nodes
            ):
                return f"{len(vms)} VMs in a set with max_nodes {entry.max_nodes}"
        cost = sum(
            vm.size.hourly_price(vm.spot) if entry.ref.is_machines else entry.hourly_price or 0
            for entry, vms in members
            for vm in vms
            if vm.billed or vm.provisioning == "Creating"
        )
        if pool.max_hourly_cost is not None and cost > pool.max_hourly_cost + 1e-6:
            return f"a cost of {cost:.2f} an hour under max_hourly_cost {pool.max_hourly_cost}"
        return None

    def vm_stopped(self, vm: Vm, cause: StopCause, caller: str) -> None:
        if cause == "eviction":
            self._taken_by_azure[vm] = now()

    def vm_withdrawn(self, vm: Vm) -> None:
        """Until its deadline, the operation that was creating it tells of this."""
        if any(now() - vm.created_at >= pool.boot_timeout for pool in self.pools(vm.scale_set)):
            self._taken_by_azure[vm] = now()

    def _over_target(self, pool: Pool, new: Vm) -> str | None:
        """Counts only VMs that Fleetkeeper has no reason to replace, as it has those on costlier sets."""
        target = pool.demand.nodes if pool.demand.type == "target" else None
        if target is None:
            return None
        grown, (floor, spares) = new.scale_set, pool.floors(now())
        # Draining a set is an operator's order to replace each of its VMs.
        members = [vms for entry, vms in self._members(pool) if not isinstance(entry, DrainingSet)]
        vms = [vm for own in members for vm in own if not self._may_be_costlier(vm, new, pool)]
        # Capacity is absolute, so a write also replaces VMs that left too lately for any read to show it.
        left = (*self._taken_by_azure.items(), *self._deleted_by_others.items())
        lately_left = sum(vm.scale_set is grown and now() - at < _NOTICING for vm, at in left)
        unseen = lately_left if self._lags and not pool.machines else 0
        # A VM that is due for renewal is replaced before it goes, and `max_unavailable` bounds how many are.
        due = sum(self._is_due_for_renewal(vm, pool) for vm in vms)
        renewals = min(due, pool.unavailable_limit(sum(map(len, members))))
        allowed = max(target + spares, floor) + unseen + renewals
        if len(vms) <= allowed:
            return None
        decisions = self.scene.around.journal.decisions
        given_up = {name for d in decisions if d.action in ("order", "lost") for name in d.nodes}
        stored = self.scene.stored(rows.NODE, Node)
        # A pass may die between storing a loss and announcing it.
        given_up |= {node.vm.name for _, node in stored if node.lost or self._is_tied_up(node, pool)}
        sound = sum(vm.name not in given_up and self._is_sound(vm, pool) for vm in vms)
        return f"{sound} sound VMs for a target of {target}" if sound > allowed else None

    def _is_due_for_renewal(self, vm: Vm, pool: Pool) -> bool:
        """Whether the VM is past `max_age`, or is stale in a set that refuses to bring it up to date."""
        if pool.max_age is not None and now() - vm.created_at >= pool.max_age - self.scene.skew:
            return True
        if pool.machines:
            return vm.stale
        switches = self.cloud.switches
        # An upgrade whose reimage is refused leaves a VM that reads current.
        may_be_old = vm.stale or (vm.model.number > 1 and not switches.flexible_sets_reimage)
        return may_be_old and vm.scale_set.flexible and not switches.flexible_sets_upgrade

    def _is_tied_up(self, node: Node, pool: Pool) -> bool:
        """By a delete, or by another action past its deadline, that may never have reached Azure."""
        taken = node.commitment
        late = taken is not None and now() - taken.since >= pool.boot_timeout - self.scene.skew
        return node.phase == "deleting" or (late and not (taken and taken.result and taken.result.succeeded))

    @property
    def _lags(self) -> bool:
        return bool(self.cloud.switches.set_read_lag or self.cloud.switches.vm_list_lag)

    def _may_be_costlier(self, other: Vm, new: Vm, pool: Pool) -> bool:
        if pool.strategy == "balanced" or pool.machines:
            return new.spot and not other.spot
        order = [entry.id.lower() for entry in pool.scale_sets]
        return order.index(other.scale_set.entry_id.lower()) > order.index(new.scale_set.entry_id.lower())

    def _is_sound(self, vm: Vm, pool: Pool) -> bool:
        if vm.doomed or vm.noticed:
            return False
        if vm.provisioning == "Creating":
            return now() - vm.created_at < pool.boot_timeout - self.scene.skew
        guest = self.scene.guests.on(vm)
        at_work = guest is not None and guest.open and guest.heard_at is not None
        return vm.up and vm.provisioning != "Updating" and (at_work or not pool.reports)
