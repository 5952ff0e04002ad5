"""Join tokens, which admit a pool's VMs, and node tokens, each of which speaks for one of them.

Only hashes are stored. A join token that is replaced stops working, unless the admin asks for an overlap.
A node token that is renewed stays good for a day, in case the reply that held the new one was lost.
A pool of `machines` has no join token of its own: each VM has one, from `machine_tokens`, and joins once.
"""

import hmac
import re
import secrets
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.common.errors import NotFound, StateConflict, Unauthorized
from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import machine_tokens
from fleetkeeper.control.checkin.check_in import check_in
from fleetkeeper.control.checkin.token_hash import token_hash
from fleetkeeper.control.ports import Conflict, Row, Write
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.nodes import find_node, list_nodes
from fleetkeeper.control.store.rows import Address, of_tokens
from fleetkeeper.core.node.handshake import CheckIn
from fleetkeeper.core.node.node import Node

_RENEWAL_OVERLAP = 86400.0
_NODE_TOKEN_LIFE = 86400.0
"""The age at which an agent is asked to renew. The token does not lapse, so an outage locks no node out."""
_CALLS_NOTED_PER_SILENCE = 4
"""How often in each `lost_after`, at most, an agent's call is noted in its keyring."""
_MAX_GRANTS = 10
_SHORTEST_PRESET_TOKEN = 32
_FLEET_MAX_AGE = 2.0
_JOIN = "join"
_NODE = "node|"
_VM_ID = re.compile(r"[0-9a-z][0-9a-z_-]{0,79}")


class Grant(Struct, frozen=True, omit_defaults=True):
    hash: str
    until: float | None = None


