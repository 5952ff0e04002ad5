"""`Client`: the fleet as an operator sees it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fleetkeeper import settings
from fleetkeeper.client.connection import TIMEOUT, Connection, Token, path
from fleetkeeper.client.sign_in import azure_cli_login
from fleetkeeper.common.errors import Refused
from fleetkeeper.core.node.states import Order
from fleetkeeper.core.status import Decision, Status
from fleetkeeper.cost.report import CostReport
from fleetkeeper.formats.access import DEFAULT_KEY_LIFE, Caller, KeyRequest, Keys, KeyView, NewKey, Role
from fleetkeeper.formats.backup import opened
from fleetkeeper.formats.machines import MachinesReport
from fleetkeeper.formats.views import (
    MAX_HISTORY,
    Audit,
    Done,
    FleetNodes,
    History,
    JoinToken,
    Models,
    NodeDetail,
    Nodes,
    NodeView,
    OrderRequest,
    OverrideRequest,
    Overrides,
    OverrideView,
    Poison,
    QuotaReset,
    Refresh,
    Removal,
    Replay,
    Revision,
    Revisions,
    Rollback,
)

if TYPE_CHECKING:
    from fleetkeeper.client.jobs import Jobs

Time = str | datetime
"""A moment, or text that is ISO 8601 or a duration ago such as `3h`. A naive `datetime` is local time."""


class Client:
    """A Fleetkeeper app.

    `token` is a named key, an Entra ID token, or a function that gives one; `key` is the function key. What
    is left out comes from the environment, as for the CLI. Every change takes a `reason` for the audit trail.
    """

    def __init__(self, url: str = "", *, token: Token = "", key: str = "", timeout: float = TIMEOUT) -> None:
        url = url.strip() or settings.text(os.environ, settings.URL)
        if not url:
            raise Refused("No app to talk to: give its address, or set FLEETKEEPER_URL.")
        if not (token or key):
            token, key = credential_from(os.environ)
        self.http = Connection(url, key, token, timeout)

    @cached_property
    def jobs(self) -> "Jobs":
        """Batch jobs. Their code is imported on first use, so that other commands start sooner."""
        from fleetkeeper.client.jobs import Jobs

        return Jobs(self.http)

    def __repr__(self) -> str:
        return f"Client({self.http.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def status(self, pool: str | None = None, *, at: Time | None = None) -> Status:
        """The verdict, every pool and scale set, and the quotas. With `at`, the pools as they were then."""
        return self.http.read(Status, "/status", pool=pool, at=_time_text(at))

    def history(
        self,
        pool: str | None = None,
        *,
        limit: int = 100,
        since: Time | None = None,
        until: Time | None = None,
    ) -> list[Decision]:
        """Decisions and callers' changes, newest first."""
        return self.history_page(pool, limit=limit, since=since, until=until).decisions

    def history_page(
        self,
        pool: str | None = None,
        *,
        limit: int = 100,
        since: Time | None = None,
        until: Time | None = None,
    ) -> History:
        """Like `history`, and also says whether the limit or the history's retention left anything out."""
        span = {"since": _time_text(since), "until": _time_text(until)}
        return self.http.read(History, "/history", pool=pool, limit=limit, **span)

    def cost(
        self,
        pool: str | None = None,
        *,
        by: str | Sequence[str] = "pool",
        days: int | None = None,
        start: date | None = None,
        end: date | None = None,
        tag: str | None = None,
    ) -> CostReport:
        """What pools used, by any of day, month, pool, tag:NAME and tags. By default for the last 30 days."""
        groups = by if isinstance(by, str) else ",".join(by)
        return self.http.read(
            CostReport, "/cost", pool=pool, by=groups, days=days, start=start, end=end, tag=tag
        )

    def machines(
        self, *, cpus: int = 2, memory_gb: float | None = None, architecture: str = "x64"
    ) -> MachinesReport:
        """The sizes and prices that a pool of such machines would get, and how many could run at once."""
        return self.http.read(
            MachinesReport, "/machines", cpus=cpus, memory_gb=memory_gb, architecture=architecture
        )

    def nodes(self, pool: str) -> list[NodeView]:
        return self.http.read(Nodes, path("pools", pool, "nodes")).nodes

    def nodes_by_pool(self, pool: str | None = None) -> dict[str, list[NodeView]]:
        """The nodes of every pool that the caller may see, or of one, in one request."""
        return self.http.read(FleetNodes, "/nodes", pool=pool).pools

    def node(self, name: str) -> NodeDetail:
        """One node and why it is as it is, by its name or vmId, alone or after POOL/, SET/ or POOL/SET/."""
        # Azure decodes %2F before it routes a request, so a colon stands for the slash.
        return self.http.read(NodeDetail, path("nodes", name.replace("/", ":")))

    def overrides(self) -> dict[str, OverrideView]:
        """Those in force, by pool."""
        return self.http.read(Overrides, "/overrides").overrides

    def models(self, pool: str, scale_set: str) -> Models:
        """A scale set's live models, and the nodes that hold each."""
        return self.http.read(Models, path("pools", pool, "scale-sets", scale_set, "models"))

    def refresh(self, pool: str, scale_set: str) -> Refresh:
        """Have a scale set listed afresh."""
        return self.http.send(Refresh, "POST", path("pools", pool, "scale-sets", scale_set, "refresh"))

    def poison(self) -> Poison:
        """Messages that failed every attempt."""
        return self.http.read(Poison, "/poison")

    def audit(self) -> Iterator[Decision]:
        """Every change that a caller made, newest first. Pages are fetched as they are needed."""
        page = self.http.read(Audit, "/audit")
        yield from page.entries
        while page.next:
            page = self.http.read(Audit, "/audit", start=page.next, limit=MAX_HISTORY)
            yield from page.entries

    def whoami(self) -> Caller:
        return self.http.read(Caller, "/whoami")

    def config(self, revision: int | None = None) -> dict[str, Any]:
        """The configuration in force, or an earlier one, with its defaults filled in."""
        return self.http.read(dict[str, Any], f"/config/revisions/{revision}" if revision else "/config")

    def revisions(self) -> list[Revision]:
        """Newest first."""
        return self.http.read(Revisions, "/config/revisions").revisions

    def apply(self, config: str | bytes | Mapping[str, Any], *, reason: str | None = None) -> Revision:
        """Put a whole configuration in force: a mapping, or the text of a YAML or JSON file."""
        body = config.encode() if isinstance(config, str) else config
        return self.http.send(Revision, "PUT", "/config", body, reason=reason)

    def rollback(self, revision: int | None = None, *, reason: str | None = None) -> Revision:
        """Apply an earlier revision again; by default, the one before that in force."""
        return self.http.send(Revision, "POST", "/config/rollback", Rollback(revision), reason=reason)

    def pause(self, pool: str | None, *, reason: str | None = None) -> Done:
        """Stop creating, reimaging and deleting in one pool, or with None in all."""
        return self.http.send(Done, "PUT", _scoped_route(pool, None, "pause"), reason=reason)

    def resume(self, pool: str | None, *, reason: str | None = None) -> Done:
        return self.http.send(Done, "DELETE", _scoped_route(pool, None, "pause"), reason=reason)

    def override(
        self,
        pool: str,
        duration: str,
        *,
        nodes: int | None = None,
        max_nodes: int | None = None,
        set_max_nodes: Mapping[str, int] | None = None,
        reason: str | None = None,
    ) -> Done:
        """Change a pool's size or a cap for a `duration` such as "2h"."""
        request = OverrideRequest(
            duration=duration, nodes=nodes, max_nodes=max_nodes, set_max_nodes=dict(set_max_nodes or {})
        )
        return self.http.send(Done, "POST", path("pools", pool, "override"), request, reason=reason)

    def clear_override(self, pool: str, *, reason: str | None = None) -> Done:
        return self.http.send(Done, "DELETE", path("pools", pool, "override"), reason=reason)

    def drain(self, pool: str, *, scale_set: str | None = None, reason: str | None = None) -> Done:
        """Buy no more VMs for a pool or one of its sets, and delete each one once its work has ended."""
        return self.http.send(Done, "PUT", _scoped_route(pool, scale_set, "drain"), reason=reason)

    def cancel_drain(self, pool: str, *, scale_set: str | None = None, reason: str | None = None) -> Done:
        return self.http.send(Done, "DELETE", _scoped_route(pool, scale_set, "drain"), reason=reason)

    def detach(self, pool: str | None, *, reason: str | None = None) -> Done:
        """Pause one pool, or with None each, and allow its removal with its VMs left running."""
        return self.http.send(Done, "PUT", _scoped_route(pool, None, "detach"), reason=reason)

    def removal(self, pool: str | None, *, scale_set: str | None = None) -> Removal:
        """What prevents the removal of a scale set, of a pool, or with None of every pool."""
        return self.http.read(Removal, _scoped_route(pool, scale_set, "removal"))

    def order(self, node: str, order: Order, *, reason: str | None = None) -> Done:
        """Drain, hold, reimage or remove a node. "force_remove" ends its work and revokes its token."""
        return self.http.send(
            Done, "PUT", self._node_route(node, "order"), OrderRequest(order), reason=reason
        )

    def release(self, node: str, *, reason: str | None = None) -> Done:
        """Withdraw a node's order."""
        return self.http.send(Done, "DELETE", self._node_route(node, "order"), reason=reason)

    def revoke_node(self, node: str, *, reason: str | None = None) -> Done:
        """Revoke a node's token, and bar it from joining again until it is reimaged or readmitted."""
        return self.http.send(Done, "PUT", self._node_route(node, "revocation"), reason=reason)

    def readmit_node(self, node: str, *, reason: str | None = None) -> Done:
        return self.http.send(Done, "DELETE", self._node_route(node, "revocation"), reason=reason)

    def reset_quota(
        self,
        name: str | None,
        *,
        region: str | None = None,
        subscription: str | None = None,
        reason: str | None = None,
    ) -> Done:
        """Forget a learnt quota, or with None all of them."""
        return self.http.send(
            Done, "POST", "/quotas/reset", QuotaReset(subscription, region, name), reason=reason
        )

    def replay_poison(
        self, message_id: str | None, *, queue: str | None = None, reason: str | None = None
    ) -> Done:
        """Put a poisoned message back on its queue, or with None all of them."""
        return self.http.send(Done, "POST", "/poison/replay", Replay(queue, message_id), reason=reason)

    def join_token(self, pool: str, *, overlap: str = "0s", reason: str | None = None) -> str:
        """A new token for a pool's agents. Earlier ones stop working, at once or after `overlap`."""
        route = path("pools", pool, "join-token")
        return self.http.send(JoinToken, "POST", route, {"overlap": overlap}, reason=reason).token

    def keys(self) -> list[KeyView]:
        return self.http.read(Keys, "/keys").keys

    def create_key(
        self,
        name: str,
        role: Role,
        *,
        expires_in: str = DEFAULT_KEY_LIFE,
        pools: Sequence[str] | None = None,
        reason: str | None = None,
    ) -> NewKey:
        """The reply's `key` is shown only this once."""
        limit = None if pools is None else (pools,) if isinstance(pools, str) else tuple(pools)
        request = KeyRequest(name=name, role=role, expires_in=expires_in, pools=limit)
        return self.http.send(NewKey, "POST", "/keys", request, reason=reason)

    def revoke_key(self, name: str, *, reason: str | None = None) -> Done:
        return self.http.send(Done, "DELETE", path("keys", name), reason=reason)

    def backup(self) -> bytes:
        """The contents of a backup file, checked."""
        data = self.http.fetch("GET", "/backup")
        opened(data)
        return data

    def restore(
        self, backup: bytes, *, force: bool = False, paused: bool = False, reason: str | None = None
    ) -> Done:
        """Restore into an empty account, or with `force` into one that has a configuration."""
        return self.http.send(Done, "POST", "/restore", backup, force=force, paused=paused, reason=reason)

    def _node_route(self, name: str, last: str) -> str:
        found = self.node(name)
        return path("pools", found.pool, "nodes", found.node.vm_id, last)


def credential_from(environment: Mapping[str, str]) -> tuple[Token, str]:
    """A token and a function key, of which at most one is set."""
    if token := settings.text(environment, settings.TOKEN):
        return token, ""
    key = settings.text(environment, settings.KEY)
    if not key and settings.text(environment, settings.ENTRA_AUDIENCE):
        return azure_cli_login(settings.guid(environment, settings.ENTRA_AUDIENCE)), ""
    return "", key


def _scoped_route(pool: str | None, scale_set: str | None, last: str) -> str:
    """The route that applies to one scale set, to one pool, or with neither to the whole fleet."""
    if pool is None:
        return path(last)
    if scale_set is None:
        return path("pools", pool, last)
    return path("pools", pool, "scale-sets", scale_set, last)


def _time_text(time: Time | None) -> str | None:
    return time.astimezone().isoformat() if isinstance(time, datetime) else time
