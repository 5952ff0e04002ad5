import asyncio
import json
import re
from datetime import datetime

import pytest
from playwright.async_api import expect

from fleetkeeper.simulator import report
from fleetkeeper.simulator.report import Check, Recorder, render_report
from fleetkeeper.simulator.report_checks import sentence
from fleetkeeper.simulator.scenario.schema import Expectation
from tests.support.batch import batch_pool
from tests.support.world import play, pool, simulated

MARKUP = "</script><img src=x onerror=alert(1)> $data"


def frames_of(recorder):
    return json.loads(recorder.finish("main", [], {}))["frames"]


async def rollout(world):
    """Three workers move to a new image, with a capture every minute."""
    scale_set = world.add_set("spot", 3, spot=True)
    world.add_ci("ci", scale_set)
    await world.configure(ci=pool(scale_set, demand=3))
    recorder = Recorder(world.app)
    for minute in range(20):
        await world.run_for(60)
        await recorder.capture()
        if minute == 0:
            world.cloud.change_model(scale_set)
    checks = [Check("All are current.", True, 1200), Check(MARKUP, False, 1200)]
    return render_report(MARKUP, MARKUP, [recorder.finish(MARKUP, checks, {})])


@pytest.mark.asyncio(loop_scope="session")
async def test_a_report_replays_a_run_from_one_file(page, tmp_path):
    file, fetched = tmp_path / "report.html", []
    file.write_text(await asyncio.to_thread(play, rollout), encoding="utf-8")
    page.on("request", lambda request: fetched.append(request.url))
    await page.goto(file.as_uri())
    await expect(page.locator("#verdict h2")).to_have_text(MARKUP)
    await expect(page.locator("#verdict")).to_contain_text("1 of 2 checks failed")
    await expect(page.locator(".model > p")).to_have_text([re.compile(r"Newest image\s+·\s+3 nodes")])
    await expect(page.locator("#timeline")).to_contain_text("Reimage")
    await expect(page.locator("path.line.ready")).to_have_count(1)

    await page.get_by_role("slider", name="Moment shown").press("End")
    await expect(page.locator("#then")).to_contain_text(
        re.compile("ci at .* into the run.*No work is waiting")
    )
    await page.keyboard.press("Escape")

    await page.get_by_label("Moment of the run").press("Home")
    await expect(page.locator("#timeline")).not_to_contain_text("Reimage")
    await page.keyboard.press("ArrowRight")
    await expect(page.locator("#nodes")).to_contain_text("2 image versions in use")
    await expect(page.locator("#nodes")).to_contain_text("Old image, 1 change behind")
    await page.get_by_role("link", name="ci ").click()
    await expect(page.locator("img")).to_have_count(0)
    assert fetched == [file.as_uri()]


@pytest.mark.parametrize(
    ("expectation", "value", "expected"),
    [
        (
            {"measure": "jobs_interrupted", "at_most": 0},
            0,
            "Jobs interrupted, evictions aside: 0 (expected none).",
        ),
        (
            {"measure": "vms_stale", "pool": "ci", "at": "1h", "at_least": 3, "at_most": 3},
            2,
            "VMs on an old model in ci at 1h: 2 (expected exactly 3).",
        ),
        (
            {"measure": "wait_longest", "since": "5m", "at_most": 300},
            None,
            "Longest wait of a job from 5m on: nothing to measure (expected at most 300 s).",
        ),
        (
            {"measure": "vm_hours", "since": "5m", "at": "1h", "at_least": 1, "at_most": 2},
            1.5,
            "VM-hours used from 5m to 1h: 1.5 (expected at least 1 and at most 2).",
        ),
    ],
)
def test_a_check_is_a_sentence(expectation, value, expected):
    assert sentence(Expectation.model_validate(expectation), value) == expected


@simulated
async def test_a_report_keeps_a_jobs_failed_tasks(world):
    batch, _ = await batch_pool(world)
    job = await batch.submit(4, 5, exit_code=lambda attempt: 7 * (attempt.task == 2), failed_retries=0)
    await batch.finish(by=600)
    recorder = Recorder(world.app)
    await recorder.capture()
    (task,) = frames_of(recorder)[0]["tasks"][job]["failed"]["tasks"]
    assert (task["index"], task["attempts"][0]["exit_code"]) == (2, 7)


def test_one_seed_always_gives_the_same_report():
    assert play(rollout, seed=3) == play(rollout, seed=3)


@pytest.mark.parametrize(
    ("captures", "kept"),
    [(1, [0]), (4, [0, 1, 2, 3]), (5, [0, 2, 4]), (6, [0, 2, 4, 5]), (12, [0, 4, 8, 11])],
)
@simulated
async def test_a_long_run_keeps_even_frames_and_both_ends(world, monkeypatch, captures, kept):
    monkeypatch.setattr(report, "MOST_FRAMES", 4)
    recorder, start = Recorder(world.app), world.app.now()
    for _ in range(captures):
        await recorder.capture()
        await world.run_for(1)
    frames = frames_of(recorder)
    assert [datetime.fromisoformat(frame["status"]["now"]).timestamp() - start for frame in frames] == kept
