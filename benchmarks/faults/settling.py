"""What a fleet must come to once the faults have stopped, judged from the cloud's side.

Some fleets cannot settle within the hour, through no fault in safety:

- At its model limit Azure refuses to delete a stopped VM, and `busy: always` forbids freeing a model.
- A forecast's spares are parked so late that they are still within `park_for` when the hour ends.
- Under a short `max_age`, some node is always being replaced.
- An operator orders a reimage in an `external` pool whose Flexible set refuses reimages.
"""

from collections.abc import Iterator

from benchmarks.faults.fleet import Tenant
from benchmarks.faults.machines import is_outdated
from fleetkeeper.compute.scale_set.ledger import REIMAGE_REFUSED
from fleetkeeper.config import Pool
from fleetkeeper.control.store import rows, storage
from fleetkeeper.core.status import PoolStatus
from fleetkeeper.simulator.batch.pool import Batch
from fleetkeeper.simulator.cloud import ScaleSet, Vm
from fleetkeeper.simulator.cloud.standalone import MachinePool
from fleetkeeper.simulator.cloud.writes import MODEL_LIMIT
from fleetkeeper.simulator.world import World


async def unsettled(world: World, fleet: list[Tenant]) -> list[str]:
    pools, status, found = (await world.app.fleet.read()).pools, await world.status(), []
    for tenant in fleet:
        pool = pools[tenant.name]
        lines = list(_misreported(tenant, pool, status.pools[tenant.name]))
        if await world.tables.query(storage.POOLS, rows.partition(tenant.name), *storage.prefix(rows.INTENT)):
            lines.append("an action is still stored")
        if pool.mode == "manage" and not _deadlocked(world, tenant, status.pools[tenant.name]):
            lines += _unkempt(world, tenant, pool, status.pools[tenant.name])
            lines += _wrong_size(tenant, pool, status.pools[tenant.name])
            lines += await _work_left(tenant, pool)
        found += [f"pool {tenant.name}: {line}" for line in lines]
    return found


def _misreported(tenant: Tenant, pool: Pool, status: PoolStatus) -> Iterator[str]:
    for scale_set in tenant.deleted:
        if nodes := status.scale_sets[scale_set.label].nodes:
            yield f"status shows {nodes} nodes in {scale_set.name}, which was deleted"
    for scale_set in tenant.sets:
        shown = status.scale_sets[scale_set.label]
        if (shown.nodes, shown.stale) != (len(scale_set.vms), len(_stale(pool, scale_set))):
            yield f"status shows {shown.nodes} nodes, {shown.stale} stale, for {scale_set.vms}"
        if scale_set.node_pool or isinstance(scale_set, MachinePool):
            continue
        if not shown.models.at_least <= scale_set.models_in_use <= shown.models.at_most:
            yield f"status shows {shown.models} for {scale_set.vms} on model {scale_set.model.number}"


def _stale(pool: Pool, scale_set: ScaleSet) -> list[Vm]:
    """The models beneath a node pool are AKS's own business."""
    if isinstance(scale_set, MachinePool):
        return [vm for vm in scale_set.vms if is_outdated(vm, pool)]
    return [] if scale_set.node_pool else scale_set.stale


def _deadlocked(world: World, tenant: Tenant, status: PoolStatus) -> bool:
    """Azure takes no call that would free one of a set's ten models, and status says so."""
    switches = world.cloud.switches
    no_way = (
        switches.flexible_model_limit and switches.limit_blocks_delete and not switches.flexible_sets_upgrade
    )
    return no_way and any(
        each.flexible and each.models_in_use >= MODEL_LIMIT and _says_it_cannot_upgrade(status, each)
        for each in tenant.sets
    )


def _says_it_cannot_upgrade(status: PoolStatus, scale_set: ScaleSet) -> bool:
    return any((why.code, why.scale_set) == ("cannot_upgrade", scale_set.name) for why in status.why)


def _unkempt(world: World, tenant: Tenant, pool: Pool, status: PoolStatus) -> Iterator[str]:
    for scale_set in tenant.sets:
        if isinstance(scale_set, MachinePool):
            yield from (f"{part} was left behind" for part in scale_set.leftovers)
        stale = _stale(pool, scale_set)
        # A VM that can be neither upgraded nor deleted has to stay stale, and status must say so.
        no_way = scale_set.flexible and not (world.cloud.switches.flexible_sets_upgrade or pool.owns_size)
        excused = scale_set.node_pool or (no_way and _says_it_cannot_upgrade(status, scale_set))
        # A used-up VM that can be neither reimaged nor deleted must not take another job.
        keeps_disks = no_way and not world.cloud.switches.flexible_sets_reimage
        last_error = status.scale_sets[scale_set.label].last_error
        says_so = last_error is not None and last_error.code == REIMAGE_REFUSED
        may_stay_closed = keeps_disks and pool.max_jobs is not None and says_so
        capacity = scale_set.node_pool.count if scale_set.node_pool else scale_set.capacity
        if pool.owns_size and capacity != len(scale_set.vms):
            yield f"{scale_set} has {len(scale_set.vms)} VMs"
        for vm in scale_set.vms:
            guest = world.guests.on(vm)
            if not vm.up:
                if pool.owns_size or vm.provisioning not in ("Succeeded", "Failed"):
                    yield f"{vm} is not running"
            elif pool.busy != "always" and not excused and (vm in stale or (vm.disk.image != vm.model.image)):
                yield f"{vm} is stale"
            elif pool.reports and not (guest and (guest.open or may_stay_closed)):
                yield f"{vm} takes no work"


def _wrong_size(tenant: Tenant, pool: Pool, status: PoolStatus) -> Iterator[str]:
    if pool.owns_size:
        target = pool.demand.nodes or 0 if pool.demand.type == "target" else 0
        spares = max(pool.spare_nodes, status.forecast.spares if status.forecast else 0)
        wanted, there = max(pool.min_nodes, target + spares), sum(len(s.vms) for s in tenant.sets)
        if pool.min_nodes_on == "spot" and not (pool.machines or any(s.spot for s in tenant.sets)):
            wanted = target
        if there < wanted or (there > wanted and pool.busy != "always"):
            yield f"{there} VMs exist and {wanted} are wanted"


async def _work_left(tenant: Tenant, pool: Pool) -> list[str]:
    if isinstance(tenant.work, Batch):
        views = await tenant.work.jobs()
        return [f"job {view.id} has {view.tasks}" for view in views if view.tasks.succeeded != view.count]
    left = len(tenant.work.jobs) - len(tenant.work.done)
    return [f"{left} jobs are unfinished"] if left and pool.owns_size and pool.reports else []
