"""What pools have used and cost."""

from datetime import date
from typing import Annotated

from msgspec import Meta

from fleetkeeper.api.route import Call, Routes
from fleetkeeper.control.cost import read
from fleetkeeper.cost.report import CostReport

Days = Annotated[int, Meta(ge=1, le=10_000)]
Text = Annotated[str, Meta(max_length=2000)]

routes = Routes()


@routes.add("GET", "cost", "reader", checks_pools=True)
async def cost(
    call: Call,
    *,
    start: date | None = None,
    end: date | None = None,
    days: Days | None = None,
    by: Text = "pool",
    pool: str | None = None,
    tag: Text | None = None,
) -> CostReport:
    """VM-hours, cost, idle and spot shares and waits, by day, month, pool, repository, tag:NAME or tags."""
    return await read(
        call.app, start=start, end=end, days=days, by=by, pool=pool, tag=tag, covers=call.caller.covers
    )
