"""From an empty subscription to a green GitHub job, as a new user goes, and then to nothing left.

test_whole_path.py and check_whole_path.py differ only in what runs inside the VM.
"""

import asyncio
import re
import time

from playwright.async_api import async_playwright

from fleetkeeper import settings
from fleetkeeper.demo.deployment import deployed
from fleetkeeper.demo.fleet import TIMINGS
from fleetkeeper.simulator.cloud import Cloud, Switches
from fleetkeeper.simulator.github.broker import Broker
from fleetkeeper.simulator.github.server import GitHubServer
from fleetkeeper.simulator.github.site import GitHubSite, serving
from fleetkeeper.simulator.github.vault import VaultServer
from tests.boot.releases import releases
from tests.dashboard.conftest import FLAGS
from tests.support.empty_subscription import add_deployed_pool
from tests.support.served import FLEETKEEPER
from tests.support.shared import tool
from tests.support.waiting import eventually

LABEL = "fleetkeeper-2cpu"


async def walk(bare_up, folder, spot_cpus, inside_vms, script):
    """Return what the job printed. `inside_vms(machines, app, broker_url)` is a context that runs the VMs."""
    cloud, machines = cloud_of(bare_up, spot_cpus)
    github = GitHubServer(time.time, "unused")
    github.add_repository("app")
    site = GitHubSite(github)
    broker = Broker(site, script)
    from_azd = {name: bare_up.settings[name] for name in (settings.MACHINES_GROUP, settings.MACHINES_SUBNET)}
    async with serving(broker.answer) as broker_url, serving(releases(broker_url)) as releases_url:
        chosen = from_azd | {settings.RUNNER_RELEASES: releases_url, settings.SCHEDULE: "*/5 * * * * *"}
        async with (
            deployed(cloud, machines, site, VaultServer().answer, chosen) as app,
            inside_vms(machines, app, broker_url),
        ):
            bare_up.use_app(app.api.url, app.api.key)
            bare_up.outputs[settings.VAULT_URL] = app.vault_url
            summary = await run_the_next_command(bare_up.printed, folder, app.github_url)
            assert re.search(rf"(?m)^{LABEL} +3 +{spot_cpus // 2} ", summary), summary
            assert not cloud.calls_of("create_vm")

            job = github.add_job(github.add_run("app"), [LABEL])
            assert await site.announce(job) == [202]
            await eventually(lambda: job["conclusion"], timeout=240)
            [(status, output)] = broker.results
            assert (job["conclusion"], status) == ("success", 0), output
            await eventually(lambda: not machines.vms and not machines.resource_group.parts)

    [vm] = machines.created
    assert (vm.size.cpus, vm.spot) == (2, spot_cpus >= 2)
    assert not [call for call in cloud.calls if call.status == 403 or (call.is_write and call.error)]
    assert not github.runners
    return output


def cloud_of(bare_up, spot_cpus):
    """A new subscription with the deployed group and network, which allows only what the roles grant."""
    cloud = Cloud(switches=Switches(poll_retry_after=1), timings=TIMINGS)
    machines = add_deployed_pool(bare_up.azure, cloud, LABEL)
    cloud.standalone.limit_like_a_new_subscription(spot_cpus)
    rights = bare_up.group_actions | bare_up.subscription_actions
    cloud.guards.forbids = lambda action, _scale_set: action not in rights
    return cloud, machines


async def run_the_next_command(printed_by_azd, folder, github_url):
    """Run the command that `azd up` ended with, in the project's folder, and return its summary."""
    assert "fleetkeeper github connect " in printed_by_azd
    (folder / ".azure/ci").mkdir(parents=True)
    for name in ("azure.yaml", ".azure/ci/.env"):
        (folder / name).touch()
    command = await asyncio.create_subprocess_exec(
        *FLEETKEEPER,
        *("github", "connect", "octo-org", "--no-browser", "--wait", "1m", "--github-url", github_url),
        cwd=folder,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        first_line = (await command.stderr.readline()).decode()
        assert "in your browser: " in first_line
        await confirm_in_the_browser(first_line.split()[-1])
        summary, notes = await command.communicate()
    finally:
        if command.returncode is None:
            command.kill()
            await command.wait()
    assert command.returncode == 0, notes
    return summary.decode()


async def confirm_in_the_browser(address):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=tool("chromium"), args=FLAGS)
        page = await browser.new_page()
        await page.goto(address, wait_until="commit")
        await page.get_by_role("button", name="Create GitHub App for Octo-Org").click()
        await page.get_by_role("button", name="Install").click()
        await page.get_by_role("heading", name="was installed").wait_for()
        await browser.close()
