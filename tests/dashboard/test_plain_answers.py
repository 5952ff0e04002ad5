"""The page answers an on-call engineer's questions: is it healthy, why did work wait, and what failed."""

import asyncio
import copy
import dataclasses
import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from fleetkeeper.control.checkin import tokens
from fleetkeeper.jobs.rules.protocol import Result
from fleetkeeper.jobs.rules.spec import Submission
from fleetkeeper.jobs.store.submit import submit
from tests.dashboard.test_troubled_fleet import call, pool_link, sign_in
from tests.support.batch import Puppet
from tests.support.team import team_with_pools
from tests.support.troubled_fleet import FUNCTION_KEY, Snapshot
from tests.support.world import play, pool

pytestmark = pytest.mark.asyncio(loop_scope="session")

OUTPUT = "\ufffd[32mloading\ufffd[0m\n" * 80 + "\ufffd[1;31mbad frame\ufffd[0m"
"""The agent reports an escape character as U+FFFD."""
BANNED = re.compile(r"items? of work|stale|\bpass(?:es)?\b|push demand|closed \(", re.IGNORECASE)


async def story(world):
    """It runs from 09:00 to 09:20 on 5 January.

    - `ci` was at its ceiling from 09:02 until about 09:10, and has since had two spare nodes on an old image;
    - `gpu` is two nodes short, because Azure has no such VMs, and the job `train` waits for them;
    - in `batch`, task 157 of `render` has failed 8 times, and the job `sleep` is running.
    """
    linux, gpu = world.add_set("linux", 2), world.add_set("gpu")
    workers = world.add_set("workers", 1, size="Standard_D16s_v5")
    ci = world.add_ci("ci", linux)
    await world.configure(
        ci=pool(linux, max_nodes=2, idle_timeout="2h", mode="grow"),
        gpu=pool(gpu, demand="jobs", max_nodes=2),
        batch=pool(workers, demand="jobs", min_nodes=1, max_nodes=1),
    )
    await world.run_until(120)
    ci.submit(6, 240)
    await world.run_until(900)
    world.cloud.change_model(linux)
    world.cloud.stock_out(gpu)

    app, vm = world.app, workers.vms[0]
    jobs = {}
    for name, options in {
        "train": {"pool": "gpu", "count": 8},
        "sleep": {"pool": "batch", "count": 1},
        "render": {"pool": "batch", "count": 200, "failed_retries": 20, "failed_delay": 15},
    }.items():
        jobs[name] = await submit(app, Submission(name=name, command=["x"], **options))
    token = await tokens.join(app, "batch", vm.vm_id, await tokens.new_join_token(app, "batch"))
    node = Puppet(world, vm, token)
    world.guests.staff([workers], lambda _: node)
    claimed, sleeping, failures = [], [], 0
    while world.time < 1200:
        sleeping += [each for each in claimed if each.startswith(jobs["sleep"])]
        bad = [each for each in claimed if each.startswith(f"{jobs['render']}.157.")]
        if failures == 8:
            sleeping, bad = sleeping + bad, []
        failures += len(bad)
        ended = [each for each in claimed if each not in sleeping]
        done = [Result(each, "exited", -11, OUTPUT) if each in bad else each for each in ended]
        claimed = await node.claim(holding=sleeping, done=done)
        await world.run_for(5)
    return Snapshot(world.tables, world.blobs, app.now(), jobs)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet():
    return await asyncio.to_thread(play, story)


@pytest_asyncio.fixture(loop_scope="session")
async def url(fleet):
    """Each test has its own copy of the storage, since some change it."""
    async with copy.deepcopy(fleet).served() as served:
        yield served


async def visit(page, url, address="", key=FUNCTION_KEY):
    await page.goto(f"{url}/api/dashboard{address}")
    await sign_in(page, key)
    await loaded(page)


async def loaded(page):
    await expect(page.locator("#health")).to_be_visible()
    await expect(page.locator(".loading")).to_have_count(0)


