"""Opens each of the dashboard's views in a new tab of Chromium, and waits until all of it is drawn."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Callable

from playwright.async_api import Browser, async_playwright

from benchmarks.chromium import FLAGS
from benchmarks.interfaces.fleet import BATCH_POOL, POOL
from benchmarks.interfaces.server import Cost, Server
from fleetkeeper.common.durations import format_time
from fleetkeeper.simulator.clock import EPOCH

VIEWS = (
    f"pool={POOL}",
    f"pool={POOL}&node={{node}}",
    f"pool={POOL}&period=24h",
    f"pool={POOL}&at={{yesterday}}",
    f"pool={BATCH_POOL}",
    "job={job}",
    "job={job}&tasks=all",
    "cost=pool",
    "cost=day",
    "cost=repository",
    "cost=tag:team",
    "find=spot_3",
)
_QUIET_SECONDS = 0.5


async def measure(server: Server, wanted: Callable[[str], bool]) -> AsyncIterator[tuple[str, Cost]]:
    fleet = server.fleet
    values = {"node": fleet.node, "job": fleet.jobs["sweep"], "yesterday": format_time(EPOCH - 86400)}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for view in VIEWS:
            if wanted(name := f"dashboard#{view}"):
                yield name, await _open(browser, server, view.format_map(values))
        await browser.close()


async def _open(browser: Browser, server: Server, fragment: str) -> Cost:
    page = await browser.new_page(viewport={"width": 1440, "height": 900})
    # The page's clock stands still and its timer never fires, so that each part is read once.
    await page.add_init_script(
        f"sessionStorage.setItem('fleetkeeper-key', {json.dumps(server.fleet.key)});"
        "const opened = Date.now(); Date.now = () => opened; setInterval = () => 0;"
    )
    tools = await page.context.new_cdp_session(page)
    await tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    with server.measuring() as cost:
        await page.goto(f"{server.url}/api/dashboard#{fragment}")
        requests_seen = 0
        while requests_seen < cost.requests or await page.evaluate("!!document.querySelector('.loading')"):
            requests_seen = cost.requests
            await asyncio.sleep(_QUIET_SECONDS)
    metrics = (await tools.send("Performance.getMetrics"))["metrics"]
    cost.client_cpu = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
    alerts = await page.locator("[role=alert]").all_inner_texts()
    if any(alerts) or not await page.locator("#subject").count():
        raise RuntimeError(f"The view #{fragment} was not drawn: {' '.join(alerts)}")
    await page.close()
    return cost
