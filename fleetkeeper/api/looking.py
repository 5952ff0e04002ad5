"""What the fleet is doing. None of these calls Azure. A caller sees only the pools that it covers."""

from typing import Annotated

from msgspec import Meta

from fleetkeeper.api.route import Call, Routes
from fleetkeeper.control.operator import audit, models, overrides, poison, views
from fleetkeeper.core.status import Status
from fleetkeeper.formats.views import (
    MAX_HISTORY,
    Audit,
    FleetNodes,
    History,
    Models,
    NodeDetail,
    Nodes,
    Overrides,
    Poison,
    Samples,
)

Limit = Annotated[int, Meta(ge=1, le=MAX_HISTORY)]
Cursor = Annotated[str, Meta(pattern=r"^[0-9a-f|]{0,60}$")]
Time = Annotated[str, Meta(max_length=60, description="ISO 8601, or a duration ago such as 3h.")]

routes = Routes()


@routes.add("GET", "status", "reader", checks_pools=True)
async def status(call: Call, *, pool: str | None = None, at: Time | None = None) -> Status:
    """The verdict, every pool and scale set, and the quotas. With `at`, the pools as they were then."""
    return await views.status_for(call.app, call.caller, pool, at)


@routes.add("GET", "history", "reader", checks_pools=True)
async def history(
    call: Call,
    *,
    pool: str | None = None,
    limit: Limit = 100,
    since: Time | None = None,
    until: Time | None = None,
) -> History:
    """Decisions and callers' changes, newest first."""
    return await views.history(call.app, pool, limit, call.caller.covers, since, until)


@routes.add("GET", "audit", "reader")
async def audit_trail(call: Call, *, start: Cursor | None = None, limit: Limit = 100) -> Audit:
    """Every change that a caller made, with who and why, newest first."""
    return await audit.read(call.app, start, limit)


@routes.add("GET", "pools/{pool}/samples", "reader")
async def pool_samples(
    call: Call, pool: str, *, since: Time | None = None, until: Time | None = None
) -> Samples:
    """Demand against supply, for each minute of the last six hours, or over any span of up to a day."""
    return await views.samples(call.app, pool, since, until)


@routes.add("GET", "pools/{pool}/nodes", "reader")
async def pool_nodes(call: Call, pool: str) -> Nodes:
    """A pool's nodes."""
    return await views.nodes(call.app, pool)


@routes.add("GET", "nodes", "reader", checks_pools=True)
async def fleet_nodes(call: Call, *, pool: str | None = None) -> FleetNodes:
    """The nodes of every pool, by pool."""
    return await views.fleet_nodes(call.app, pool, call.caller.covers)


@routes.add("GET", "nodes/{node}", "reader", checks_pools=True)
async def node(call: Call, node: str, *, pool: str | None = None) -> NodeDetail:
    """One node, by its name, SET:NAME or vmId, and why it is as it is."""
    return await views.node(call.app, pool, node, call.caller.covers)


@routes.add("GET", "pools/{pool}/scale-sets/{name}/models", "reader")
async def set_models(call: Call, pool: str, name: str) -> Models:
    """A scale set's live models, and the nodes that hold each."""
    return await models.models(call.app, pool, name)


@routes.add("GET", "overrides", "reader", checks_pools=True)
async def list_overrides(call: Call) -> Overrides:
    """The overrides in force, by pool."""
    every = (await overrides.listing(call.app)).overrides
    return Overrides({pool: entry for pool, entry in every.items() if call.caller.covers(pool)})


@routes.add("GET", "poison", "reader")
async def list_poison(call: Call) -> Poison:
    """Messages that failed every attempt."""
    return await poison.listing(call.app)
