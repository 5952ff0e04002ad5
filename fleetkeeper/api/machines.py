"""The VMs that Fleetkeeper could create."""

from typing import Annotated, Literal

from msgspec import Meta

from fleetkeeper.api.route import Call, Routes
from fleetkeeper.config.machines import Machines
from fleetkeeper.control.machines import describe
from fleetkeeper.formats.machines import MachinesReport

Cpus = Annotated[int, Meta(ge=1, le=4096)]
Gigabytes = Annotated[float, Meta(ge=0, le=1_000_000)]

routes = Routes()


@routes.add("GET", "machines", "admin")
async def machines(
    call: Call,
    *,
    cpus: Cpus = 2,
    memory_gb: Gigabytes | None = None,
    architecture: Literal["x64", "arm64"] = "x64",
) -> MachinesReport:
    """The sizes and prices that a pool of such machines would get, and how many the quotas allow at once."""
    return await describe(call.app, Machines(cpus=cpus, memory_gb=memory_gb, architecture=architecture))
