"""The first chapter, which has a cloud of its own: from an empty subscription to a green GitHub job."""

import time

from fleetkeeper import settings
from fleetkeeper.client import Client
from fleetkeeper.demo.deployment import Deployment, deployed, runners_on
from fleetkeeper.demo.fleet import TIMINGS
from fleetkeeper.demo.narrator import Narrator
from fleetkeeper.github_connect import steps
from fleetkeeper.github_connect.person import Person
from fleetkeeper.github_connect.summary import summarise
from fleetkeeper.github_connect.target import parse_target
from fleetkeeper.simulator.cloud import Cloud, Switches
from fleetkeeper.simulator.github.broker import Broker
from fleetkeeper.simulator.github.server import GitHubServer
from fleetkeeper.simulator.github.site import GitHubSite, serving
from fleetkeeper.simulator.github.vault import VaultServer
from fleetkeeper.simulator.github.visitor import click_through
from fleetkeeper.sources.vault import Vault

_LABEL = "fleetkeeper-2cpu"


async def first_job(story: Narrator) -> None:
    story.say("chapter", "From an empty subscription to a green GitHub job")
    cloud = Cloud(switches=Switches(poll_retry_after=1), timings=TIMINGS)
    machines = cloud.standalone.add_pool(_LABEL)
    cloud.standalone.limit_like_a_new_subscription()
    github = GitHubServer(time.time, "unused")
    github.add_repository("app")
    site = GitHubSite(github)
    broker = Broker(site, "echo Hello")
    story.say("azure", "`azd up` has run. The subscription is new: 10 regular vCPUs, and 3 spot ones.")
    async with (
        deployed(cloud, machines, site, VaultServer().answer, {settings.SCHEDULE: "*/5 * * * * *"}) as app,
        serving(broker.answer) as broker_url,
        runners_on(machines, app, broker_url),
    ):
        story.say("github", "Someone runs `fleetkeeper github connect octo-org`, and confirms two pages.")
        connected = await _connect(app)
        story.check(summarise(connected).heading, _LABEL in connected.added)

        story.say("github", f"A workflow with `runs-on: {_LABEL}` starts, and GitHub sends a webhook.")
        job = github.add_job(github.add_run("app"), [_LABEL])
        await site.announce(job)
        await story.wait("A VM runs.", lambda: machines.running)
        [vm] = machines.running
        story.check(f"A spot {vm.size.name} has booted. It runs the real agent.", vm.spot)
        await story.expect("The job is green.", lambda: job["conclusion"] == "success")
        await story.expect(
            "The VM has gone, with its network card, disk and address.",
            lambda: not machines.vms and not machines.resource_group.parts,
        )


async def _connect(app: Deployment) -> steps.Connected:
    async def open_page(url: str) -> bool:
        await click_through(url)
        return True

    target, person = parse_target("octo-org", app.github_url), Person(lambda _: None, open_page)
    with Client(app.api.url, key=app.api.key) as client:
        return await steps.connect(target, client, Vault(app.vault_url, None), person)