class Keyring(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The hashes of a pool's join tokens, or of one VM's node tokens."""

    grants: tuple[Grant, ...] = ()
    issued_at: float = 0
    name: str = ""
    set_key: str = ""
    """The set of the node that a node token was bound to. `name` is that node's name."""
    revoked_at: float | None = None
    """When an operator cut the node off. Root on it knows the join token, which must not let it back in."""
    last_call_at: float | None = None
    """When the node's agent last showed its token. A later call may be in the node's report instead."""

    def admits(self, token: str, now: float) -> bool:
        given = token_hash(token)
        return any(hmac.compare_digest(grant.hash, given) for grant in self._live(now))

    def rotated(self, token: str, overlap: float, now: float) -> tuple[Grant, ...]:
        """Return the grants with a new token added, and every earlier one ending within `overlap` seconds."""
        end = now + overlap
        old = [Grant(grant.hash, min(grant.until or end, end)) for grant in self._live(now) if overlap]
        # The oldest grant is always kept, because a caller whose replies keep getting lost still holds it.
        oldest, newest = old[:1], old[1:][-(_MAX_GRANTS - 2) :]
        return (*oldest, *newest, Grant(token_hash(token)))

    def _live(self, now: float) -> list[Grant]:
        return [grant for grant in self.grants if grant.until is None or now < grant.until]


class Caller(NamedTuple):
    """A node that has shown its token."""

    pool_name: str
    pool: Pool
    vm_id: str
    name: str
    set_key: str
    token_is_old: bool


async def new_join_token(app: App, pool_name: str, overlap: float = 0) -> str:
    pool_name, pool = (await app.fleet.read()).find(pool_name)
    if pool.machines:
        raise StateConflict(f"Pool {pool_name} needs no join token: each of its machines is given its own.")
    token = f"fkj_{secrets.token_urlsafe(32)}"

    def rotate(stored: Keyring | None) -> Keyring:
        grants = (stored or _preset_keyring(app, pool_name)).rotated(token, overlap, app.now())
        return Keyring(grants=grants, issued_at=app.now())

    await storage.update(app.tables, app.random, _address(pool_name, _JOIN), Keyring, rotate)
    return token


async def join(app: App, pool_name: str, vm_id: str, credential: str, proposed: str | None = None) -> str:
    """Trade a join token, or the node's own token, for a new node token.

    A machine that joins gets the node token that it has `proposed`, so it loses nothing with a lost reply.
    """
    pool_name, pool, vm_id = await _resolve_address(app, pool_name, vm_id)
    held = await _keyring(app, pool_name, _NODE + vm_id)
    now = app.now()
    renewing = held is not None and held.admits(credential, now)
    if renewing:
        node = await _listed_node(app, pool_name, vm_id)
    elif pool.machines:
        if held and proposed and held.admits(proposed, now):
            return proposed
        return await _join_once(app, pool_name, pool, vm_id, credential, proposed or _new_node_token())
    else:
        node = await _admitted_node(app, pool_name, pool, vm_id, credential)
    token = _new_node_token()

    def rotate(stored: Keyring | None) -> Keyring:
        old = stored or Keyring()
        if _is_barred(old, node, renewing):
            raise Unauthorized(
                "An operator revoked this VM's token; `fleetkeeper node readmit` lets it join."
            )
        if not renewing and _has_live_agent(app, old, node, pool):
            raise StateConflict(
                "Another agent speaks for this VM. It can join again once that one has gone silent."
            )
        return Keyring(
            grants=old.rotated(token, _RENEWAL_OVERLAP if renewing else 0, now),
            issued_at=now,
            name=node.vm.name,
            set_key=node.set_key,
            last_call_at=now if renewing else None,
        )

    await storage.update(app.tables, app.random, _address(pool_name, _NODE + vm_id), Keyring, rotate)
    return token


async def _join_once(app: App, pool_name: str, pool: Pool, vm_id: str, join_token: str, token: str) -> str:
    """Only the call that creates the VM's keyring joins, and the keyring lasts as long as the VM."""
    node = await _admitted_node(app, pool_name, pool, vm_id, join_token)
    keyring = Keyring(
        grants=(Grant(token_hash(token)),), issued_at=app.now(), name=node.vm.name, set_key=node.set_key
    )
    try:
        await storage.save(app.tables, *_address(pool_name, _NODE + vm_id), keyring, etag=None)
    except Conflict:
        raise _refusal() from None
    return token


async def node_yet_to_join(app: App, pool_name: str, vm_id: str, join_token: str) -> tuple[str, Pool, Node]:
    """Return the pool's name, the pool and the node, if the token admits a VM whose agent has not joined."""
    pool_name, pool, vm_id = await _resolve_address(app, pool_name, vm_id)
    node = await _admitted_node(app, pool_name, pool, vm_id, join_token)
    held = await _keyring(app, pool_name, _NODE + vm_id)
    if held and (pool.machines or held.issued_at >= node.born_at or _is_barred(held, node, renewing=False)):
        raise _refusal()
    return pool_name, pool, node


async def authenticate(app: App, pool_name: str, vm_id: str, token: str) -> Caller:
    pool_name, pool, vm_id = await _resolve_address(app, pool_name, vm_id)
    address = _address(pool_name, _NODE + vm_id)
    stored = await storage.load(app.tables, *address, Keyring)
    now = app.now()
    if stored is None or not stored.value.admits(token, now):
        raise _refusal()
    keyring = stored.value
    if _must_note_call(app, keyring, pool):
        # A conflict means that another call was noted first, or that the token was just replaced or revoked.
        with suppress(Conflict):
            await storage.save(app.tables, *address, replace(keyring, last_call_at=now), stored.etag)
    is_due = now - keyring.issued_at > _NODE_TOKEN_LIFE
    is_superseded = keyring.grants[-1].hash != token_hash(token)
    return Caller(pool_name, pool, vm_id, keyring.name, keyring.set_key, is_due or is_superseded)


async def revoke_node(app: App, pool_name: str, vm_id: str) -> None:
    revoked = Keyring(revoked_at=app.now())
    await storage.update(
        app.tables, app.random, _address(pool_name, _NODE + vm_id), Keyring, lambda _: revoked
    )


async def readmit_node(app: App, pool_name: str, vm_id: str) -> None:
    def lift(stored: Keyring | None) -> Keyring | None:
        return stored and replace(stored, revoked_at=None)

    await storage.update(app.tables, app.random, _address(pool_name, _NODE + vm_id), Keyring, lift)


async def purge_tokens(app: App) -> None:
    """Drop the tokens of VMs that are gone, and the join tokens of machines that have lapsed."""
    await machine_tokens.purge(app)
    for pool_name in (await app.fleet.read()).pools:
        rows = await _node_rows(app, pool_name)
        known = {_NODE + node.id for node in await list_nodes(app, pool_name)} if rows else set()
        with suppress(Conflict):  # What is left goes in the next purge.
            await _delete(app, pool_name, [row for row in rows if row.key not in known])


async def drop_node_tokens(app: App, pool_name: str) -> None:
    """Drop every node token of a pool that was taken out of the configuration, or raise `Conflict`.

    Rows are read before the configuration and deleted by ETag, in case the pool is being put back. The join
    token's row stays: without it, a preset token that was rotated out would be good again.
    """
    rows = await _node_rows(app, pool_name)
    if pool_name.lower() not in map(str.lower, (await app.fleet.read()).pools):
        await _delete(app, pool_name, rows)


async def node_token_holders(app: App, pool_name: str) -> set[str]:
    """Return the vmIds whose agents have joined the pool."""
    return {row.key.removeprefix(_NODE) for row in await _node_rows(app, pool_name)}


async def _node_rows(app: App, pool_name: str) -> list[Row]:
    return await app.tables.query(*of_tokens(pool_name), *storage.prefix(_NODE))


async def _delete(app: App, pool_name: str, rows: list[Row]) -> None:
    await storage.write_all(
        app.tables, *of_tokens(pool_name), [Write(row.key, None, row.etag) for row in rows]
    )


async def _resolve_address(app: App, pool_name: str, vm_id: str) -> tuple[str, Pool, str]:
    """Return the pool's configured name, the pool, and the vmId in lower case.

    These routes are open to all, so an unknown pool is refused like a wrong token, without a hint.
    """
    if _VM_ID.fullmatch(vm_id.lower()):
        with suppress(NotFound):
            fleet = await app.fleet.read(_FLEET_MAX_AGE)
            return *fleet.find(pool_name), vm_id.lower()
    raise _refusal()


async def _admitted_node(app: App, pool_name: str, pool: Pool, vm_id: str, join_token: str) -> Node:
    """Return the node if the join token is good for it. A caller with no good token prompts no listing."""
    if not pool.machines:
        join_tokens = await _keyring(app, pool_name, _JOIN) or _preset_keyring(app, pool_name)
        if not join_tokens.admits(join_token, app.now()):
            raise _refusal()
        return await _listed_node(app, pool_name, vm_id)
    vm_name = await machine_tokens.vm_name_of(app, pool_name, join_token)
    if vm_name is None:
        raise _refusal()
    node = await _listed_node(app, pool_name, vm_id)
    if node.vm.name.lower() != vm_name:
        raise _refusal()
    return node


async def _listed_node(app: App, pool_name: str, vm_id: str) -> Node:
    found = await find_node(app, pool_name, vm_id)
    if found is None:
        await check_in(app, pool_name, vm_id, CheckIn(running=1))  # An unknown name prompts a listing.
    elif found.value.id == vm_id and not found.value.gone:
        return found.value
    raise NotFound(f"Azure has not listed a VM with the id {vm_id} in pool {pool_name}.")


def _is_barred(keyring: Keyring, node: Node, renewing: bool) -> bool:
    """A revoked VM may come back only with the join token, and only after a reimage."""
    if keyring.revoked_at is None:
        return False
    return renewing or node.born_at <= keyring.revoked_at


def _has_live_agent(app: App, keyring: Keyring, node: Node, pool: Pool) -> bool:
    """Whether the node token's holder is alive. If so, the join token must not let anyone take its place."""
    if not keyring.grants:
        return False
    if node.commitment is not None or node.born_at > keyring.issued_at:
        return False  # The disk that held the token has been wiped, or is about to be.
    calls = [] if keyring.last_call_at is None else [keyring.last_call_at]
    if _calls_become_reports(app, pool) and node.report and node.report.at > keyring.issued_at:
        calls.append(node.report.at)
    silence = pool.lost_after
    if pool.demand.type in app.schedulers:
        silence = max(silence, pool.busy_lost_after)  # Agents there call seldom; see `seldom_calls`.
    return any(app.now() - at < silence for at in calls)


def _calls_become_reports(app: App, pool: Pool) -> bool:
    """Under a scheduler a node's report is the scheduler's word, and some pools keep no reports at all."""
    return pool.reports and pool.demand.type not in app.schedulers


def _must_note_call(app: App, keyring: Keyring, pool: Pool) -> bool:
    """Whether to note this call in the keyring. Where a report shows each call, that would only cost more."""
    if _calls_become_reports(app, pool):
        return False
    if keyring.last_call_at is None:
        return True
    return app.now() - keyring.last_call_at >= pool.lost_after / _CALLS_NOTED_PER_SILENCE


def _preset_keyring(app: App, pool_name: str) -> Keyring:
    """A deployment can give a pool its first join token before the app has ever run."""
    token = app.settings.get(f"FLEETKEEPER_SECRET_JOIN_{re.sub('[.-]', '_', pool_name.upper())}", "").strip()
    return Keyring(grants=(Grant(token_hash(token)),) if len(token) >= _SHORTEST_PRESET_TOKEN else ())


def _address(pool_name: str, key: str) -> Address:
    return *of_tokens(pool_name), key


async def _keyring(app: App, pool_name: str, key: str) -> Keyring | None:
    stored = await storage.load(app.tables, *_address(pool_name, key), Keyring)
    return stored.value if stored else None


def _new_node_token() -> str:
    return f"fkn_{secrets.token_urlsafe(32)}"


def _refusal() -> Unauthorized:
    return Unauthorized("The token is not valid for this pool and VM.")
