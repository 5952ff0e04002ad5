"""The cost page, over the real routes."""

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from fleetkeeper.cost.records import RepositoryUse
from tests.dashboard.test_page import MARKUP
from tests.dashboard.test_troubled_fleet import on_both_screens, sign_in
from tests.support.past_cost import HOUR, add_day, used
from tests.support.team import team_with_pools

pytestmark = pytest.mark.asyncio(loop_scope="session")


@on_both_screens
async def test_cost_is_shown_by_pool_tag_and_time(page, look):
    async with team_with_pools() as team:
        for days_ago in range(2, 29):
            await add_day(team.app, "linux", days_ago, used(300 if days_ago % 7 > 1 else 40), team="web")
        await add_day(team.app, "arm", 5, replace(used(100), estimated=6 * HOUR), team=MARKUP)
        await add_day(team.app, "gpu", 400, used(50, price=None))
        await page.goto(f"{team.api.url}/api/dashboard")
        await sign_in(page, team.keys["reader"])
        await page.locator("#spent").get_by_role("link", name="3,190.00 USD").click()
        await expect(page.locator("#cost h2")).to_be_in_viewport()
        await expect(page.locator(".pillars i")).to_have_count(30)
        await expect(page.locator("#cost")).to_contain_text("6.0 VM-hours are estimated")
        first = page.locator("#breakdown tbody tr").first.locator("th, td")
        await expect(first).to_contain_text(["linux", "3,140.00 USD", "6,280", "25%", "50%", "30 s"])
        await look("cost")

        await page.get_by_role("link", name="team", exact=True).click()
        await page.get_by_role("link", name="All", exact=True).click()
        await expect(page.locator("#cost")).to_contain_text("USD a month")
        await expect(page.locator("#breakdown tbody th")).to_have_text(["web", MARKUP, "(no tag)"])
        await look("cost-by-tag")

        await page.goto(f"{team.api.url}/api/dashboard#cost=day&pool=GPU&days=430")
        await expect(page.locator("#cost")).to_contain_text("VM-hours a month")
        await page.goto(f"{team.api.url}/api/dashboard#cost=tag:nope")
        await expect(page.locator("#breakdown")).to_contain_text("the tags are team")
        await page.get_by_role("link", name="7 days").click()
        by_team = page.get_by_role("link", name="team", exact=True)
        await by_team.click()
        await expect(page.locator("#breakdown tbody th")).to_contain_text(["web"])
        await expect(by_team).to_be_focused()


async def test_the_table_and_its_totals_are_of_one_time_and_never_mix_currencies(page):
    async with team_with_pools() as team:
        await page.goto(f"{team.api.url}/api/dashboard")
        await sign_in(page, team.keys["reader"])
        await expect(page.locator("#spent a")).to_be_visible()
        web_and_api = {"o/web": RepositoryUse(busy=30), "o/api": RepositoryUse(busy=10)}
        await add_day(team.app, "linux", 1, used(0.152), repositories=web_and_api)
        await add_day(team.app, "arm", 1, used(0.008))
        await add_day(team.app, "paris", 1, used(4), currency="EUR")
        await page.locator("#spent a").click()
        costs = page.locator("#breakdown tbody td:first-of-type")
        await expect(costs).to_contain_text(["2.00 EUR", "0.076 USD", "0.004 USD"])
        for total in ("#breakdown tfoot", "#cost .figures", "#spent"):
            await expect(page.locator(total)).to_contain_text("2.00 EUR + 0.08 USD")
        await expect(page.locator("#cost .chart > p")).to_have_text(["EUR a day (UTC)", "USD a day (UTC)"])

        await page.goto(f"{team.api.url}/api/dashboard#cost=repository&pool=linux")
        await expect(page.locator("#breakdown tbody th")).to_have_text(["o/web", "o/api"])
        await expect(costs).to_have_text(["0.057 USD", "0.019 USD"])
