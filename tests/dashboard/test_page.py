import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from fleetkeeper.common.durations import format_time
from fleetkeeper.core.status import (
    Explanation,
    ForecastStatus,
    Intervention,
    LastError,
    Mark,
    ModelRange,
    QuotaStatus,
)
from tests.support.canned_api import NOW, canned_api, decision, node, scale_set

pytestmark = pytest.mark.asyncio(loop_scope="session")

MARKUP = "<img src=x onerror=alert(1)></script>&amp;"


@pytest_asyncio.fixture(loop_scope="session")
async def api(page):
    await page.clock.install(time=NOW)
    async with canned_api() as canned:
        canned.set_pool("ci", [node(0, job="build 7"), node(1, running=0), node(2, running=None)])
        yield canned


async def visit(page, api):
    await page.goto(api.url)
    await expect(page.locator("#nodes .sets")).to_be_attached()


def job(name, state, tasks):
    return {
        "id": "j1",
        "name": name,
        "pool": "ci",
        "state": state,
        "count": sum(tasks.values()),
        "tasks": tasks,
        "attempts": {"lost": 3, "failed": 0},
        "submitted_at": format_time(NOW - 60),
        "finished_at": None,
        "failing": 0,
        "notes": [],
    }


async def test_the_policy_allows_only_the_pages_own_script_and_forbids_frames(page, api):
    policy = (await page.goto(api.url)).headers["content-security-policy"]
    assert re.search(r"default-src 'none'; script-src 'sha256-[^ ]+'; style-src 'sha256-[^ ]+';", policy)
    assert "connect-src 'self';" in policy
    assert "frame-ancestors 'none'" in policy


async def test_totals_slots_quotas_and_jobs_show_their_figures(page, api):
    spot = [node(n, stale=n < 2, model=None) for n in range(3)]
    regular = [node(3, scale_set="regular")]
    sets = {
        "spot": scale_set(spot, hourly_cost=1.5, models=ModelRange(2, 9)),
        "regular": scale_set(regular, spot=False),
    }
    waits = {"waiting": 412, "waiting_since": format_time(NOW - 540), "wanted": 9, "short": 5}
    api.set_pool("ci", spot + regular, sets=sets, demand="jobs", work_noun="task", hourly_cost=1.5, **waits)
    api.quotas = [
        QuotaStatus(subscription="s", region="eastus", name="cores", limit=16, used=16, unit="vcpus"),
        QuotaStatus(
            subscription="s", region="west", name="spot", limit=56, used=56, unit="nodes", guessed=True
        ),
    ]
    tasks = {"queued": 0, "running": 1, "succeeded": 997, "failed": 2, "cancelled": 0}
    api.replies["jobs"]["jobs"] = [job("render", "running", tasks)]
    await visit(page, api)
    shown = {
        "#totals": ["412 tasksthe longest for 9 min", "Spot share75%", "1.50 USD"],
        "#pools": ["5 short"],
        "#nodes": [
            "2\N{EN DASH}9 image versions",
            "Old image, version unknown · 2 nodes",
            "Newest image · 1 node",
        ],
        "#quotas": ["Full", "16 of 16 vCPUs"],
        "#jobs": ["Running · 99%", "997 succeeded · 1 running · 2 failed"],
    }
    for panel, texts in shown.items():
        for text in texts:
            await expect(page.locator(panel)).to_contain_text(text)
    guess = page.locator("#quotas li", has_text="At least 56 nodes (a guess")
    await expect(guess).not_to_contain_text(re.compile("Full|56 of 56"))
    await expect(page.locator(".near .boxes .partial")).to_have_count(7)


async def test_the_chart_has_a_gap_and_no_zero_where_the_queue_was_unknown(page, api):
    api.set_pool("ci", [node(0)], queue_unknown=True)
    api.replies["pools/ci/samples"]["queue_unknown_at"] = [NOW - 180, NOW - 60]
    await visit(page, api)
    await expect(page.locator(".readout")).to_contain_text(re.compile("wanted unknown.*waiting unknown"))
    await expect(page.locator(".chart .gap")).to_have_count(2)
    line = await page.locator("path.line.waiting").get_attribute("d")
    assert re.findall(r"M([\d.]+) [\d.]+H([\d.]+)", line) == [("340.9", "681.8")]
    await expect(page.locator("#totals")).to_contain_text("WaitingUnknown1 queue cannot be seen")


