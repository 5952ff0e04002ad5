"""The app as a bare `azd up` leaves it, with no pools, beside stand-ins for GitHub and for its vault."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from fleetkeeper import settings as app_settings
from fleetkeeper.demo.stage import Api, Stage, staged
from fleetkeeper.simulator.batch.processes import real_agents
from fleetkeeper.simulator.cloud import Cloud
from fleetkeeper.simulator.cloud.standalone import MachinePool
from fleetkeeper.simulator.github.broker import install_runner
from fleetkeeper.simulator.github.site import Answer, GitHubSite, serving
from fleetkeeper.simulator.server import serve_cloud


@dataclass(frozen=True)
class Deployment:
    stage: Stage
    api: Api
    github_url: str
    vault_url: str


@contextlib.asynccontextmanager
async def deployed(
    cloud: Cloud, machines: MachinePool, site: GitHubSite, vault: Answer, settings: Mapping[str, str]
) -> AsyncIterator[Deployment]:
    """The app creates VMs in the group and the network of `machines`, unless `settings` name others."""
    async with (
        site.serving() as github_url,
        serving(vault) as vault_url,
        serve_cloud(cloud) as prices_url,
    ):
        # The stage gives the app its own address once it listens.
        usual = machines.app_settings(prices_url, app_url="") | {app_settings.VAULT_URL: vault_url}
        async with staged(cloud, {**usual, **settings}) as stage, stage.hosted() as api:
            site.github.apps.public_addresses.add(api.url)
            yield Deployment(stage, api, github_url, vault_url)


@contextlib.asynccontextmanager
async def runners_on(machines: MachinePool, deployment: Deployment, broker_url: str) -> AsyncIterator[None]:
    """Give each VM what its boot script would: the real agent with the VM's own token, and a runner."""
    with tempfile.TemporaryDirectory(prefix="fleetkeeper-runner-", ignore_cleanup_errors=True) as folder:
        options = "--runner-command", str(install_runner(Path(folder), broker_url))
        cloud, url = deployment.stage.cloud, deployment.api.url
        async with real_agents(cloud, [machines], url, machines.name, "", *options):
            yield
