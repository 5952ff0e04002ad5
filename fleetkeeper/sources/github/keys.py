"""The two keys that sign for GitHub: an App's private key and a webhook's secret.

A configuration names each as an app setting, or as `vault:NAME`.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import NamedTuple

import jwt

from fleetkeeper.config.schedulers.github import VAULT_PREFIX
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import SourceError
from fleetkeeper.sources import secrets
from fleetkeeper.sources.probe import AppOnly
from fleetkeeper.sources.vault import read_secret

ReadVault = Callable[[str], Awaitable[str]]


class Keys(NamedTuple):
    settings: Mapping[str, str]
    read_vault: ReadVault | None
    """None outside the app, as in `doctor`."""

    @classmethod
    def of(cls, app: App) -> "Keys":
        return cls(app.settings, partial(read_secret, app))

    async def private_key(self, name: str) -> str:
        return await self._read(name, secrets.pem)

    async def webhook_secret(self, name: str) -> str:
        return await self._read(name, secrets.secret)

    async def _read(self, name: str, read_setting: Callable[[Mapping[str, str], str], str]) -> str:
        if not name.startswith(VAULT_PREFIX):
            return read_setting(self.settings, name)
        if self.read_vault is None:
            raise AppOnly("GitHub was not called, because only the app reads its keys from the vault.")
        return await self.read_vault(name.removeprefix(VAULT_PREFIX))


def app_token(app_id: int, private_key: str, key_name: str) -> str:
    """Return the token with which an App signs in as itself.

    The token is dated a minute back, for clocks that differ. GitHub allows it ten minutes in all.
    """
    now = int(time.time())
    try:
        return jwt.encode({"iat": now - 60, "exp": now + 480, "iss": str(app_id)}, private_key, "RS256")
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
        raise SourceError(f"The secret {key_name} does not hold an RSA private key.") from None
