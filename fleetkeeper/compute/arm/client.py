"""Sends requests to Resource Manager through the compute SDK, each exactly once and behind the gate.

The SDK's pipeline is cut down to identification and authentication. Its other policies would repeat
writes, sleep through a `Retry-After`, follow redirects, register resource providers, parse every listing a
second time, and put signed URLs in logs and traces.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from azure.core import exceptions
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.pipeline import policies
from azure.core.pipeline import transport as transports
from azure.core.rest import AsyncHttpResponse, HttpRequest
from azure.mgmt.compute.aio import ComputeManagementClient
from azure.mgmt.core.policies import AsyncARMChallengeAuthenticationPolicy
from msgspec import DecodeError

from fleetkeeper import settings
from fleetkeeper.common.retry_after import retry_after
from fleetkeeper.compute.arm.classify import classify
from fleetkeeper.control.ports import CALL_TIMEOUT, AzureError, CallKind, Gate
from fleetkeeper.core.cloud import Failure

MAX_PAGES = 2000
"""Lets a set of 1,000 VMs come one to a page, with empty pages between."""
MAX_URL = 16384

T = TypeVar("T")
Transport = transports.AsyncHttpTransport[Any, Any]
Page = tuple[list[T], str | None]
"""A page's items, and the link to the next."""


def no_answer(code: str, message: str) -> AzureError:
    """Nothing usable came back. If the request was a write, it may have landed."""
    return AzureError(Failure("transient", code, message))


def parsed(parse: Callable[[bytes], T], response: AsyncHttpResponse) -> T:
    try:
        return parse(response.content)
    except (DecodeError, ValueError, RecursionError) as error:
        raise no_answer("UnreadableReply", f"Azure's reply could not be read: {str(error)[:200]}") from None


def asked_wait(response: AsyncHttpResponse) -> float | None:
    return retry_after(response.headers, time.time())


def _origins(endpoint: str) -> tuple[str, ...]:
    """The spellings of the endpoint's origin, the shortest first. Azure's links may name port 443."""
    parts = urlsplit(endpoint.lower())
    usual = 443 if parts.scheme == "https" else 80
    bare = f"{parts.scheme}://{parts.netloc.removesuffix(f':{usual}')}"
    return (f"{bare}/", f"{bare}:{usual}/") if parts.port in (None, usual) else (f"{bare}/",)


class Arm:
    """One client for each SDK and subscription, on one transport and one token cache."""

    def __init__(
        self, endpoint: str, credential: AsyncTokenCredential | None, gate: Gate, transport: Transport | None
    ) -> None:
        self._endpoint = settings.arm_endpoint({settings.ARM_ENDPOINT: endpoint})
        self._origins = _origins(self._endpoint)
        self.gate = gate
        secure = self._origins[0].startswith("https:")
        self.transport = transport or transports.AioHttpTransport(use_env_settings=secure)
        self._authentication: Any = policies.SansIOHTTPPolicy()
        if secure and credential is not None:
            scope = f"{self._origins[0]}.default"
            self._authentication = AsyncARMChallengeAuthenticationPolicy(credential, scope)
        self._clients: dict[tuple[str, str], object] = {}

    async def close(self) -> None:
        await self.transport.close()

    def own_link(self, url: str) -> str:
        """A link from a reply. It is followed only to our own endpoint, because the token goes with it."""
        if len(url) > MAX_URL or not url.isprintable() or not url.lower().startswith(self._origins):
            raise no_answer(
                "ForeignLink", f"Azure's reply has a link that does not lead to {self._origins[0]}."
            )
        return url.replace("{", "%7B").replace("}", "%7D")  # The SDK reads braces as a template.

    async def call(
        self,
        subscription: str,
        kind: CallKind,
        set_key: str | None,
        send: Callable[[ComputeManagementClient], Awaitable[AsyncHttpResponse]],
    ) -> AsyncHttpResponse:
        """Make the one request that `send` stands for. Any reply but a 2xx raises `AzureError`."""
        await self.gate.admit(subscription, kind, set_key)
        return await self.call_admitted(subscription, send)

    async def call_admitted(
        self, subscription: str, send: Callable[[ComputeManagementClient], Awaitable[AsyncHttpResponse]]
    ) -> AsyncHttpResponse:
        """Like `call`, for a caller that has taken the tokens for several calls at once."""
        client = self.sdk_client(ComputeManagementClient, "mgmt-compute", subscription)
        response = await self._reply(send(client))
        if 200 <= response.status_code < 300:
            return response
        failure = classify(response.status_code, response.content, asked_wait(response))
        if response.status_code == 429:
            await self.gate.throttled(subscription, failure)
        raise AzureError(failure)

    async def get(
        self, subscription: str, kind: CallKind, url: str, set_key: str | None = None
    ) -> AsyncHttpResponse:
        request = HttpRequest("GET", url, headers={"Accept": "application/json"})
        return await self.call(subscription, kind, set_key, lambda client: client.send_request(request))

    async def get_all(
        self,
        subscription: str,
        kind: CallKind,
        url: str,
        parse: Callable[[bytes], Page[T]],
        set_key: str | None = None,
    ) -> list[T]:
        items: list[T] = []
        followed: set[str] = set()
        while len(followed) < MAX_PAGES and url not in followed:
            followed.add(url)
            page, link = parsed(parse, await self.get(subscription, kind, url, set_key))
            items += page
            if not link:
                return items
            url = self.own_link(link)
        raise no_answer("EndlessListing", f"Azure's listing repeats a page or has over {MAX_PAGES} of them.")

    async def _reply(self, sending: Awaitable[AsyncHttpResponse]) -> AsyncHttpResponse:
        # The texts of transport errors quote the URL, so only their types are passed on.
        try:
            async with asyncio.timeout(CALL_TIMEOUT):
                return await sending
        except TimeoutError:
            raise no_answer("NoReply", f"Azure did not answer within {CALL_TIMEOUT:.0f} s.") from None
        except (exceptions.AzureError, OSError, ValueError) as error:
            if response := self._reply_within(error):
                return response
            if isinstance(error, exceptions.ClientAuthenticationError):
                reason = classify(None, error.message).message
                raise AzureError(Failure("auth", "NoCredential", reason)) from None
            message = f"No usable reply came from {self._origins[0]} ({type(error).__name__})."
            raise no_answer("NoReply", message) from None

    def _reply_within(self, error: Exception) -> AsyncHttpResponse | None:
        """The SDK's operations raise on any status that they do not expect. So do credentials."""
        response = getattr(error, "response", None)
        if isinstance(response, AsyncHttpResponse) and response.request.url.lower().startswith(self._origins):
            with suppress(exceptions.ResponseNotReadError):
                return response if response.content is not None else None
        return None

    def sdk_client(self, kind: Callable[..., T], moniker: str, subscription: str) -> T:
        """A client of one of the management SDKs, on this transport and with the cut-down pipeline."""
        if (moniker, subscription) not in self._clients:
            self._clients[moniker, subscription] = kind(
                cast(AsyncTokenCredential, object()),  # Required, though only our own policy asks for tokens.
                subscription,
                self._endpoint,
                transport=self.transport,
                authentication_policy=self._authentication,
                policies=[
                    policies.UserAgentPolicy(user_agent="fleetkeeper", sdk_moniker=moniker),
                    self._authentication,
                ],
            )
        return cast(T, self._clients[moniker, subscription])
