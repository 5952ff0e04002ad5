"""The marks on the dashboard's chart."""

from typing import Annotated

from msgspec import Meta

from fleetkeeper.api.route import Call, Routes
from fleetkeeper.control.marks import marks
from fleetkeeper.core.status import Marks

EpochSeconds = Annotated[int, Meta(ge=0, le=10**11)]

routes = Routes()


@routes.add("GET", "pools/{pool}/marks", "reader")
async def pool_marks(
    call: Call, pool: str, *, since: EpochSeconds = 0, until: EpochSeconds | None = None
) -> Marks:
    """New images, evictions, failures, pauses and overrides, by the minute, for up to six hours."""
    return await marks(call.app, pool, since, until)
