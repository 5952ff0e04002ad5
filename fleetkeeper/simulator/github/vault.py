"""Key Vault's routes for secrets, played from its reference.

As on Azure: a call needs an API version, a name has letters, digits and dashes in any letter case, a value
has at most 25 KB, a reader cannot write, and a deleted secret keeps its name taken.
"""

import re
from typing import Any, Literal

from aiohttp import web

from fleetkeeper.simulator.github.replies import Json, body_of

_API_VERSIONS = ("7.0", "7.1", "7.2", "7.3", "7.4", "7.5", "7.6", "2025-07-01")


def _error(status: int, code: str, inner: str | None = None) -> web.Response:
    details = {"code": code, "message": code} | ({"innererror": {"code": inner}} if inner else {})
    return web.json_response({"error": details}, status=status)


class VaultServer:
    def __init__(self) -> None:
        self.secrets: dict[str, Json] = {}
        self.deleted: set[str] = set()
        self.roles: dict[str, Literal["user", "officer", "none"]] | None = None
        """The role of each token. With None no token is asked for, since loopback is called without one."""
        self.has_firewall = False
        self.reads = 0

    async def answer(self, request: Any) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        role = "officer" if self.roles is None else self.roles.get(token)
        name = request.path.removeprefix("/secrets/").lower()
        if role is None:
            return _error(401, "Unauthorized")
        if self.has_firewall:
            return _error(403, "Forbidden", "ForbiddenByFirewall")
        if request.query.get("api-version") not in _API_VERSIONS or not re.fullmatch(
            "[0-9a-z-]{1,127}", name
        ):
            return _error(400, "BadParameter")
        if role == "none" or (role == "user" and request.method != "GET"):
            return _error(403, "Forbidden", "ForbiddenByRbac")
        if request.method == "PUT":
            return self._set(name, await body_of(request))
        if request.method != "GET":
            return _error(405, "MethodNotAllowed")
        self.reads += 1
        return (
            web.json_response(self.secrets[name]) if name in self.secrets else _error(404, "SecretNotFound")
        )

    def _set(self, name: str, body: Json) -> web.Response:
        value, tags = body.get("value"), body.get("tags", {})
        if name in self.deleted:
            return _error(409, "Conflict", "ObjectIsDeletedButRecoverable")
        if not isinstance(value, str) or len(value.encode()) > 25_600:
            return _error(400, "BadParameter")
        if len(tags) > 15 or not all(isinstance(tag, str) and len(tag) <= 256 for tag in tags.values()):
            return _error(400, "BadParameter")
        self.secrets[name] = {"value": value, "attributes": {"enabled": True}} | (
            {"tags": tags} if tags else {}
        )
        return web.json_response(self.secrets[name])
