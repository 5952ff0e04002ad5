"""Builds an app from given parts. It loads no SDK for storage or sign-in, so a simulation starts quickly."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fleetkeeper import settings as app_settings
from fleetkeeper.adapters import telemetry as telemetry_adapter
from fleetkeeper.adapters.identity import identity_of
from fleetkeeper.boot import custom_data
from fleetkeeper.compute.aks.access import AksClusters
from fleetkeeper.compute.aks.group import NodePoolGroup
from fleetkeeper.compute.aks.reader import AksReader
from fleetkeeper.compute.arm.gate import StoredGate
from fleetkeeper.compute.machines.deployment import Deployment
from fleetkeeper.compute.machines.group import MachinesGroup
from fleetkeeper.compute.prices import RetailPrices
from fleetkeeper.compute.scale_set.group import ScaleSetGroup
from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.config import SetConfig
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.control import machines
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import machine_tokens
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

    prices_endpoint = app_settings.prices_endpoint(settings, arm_endpoint)
    deployment = Deployment(
        name=app_settings.deployment_name(settings),
        compute=compute,
        now=now,
        random=rng,
        select=lambda section: machines.select(app, section),
        has_prices=lambda region: machines.has_prices(app, region),
        all_sets=lambda: machines.all_sets(app),
        boot_documents=lambda pool_name, vm_names: _boot_documents(app, pool_name, vm_names),
    )

    def group(entry: SetConfig) -> NodeGroup:
        if isinstance(entry, MachinesSet):
            return MachinesGroup(deployment, entry)
        return NodePoolGroup(aks, entry) if entry.ref.cluster else ScaleSetGroup(compute, rng, entry)

    app = App(
        tables=tables,
        queues=queues,
        blobs=blobs,
        compute=compute,
        clusters=AksClusters(aks),
        prices=RetailPrices(prices_endpoint, compute.arm.transport) if prices_endpoint else None,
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
    return app


async def _boot_documents(app: App, pool_name: str, vm_names: Sequence[str]) -> dict[str, str]:
    """Return the custom data of each new VM, with a token that admits that VM alone."""
    pool_name, pool = (await app.fleet.read(max_age=30)).find(pool_name)
    tokens = await machine_tokens.issue(app, pool_name, vm_names)
    return {
        name: custom_data(settings=app.settings, pool_name=pool_name, pool=pool, vm_name=name, token=token)
        for name, token in tokens.items()
    }


async def close(app: App) -> None:
    """Close whatever connections the app's parts hold."""
    for part in (app.compute, app.tables, app.queues, app.blobs):
        if closer := getattr(part, "close", None):
            await closer()
