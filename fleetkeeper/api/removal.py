"""Getting a pool or a scale set ready to be removed from the configuration."""

from fleetkeeper.api.route import Call, Routes
from fleetkeeper.control.operator import removal
from fleetkeeper.formats.views import Done, Removal

routes = Routes()


@routes.add("PUT", "pools/{pool}/drain", "operator")
async def drain_pool(call: Call, pool: str) -> Done:
    """Buy no more VMs for a pool, and delete each one once its work has ended."""
    return await removal.drain(call.app, pool, None, call.by)


@routes.add("DELETE", "pools/{pool}/drain", "operator")
async def cancel_pool_drain(call: Call, pool: str) -> Done:
    """End every drain in a pool."""
    return await removal.cancel_drain(call.app, pool, None, call.by)


@routes.add("PUT", "pools/{pool}/scale-sets/{scale_set}/drain", "operator")
async def drain_set(call: Call, pool: str, scale_set: str) -> Done:
    """Drain one scale set. The pool's other sets make up for it."""
    return await removal.drain(call.app, pool, scale_set, call.by)


@routes.add("DELETE", "pools/{pool}/scale-sets/{scale_set}/drain", "operator")
async def cancel_set_drain(call: Call, pool: str, scale_set: str) -> Done:
    """End the drain of one scale set."""
    return await removal.cancel_drain(call.app, pool, scale_set, call.by)


@routes.add("PUT", "detach", "operator")
async def detach_all(call: Call) -> Done:
    """Prepare an uninstall: drain each pool of machines, and detach every other pool."""
    return await removal.detach(call.app, None, call.by)


@routes.add("PUT", "pools/{pool}/detach", "operator")
async def detach_pool(call: Call, pool: str) -> Done:
    """Pause a pool, and allow its removal with its VMs left running. Lifting the pause undoes both."""
    return await removal.detach(call.app, pool, call.by)


@routes.add("GET", "removal", "reader")
async def removal_of_all(call: Call) -> Removal:
    """What stands in the way of removing every pool, or of uninstalling."""
    return await removal.readiness(call.app, None)


@routes.add("GET", "pools/{pool}/removal", "reader")
async def removal_of_pool(call: Call, pool: str) -> Removal:
    """What stands in the way of removing a pool."""
    return await removal.readiness(call.app, pool)


@routes.add("GET", "pools/{pool}/scale-sets/{scale_set}/removal", "reader")
async def removal_of_set(call: Call, pool: str, scale_set: str) -> Removal:
    """What stands in the way of taking one scale set out of its pool."""
    return await removal.readiness(call.app, pool, scale_set)