async def test_the_page_opens_with_the_verdict_and_names_the_pool_that_it_shows(page, url, look):
    status = await call(url, "GET", "status")
    await visit(page, url)
    await expect(page.locator("main h2").first).to_have_text(status["verdict"]["text"])
    await expect(page.locator("#health li")).to_contain_text(
        ["Pool batchA job keeps failingSomeone must act", "Pool gpu"]
    )
    await expect(page.locator("#totals")).to_contain_text(
        re.compile("All pools together.*1 of 32 short · 2 spare")
    )
    warning = status["pools"]["batch"]["warnings"][0]
    for text in (warning["text"], warning["help"], warning["command"]):
        await expect(page.locator(".warning").first).to_contain_text(text.replace("`", ""))
    await expect(page.locator(".warning .badge").first).to_have_text(re.compile("must act|No action"))
    assert (page.url.partition("#")[2], await page.title()) == ("pool=batch", "batch · Fleetkeeper")
    await look("verdict")

    for name in ("ci", "gpu", "batch"):
        await pool_link(page, name).click()
        await expect(page).to_have_title(f"{name} · Fleetkeeper")
        await loaded(page)
        assert not BANNED.findall(await page.locator("body").inner_text())
    await page.get_by_role("link", name="Show the job and its output").click()
    await expect(page.locator("#job")).to_contain_text("render")


async def test_a_task_that_keeps_failing_is_found_by_its_jobs_name_and_shows_how_it_ended(page, url, look):
    await visit(page, url)
    await page.get_by_role("searchbox").fill("REND")
    await page.locator("#matching-jobs").get_by_role("link", name="render").press("Enter")
    await expect(page).to_have_title("Job render · Fleetkeeper")
    await expect(page.locator("#subject")).to_be_focused()
    await expect(page.locator("#tasks h3")).to_have_text(["Task 157"])
    await expect(page.locator("#tasks")).to_contain_text("it has failed 8 times")
    await expect(page.locator("#tasks")).to_contain_text("killed by SIGSEGV")
    output = page.get_by_role("group", name="Output of attempt 8")
    assert await output.text_content() == "loading\n" * 80 + "bad frame"
    frame, text = await output.bounding_box(), await output.locator("pre").bounding_box()
    assert text["y"] < frame["y"] and text["y"] + text["height"] <= frame["y"] + frame["height"]
    await look("failing-task")

    failed = page.get_by_role("link", name="Out of retries (0)")
    await failed.press("Enter")
    await expect(page.locator("#tasks")).to_contain_text("No task has run out of retries.")
    await expect(failed).to_be_focused()


async def test_a_queued_job_says_why_it_waits_and_a_cancelled_one_says_so_at_once(page, url, fleet):
    await visit(page, url, f"#job={fleet.jobs['train']}")
    await expect(page.locator("#job .lead")).to_contain_text(re.compile("a node of pool gpu.*capacity"))
    await call(url, "POST", f"jobs/{fleet.jobs['sleep']}/cancel")
    await page.goto(f"{url}/api/dashboard#job={fleet.jobs['sleep']}")
    await expect(page.locator("#job header .badge")).to_have_text("Cancelled")
    await expect(page.locator("#job")).to_contain_text("1 task that was running is being stopped.")


async def test_a_pause_shows_who_gave_it_and_why(page, url):
    await call(url, "PUT", "pools/batch/pause", params={"reason": "disk swap"})
    await visit(page, url, "#pool=batch")
    in_force = page.get_by_role("list", name="In force")
    await expect(in_force).to_contain_text(re.compile("by function key.*disk swap.*fleetkeeper resume"))


