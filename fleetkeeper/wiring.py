"""Where the use cases meet Azure's services: once per process, from the environment."""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fleetkeeper import settings as app_settings
from fleetkeeper.adapters import credentials
from fleetkeeper.adapters import telemetry as telemetry_adapter
from fleetkeeper.adapters.blobs import AzureBlobs
from fleetkeeper.adapters.queues import AzureQueues
from fleetkeeper.adapters.tables import AzureTables
from fleetkeeper.assembly import assemble
from fleetkeeper.control.app import App
from fleetkeeper.control.clock import SteadyClock

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential

_app: App | None = None


def from_settings(settings: Mapping[str, str], credential: "AsyncTokenCredential | None") -> App:
    """An app on Azure's services, or on the emulators that the settings name."""
    account, arm_endpoint = app_settings.storage_account(settings), app_settings.arm_endpoint(settings)
    clock = SteadyClock(time.time, time.monotonic)
    return assemble(
        tables=AzureTables(account, credential, clock.compare),
        now=clock.now,
        queues=AzureQueues(account, credential),
        blobs=AzureBlobs(account, credential),
        arm_endpoint=arm_endpoint,
        credential=credential if arm_endpoint.startswith("https:") else None,
        settings=settings,
        telemetry=telemetry_adapter.create(settings, credential),
    )


async def current() -> App:
    """This process's app. Building it makes no request, so a cold start pays only for what it uses."""
    global _app
    if _app is None:
        _app = from_settings(dict(os.environ), credentials.create(os.environ))
    return _app


def install(app: App | None) -> None:
    """Have the triggers use this app in place of the environment's."""
    global _app
    _app = app
