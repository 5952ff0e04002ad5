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

from fleetkeeper.common.durations import format_time
from fleetkeeper.common.retry_after import retry_after
from fleetkeeper.config.schedulers.base import SchedulerDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import SourceError
from fleetkeeper.control.store import storage
from fleetkeeper.sources import secrets

CALL_TIMEOUT = 10.0
VISIT_TIMEOUT = 40.0
"""The time allowed for all the calls within one `async with`."""
MAX_REPLY_BYTES = 64 * 1024 * 1024
MAX_PAGES = 200
DEFAULT_PAUSE = 60.0
LONGEST_PAUSE = 3600.0
MAIN_LIMIT = "core"
"""The rate limit that a call counts against, unless its service keeps another. The name is GitHub's."""
_CONCURRENT_CALLS = 8

_ADVICE = {
    401: "the credential is wrong or has expired",
    403: "the credential is wrong, has expired or lacks a permission",
    404: "check the address, the names and what the credential may see",
}

T = TypeVar("T")
Query = Mapping[str, str | int]


class RateLimited(SourceError):
    pass


class Unreachable(SourceError):
    """No reply came from the scheduler."""


def path(*segments: str | int) -> str:
    """A path in which no segment can stand for more than itself."""
    if any(segment in ("", ".", "..") for segment in segments):
        raise SourceError("A name in the scheduler cannot be part of a URL.")
    return "".join(f"/{quote(str(segment), safe='')}" for segment in segments)


