"""The agent's connection to the app: it joins, keeps its token, and renews it."""

import secrets
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from fleetkeeper.agent.complaints import log
from fleetkeeper.agent.state import State
from fleetkeeper.agent.web import CallFailed, Server, is_loopback

T = TypeVar("T")


class Link:
    def __init__(self, url: str, pool: str, vm_id: str, join_token: str, state: State) -> None:
        self._server = Server(f"{url}/api", direct=is_loopback(urlsplit(url).hostname or ""))
        self._prefix = f"/agent/{quote(pool, safe='')}/{quote(vm_id, safe='')}"
        self._join_token, self._state = join_token, state
        self._token: str = state.read("token") or ""
        # A VM that may join only once is given this token, so it must be on disk before the app sees it.
        self._proposal: str = state.read("proposal") or f"fkn_{secrets.token_urlsafe(32)}"
        state.write("proposal", self._proposal)
        self._joining = threading.Lock()

    @property
    def has_credentials(self) -> bool:
        return bool(self._token or self._join_token)

    def call(self, method: str, route: str, body: object = None) -> dict[str, Any]:
        return self._with_token(lambda token: self._send(method, route, token, body))

    def fetch(self, route: str) -> bytes:
        return self._with_token(lambda token: self._server.send("GET", self._prefix + route, _bearer(token)))

    def _with_token(self, request: Callable[[str], T]) -> T:
        token = self._token or self._trade(self._join_token, replacing="")
        try:
            return request(token)
        except CallFailed as error:
            if error.status != 401 or not self._join_token:
                raise
        return request(self._trade(self._join_token, replacing=token))

    def renew(self) -> None:
        self._trade(self._token, replacing=self._token)

    def _trade(self, credential: str, replacing: str) -> str:
        with self._joining:
            if self._token == replacing:
                token = self._send("POST", "/join", credential, {"token": self._proposal}).get("token")
                if not isinstance(token, str):
                    raise CallFailed("the answer to joining has no token; is --url a Fleetkeeper app?")
                self._token = token
                self._state.write("token", token)
                log.info("has a new node token")
            return self._token

    def _send(self, method: str, route: str, token: str, body: object) -> dict[str, Any]:
        return self._server.call(method, self._prefix + route, _bearer(token), body)


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
