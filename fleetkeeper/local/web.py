"""The HTTP side of the local host. A function sees a request as it would on Azure, losses included.

What Azure's host does is taken from its source of October 2024, and from reports about deployed apps. This
host differs in that it has no TLS, and one key for all functions.
"""

import asyncio
import hmac
from collections.abc import Iterable
from urllib.parse import unquote

import azure.functions as func
from aiohttp import web
from yarl import URL

from fleetkeeper.api import paths
from fleetkeeper.local.invoker import Invoker, warn
from fleetkeeper.local.triggers import Route
from fleetkeeper.settings import KEY, is_loopback

MAX_BODY = 100 * 1024 * 1024
"""Each function has a lower limit of its own."""
MAX_REQUEST_LINE = 8192
MAX_HEADERS = 100
MAX_HEADER_BYTES = 32 * 1024
REPLY_WITHIN = 230.0
"""After this many seconds, Azure's load balancer answers for a function that is still running."""


class _HostError(Exception):
    """Microsoft's host answers with a status and no body, so the cause goes only to the log."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Web:
    def __init__(self, routes: list[Route], invoker: Invoker, key: str, open_reads: bool) -> None:
        self._routes, self._invoker = routes, invoker
        self._key, self._open_reads = key, open_reads

    def server(self) -> web.Server:
        # The parser's own limits are set above ours, so that a request past ours gets Azure's status.
        room = 2 * MAX_HEADER_BYTES
        return web.Server(
            self._answer, access_log=None, auto_decompress=False, max_line_size=room, max_field_size=room
        )

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            _check_head(request)
            route, parameters = self._find(request)
            if not route.anonymous:
                self._check_key(request)
            argument = func.HttpRequest(
                request.method,
                f"{request.scheme}://{request.host}{request.raw_path}",
                headers=_joined(request.headers.items()),
                params={name: value for name, value in _joined(request.query.items()).items() if value},
                route_params=parameters,
                body=await _body(request),
            )
            return _response(await self._invoke(route, argument))
        except _HostError as error:
            warn("refused", status=error.status, path=request.path[:200], cause=str(error))
            return web.Response(status=error.status)

    def _find(self, request: web.BaseRequest) -> tuple[Route, dict[str, str]]:
        """Azure decodes the path before it routes, so `%2F` separates segments as `/` does."""
        path = URL.build(host="host", path=unquote(request.rel_url.raw_path)).path
        segments = path.removeprefix("/").removesuffix("/").split("/")
        for route in self._routes:
            if (
                route.takes(request.method)
                and (parameters := paths.match(route.segments, segments)) is not None
            ):
                return route, parameters
        raise _HostError(404, f"no route takes a {request.method} of this path")

    def _check_key(self, request: web.BaseRequest) -> None:
        # The Host header keeps out a web page whose own name has been pointed at loopback.
        if self._open_reads and request.method == "GET" and is_loopback(request.url.host):
            return
        in_query = (value for name, value in request.query.items() if name.lower() == "code")
        given = request.headers.get("x-functions-key", next(in_query, ""))
        if not hmac.compare_digest(given.encode(errors="replace"), self._key.encode(errors="replace")):
            raise _HostError(401, f"the header x-functions-key must hold the host's {KEY}")

    async def _invoke(self, route: Route, request: func.HttpRequest) -> func.HttpResponse:
        invocation = self._invoker.start(route.function, request)
        await asyncio.wait([invocation], timeout=REPLY_WITHIN)
        if not invocation.done():
            raise _HostError(502, f"{route.function.name} has not answered in {REPLY_WITHIN:.0f} s")
        if invocation.cancelled():
            raise _HostError(503, "the host is stopping")
        if invocation.exception():
            raise _HostError(500, f"{route.function.name} failed")
        reply: func.HttpResponse = invocation.result()
        return reply


def _check_head(request: web.BaseRequest) -> None:
    """The limits of Kestrel, the web server in Microsoft's host."""
    if len(f"{request.method} {request.raw_path} HTTP/1.1\r\n") > MAX_REQUEST_LINE:
        raise _HostError(414, f"the request line is over the limit of {MAX_REQUEST_LINE:,} bytes")
    lines = [b"%s: %s\r\n" % header for header in request.raw_headers]
    if len(lines) > MAX_HEADERS or sum(map(len, lines)) > MAX_HEADER_BYTES:
        raise _HostError(431, f"the limit is {MAX_HEADERS} headers, of {MAX_HEADER_BYTES:,} bytes in all")
    try:
        b"".join(lines).decode()
    except UnicodeDecodeError:
        raise _HostError(400, "a header is not UTF-8") from None
    if "\0" in request.path:
        raise _HostError(400, "the path holds a null character")


def _joined(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Values of one name, in any letter case, are joined with commas under its first spelling."""
    by_name: dict[str, tuple[str, list[str]]] = {}
    for name, value in pairs:
        by_name.setdefault(name.lower(), (name, []))[1].append(value)
    return {name: ",".join(filter(None, values)) for name, values in by_name.values()}


async def _body(request: web.BaseRequest) -> bytes:
    """Microsoft's host passes a body on only if its length was stated, so a chunked one is lost."""
    if not request.content_length:
        return b""
    if request.content_length > MAX_BODY:
        raise _HostError(413, f"the body is over the limit of {MAX_BODY:,} bytes")
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    try:
        return await request.content.read()
    except (ConnectionError, web.RequestPayloadError):
        raise _HostError(400, "the body was cut short") from None


def _response(reply: func.HttpResponse) -> web.Response:
    headers = dict(reply.headers.items())
    if not all(value.isascii() and value.replace("\t", " ").isprintable() for value in headers.values()):
        raise _HostError(500, "a header of the reply is not printable ASCII")
    response = web.Response(status=reply.status_code, body=reply.get_body(), headers=headers)
    if "Content-Type" not in reply.headers:
        charset = f"; charset={reply.charset}" if reply.mimetype.startswith("text/") else ""
        response.headers["Content-Type"] = f"{reply.mimetype}{charset}"
    return response
