"""The function app and a simulated Azure, joined over loopback in real time, with events flowing between."""

import asyncio
import base64
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp

from fleetkeeper import assembly, wiring
from fleetkeeper import settings as app_settings
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Queues
from fleetkeeper.local import host, triggers
from fleetkeeper.simulator.cloud import Cloud
from fleetkeeper.simulator.host import queue_for_event
from fleetkeeper.simulator.server import serve_cloud
from fleetkeeper.simulator.storage import MemoryBlobs, MemoryQueues, MemoryTables

EVERY_SECOND = "* * * * * *"


class Reply(NamedTuple):
    status: int
    json: Any


class ApiError(Exception):
    """The app answered with a problem document."""


@dataclass(frozen=True)
class Api:
    """A client of the app's HTTP API. Routes are given without `/api`."""

    session: aiohttp.ClientSession
    url: str
    key: str

    async def send(self, method: str, route: str, body: object = None) -> Reply:
        """Bytes and text go as they are, and anything else as JSON."""
        data = body if body is None or isinstance(body, bytes | str) else json.dumps(body)
        headers = {"x-functions-key": self.key}
        async with self.session.request(
            method, f"{self.url}/api{route}", data=data, headers=headers
        ) as reply:
            return Reply(reply.status, await reply.json(content_type=None))

    async def call(self, method: str, route: str, body: object = None) -> Any:
        reply = await self.send(method, route, body)
        if reply.status >= 300:
            raise ApiError(f"{method} {route} answered {reply.status}: {reply.json['detail']}")
        return reply.json


@dataclass(frozen=True)
class Stage:
    cloud: Cloud
    app: App
    settings: dict[str, str]
    """The app's own settings, which are also what a further host needs to join in."""
    session: aiohttp.ClientSession

    def api(self, url: str) -> Api:
        return Api(self.session, url, self.settings[app_settings.KEY])

    @contextlib.asynccontextmanager
    async def hosted(self, open_reads: bool = False) -> AsyncIterator[Api]:
        """Run the app's triggers in this process."""
        key = self.settings[app_settings.KEY]
        listener = host.listening()
        self.settings[app_settings.URL] = host.address_of(listener)
        wiring.install(self.app)
        try:
            async with host.hosting(
                triggers.load(self.settings), self.app.queues, listener, key, open_reads
            ) as url:
                yield self.api(url)
        finally:
            wiring.install(None)


@contextlib.asynccontextmanager
async def staged(cloud: Cloud, settings: Mapping[str, str]) -> AsyncIterator[Stage]:
    """Storage is in memory unless `settings` name an account. The app never holds a credential here."""
    async with serve_cloud(cloud) as arm_endpoint, aiohttp.ClientSession() as session:
        defaults = {app_settings.KEY: secrets.token_urlsafe(24), app_settings.SCHEDULE: EVERY_SECOND}
        settings = {**defaults, **settings, app_settings.ARM_ENDPOINT: arm_endpoint}
        if app_settings.STORAGE in settings:
            app = wiring.from_settings(settings, credential=None)
        else:
            tables, queues, blobs = MemoryTables(), MemoryQueues(), MemoryBlobs()
            app = assembly.assemble(
                tables=tables, queues=queues, blobs=blobs, arm_endpoint=arm_endpoint, settings=settings
            )
        delivery = asyncio.create_task(_deliver_events(cloud, app.queues))
        try:
            yield Stage(cloud, app, settings, session)
        finally:
            delivery.cancel()
            await asyncio.wait([delivery])
            await assembly.close(app)


async def _deliver_events(cloud: Cloud, queues: Queues) -> None:
    events: asyncio.Queue[bytes] = asyncio.Queue()
    cloud.events.subscribers.append(events.put_nowait)
    while True:
        event = await events.get()
        await queues.send(queue_for_event(event), base64.b64encode(event).decode())
