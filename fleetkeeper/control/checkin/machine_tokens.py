"""The join tokens of the VMs that Fleetkeeper creates. Each admits one VM, and lapses with `boot_timeout`.

A row's key is its token's hash, so a token can be checked before Azure has listed its VM. A name may have
several tokens, as when a create is sent again, and all of them are spent once that VM has joined.
No backup holds these rows.
"""

import secrets
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from fleetkeeper.control.app import App
from fleetkeeper.control.checkin.token_hash import token_hash
from fleetkeeper.control.ports import Conflict, Write
from fleetkeeper.control.store import storage

_PARTITION = storage.TOKENS, "=machines"
"""No pool can have this name."""


class MachineToken(Struct, frozen=True):
    pool_name: str
    vm_name: str
    """Both names are in lower case."""
    until: float


async def issue(app: App, pool_name: str, vm_names: Sequence[str]) -> dict[str, str]:
    """Return a new token for each VM, by its name."""
    _, pool = (await app.fleet.read()).find(pool_name)
    until = app.now() + pool.boot_timeout
    tokens = {name: f"fkj_{secrets.token_urlsafe(32)}" for name in vm_names}
    writes = [
        Write(token_hash(token), storage.encode(MachineToken(pool_name.lower(), name.lower(), until)), None)
        for name, token in tokens.items()
    ]
    await storage.write_all(app.tables, *_PARTITION, writes)
    return tokens


async def vm_name_of(app: App, pool_name: str, token: str) -> str | None:
    """Return the name of the pool's VM that has this token, or None if the token is unknown or has lapsed."""
    found = await storage.recall(app.tables, *_PARTITION, token_hash(token), MachineToken)
    if found is None or found.pool_name != pool_name.lower() or app.now() >= found.until:
        return None
    return found.vm_name


async def purge(app: App) -> None:
    """Drop the tokens that have lapsed, and any row that is damaged."""
    deletions = []
    for row in await app.tables.query(*_PARTITION):
        token = storage.opened_or_blank(row, MachineToken).value
        if token is None or app.now() >= token.until:
            deletions.append(Write(row.key, None, row.etag))
    with suppress(Conflict):  # What is left goes in the next purge.
        await storage.write_all(app.tables, *_PARTITION, deletions)
