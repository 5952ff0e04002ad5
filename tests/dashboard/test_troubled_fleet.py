"""The page tells a reader the truth about a fleet in trouble, on a desktop and on a phone.

DASHBOARD_SHOTS=folder pytest tests/dashboard/test_troubled_fleet.py    # also saves pictures
"""

import asyncio
import contextlib
import re
from types import SimpleNamespace

import httpx
import pytest
import pytest_asyncio
from playwright.async_api import expect

from fleetkeeper import settings
from tests.support.cli import run
from tests.support.troubled_fleet import FUNCTION_KEY, OUTPUT, story
from tests.support.world import play

pytestmark = pytest.mark.asyncio(loop_scope="session")
on_both_screens = pytest.mark.parametrize("screen", ["desktop", "phone"])

SCENARIO = """
description: Six busy workers move to a new image, and two of them are evicted on the way.
duration: 20m
config:
  pools:
    ci:
      mode: manage
      scale_sets:
        - /subscriptions/example/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/spot
      demand: {type: target, nodes: 6}
      busy: check-in
      max_nodes: 10
      max_unavailable: 2
scale_sets:
  spot: {vms: 6, spot: true}
timeline:
  - {at: 0s, submit: {pool: ci, count: 6, duration: 2m, sustain: true}}
  - {at: 2m, change_model: {scale_set: spot}}
  - {at: 8m, evict: {scale_set: spot, count: 2}}
expect:
  - {measure: jobs_interrupted, at_most: 0}
  - {measure: vms_stale, pool: ci, at: 19m, at_most: 0}
  - {measure: vms_running, at_least: 6, at_most: 6}
"""


async def call(url, method, route, **options):
    async with httpx.AsyncClient(headers={"x-functions-key": FUNCTION_KEY}, trust_env=False) as client:
        return (await client.request(method, f"{url}/api/{route}", **options)).raise_for_status().json()


async def new_key(url, name):
    return (await call(url, "POST", "keys", json={"name": name, "role": "reader"}))["key"]


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet():
    snapshot = await asyncio.to_thread(play, story)
    async with snapshot.served() as url:
        return snapshot, await new_key(url, "wall")


@pytest_asyncio.fixture(loop_scope="session")
async def app(fleet):
    snapshot, key = fleet
    async with contextlib.AsyncExitStack() as running:
        url = await running.enter_async_context(snapshot.served())
        yield SimpleNamespace(url=url, key=key, jobs=snapshot.jobs, stop=running.aclose)


async def sign_in(page, credential):
    await page.get_by_label("Key or token").fill(credential)
    await page.keyboard.press("Enter")


async def visit(page, app, address=""):
    await page.clock.install()
    await page.goto(f"{app.url}/api/dashboard{address}")
    await sign_in(page, app.key)
    await expect(page.locator("#pools")).to_be_visible()
    await expect(page.locator(".loading")).to_have_count(0)


def pool_link(page, name):
    return page.locator(f'#pools a[href="#pool={name}"]')


@on_both_screens
async def test_a_job_opens_on_its_failed_tasks_and_their_attempts(page, app, look):
    await visit(page, app)
    jobs, render = page.locator("#jobs"), app.jobs["render"]
    await expect(jobs.get_by_role("link")).to_have_count(8)
    await expect(jobs).to_contain_text("More jobs follow these 8.")
    await jobs.get_by_role("button", name="Show more").click()
    await expect(jobs.get_by_role("link")).to_have_count(11)
    await expect(jobs).not_to_contain_text(re.compile("100%|More jobs"))
    await expect(jobs.get_by_role("link", name="sweep")).to_contain_text("Cancelled")
    await expect(jobs.get_by_role("link", name=render)).to_contain_text("Failed")

    await jobs.get_by_role("link", name=render).click()
    await expect(page.locator("#job h2")).to_be_in_viewport()
    await expect(page.locator("#tasks h3")).to_have_text(["Task 1", "Task 3", "Task 5"])
    attempts = page.locator(".attempts").first.get_by_role("listitem")
    await expect(attempts).to_contain_text(
        [f"Attempt {n}: failed on workers_0 · exit code 3" for n in (2, 1)]
    )
    assert await attempts.locator("pre").all_text_contents() == [OUTPUT] * 2
    await look("1-job")
    await page.get_by_role("link", name="All (6)").click()
    await expect(page.locator("#tasks h3")).to_have_count(6)
    await page.goto(f"{app.url}/api/dashboard#job={render}&start=2")
    await expect(page.locator("#tasks h3")).to_have_text(["Task 3", "Task 5"])
    await expect(page.locator("#tasks footer")).to_contain_text("2 of 3 shown.")


