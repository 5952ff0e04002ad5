"""The one way that schedulers are called: bounded in time and size, and only ever at the configured address.

Redirects and paging links are never followed, so a reply cannot steer a credential elsewhere.
"""

import asyncio
import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import SourceError
from fleetkeeper.control.store import storage
from fleetkeeper.core.config.schedulers.base import SchedulerDemand
from fleetkeeper.core.durations import format_time
from fleetkeeper.core.retry_after import retry_after
from fleetkeeper.sources import secrets

CALL_TIMEOUT = 10.0
VISIT_TIMEOUT = 40.0
"""For all the calls within one `async with`."""
MAX_REPLY_BYTES = 64 * 1024 * 1024
MAX_PAGES = 200
DEFAULT_PAUSE = 60.0
LONGEST_PAUSE = 3600.0
_AT_ONCE = 8

_ADVICE = {
    401: "the credential is wrong or has expired",
    403: "the credential is wrong, has expired or lacks a permission",
    404: "check the address, the names and what the credential may see",
}

T = TypeVar("T")
Query = Mapping[str, str | int]


class RateLimited(SourceError):
    pass


def path(*segments: str | int) -> str:
    """A path in which no segment can stand for more than itself."""
    if any(segment in ("", ".", "..") for segment in segments):
        raise SourceError("A name in the scheduler cannot be part of a URL.")
    return "".join(f"/{quote(str(segment), safe='')}" for segment in segments)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    origin: str
    """Who answered what, for messages."""

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except msgspec.ValidationError as error:
            place = str(error).rpartition(" - at ")[2] if " - at `$" in str(error) else "the top"
            raise SourceError(f"{self.origin} with JSON of the wrong shape, at {place[:80]}.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise SourceError(f"{self.origin} with something that is not JSON; check the address.") from None


class Pause:
    """A rate limit, stored so that it binds every pool and instance that uses the same credential."""

    def __init__(self, app: App, config: SchedulerDemand) -> None:
        login = config.model_dump_json(include={"address", "token", "app"})
        self._app = app
        self._address = (storage.SOURCES, "_pauses", hashlib.sha256(login.encode()).hexdigest()[:32])
        self._until: float | None = None

    async def until(self) -> float | None:
        if self._until is None:
            stored = await storage.recall(self._app.tables, *self._address, float)
            self._until = max(self._until or 0, stored or 0)
        return self._until if self._app.now() < self._until else None

    async def begin(self, headers: Mapping[str, str]) -> None:
        self._until = self._end(headers)
        await self.announce(headers)

    async def announce(self, headers: Mapping[str, str]) -> None:
        """Hold back later passes and actions, but let this one finish: its call was answered."""
        app, until = self._app, self._end(headers)
        await storage.update_or_replace(
            app.tables, app.random, self._address, float, lambda old: max(old or 0, until)
        )

    def _end(self, headers: Mapping[str, str]) -> float:
        now = self._app.now()
        return now + min(max(1, _wait(headers, now)), LONGEST_PAUSE)


def _wait(headers: Mapping[str, str], now: float) -> float:
    if (seconds := retry_after(headers, now)) is not None:
        return seconds
    if headers.get("X-RateLimit-Remaining") == "0":
        with suppress(ValueError, OverflowError):
            return int(headers.get("X-RateLimit-Reset", "")) - now
    return DEFAULT_PAUSE


class Api:
    """Calls within `async with` share connections and a deadline. It may be nested, and entered by many."""

    service = ""

    def __init__(self, config: SchedulerDemand, settings: Mapping[str, str], pause: Pause | None) -> None:
        self._endpoint, self._settings, self._pause = config, settings, pause
        self.address = config.address
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._users = 0

    async def __aenter__(self) -> Self:
        if not self._users:
            connector = aiohttp.TCPConnector(ssl=secrets.tls(self._settings, self._endpoint))
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
            self._deadline = asyncio.get_running_loop().time() + VISIT_TIMEOUT
        self._users += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        if not self._users:
            await self._session.close()

    async def send(
        self,
        method: str,
        route: str,
        headers: Mapping[str, str],
        query: Query | None = None,
        body: object = None,
        allow: Collection[int] = (),
    ) -> Reply:
        """Make one call. Any status but 2xx and those in `allow` is a `SourceError`."""
        async with self, self._slots:
            # Both happen while the slot is held, so that calls already lined up do not follow a refused one.
            if self._pause and (until := await self._pause.until()):
                raise RateLimited(f"{self.service} is rate-limiting calls until {format_time(until)}.")
            reply = await self._exchange(method, route, headers, query or {}, body)
            if self.rate_limited(reply):
                if self._pause:
                    await self._pause.begin(reply.headers)
                raise RateLimited(f"{self.service} is rate-limiting calls.")
        if reply.status // 100 != 2 and reply.status not in allow:
            raise refusal(reply)
        return reply

    def rate_limited(self, reply: Reply) -> bool:
        """GitHub says so with a 403."""
        spent = "Retry-After" in reply.headers or reply.headers.get("X-RateLimit-Remaining") == "0"
        if reply.status == 403:
            return spent or b"rate limit" in reply.body[:1000]
        return reply.status == 429 or (reply.status == 503 and "Retry-After" in reply.headers)

    def too_long(self, what: str) -> SourceError:
        return SourceError(f"{self.service} lists more than {MAX_PAGES} pages of {what}.")

    async def _exchange(
        self, method: str, route: str, headers: Mapping[str, str], query: Query, body: object
    ) -> Reply:
        address = self.address
        url = URL(address + route + (f"?{urlencode(query, quote_via=quote)}" if query else ""), encoded=True)
        origin = f"{self.service} answered {method} {route[:200]}"
        try:
            async with (
                asyncio.timeout_at(min(self._deadline, asyncio.get_running_loop().time() + CALL_TIMEOUT)),
                self._session.request(
                    method, url, headers=headers, json=body, allow_redirects=False
                ) as reply,
            ):
                data = bytearray()
                async for chunk in reply.content.iter_any():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise SourceError(f"{origin} with more than {MAX_REPLY_BYTES:,} bytes.")
                return Reply(reply.status, reply.headers, bytes(data), origin)
        except TimeoutError:
            raise SourceError(f"{self.service} at {address} did not answer in time.") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SourceError(f"{self.service} at {address} cannot be reached: {_cause(error)}.") from None


def refusal(reply: Reply) -> SourceError:
    """The body is left out, because a proxy's error page may repeat the request's headers."""
    redirect = (
        "redirects are not followed, so configure the final address" if reply.status // 100 == 3 else ""
    )
    advice = _ADVICE.get(reply.status, redirect)
    return SourceError(f"{reply.origin} with status {reply.status}{f': {advice}' if advice else ''}.")


def _cause(error: Exception) -> str:
    causes: list[tuple[type[Exception], str]] = [
        (aiohttp.ClientConnectorCertificateError, "its certificate is not trusted; see ca_certificate"),
        (aiohttp.ClientSSLError, "the TLS handshake failed"),
        (aiohttp.ClientConnectorError, "the name does not resolve, or nothing accepts the connection"),
    ]
    return next((text for kind, text in causes if isinstance(error, kind)), "the connection broke off")
