"""The poll's own connection to GitHub, which counts its calls and uses one token on every instance.

An ETag holds only for the token that received it. Were each instance to mint its own, every listing would be
charged again on each. So an App's polling token is stored: limited to reading, and encrypted under the App's
private key, with which anyone could mint a stronger one anyway.
"""

import base64
import hmac
from collections.abc import Mapping
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken

from fleetkeeper.config.schedulers.github import GitHubApp, GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.sources.github.api import RENEW_AFTER, GitHubApi
from fleetkeeper.sources.github.keys import Keys
from fleetkeeper.sources.github.poll.state import PollStatus
from fleetkeeper.sources.http import Pause, Reply, Request

_READ_ONLY = {"actions": "read", "metadata": "read"}
_RESERVE = 0.1
"""With this share of GitHub's limit left, polling stops, so that runners can still be listed and removed."""


class PollClient(GitHubApi):
    def __init__(self, app: App, config: GitHubDemand, last: PollStatus) -> None:
        super().__init__(config, app.settings, Pause(app, config), Keys.of(app).read_vault)
        self._now, self.sealed_token = app.now, last.sealed_token
        self.sent = self.charged = 0
        self.limit, self.yields_until = last.limit, last.yields_until

    async def send(self, request: Request) -> Reply:
        self.sent += 1
        self.charged += 1
        reply = await super().send(request)
        self.charged -= reply.status == 304
        self.limit = _number(reply.headers, "X-RateLimit-Limit") or self.limit
        remaining = _number(reply.headers, "X-RateLimit-Remaining")
        if remaining is not None and remaining <= (self.limit or 0) * _RESERVE:
            self.yields_until = min(self._now() + 3600, _number(reply.headers, "X-RateLimit-Reset") or 0)
        return reply

    async def _installation_token(self, github_app: GitHubApp, refused: str = "") -> str:
        private_key = (await self._keys.private_key(github_app.private_key)).encode()
        cipher = Fernet(base64.urlsafe_b64encode(hmac.digest(private_key, b"polling token", "sha256")))
        async with self._signing_in:
            with suppress(InvalidToken):
                token = cipher.decrypt_at_time(self.sealed_token, RENEW_AFTER, int(self._now())).decode()
                if token != refused:
                    return token
            token = await self._mint(github_app, _READ_ONLY)
            self.sealed_token = cipher.encrypt_at_time(token.encode(), int(self._now())).decode()
        return token


def _number(headers: Mapping[str, str], name: str) -> int | None:
    text = headers.get(name, "")
    return int(text) if text.isdecimal() and len(text) <= 12 else None
