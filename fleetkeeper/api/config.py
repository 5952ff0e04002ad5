"""The configuration and its revisions."""

from typing import Any

from fleetkeeper.api.route import Call, Routes
from fleetkeeper.common.errors import NotFound
from fleetkeeper.config.document import MAX_BYTES
from fleetkeeper.config.parse import normalised, parse_config
from fleetkeeper.control.machines import check_new_machines
from fleetkeeper.control.operator import revisions
from fleetkeeper.formats.views import Revision, Revisions, Rollback

routes = Routes()


@routes.add("GET", "config", "reader")
async def get_config(call: Call) -> dict[str, Any]:
    """The configuration in force, with its defaults filled in."""
    return normalised((await call.app.fleet.read()).config)


@routes.add("PUT", "config", "admin", limit=MAX_BYTES)
async def put_config(call: Call, body: bytes) -> Revision:
    """Put a whole configuration in force, as YAML or JSON. A refused one changes nothing."""
    config = parse_config(body)
    await check_new_machines(call.app, config)
    return await revisions.apply(call.app, config, by=call.by)


@routes.add("GET", "config/revisions", "reader")
async def config_revisions(call: Call) -> Revisions:
    """The revisions that can be rolled back to, newest first."""
    return await revisions.listing(call.app)


@routes.add("GET", "config/revisions/{number}", "reader")
async def config_revision(call: Call, number: str) -> dict[str, Any]:
    """An earlier configuration."""
    if not (number.isdecimal() and len(number) <= 10):
        raise NotFound("A revision is a number; `fleetkeeper config history` lists them.")
    return normalised(await revisions.read(call.app, int(number)))


@routes.add("POST", "config/rollback", "admin", audit_body=True)
async def config_rollback(call: Call, body: Rollback) -> Revision:
    """Apply an earlier revision again; by default, the one before that in force."""
    return await revisions.roll_back(call.app, body.revision, call.by)