class Request(NamedTuple):
    method: str
    route: str
    headers: Mapping[str, str]
    query: Query
    body: object


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    origin: str
    """The start of an error message: which service answered which request."""

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except msgspec.ValidationError as error:
            place = str(error).rpartition(" - at ")[2] if " - at `$" in str(error) else "the top"
            raise SourceError(f"{self.origin} with JSON of the wrong shape, at {place[:80]}.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise SourceError(f"{self.origin} with something that is not JSON; check the address.") from None


class Pause:
    """When each spent rate limit ends. It is stored, to bind every pool and instance with the credential."""

    def __init__(self, app: App, config: SchedulerDemand) -> None:
        self._app = app
        self._login = config.model_dump_json(include={"address", "token", "app"})
        self._ends: dict[str, float] = {}

    async def until(self, limit: str) -> float | None:
        if limit not in self._ends:
            stored = await storage.recall(self._app.tables, *self._address(limit), float)
            self._ends.setdefault(limit, stored or 0)
        return self._ends[limit] if self._app.now() < self._ends[limit] else None

    async def begin(self, limit: str, headers: Mapping[str, str]) -> None:
        self._ends[limit] = self._end(headers)
        await self.announce(limit, headers)

    async def announce(self, limit: str, headers: Mapping[str, str]) -> None:
        """Hold back later passes and actions, but let this one finish: its call was answered."""
        app, until = self._app, self._end(headers)
        await storage.update_or_replace(
            app.tables, app.random, self._address(limit), float, lambda old: max(old or 0, until)
        )

    def _address(self, limit: str) -> tuple[str, str, str]:
        return storage.SOURCES, "_pauses", hashlib.sha256((self._login + limit).encode()).hexdigest()[:32]

    def _end(self, headers: Mapping[str, str]) -> float:
        now = self._app.now()
        return now + min(max(1, _seconds_to_wait(headers, now)), LONGEST_PAUSE)


def _seconds_to_wait(headers: Mapping[str, str], now: float) -> float:
    if (seconds := retry_after(headers, now)) is not None:
        return seconds
    if headers.get("X-RateLimit-Remaining") == "0":
        with suppress(ValueError, OverflowError):
            return int(headers.get("X-RateLimit-Reset", "")) - now
    return DEFAULT_PAUSE


class Api:
    """A scheduler's HTTP API. A subclass adds the routes, and supplies the credential in `headers`.

    Calls within `async with` share connections and a deadline. The block may be nested, and entered by many.
    """

    service = ""

    def __init__(self, config: SchedulerDemand, settings: Mapping[str, str], pause: Pause | None) -> None:
        self._endpoint, self._settings, self._pause = config, settings, pause
        self.address = config.address
        self.authority: str | None = None
        """The PEM of the certificate authority to trust, where the configuration names none."""
        self.proxy: str | None = None
        self.common_query: Query = {}
        self._slots = asyncio.Semaphore(_CONCURRENT_CALLS)
        self._users = 0

    async def __aenter__(self) -> Self:
        if not self._users:
            connector = aiohttp.TCPConnector(ssl=secrets.tls(self._settings, self._endpoint, self.authority))
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
            self._deadline = asyncio.get_running_loop().time() + VISIT_TIMEOUT
        self._users += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        if not self._users:
            await self._session.close()

    async def call(
        self,
        method: str,
        route: str,
        query: Query | None = None,
        body: object = None,
        allow: Collection[int] = (),
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """Make one call. Any status but 2xx and those in `allow` is a `SourceError`."""
        reply = await self.send(Request(method, route, headers or {}, query or {}, body))
        return accepted(reply, allow)

    async def headers(self, request: Request) -> dict[str, str]:
        """The headers that the service needs on every call, such as the credential."""
        return {}

    async def send(self, request: Request) -> Reply:
        """Send the request with the service's headers and query. The reply may have any status."""
        headers = {**await self.headers(request), **request.headers}
        query = {**request.query, **self.common_query}
        return await self.send_as_is(request._replace(headers=headers, query=query))

    async def send_as_is(self, request: Request) -> Reply:
        """Send the request unless its rate limit is spent, and remember a limit that it runs into."""
        limit = self.limit_for(request)
        # The pause is read and begun while the slot is held, so queued calls do not follow a refused one.
        async with self, self._slots:
            if self._pause and (until := await self._pause.until(limit)):
                raise RateLimited(f"{self.service} is rate-limiting calls until {format_time(until)}.")
            reply = await self._exchange(*request)
            if not self.rate_limited(reply):
                return reply
            if self._pause:
                for spent in sorted({limit, self.limit_named_by(reply) or limit}):
                    await self._pause.begin(spent, reply.headers)
            raise RateLimited(f"{self.service} is rate-limiting calls.")

    def limit_for(self, request: Request) -> str:
        """The rate limit that the request is expected to count against."""
        return MAIN_LIMIT

    def limit_named_by(self, reply: Reply) -> str | None:
        """The rate limit that a refusal says is spent, if the service has several and names one."""
        return None

    def rate_limited(self, reply: Reply) -> bool:
        """Whether the call was refused for a rate limit. GitHub refuses with a 403, and others with a 429."""
        says_when_to_retry = "Retry-After" in reply.headers
        if reply.status == 403:
            none_remaining = reply.headers.get("X-RateLimit-Remaining") == "0"
            return says_when_to_retry or none_remaining or b"rate limit" in reply.body[:1000]
        if reply.status == 503:
            return says_when_to_retry
        return reply.status == 429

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
                    method, url, headers=headers, json=body, allow_redirects=False, proxy=self.proxy
                ) as reply,
            ):
                data = bytearray()
                async for chunk in reply.content.iter_any():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise SourceError(f"{origin} with more than {MAX_REPLY_BYTES:,} bytes.")
                return Reply(reply.status, reply.headers, bytes(data), origin)
        except TimeoutError:
            raise Unreachable(f"{self.service} at {address} did not answer in time.") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unreachable(f"{self.service} at {address} cannot be reached: {_cause(error)}.") from None


def accepted(reply: Reply, allow: Collection[int] = ()) -> Reply:
    if reply.status // 100 != 2 and reply.status not in allow:
        raise refusal(reply)
    return reply


def refusal(reply: Reply) -> SourceError:
    """The body is left out, because a proxy's error page may repeat the request's headers."""
    advice = _ADVICE.get(reply.status)
    if reply.status // 100 == 3:
        advice = "redirects are not followed, so configure the final address"
    return SourceError(f"{reply.origin} with status {reply.status}{f': {advice}' if advice else ''}.")


def _cause(error: Exception) -> str:
    causes: list[tuple[type[Exception], str]] = [
        (aiohttp.ClientProxyConnectionError, "the proxy in HTTPS_PROXY does not accept the connection"),
        (aiohttp.ClientHttpProxyError, "the proxy in HTTPS_PROXY refuses the call"),
        (aiohttp.ClientConnectorCertificateError, "its certificate is not trusted; see ca_certificate"),
        (aiohttp.ClientSSLError, "the TLS handshake failed"),
        (aiohttp.ClientConnectorError, "the name does not resolve, or nothing accepts the connection"),
    ]
    return next((text for kind, text in causes if isinstance(error, kind)), "the connection broke off")
