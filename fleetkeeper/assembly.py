"""Builds an app from given parts. It loads no SDK for storage or sign-in, so a simulation starts quickly."""

import random
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fleetkeeper.adapters import telemetry as telemetry_adapter
from fleetkeeper.adapters.identity import identity_of
from fleetkeeper.compute.aks.access import AksClusters
from fleetkeeper.compute.aks.group import NodePoolGroup
from fleetkeeper.compute.aks.reader import AksReader
from fleetkeeper.compute.arm.gate import StoredGate
from fleetkeeper.compute.scale_set.group import ScaleSetGroup
from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.config import SetConfig
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Blobs, NodeGroup, Queues, Tables, Telemetry
from fleetkeeper.control.store.fleet import FleetStore
from fleetkeeper.sources import SCHEDULERS, SOURCES

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential
    from azure.core.pipeline.transport import AsyncHttpTransport


def assemble(
    *,
    tables: Tables,
    queues: Queues,
    blobs: Blobs,
    arm_endpoint: str,
    credential: "AsyncTokenCredential | None" = None,
    transport: "AsyncHttpTransport[Any, Any] | None" = None,
    now: Callable[[], float] = time.time,
    rng: random.Random | None = None,
    settings: Mapping[str, str] | None = None,
    telemetry: Telemetry | None = None,
) -> App:
    """An app on the given parts. End it with `close`."""
    rng, settings = rng or random.Random(), settings or {}
    telemetry = telemetry or telemetry_adapter.create(settings, credential)
    fleet = FleetStore(tables, now, rng, settings)
    compute = AzureCompute(
        arm_endpoint, credential, StoredGate(tables, fleet, telemetry, now, rng), transport
    )
    aks = AksReader(compute)

    def group(entry: SetConfig) -> NodeGroup:
        return NodePoolGroup(aks, entry) if entry.ref.cluster else ScaleSetGroup(compute, rng, entry)

    return App(
        tables=tables,
        queues=queues,
        blobs=blobs,
        compute=compute,
        clusters=AksClusters(aks),
        group=group,
        fleet=fleet,
        telemetry=telemetry,
        now=now,
        random=rng,
        sources=SOURCES,
        schedulers=SCHEDULERS,
        settings=settings,
        identity=identity_of(credential),
    )


async def close(app: App) -> None:
    """Close whatever connections the app's parts hold."""
    for part in (app.compute, app.tables, app.queues, app.blobs):
        if closer := getattr(part, "close", None):
            await closer()