async def test_markup_in_any_name_or_message_is_shown_as_text(page, api):
    nodes = [node(0, name=MARKUP, job=MARKUP, scale_set=MARKUP, stale=True, model=1)]
    error = LastError("unknown", MARKUP, MARKUP, format_time(NOW))
    api.set_pool(
        MARKUP,
        nodes,
        sets={MARKUP: scale_set(nodes, last_error=error, size=MARKUP)},
        reason=f"{MARKUP} {MARKUP}",
        in_force=(Intervention(kind="hold", text=MARKUP, undo=MARKUP),),
        marks=[Mark(at=format_time(NOW - 90), action="failed", times=1, nodes=0, reason=MARKUP)],
        why=(Explanation(code="x", text=f"{MARKUP}.", help=MARKUP),),
        decisions=[
            decision("constructor", reason=MARKUP, nodes=(MARKUP,)),
            decision("failed", 90, reason=MARKUP),
        ],
        models=[{"id": 1, "latest": False, "bad": False, "caller": MARKUP, "changes": [MARKUP]}],
    )
    await visit(page, api)
    await page.locator("#health").get_by_role("link", name=MARKUP).click()
    await page.get_by_role("option", name=MARKUP).hover()
    for place in [
        "#account h2",
        ".lead",
        ".why",
        ".in-force",
        ".error",
        ".model > p",
        "#picked",
        "#timeline",
    ]:
        await expect(page.locator(place)).to_contain_text(MARKUP)
    await page.get_by_role("searchbox").fill(MARKUP)
    await expect(page.locator("#matches h2")).to_contain_text(MARKUP)
    await expect(page.locator(".match strong")).to_have_text(MARKUP)
    await expect(page.locator("img")).to_have_count(0)


async def test_a_job_that_has_not_started_says_why(page, api):
    tasks = {"queued": 2, "running": 0, "succeeded": 0, "failed": 0, "cancelled": 0}
    api.replies["jobs/j1"] = job(MARKUP, "queued", tasks) | {"after": "j0", "why": "it waits for job j0"}
    api.replies["jobs/j1/tasks"] = {"tasks": [], "next": None}
    await page.goto(f"{api.url}#job=j1")
    await expect(page.locator("#job h2")).to_have_text(MARKUP)
    await expect(page.locator("#job .lead")).to_have_text("Not running: it waits for job j0.")
    await expect(page.get_by_role("link", name="j0")).to_have_attribute("href", "#job=j0")


async def test_a_phase_or_explanation_that_the_page_does_not_know_is_shown(page, api):
    api.set_pool(
        "ci", [node(0), node(1, phase="on ice")], why=(Explanation(code="novel", text="It is new."),)
    )
    await visit(page, api)
    await expect(page.locator(".cells .cell")).to_have_count(2)
    await expect(page.locator("#nodes .legend")).to_contain_text("on ice 1")
    await expect(page.locator("#account")).to_contain_text(re.compile("Needs attention.*It is new"))


async def test_a_refresh_keeps_focus_typing_scroll_and_open_details(page, api):
    earlier = [decision(ago=n + 1, nodes=("a", "b", "c")) for n in range(60)]
    api.set_pool("ci", [node(n) for n in range(12)], decisions=earlier)
    await visit(page, api)
    await page.locator("#timeline summary").first.click()
    await page.locator(".decisions").evaluate("list => list.scrollTop = 500")

    later = [decision("evicted"), *earlier]
    api.set_pool("ci", [node(n) for n in range(13)], decisions=later, updated_at=format_time(NOW))
    await page.clock.run_for(6000)
    await expect(page.locator(".decisions > li:nth-child(2) details")).to_have_attribute("open", "")
    assert await page.locator(".decisions").evaluate("list => list.scrollTop") >= 500

    await page.get_by_role("searchbox").press_sequentially("SPOT_1")
    await expect(page.locator(".match")).to_have_count(4)
    api.set_pool("ci", [node(n) for n in range(14)], updated_at=format_time(NOW + 1))
    await page.clock.run_for(6000)
    await expect(page.locator(".match")).to_have_count(5)
    await expect(page.get_by_role("searchbox")).to_be_focused()
    await expect(page.get_by_role("searchbox")).to_have_value("SPOT_1")


async def test_a_pools_link_keeps_the_focus_when_a_refresh_reorders_the_pools(page, api):
    api.set_pool("arm", [node(7)])
    await visit(page, api)
    link = page.locator("#pools").get_by_role("link", name="arm")
    await link.focus()
    api.set_pool("arm", [node(7)], wanted=3, short=2)
    await page.clock.run_for(6000)
    await expect(page.locator("#pools .line strong")).to_have_text(["arm", "ci"])
    await expect(link).to_be_focused()
    await expect(page.locator("#account h2")).to_have_text("ci")


async def test_pools_the_chart_and_nodes_work_by_keyboard(page, api):
    api.set_pool(
        "arm", [node(7, job="lint"), node(8, phase="closed", state="taking no more work", running=0)]
    )
    await visit(page, api)
    for key in [*["Tab"] * 6, "Enter"]:
        await page.keyboard.press(key)
    await expect(page.locator(".cells .cell")).to_have_count(2)
    await expect(page.get_by_role("slider")).to_be_visible()
    await page.get_by_role("button", name="Explain").focus()
    for key in ["Tab", "Home", "ArrowRight"]:
        await page.keyboard.press(key)
    reading = "5 Jan 10:13:00 UTC: 3 wanted, 2 ready, 1 busy, 2 waiting"
    await expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", reading)
    await page.get_by_role("link", name="Back to now").press("Tab")
    await expect(page.locator("#picked")).to_have_text("spot_7 · ready · busy · runs lint")
    await page.keyboard.press("ArrowRight")
    await expect(page.locator("#picked")).to_have_text("spot_8 · taking no more work")
    await page.reload()
    await expect(page.locator("#account h2")).to_have_text("arm")


