"""Chromium, held to loopback. One browser serves every test, so they all run on the session's event loop."""

import os
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from benchmarks.chromium import FLAGS
from tests.support.shared import tool

SCREENS = {
    "desktop": {"viewport": {"width": 1440, "height": 900}},
    "phone": {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True},
}

expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    chromium = tool("chromium")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield launched
        await launched.close()


@pytest.fixture
def screen():
    """A test runs on others by parametrising this."""
    return "desktop"


@pytest.fixture
def look(page, screen):
    """Checks that the page fits the screen, and saves a picture of it if DASHBOARD_SHOTS names a folder."""

    async def check(name):
        assert await page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        if folder := os.environ.get("DASHBOARD_SHOTS"):
            await page.screenshot(path=Path(folder, f"{name}-{screen}.png"))

    return check


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser, screen):
    """A fresh tab. A script error or a breach of the content security policy fails the test."""
    faults = []
    tab = await browser.new_page(**SCREENS[screen])
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield tab
    await tab.close()
    assert faults == []