async def test_a_time_chosen_by_pointer_or_keyboard_shows_why_work_waited_then(page, url, look):
    await visit(page, url, "#pool=ci")
    await expect(page.locator("#account")).not_to_contain_text("max_nodes")
    chart, then = page.get_by_role("slider"), page.locator("#then")
    width = (await chart.bounding_box())["width"]
    await chart.click(position={"x": width * 0.25, "y": 60})
    await expect(then).to_contain_text(re.compile(r"ci at 5 Jan 09:0[45].*jobs are waiting.*max_nodes"))
    await expect(page.locator("#timeline h2")).to_contain_text("History around 5 Jan 09:0")
    await expect(then).to_be_in_viewport(ratio=0.9)
    await look("chosen-time")

    await chart.press("End")
    await expect(then).to_contain_text(re.compile("ci at 5 Jan 09:(19|20)"))
    await expect(then).not_to_contain_text("max_nodes")
    await expect(chart).to_be_focused()
    assert re.search("#pool=ci&at=2026-01-05T09:(19|20)", page.url)
    await chart.press("Escape")
    await expect(then).to_have_count(0)
    assert page.url.endswith("#pool=ci")


async def test_a_wait_of_days_ago_is_reached_by_its_address_and_by_the_charts_controls(page, fleet):
    async with dataclasses.replace(fleet, now=fleet.now + 3 * 86400).served() as url:
        await visit(page, url, "#pool=ci&at=2026-01-05T10:05+01:00")
        then, chart = page.locator("#then"), page.get_by_role("slider")
        await expect(then).to_contain_text(re.compile("09:05:00 UTC.*max_nodes"))
        await expect(chart).to_have_attribute("aria-valuetext", re.compile(r"5 Jan 09:0.* [1-9] waiting"))
        await expect(page.locator("#timeline")).not_to_contain_text("Nothing changed")
        await expect(page.get_by_role("list", name="Marks")).to_contain_text("new image")

        await page.get_by_role("link", name="Back to now").click()
        await page.get_by_role("link", name="24 hours").click()
        for day in ("07", "06", "05"):
            await page.get_by_role("link", name="Earlier").click()
            await expect(page).to_have_url(re.compile(f"until=2026-01-{day}"))
            await loaded(page)
        await chart.press("Home")
        await expect(then).to_contain_text("ci at 5 Jan 09:0")
        await page.get_by_label("Time (UTC)").fill("2025-01-01T10:00")
        await page.get_by_role("button", name="Explain").click()
        await expect(then.locator(".alert")).to_contain_text("history_retention")
        await page.goto(f"{url}/api/dashboard#pool=ci&at=teatime")
        await expect(then).to_contain_text("“teatime” is not a time")


async def test_a_limited_key_is_told_of_its_limit_and_never_that_no_pool_exists(page):
    async with team_with_pools() as team:
        await visit(page, team.api.url, "#pool=ci", await team.add_key("mine", "reader", pools=["batch"]))
        await expect(page.locator("#unknown h2")).to_have_text("Your key does not cover a pool “ci”")
        await expect(page.locator("#unknown p")).to_have_text("It is limited to batch.")

        config = await team.api.call("GET", "/config")
        await team.api.call("PUT", "/pools/batch/detach")
        await team.api.call("PUT", "/config", {"pools": {"ci": config["pools"]["ci"]}})
        await page.reload()
        await expect(page.locator("#health")).to_contain_text("Your key may see only batch")


async def test_the_keyboard_keeps_its_place_through_a_refused_sign_in_and_can_skip_ahead(page, url):
    await page.goto(f"{url}/api/dashboard#pool=ci")
    await sign_in(page, "fkk_wrong")
    await expect(page.get_by_role("alert")).to_contain_text("refused")
    await expect(page.get_by_label("Key or token")).to_be_focused()
    await sign_in(page, FUNCTION_KEY)
    await loaded(page)
    await expect(page.locator("main")).to_be_focused()

    await page.reload()
    await loaded(page)
    await page.keyboard.press("Tab")
    skip = page.get_by_role("link", name="Skip to the main content")
    await expect(skip).to_be_focused()
    await expect(skip).to_be_in_viewport()
    await page.keyboard.press("Enter")
    await expect(page.locator("#subject")).to_be_focused()
    assert page.url.endswith("#pool=ci")
