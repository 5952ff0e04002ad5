"""The two pages on this machine that a browser passes through, on its way to GitHub and back."""

import asyncio
import hmac
import json
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from html import escape
from typing import Any

from aiohttp import web

from fleetkeeper.common.errors import Refused
from fleetkeeper.control.ports import SourceError

_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"}


def listen(preferred_port: int) -> socket.socket:
    """An earlier run's port is preferred, so that a tab which GitHub sent back to it can be reloaded."""
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", preferred_port))
    return socket.create_server(("127.0.0.1", 0))


def address_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


class Pages:
    """`take_code` finishes making the App, and returns the address to which the browser goes next."""

    def __init__(
        self,
        form_url: str,
        manifest: Mapping[str, Any],
        state: str,
        take_code: Callable[[str], Awaitable[str]],
    ) -> None:
        self._form_url, self._manifest, self._state, self._take_code = form_url, manifest, state, take_code
        self._taking: asyncio.Future[str] | None = None
        self._answered = asyncio.Event()
        self.was_opened = False

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        # An access log would show the code.
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=2)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield
        finally:
            await runner.cleanup()

    async def wait(self, seconds: float) -> bool:
        """Return whether the browser came back in time, or raise whatever `take_code` raised."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), seconds)
        if self._taking is None:
            return False
        await self._taking
        return True

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.method == "GET" and request.path == "/":
            self.was_opened = True
            return self._start_page()
        if request.method == "GET" and request.path == "/created":
            return await self._created_page(request.query.get("state", ""), request.query.get("code", ""))
        return _page(404, "<p>There is no such page.</p>")

    def _start_page(self) -> web.Response:
        """GitHub takes a manifest only from a form that a signed-in browser posts."""
        action = escape(f"{self._form_url}?state={self._state}")
        return _page(
            200,
            f'<form method="post" action="{action}">'
            f'<input type="hidden" name="manifest" value="{escape(json.dumps(self._manifest))}">'
            "<p>GitHub will ask you to confirm the App that Fleetkeeper uses.</p>"
            "<button>Continue to GitHub</button></form>"
            "<script>document.forms[0].submit()</script>",
        )

    async def _created_page(self, state: str, code: str) -> web.Response:
        is_ours = hmac.compare_digest(state.encode(errors="replace"), self._state.encode())
        if not is_ours or not re.fullmatch(r"[\w-]{1,200}", code, re.ASCII):
            return _page(400, "<p>This is no answer to the command that is running, so it was ignored.</p>")
        # A code works once, so a page that is reloaded shares the outcome of its first request.
        self._taking = self._taking or asyncio.ensure_future(self._take_code(code))
        try:
            return web.Response(status=303, headers={**_HEADERS, "Location": await self._taking})
        except (Refused, SourceError) as error:
            return _page(502, f"<p>{escape(str(error))}</p>")
        finally:
            self._answered.set()


def _page(status: int, body: str) -> web.Response:
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Fleetkeeper</title>'
    return web.Response(status=status, text=head + body, content_type="text/html", headers=_HEADERS)
