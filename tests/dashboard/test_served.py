"""The page on the real function app and its routes, against the simulated Azure."""

import pytest
from playwright.async_api import expect

from fleetkeeper.simulator.cloud import Cloud, Timings
from tests.support.served import in_process
from tests.support.world import pool

pytestmark = pytest.mark.asyncio(loop_scope="session")

MARKUP = "<b>build</b> & <img src=x>"


async def test_the_page_follows_a_real_fleet(page):
    cloud = Cloud(timings=Timings().scaled(0.005))
    workers, batch = cloud.add_set("workers", 3, spot=True), cloud.add_set("batch")
    pools = {
        "ci": pool({"id": workers.id, "hourly_price": 0.25}, demand=3, mode="observe"),
        "batch": pool(batch, demand="jobs", max_nodes=2),
    }
    async with in_process(cloud) as (_, api):
        await api.call("PUT", "/config", {"pools": pools})
        await page.goto(f"{api.url}/api/dashboard")
        await page.get_by_label("Key or token").fill(api.key)
        await page.keyboard.press("Enter")
        await page.locator("#pools").get_by_role("link", name="ci ").click()
        await expect(page.locator(".cells .cell")).to_have_count(3)
        await expect(page.locator("#totals")).to_contain_text("Spot share100%")
        await expect(page.locator("#totals")).to_contain_text("Cost per hour0.75")

        cloud.change_model(workers)
        name = (await api.call("GET", "/pools/ci/nodes"))["nodes"][0]["name"]
        await api.call("POST", f"/pools/ci/nodes/{name}/check-in", {"running": 1, "job": MARKUP})
        await api.call("POST", "/jobs", {"name": "render", "pool": "batch", "count": 40, "command": ["true"]})
        await expect(page.locator("#nodes")).to_contain_text("2 image versions in use")
        await expect(page.locator("#nodes")).to_contain_text("Old image, 1 change behind")
        await expect(page.locator("#timeline")).to_contain_text("New image")
        await expect(page.locator("#jobs")).to_contain_text("40 queued")
        await page.get_by_role("option", name=name).hover()
        await expect(page.locator("#picked")).to_contain_text(f"runs {MARKUP}")

        await page.locator("#pools").get_by_role("link", name="batch").click()
        await expect(page.locator("#timeline")).to_contain_text("Ask for 2 nodes")
        await expect(page.locator("#account")).to_contain_text("max_nodes")
        await expect(page.get_by_role("alert")).to_be_empty()
