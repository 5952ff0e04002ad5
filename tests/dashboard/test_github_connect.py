"""`fleetkeeper github connect` in a real browser. It is here to share the session's Chromium."""

import asyncio
import webbrowser
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from fleetkeeper import settings
from fleetkeeper.control.store import storage
from tests.support import cli
from tests.support.connecting import Deployment
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_two_clicks_connect_an_organization_and_a_webhook_then_buys_the_right_vm(page, monkeypatch):
    async with Deployment().running() as site:
        site.cloud.standalone.limit_like_a_new_subscription()
        for name in (settings.URL, settings.KEY, settings.VAULT_URL):
            monkeypatch.setenv(name, site.stage.settings[name])
        monkeypatch.setenv("DISPLAY", ":0")
        monkeypatch.setattr(webbrowser, "get", lambda: SimpleNamespace(open=site.opened.append))
        arguments = "github", "connect", "Octo-Org", "--github-url", site.github_url, "--wait", "1m"
        command = asyncio.create_task(asyncio.to_thread(cli.run, *arguments))

        await eventually(lambda: site.opened or command.done())
        await page.goto(site.opened[0], wait_until="commit")
        await page.get_by_role("button", name="Create GitHub App for Octo-Org").click()
        await page.get_by_role("button", name="Install").click()
        await expect(page.get_by_role("heading")).to_contain_text("was installed")
        result = await command
        print(result.err, result.out)
        assert result.code == 0
        assert result.out.endswith("runs-on: fleetkeeper-4cpu\n")

        run = site.github.add_run("app")
        for labels in (["self-hosted"], ["fleetkeeper-4cpu"]):
            assert await site.site.announce(site.github.add_job(run, labels)) == [202]
        await eventually(lambda: site.machines.vms)
        assert [pool.name for pool in site.cloud.standalone.pools if pool.vms] == ["fleetkeeper-4cpu"]

        tables = [
            site.stage.app.tables.dump(name) for name in (storage.FLEET, storage.POOLS, storage.SOURCES)
        ]
        visible = repr([result, tables, await page.content()])
        assert site.app.pem.splitlines()[1] not in visible
        assert site.app.hook["secret"] not in visible