async def test_a_failing_app_leaves_the_last_data_marked_old_until_it_recovers(page, api):
    await visit(page, api)
    api.failing = {"status"}
    await page.clock.run_for(6000)
    await expect(page.get_by_role("alert")).to_contain_text("Storage is failing. What you see was read at")
    await expect(page.locator("#freshness")).to_contain_text("Old data")
    await expect(page.locator(".cells .cell")).to_have_count(3)
    api.failing = set()
    await page.clock.run_for(6000)
    await expect(page.locator("#freshness")).to_contain_text("Live")
    await expect(page.get_by_role("alert")).to_be_empty()


async def test_one_failing_route_does_not_hide_the_rest(page, api):
    api.failing = {"pools/ci/nodes"}
    await page.goto(api.url)
    await expect(page.locator("#nodes")).to_contain_text("Storage is failing.")
    await expect(page.locator(".lead")).to_have_text("No work waits.")


async def test_a_pool_without_a_recent_check_is_called_old(page, api):
    api.set_pool("ci", [], updated_at=format_time(NOW - 600))
    await visit(page, api)
    await expect(page.locator("#health")).to_contain_text("1 of 1 pool needs someone")
    await expect(page.locator("#nodes .old-mark")).to_contain_text("not checked since 10:05:00 UTC")


async def test_pausing_stops_requests_and_says_how_old_the_page_is(page, api):
    await visit(page, api)
    await page.get_by_role("button", name="Pause updates").click()
    api.set_pool("ci", [], reason="Changed.")
    await page.clock.run_for(120_000)
    await expect(page.locator("#freshness")).to_have_text("Not updating · read 2 min ago")
    await expect(page.locator(".lead")).to_have_text("No work waits.")
    await page.get_by_role("button", name="Resume updates").click()
    await expect(page.locator(".lead")).to_have_text("Changed.")


async def test_an_app_without_pools_says_what_to_do(page, api):
    api.pools = {}
    await page.goto(api.url)
    await expect(page.locator("#health")).to_contain_text("fleetkeeper config apply")


async def test_two_thousand_nodes_and_long_names_fit_a_phone_in_the_dark(page, api):
    api.set_pool(
        "ci", [node(n) for n in range(2000)], reason="x" * 300, decisions=[decision(scale_set="y" * 64)]
    )
    await page.set_viewport_size({"width": 320, "height": 640})
    await page.emulate_media(color_scheme="dark")
    await visit(page, api)
    await expect(page.locator(".cells .cell")).to_have_count(2000)
    await expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320


async def test_every_state_has_a_shape_of_its_own(page, api):
    phases = [
        "unheard",
        "unknown",
        "closed",
        "reimaging",
        "booting",
        "evicted",
        "lost",
        "stopped",
        "deleting",
    ]
    nodes = [node(n, phase=phase) for n, phase in enumerate(phases)]
    api.set_pool("ci", nodes + [node(10 + n, running=running) for n, running in enumerate([0, 1, None])])
    await visit(page, api)
    shapes = await page.locator(".cells .cell").evaluate_all(
        """cells => cells.map(cell => getComputedStyle(cell, '::before')).map(style => [
            style.clipPath, style.borderRadius, style.borderStyle,
            style.backgroundImage === 'none', style.backgroundColor === 'rgba(0, 0, 0, 0)'].join())"""
    )
    assert len(set(shapes)) == 12


@pytest.mark.parametrize("screen", ["desktop", "phone"])
async def test_parked_nodes_have_shapes_of_their_own_and_the_forecast_says_why(page, api, look):
    phases = ["ready", "booting", "starting", "parking", "parked", "stopped", "deleting"]
    nodes = [node(n, phase=phases[n % 7], running=0) for n in range(21)]
    text = "After 80% of 412 past minutes like this one, demand rose by at most 3 nodes within 1m."
    api.set_pool("ci", nodes, forecast=ForecastStatus(spares=3, text=text))
    await visit(page, api)
    await expect(page.locator("#account")).to_contain_text(f"Forecast: 3 spare nodes{text}")
    await expect(page.locator("#pools")).to_contain_text("Steady")
    shapes = await page.locator("#nodes .legend .cell").evaluate_all(
        """cells => cells.map(cell => getComputedStyle(cell, "::before")).map(style =>
            [style.borderWidth, style.borderRadius, style.clipPath, style.backgroundImage].join())"""
    )
    assert len(set(shapes)) == len(phases)
    await page.locator("#nodes").scroll_into_view_if_needed()
    await look("parked")
