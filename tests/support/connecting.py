"""A deployed app with no pools yet, beside the stand-in GitHub and vault, all on loopback."""

import asyncio
import time
from contextlib import asynccontextmanager

from fleetkeeper import settings
from fleetkeeper.client import Client
from fleetkeeper.demo.deployment import deployed
from fleetkeeper.github_connect import steps
from fleetkeeper.github_connect.person import Person
from fleetkeeper.github_connect.target import parse_target
from fleetkeeper.simulator.cloud import Cloud, Timings
from fleetkeeper.simulator.github.server import GitHubServer
from fleetkeeper.simulator.github.site import GitHubSite
from fleetkeeper.simulator.github.vault import VaultServer
from fleetkeeper.simulator.github.visitor import click_through
from fleetkeeper.sources.vault import Vault
from tests.support.served import NO_TICK


class Deployment:
    def __init__(self):
        self.cloud, self.vault = Cloud(timings=Timings(request=0)), VaultServer()
        self.machines = self.cloud.standalone.add_pool("fleetkeeper-4cpu")
        self.github = GitHubServer(time.time, "a-persons-token")
        self.github.add_repository("app")
        self.site = GitHubSite(self.github)
        self.told, self.opened, self.visits = [], [], []

    @asynccontextmanager
    async def running(self):
        def vault(request):
            return self.vault.answer(request)  # A test may replace this method later.

        async with deployed(self.cloud, self.machines, self.site, vault, {settings.SCHEDULE: NO_TICK}) as app:
            self.stage, self.api = app.stage, app.api
            self.github_url, self.vault_url = app.github_url, app.vault_url
            with Client(self.api.url, key=self.api.key) as self.client:
                yield self

    @property
    def app(self):
        [app] = self.github.apps.by_slug.values()
        return app

    async def pools(self):
        return (await self.api.call("GET", "/config"))["pools"]

    async def connect(self, target="octo-org", visit=click_through, patience=20, identity=None, **options):
        """Run the command's steps. The person does `await visit(url)` with each page that is opened."""

        async def open_page(url):
            self.opened.append(url)
            if visit:
                self.visits.append(asyncio.create_task(visit(url)))
            return visit is not None

        person, vault = Person(self.told.append, open_page, patience), Vault(self.vault_url, identity)
        try:
            return await steps.connect(
                parse_target(target, self.github_url), self.client, vault, person, **options
            )
        finally:
            await asyncio.gather(*self.visits)