@on_both_screens
async def test_overrides_holds_and_pauses_show_while_they_are_in_force(page, app, look):
    await visit(page, app, "#pool=linux")
    await expect(page.locator(".decisions > li")).to_have_count(100)
    await expect(page.locator("#timeline")).not_to_contain_text("Override")
    in_force = page.get_by_role("list", name="In force")
    await expect(in_force).to_contain_text("Override: max_nodes 20; lapses in 66 min (11:02 UTC).")
    await expect(in_force).to_contain_text(re.compile(r"1 node is held for inspection: linux-regular_\d"))
    await expect(pool_link(page, "linux").locator(".badge")).to_have_text(["override", "hold"])
    await look("2-in-force")
    await pool_link(page, "docs").click()
    await expect(in_force).to_contain_text("fleetkeeper resume docs")
    await expect(page.locator("#timeline")).to_contain_text("not carried out")
    await expect(page.locator("main")).not_to_contain_text(re.compile("observ", re.IGNORECASE))


@on_both_screens
async def test_pools_in_trouble_warn_and_come_first(page, app, look):
    await visit(page, app)
    await expect(page.locator("#pools .line")).to_have_text(
        [
            "armWork fits no size",
            re.compile(r"linux(Azure error|\d+ short)"),
            "windows8 nodes lost",
            "docsPaused",
            "steadySteady",
            "batchSteady",
        ]
    )
    await expect(page.locator("#pools .sign.good")).to_have_count(2)
    await expect(page.locator("#account h2")).to_have_text("arm")
    await page.locator("#pools").evaluate("panel => panel.scrollIntoView({block: 'nearest'})")
    await look("3-conditions")


async def test_the_cli_gives_the_same_conditions_in_the_same_order(app, monkeypatch):
    monkeypatch.setenv("FLEETKEEPER_URL", app.url)
    monkeypatch.setenv(settings.KEY, FUNCTION_KEY)
    status, why = [(await asyncio.to_thread(run, command)).out for command in ("status", "why")]
    expected = [
        ("arm", "Work fits no size"),
        ("linux", (await call(app.url, "GET", "status"))["pools"]["linux"]["condition"]["label"]),
        ("windows", "8 nodes lost"),
        ("docs", "Paused"),
    ]
    rows = status.partition("\nPOOL ")[2].splitlines()[1:5]
    assert [tuple(re.split(r"\s\s+", row)[:2]) for row in rows] == expected
    assert re.findall(r"^(\w+): ([^.]+)\.", why, re.MULTILINE)[:4] == expected
    assert re.search(r"steady/steady .*AllocationFailed \(past, \d+m ago\)", status)
    assert re.search(r"linux/linux-spot .*AllocationFailed$", status, re.MULTILINE)
    for text in (status, why):
        assert "Override: max_nodes 20; lapses in 1h5m" in text
        assert "1 node is held" in text
        assert "observ" not in text


@on_both_screens
async def test_an_error_that_has_passed_differs_from_a_live_one(page, app, look):
    await visit(page, app, "#pool=linux")
    await expect(page.locator(".error summary")).to_contain_text(
        re.compile("^AllocationFailed · .* ago · (Next|A) try")
    )
    await pool_link(page, "steady").click()
    summary = page.locator(".error.past summary")
    await expect(summary).to_have_text(
        re.compile(r"Past error, 5\d min ago: AllocationFailed · nothing waits on it")
    )
    await expect(page.locator("#subject")).not_to_contain_text(re.compile("Azure error|try"))
    await summary.scroll_into_view_if_needed()
    await look("4-past-error")


