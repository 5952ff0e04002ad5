"""Azure for commands that run at a terminal, with the user's own login and no deployment.

Unlike a function, a command can wait out a rate limit. It also reads the settings around a scale set that
the loop never needs, and makes the writes that only `selftest` makes.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import msgspec
from azure.core.rest import AsyncHttpResponse, HttpRequest
from azure.identity.aio import AzureCliCredential
from azure.mgmt.compute.aio import ComputeManagementClient

from fleetkeeper.compute.arm.client import Arm, parsed
from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.compute.scale_set.settings import (
    Autoscale,
    Feature,
    FlexibleVm,
    Grant,
    Policies,
    StandbyPool,
    StandbyView,
    page_of,
    parse_policies,
)
from fleetkeeper.compute.scale_set.skus import DoubtfulSizes, ResourceSku
from fleetkeeper.compute.scale_set.urls import arm_url, flexible_listing, group_id, plain_vms, skus_url
from fleetkeeper.compute.scale_set.writer import started
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.control.ports import AzureError, CallKind
from fleetkeeper.core.cloud import Failure, Progress
from fleetkeeper.settings import arm_endpoint

_ATTEMPTS = 3
_STANDBY_VERSION = "2024-03-01"
_WRITES = (
    "resize",
    "upgrade",
    "reimage",
    "delete",
    "deallocate",
    "start",
    "act_on_vm",
    "create_machine",
    "delete_machine",
)


class WaitingGate:
    """Sleeps through a `Retry-After` of up to `longest_wait` seconds, and fails calls during a longer one."""

    def __init__(self, longest_wait: float) -> None:
        self._longest_wait = longest_wait
        self._throttles: dict[str, tuple[float, Failure]] = {}

    async def admit(
        self, subscription: str, kind: CallKind, set_key: str | None = None, calls: int = 1
    ) -> None:
        while subscription in self._throttles:
            until, failure = self._throttles[subscription]
            wait = until - asyncio.get_running_loop().time()
            if wait <= 0:
                return
            if wait > self._longest_wait:
                message = f"Azure asks for no more calls in this subscription for {wait:.0f} s."
                raise AzureError(msgspec.structs.replace(failure, message=message))
            await asyncio.sleep(wait)

    async def admit_up_to(self, subscription: str, kind: CallKind, calls: int) -> int:
        await self.admit(subscription, kind)
        return calls

    async def throttled(self, subscription: str, failure: Failure) -> None:
        until = asyncio.get_running_loop().time() + (failure.retry_after or 0)
        if until > self._throttles.get(subscription, (0,))[0]:
            self._throttles[subscription] = (until, failure)


class _PersistentArm(Arm):
    """Repeats what is safe to repeat: any throttled call, and a read that met a passing fault."""

    async def call(
        self,
        subscription: str,
        kind: CallKind,
        set_key: str | None,
        send: Callable[[ComputeManagementClient], Awaitable[AsyncHttpResponse]],
    ) -> AsyncHttpResponse:
        for _ in range(_ATTEMPTS - 1):
            try:
                return await super().call(subscription, kind, set_key, send)
            except AzureError as error:
                if error.failure.status != 429 and (kind in _WRITES or error.failure.kind != "transient"):
                    raise
        return await super().call(subscription, kind, set_key, send)


class TerminalCompute(AzureCompute):
    _arm_type = _PersistentArm

    async def policies(self, ref: SetRef) -> Policies:
        return parsed(
            parse_policies, await self.arm.get(ref.subscription, "get_set", arm_url(ref.id), ref.key)
        )

    async def autoscale_settings(self, subscription: str, group: str | None = None) -> dict[str, str]:
        """The id of each enabled setting, by the id of what it scales in lower case."""
        scope = group_id(subscription, group) if group else f"/subscriptions/{subscription}"
        url = arm_url(f"{scope}/providers/Microsoft.Insights/autoscalesettings", "2022-10-01")
        found = await self.arm.get_all(subscription, "lookup", url, page_of(Autoscale))
        return {(s.properties.target_resource_uri or "").lower(): s.id for s in found if s.properties.enabled}

    async def grants(self, ref: SetRef) -> list[Grant]:
        url = arm_url(f"{ref.id}/providers/Microsoft.Authorization/permissions", "2022-04-01")
        return await self.arm.get_all(ref.subscription, "lookup", url, page_of(Grant))

    async def flexible_vms(self, ref: SetRef) -> list[FlexibleVm]:
        """Unlike `vms`, it keeps any that wait in a standby pool."""
        url, parse = flexible_listing(ref), page_of(FlexibleVm)
        return await self.arm.get_all(ref.subscription, "list_flexible_vms", url, parse, ref.key)

    async def standby_pools(self, subscription: str, group: str | None = None) -> dict[str, str]:
        """The id of each pool, by the id of its scale set in lower case."""
        scope = group_id(subscription, group) if group else f"/subscriptions/{subscription}"
        url = arm_url(f"{scope}/providers/Microsoft.StandbyPool/standbyVirtualMachinePools", _STANDBY_VERSION)
        found = await self.arm.get_all(subscription, "lookup", url, page_of(StandbyPool))
        return {pool.set_id: pool.id for pool in found}

    async def standby_count(self, subscription: str, pool_id: str) -> int:
        url = arm_url(f"{pool_id}/runtimeViews/latest", _STANDBY_VERSION)
        response = await self.arm.get(subscription, "lookup", url)
        return parsed(lambda body: msgspec.json.decode(body, type=StandbyView).vms, response)

    async def is_registered(self, subscription: str, namespace: str, feature: str) -> bool:
        path = f"/subscriptions/{subscription}/providers/Microsoft.Features/providers/{namespace}/features"
        response = await self.arm.get(subscription, "lookup", arm_url(f"{path}/{feature}", "2021-07-01"))
        return parsed(msgspec.json.Decoder(Feature).decode, response).registered

    async def doubtful_sizes(self, subscription: str, region: str) -> DoubtfulSizes:
        url = skus_url(subscription, region)
        return DoubtfulSizes.among(await self.arm.get_all(subscription, "lookup", url, page_of(ResourceSku)))

    async def reads_left(self, ref: SetRef) -> int | None:
        """Read the set, and say how many more such reads its own bucket holds, if Azure tells."""
        response = await self.arm.get(ref.subscription, "get_set", arm_url(ref.id), ref.key)
        match = re.search(
            r"Resource;(\d{1,6})", response.headers.get("x-ms-ratelimit-remaining-resource", "")
        )
        return int(match[1]) if match else None

    async def reimage_as_batch(self, ref: SetRef, instance_id: str) -> Progress:
        """Unlike the writer's, it does not turn to the single VM when a Flexible set refuses."""
        body = {"instanceIds": [instance_id]}
        return await self._write(ref, HttpRequest("POST", arm_url(f"{ref.id}/reimage"), json=body))

    async def protect_from_scale_in(self, ref: SetRef, instance_id: str) -> Progress:
        url = arm_url(f"{ref.id}/virtualMachines/{instance_id}")
        body = {"properties": {"protectionPolicy": {"protectFromScaleIn": True}}}
        return await self._write(ref, HttpRequest("PUT", url, json=body))

    async def patch(self, ref: SetRef, body: dict[str, Any]) -> Progress:
        return await self._write(ref, HttpRequest("PATCH", arm_url(ref.id), json=body))

    async def simulate_eviction(self, ref: SetRef, instance_id: str, flexible: bool) -> Progress:
        parent = plain_vms(ref) if flexible else f"{ref.id}/virtualMachines"
        url = arm_url(f"{parent}/{instance_id}/simulateEviction")
        return await self._write(ref, HttpRequest("POST", url))

    async def _write(self, ref: SetRef, request: HttpRequest) -> Progress:
        response = await self.arm.call(ref.subscription, "resize", ref.key, lambda c: c.send_request(request))
        return started(self.arm, response)


@asynccontextmanager
async def connect(settings: Mapping[str, str], longest_wait: float = 60) -> AsyncIterator[TerminalCompute]:
    """Azure as the Azure CLI's login sees it. A loopback endpoint needs no login."""
    async with AsyncExitStack() as stack:
        credential = await stack.enter_async_context(AzureCliCredential(process_timeout=20))
        compute = TerminalCompute(arm_endpoint(settings), credential, WaitingGate(longest_wait))
        stack.push_async_callback(compute.close)
        yield compute
