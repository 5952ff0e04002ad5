"""GitHub Apps: their making from a manifest, their installation, and the routes that an App calls as itself.

As on GitHub: a name is unique and has at most 34 characters, a webhook cannot be on loopback, a code works
once and for an hour, a private App is installed only on its owner, and a token has no more permissions than
its installation.
"""

import ipaddress
import itertools
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import jwt
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fleetkeeper.simulator.github.replies import Json, body_of, error, stamp

_LEVELS = (None, "read", "write")
_PERMISSIONS = {"actions", "administration", "metadata", "organization_self_hosted_runners", "contents"}
_PERMISSION_OF_EVENT = {"workflow_job": "actions", "workflow_run": "actions", "push": "contents"}
_MANIFEST_KEYS = {
    *("name", "url", "description", "hook_attributes", "redirect_url", "callback_urls", "setup_url"),
    *("public", "default_permissions", "default_events", "request_oauth_on_install", "setup_on_update"),
}


def grants(permissions: Json, name: str, level: str) -> bool:
    return _LEVELS.index(permissions.get(name)) >= _LEVELS.index(level)


@cache
def key_pair(app_id: int) -> tuple[rsa.RSAPublicKey, str]:
    """An App's public key, and the PEM that GitHub hands out. Making one is slow, so it is kept."""
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    return key.public_key(), key.private_bytes(serialization.Encoding.PEM, *form).decode()


@dataclass
class Account:
    login: str
    type: str = "Organization"


@dataclass
class Installation:
    id: int
    repositories: set[str] | None = None
    """The selected repositories, or None for all."""
    suspended: bool = False

    def covers(self, repository: str) -> bool:
        return self.repositories is None or repository in self.repositories


@dataclass
class GitHubApp:
    id: int
    slug: str
    owner: Account
    permissions: Json
    events: list[str] = field(default_factory=list)
    hook: Json = field(default_factory=dict)
    installation: Installation | None = None

    @property
    def pem(self) -> str:
        return key_pair(self.id)[1]


@dataclass
class Token:
    expires_at: float = float("inf")
    permissions: Json | None = None
    """None for a person's token, which may do everything."""
    installation: Installation | None = None

    def may(self, name: str, level: str) -> bool:
        return self.permissions is None or grants(self.permissions, name, level)