@on_both_screens
async def test_the_search_covers_the_fleet_in_the_clis_words(page, app, look):
    await visit(page, app, "#pool=linux")
    search, names = page.get_by_role("searchbox"), page.locator(".match strong")
    pools = (await call(app.url, "GET", "status"))["pools"]
    nodes = [node for pool in pools for node in (await call(app.url, "GET", f"pools/{pool}/nodes"))["nodes"]]
    for text, wanted in {
        "Ready": lambda node: node["phase"] == "ready",
        "stale": lambda node: node["stale"],
        "hold": lambda node: node["order"] == "hold",
        nodes[0]["vm_id"]: lambda node: node is nodes[0],
        " windows  lost ": lambda node: node["phase"] == "lost",
    }.items():
        await search.fill(text)
        expected = [node["name"] for node in nodes if wanted(node)]
        assert expected
        await expect(names).to_have_text(expected)
    await expect(names.first).to_be_in_viewport()
    await look("5-search")
    await search.fill("ARM_0")
    await names.click()
    await expect(page.locator("#account h2")).to_have_text("arm")
    await expect(page.locator("#linked-node")).to_contain_text("arm_0 · ready")
    await expect(page.locator("#linked-node")).to_be_in_viewport()
    await page.go_back()
    await expect(search).to_have_value("ARM_0")
    await page.go_back()
    await expect(page.locator("#account h2")).to_have_text("linux")


@on_both_screens
async def test_links_and_history_work(page, app, look):
    await visit(page, app, "#pool=ARM")
    title = page.locator("#account h2")
    await expect(title).to_have_text("arm")
    await page.goto(f"{app.url}/api/dashboard#pool=docs")
    await expect(title).to_have_text("docs")
    await pool_link(page, "linux").click()
    await expect(title).to_have_text("linux")
    await expect(title).to_be_in_viewport()
    for earlier in ("docs", "arm"):
        await page.go_back()
        await expect(title).to_have_text(earlier)
    await page.go_forward()
    await expect(title).to_have_text("docs")

    await page.goto(f"{app.url}/api/dashboard#job=batch-0")
    await expect(page.locator("#job .alert")).to_contain_text("no job")
    await page.goto(f"{app.url}/api/dashboard#pool=<b>amd")
    await expect(page.locator("#unknown h2")).to_have_text("There is no pool “<b>amd”")
    await expect(title).to_have_count(0)
    await look("6-links")


@on_both_screens
async def test_when_the_app_stops_old_data_stays_and_is_marked_wherever_it_shows(page, app, look):
    await visit(page, app, "#pool=steady")
    await pool_link(page, "arm").click()
    await expect(page.get_by_role("option", name="arm_0")).to_be_attached()
    await expect(page.locator(".loading")).to_have_count(0)
    await app.stop()
    await page.clock.fast_forward(600_000)
    await pool_link(page, "windows").click()
    await expect(page.locator("#nodes")).to_contain_text("The app cannot be reached.")
    await expect(page.locator(".loading")).to_have_count(0)

    await pool_link(page, "steady").click()
    await expect(page.get_by_role("option", name="steady_0")).to_be_attached()
    await expect(page.locator("#account")).to_contain_text(re.compile(r"Was: Steady.*checked 1\d min ago"))
    await expect(page.locator(".panel:not(:has(.old-mark))")).to_have_count(0)
    await expect(page.locator("#pools .sign.good")).to_have_count(0)
    await expect(page.locator("#freshness")).to_contain_text("Old data")
    await expect(page.locator("#freshness")).to_be_in_viewport()
    await look("7-app-stopped")


