"""What the table, queue and blob adapters share: one connection pool, one retry rule, one way to fail.

The SDKs' own retries are off. They wait for longer than a lease lasts, and they repeat conditional writes,
so that a write which landed would come back as a conflict, which callers take to mean "nothing was written".
"""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    HttpResponseError,
    ResourceExistsError,
)
from azure.core.pipeline.transport import AioHttpTransport

from fleetkeeper.control.ports import RETRY_WAITS, StorageError
from fleetkeeper.settings import Service, StorageAccount, is_loopback

API_VERSION = "2024-08-04"
"""For queues and blobs. The SDKs' default is newer than Azurite accepts."""

_TIMEOUT = 20.0
_MISSING = ("TableNotFound", "QueueNotFound", "ContainerNotFound")
_FAILURES = (AzureError, aiohttp.ClientError, TimeoutError)

T = TypeVar("T")


def status_of(error: BaseException | None) -> int | None:
    return getattr(error, "status_code", None)


def code_of(error: BaseException | None) -> str:
    """Storage's error code, which the table SDK decodes on some of its paths only."""
    if code := getattr(error, "error_code", None):
        return str(getattr(code, "value", code))
    response: Any = getattr(error, "response", None)
    try:
        return str(json.loads(response.text())["odata.error"]["code"])
    except (AttributeError, ValueError, LookupError, TypeError):
        return ""


class StorageService:
    service: Service

    def __init__(self, account: StorageAccount, identity: AsyncTokenCredential | None = None) -> None:
        self._account, self._identity = account, identity
        self._session: aiohttp.ClientSession | None = None
        self._clients: dict[str, Any] = {}

    async def close(self) -> None:
        self._clients.clear()
        if self._session:
            await self._session.close()
            self._session = None

    def _options(self) -> dict[str, Any]:
        """Keyword arguments for an SDK client."""
        if self._session is None:
            local = is_loopback(urlsplit(self._account.endpoint(self.service)).hostname)
            self._session = aiohttp.ClientSession(
                # Azurite drops a connection after five idle seconds, which a write must not run into.
                connector=aiohttp.TCPConnector(keepalive_timeout=3 if local else 30),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                trust_env=not local,
                middlewares=(_send_once,),
            )
        transport = AioHttpTransport(session=self._session, session_owner=False)
        return {"credential": self._credential(), "transport": transport, "retry_total": 0}

    def _credential(self) -> AzureNamedKeyCredential | AzureSasCredential | AsyncTokenCredential | None:
        if self._account.key:
            return AzureNamedKeyCredential(self._account.name, self._account.key)
        return AzureSasCredential(self._account.signature) if self._account.signature else self._identity

    async def _call(
        self,
        name: str,
        request: Callable[[], Awaitable[T]],
        *,
        repeatable: bool,
        create: Callable[[], Awaitable[object]] | None,
    ) -> T:
        """Make a request about the table, queue or container `name`, creating that if it is missing.

        Every failure is a `StorageError`, caused by the SDK's error.
        """
        waits = list(RETRY_WAITS if repeatable else ())
        while True:
            try:
                async with asyncio.timeout(_TIMEOUT):
                    return await request()
            except _FAILURES as error:
                if create and code_of(error) in _MISSING:
                    await self._create(name, create)
                    create = None
                elif waits and _may_pass(error):
                    await asyncio.sleep(waits.pop(0))
                else:
                    raise StorageError(f"{self.service} {name}: {_cause(error)}") from error

    async def _create(self, name: str, create: Callable[[], Awaitable[object]]) -> None:
        async def unless_there() -> None:
            with contextlib.suppress(ResourceExistsError):
                await create()

        await self._call(name, unless_there, repeatable=True, create=None)


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp itself would repeat a PUT or DELETE after these two errors."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(type(error).__name__) from error


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ClientAuthenticationError | TimeoutError):
        return False
    return (status_of(error) or 500) >= 500


def _cause(error: Exception) -> str:
    """Never the SDK's whole message, which may quote a signed URL."""
    if isinstance(error, HttpResponseError) and error.status_code:
        hint = "; check the app's key or its roles on the storage account" if error.status_code == 403 else ""
        return f"{error.status_code} {code_of(error) or error.reason}{hint}"
    if isinstance(error, ClientAuthenticationError):
        return f"cannot sign in: {str(error).strip().partition(chr(10))[0][:200]}"
    if isinstance(error, TimeoutError):
        return f"no answer within {_TIMEOUT:.0f} s"
    return f"storage cannot be reached ({type(error).__name__})"