class Apps:
    def __init__(self, now: Callable[[], float], owner: Account, tokens: dict[str, Token]) -> None:
        self._now, self._owner, self._tokens = now, owner, tokens
        self.site = "https://github.com"
        self.by_slug: dict[str, GitHubApp] = {}
        self.public_addresses: set[str] = set()
        """Addresses on loopback that stand for ones on the internet, and so may receive webhooks."""
        self._codes: dict[str, tuple[GitHubApp, float]] = {}
        self._app_ids, self._installation_ids = itertools.count(42), itertools.count(7)

    def add(self, slug: str, permissions: Json, owner: Account | None = None) -> GitHubApp:
        app = GitHubApp(next(self._app_ids), slug, owner or self._owner, {"metadata": "read", **permissions})
        self.by_slug[slug] = app
        return app

    def add_installed(self) -> GitHubApp:
        """Add an App with all that Fleetkeeper may need. The first has id 42 and installation 7."""
        writes = ("actions", "administration", "organization_self_hosted_runners")
        app = self.add(f"runners-{len(self.by_slug)}", dict.fromkeys(writes, "write"))
        self.install(app)
        return app

    def install(self, app: GitHubApp, repositories: set[str] | None = None) -> None:
        app.installation = app.installation or Installation(next(self._installation_ids))
        app.installation.repositories = repositories

    def problem_with(self, manifest: Json, name: str) -> str | None:
        """Return what GitHub's page would say against the manifest."""
        permissions, hook = manifest.get("default_permissions", {}), manifest.get("hook_attributes", {})
        if unknown := set(manifest) - _MANIFEST_KEYS:
            return f'"{min(unknown)}" is not a permitted key.'
        if not manifest.get("url") or not manifest.get("redirect_url"):
            return '"url" and "redirect_url" must be supplied.'
        if not set(permissions) <= _PERMISSIONS or not set(permissions.values()) <= {"read", "write"}:
            return "Default permission records resource is not included in the list."
        if any(
            _PERMISSION_OF_EVENT.get(event) not in permissions for event in manifest.get("default_events", ())
        ):
            return "Default events are not supported by permissions."
        if not self._is_reachable(hook.get("url", "")):
            return "Hook url is not supported because it isn't reachable over the public Internet."
        if not 1 <= len(name) <= 34:
            return "Name cannot be longer than 34 characters."
        return "Name is already taken." if _slug(name) in self.by_slug else None

    def create(self, manifest: Json, name: str, owner: Account) -> str:
        """Make the App, and return the code that gets its secrets."""
        app = self.add(_slug(name), manifest.get("default_permissions", {}), owner)
        app.events = list(manifest.get("default_events", ()))
        app.hook = {"url": manifest["hook_attributes"]["url"], "content_type": "json"}
        app.hook["secret"] = secrets.token_hex(20)
        code = secrets.token_hex(20)
        self._codes[code] = app, self._now() + 3600
        return code

    async def answer(self, request: Any, parts: list[str]) -> web.Response | None:
        """None if the route is not one of an App's own."""
        match request.method, parts:
            case "POST", ["app-manifests", code, "conversions"]:
                return self._convert(code)
            case (_, ["app", *_]) | ("GET", ["orgs", _, "installation"] | ["repos", _, _, "installation"]):
                app = self._signed_in(request.headers.get("Authorization", "").removeprefix("Bearer "))
                return await self._as_app(request, parts, app) if isinstance(app, GitHubApp) else app
        return None

    async def _as_app(self, request: Any, parts: list[str], app: GitHubApp) -> web.Response:
        installation, owner = app.installation, app.owner.login.lower()
        match request.method, [part.lower() for part in parts]:
            case "GET", ["app"]:
                return web.json_response(self._shown(app))
            case "PATCH", ["app", "hook", "config"]:
                hook = app.hook | await body_of(request)
                if not self._is_reachable(hook["url"]):
                    return error(422, "Validation Failed")
                app.hook = hook
                return web.json_response(hook | {"secret": "********"})
            case "POST", ["app", "installations", given, "access_tokens"] if installation:
                if given == str(installation.id):
                    return self._mint(app, installation, (await body_of(request)).get("permissions"))
            case "GET", ["orgs", login, _] if installation and login == owner:
                if app.owner.type == "Organization":
                    return web.json_response(self._shown_installation(installation))
            case "GET", ["repos", login, repository, _] if installation and login == owner:
                if installation.covers(repository):
                    return web.json_response(self._shown_installation(installation))
        return error(404, "Not Found")

    def _signed_in(self, proof: str) -> GitHubApp | web.Response:
        try:
            issuer = jwt.decode(proof, options={"verify_signature": False}).get("iss")
            app = next((app for app in self.by_slug.values() if str(app.id) == issuer), None)
            if app is None:
                return error(404, "Integration not found")
            claims = jwt.decode(proof, key_pair(app.id)[0], ["RS256"])
        except jwt.PyJWTError:
            return error(401, "A JSON web token could not be decoded")
        if claims["exp"] - claims["iat"] > 600:
            return error(401, "'Expiration time' claim ('exp') is too far in the future")
        return app

    def _convert(self, code: str) -> web.Response:
        app, expires_at = self._codes.pop(code, (None, 0))
        if app is None or self._now() >= expires_at or app not in self.by_slug.values():
            return error(404, "Not Found")
        hidden = {
            "pem": app.pem,
            "webhook_secret": app.hook["secret"],
            "client_secret": secrets.token_hex(20),
        }
        return web.json_response(self._shown(app) | hidden, status=201)

    def _mint(self, app: GitHubApp, installation: Installation, asked: Json | None) -> web.Response:
        if installation.suspended:
            return error(403, "This installation has been suspended")
        if not all(grants(app.permissions, name, level) for name, level in (asked or {}).items()):
            return error(422, "The permissions requested are not granted to this installation.")
        name = f"ghs_{secrets.token_hex(18)}"
        token = self._tokens[name] = Token(self._now() + 3600, asked or dict(app.permissions), installation)
        return web.json_response({"token": name, "expires_at": stamp(token.expires_at)}, status=201)

    def _shown(self, app: GitHubApp) -> Json:
        return {
            "id": app.id,
            "slug": app.slug,
            "html_url": f"{self.site}/apps/{app.slug}",
            "owner": {"login": app.owner.login, "type": app.owner.type},
            "permissions": app.permissions,
            "events": app.events,
        }

    def _shown_installation(self, installation: Installation) -> Json:
        return {
            "id": installation.id,
            "html_url": f"{self.site}/settings/installations/{installation.id}",
            "repository_selection": "all" if installation.repositories is None else "selected",
            "suspended_at": stamp(self._now()) if installation.suspended else None,
        }

    def _is_reachable(self, url: str) -> bool:
        parts = urlsplit(url)
        if f"{parts.scheme}://{parts.netloc}" in self.public_addresses:
            return True
        with suppress(ValueError):
            return ipaddress.ip_address(parts.hostname or "").is_global
        return parts.scheme in ("http", "https") and parts.hostname not in (None, "localhost")


def _slug(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