@on_both_screens
async def test_the_chart_keeps_every_mark_and_has_a_legend(page, app, look):
    await visit(page, app, "#pool=linux")
    await expect(page.locator("#timeline")).not_to_contain_text("New image")
    await expect(page.locator("#timeline footer")).to_contain_text("The latest 100.")
    decisions = (await call(app.url, "GET", "history?pool=linux&limit=1000"))["decisions"]
    labels = {
        "model": "new image or settings",
        "evicted": "evicted",
        "failed": "failed",
        "override": "pause or override",
    }
    legend = [
        f"{label} {sum(each['action'] == action for each in decisions)}\N{MULTIPLICATION SIGN}"
        for action, label in labels.items()
    ]
    entries = page.get_by_role("list", name="Marks").get_by_role("listitem")
    await expect(entries).to_have_text(legend)
    async with page.expect_response(re.compile(r"marks\?since=")):
        await page.clock.fast_forward(31_000)
    await page.locator("#chart").evaluate("panel => panel.scrollIntoView()")
    await page.locator(".lane .sign.active").click()
    await expect(page.locator(".marks-near")).to_contain_text("09:04 New image")
    await expect(page.locator(".marks-near")).to_be_in_viewport()
    await expect(entries).to_have_text(legend)
    await look("8-chart")
    await page.get_by_role("link", name="Back to now").click()
    await page.locator("#timeline").get_by_role("button", name="Show more").press("Enter")
    await expect(page.locator(".decisions > li")).to_have_count(len(decisions))


@on_both_screens
async def test_a_report_is_in_plain_words_and_its_slider_stays_in_view(page, report_file, look):
    await page.goto(report_file.as_uri())
    await expect(page.locator(".checks")).to_contain_text(
        "Jobs interrupted, evictions aside: 0 (expected none)."
    )
    await expect(page.locator(".checks")).not_to_contain_text(re.compile("_|invariant"))
    await look("8-report-checks")
    await expect(page.get_by_role("list", name="Marks")).to_contain_text("new image")
    await page.locator("#nodes").evaluate("panel => panel.scrollIntoView()")
    await expect(page.get_by_label("Moment of the run")).to_be_in_viewport()
    await look("8-report")


@pytest.fixture(scope="module")
def report_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "rollout.yaml").write_text(SCENARIO, encoding="utf-8")
    assert run("simulate", folder / "rollout.yaml", "--report", folder / "run.html").code == 0
    return folder / "run.html"


@on_both_screens
async def test_a_credential_travels_only_as_a_header_and_is_dropped_when_refused(page, app, screen, look):
    requests = []
    page.on("request", lambda request: requests.append(request))
    await page.clock.install()
    await page.goto(f"{app.url}/api/dashboard")
    for typed, answer in [
        ("“quoted”", "characters that no key has"),
        ("x" * 16_001, "longer"),
        ("fkk_x", "refused"),
    ]:
        await sign_in(page, typed)
        await expect(page.get_by_role("alert")).to_contain_text(answer)
    await look("0-sign-in")
    async with page.expect_request(f"{app.url}/api/v1/status") as sent:
        await sign_in(page, "eyJhbGciOiJSUzI1NiJ9.e30.c2ln")
    assert (await sent.value).headers["authorization"] == "Bearer eyJhbGciOiJSUzI1NiJ9.e30.c2ln"
    await expect(page.get_by_role("alert")).to_contain_text("refused")
    await sign_in(page, f" {FUNCTION_KEY} ")
    await expect(page.locator("#totals")).to_be_visible()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("#totals")).to_have_count(0)
    assert await page.evaluate("sessionStorage.length") == 0

    key = await new_key(app.url, screen)
    await sign_in(page, f"Bearer {key}")
    await page.reload()
    await expect(page.locator("#totals")).to_be_visible()
    texts = [page.url, await page.content(), *(request.url for request in requests)]
    assert not any(secret in text for secret in (key, "s3cret") for text in texts)
    assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    await call(app.url, "DELETE", f"keys/{screen}")
    await page.clock.fast_forward(6000)
    await expect(page.locator("#sign-in")).to_contain_text("The app refused that credential.")
    await expect(page.locator("#totals")).to_have_count(0)
