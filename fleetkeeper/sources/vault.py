"""The deployment's Key Vault, which `fleetkeeper github connect` writes and the app reads.

An app setting that refers to the vault needs a deployment, and Azure keeps its value for up to a day. Reading
the vault directly lets a new secret take effect at once. Values stay in the memory of the process.
"""

from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct

from fleetkeeper import settings
from fleetkeeper.config.schedulers.base import SchedulerDemand
from fleetkeeper.control.app import App, Identity
from fleetkeeper.control.ports import SourceError
from fleetkeeper.sources.http import Api, Reply, Request, accepted, path

KEPT_FOR = 300.0
"""Seconds for which a process uses a value before it reads the vault again."""
RETRY_AFTER = 15.0
"""Anyone may send a webhook, so a vault that fails must not be asked again for each."""
_API_VERSION = "7.4"


class Secret(Struct, frozen=True):
    value: str
    tags: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"Secret(tags={self.tags})"


class _Error(Struct):
    code: str = ""
    innererror: "_Error | None" = None


class _Refusal(Struct):
    error: _Error


class Vault(Api):
    """A vault on loopback is a stand-in, and may be called with no identity."""

    service = "Key Vault"

    def __init__(self, url: str, identity: Identity | None) -> None:
        super().__init__(SchedulerDemand(address=url), {}, None)
        self.common_query = {"api-version": _API_VERSION}
        self._identity = identity

    async def read(self, name: str) -> Secret | None:
        reply = await self.call("GET", path("secrets", name), allow=[403, 404])
        if reply.status == 403:
            raise self._forbidden(reply, name, role="Key Vault Secrets User")
        return None if reply.status == 404 else reply.read(Secret)

    async def write(self, name: str, secret: Secret) -> None:
        body = {"value": secret.value, "tags": secret.tags}
        reply = await self.call("PUT", path("secrets", name), body=body, allow=[403, 409])
        if reply.status == 403:
            raise self._forbidden(reply, name, role="Key Vault Secrets Officer")
        if _inner_code(reply) == "ObjectIsDeletedButRecoverable":
            raise SourceError(
                f"The vault {self.address} holds a deleted secret called {name}, whose name stays taken. "
                "Bring it back with `az keyvault secret recover`, or purge it."
            )
        accepted(reply)

    async def headers(self, request: Request) -> dict[str, str]:
        if self._identity is None:
            return {}
        # Each of Azure's clouds has its own audience, which is the vault's host without the vault's name.
        audience = (urlsplit(self.address).hostname or "").partition(".")[2]
        return {"Authorization": f"Bearer {await self._identity(f'https://{audience}/.default')}"}

    def _forbidden(self, reply: Reply, name: str, role: str) -> SourceError:
        code = _inner_code(reply)
        if code in ("ForbiddenByFirewall", "ForbiddenByConnection"):
            return SourceError(
                f"The firewall of the vault {self.address} keeps this machine out. "
                "Add its address to FLEETKEEPER_ALLOWED_RANGES, and run `azd provision`."
            )
        if code == "SecretDisabled":
            return SourceError(f"The secret {name} is disabled in the vault {self.address}. Enable it.")
        return SourceError(
            f"The vault {self.address} refuses this identity, which needs the role {role} there. "
            "A role that was just given can take a few minutes to work."
        )


def _inner_code(reply: Reply) -> str:
    with suppress(SourceError):
        error = reply.read(_Refusal).error
        return (error.innererror or error).code
    return ""


async def read_secret(app: App, name: str) -> str:
    """Return a secret's value, as the app. While the vault fails, the last value that it gave is used."""
    ask_again_at, outcome = app.vault_reads.get(name, (0, None))
    if outcome is None or app.now() >= ask_again_at:
        try:
            outcome, kept_for = await _fetch(app, name), KEPT_FOR
        except SourceError as error:
            outcome, kept_for = outcome if isinstance(outcome, str) else error, RETRY_AFTER
        app.vault_reads[name] = app.now() + kept_for, outcome
    if isinstance(outcome, SourceError):
        raise SourceError(str(outcome))
    return outcome


async def _fetch(app: App, name: str) -> str:
    url = settings.vault_url(app.settings)
    if url is None:
        raise SourceError(f"The app setting {settings.VAULT_URL} is not set. Run `azd up` to add it.")
    secret = await Vault(url, app.identity).read(name)
    if secret is None:
        raise SourceError(f"The vault has no secret called {name}. Run `fleetkeeper github connect` again.")
    return secret.value
