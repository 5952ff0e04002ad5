"""`fleetkeeper demo`. .ci/check-wheel runs it once more, to its own end and without Azurite."""

import asyncio
import os
import re
import signal

import aiohttp

from fleetkeeper.demo import chapters, first_job
from tests.support.azurite import need_azurite
from tests.support.cli import run
from tests.support.served import FLEETKEEPER
from tests.support.waiting import eventually


async def test_it_tells_every_chapter_on_azurite_and_with_open_stays_up_for_the_dashboard(tmp_path):
    need_azurite()
    log, opened, browser = tmp_path / "log", tmp_path / "opened", tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" >"{opened}"\n')
    browser.chmod(0o755)
    with log.open("wb") as output:
        demo = await asyncio.create_subprocess_exec(
            *FLEETKEEPER,
            "demo",
            "--open",
            env=os.environ | {"BROWSER": str(browser)},
            stdout=output,
            stderr=output,
        )
    try:
        await eventually(lambda: demo.returncode is not None or "runs on" in log.read_text(), 240, 0.5)
        told = log.read_text()
        assert "Storage is Azurite." in told and "Every outcome held." in told, told
        assert {"reimage", "evicted", "failed", "grow"} <= set(re.findall(r"s fleetkeeper (\w+)", told))
        assert told.index("The job is green.") < told.index("A new image is rolled out")
        page = opened.read_text().strip()
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            assert "<script" in await (await session.get(page)).text()
            assert "batch" in (await (await session.get(page.replace("dashboard", "status"))).json())["pools"]
        demo.send_signal(signal.SIGINT)
        assert await demo.wait() == 0
        assert "Traceback" not in log.read_text()
    finally:
        if demo.returncode is None:
            demo.terminate()
        await demo.wait()


def test_without_node_it_says_so_and_an_outcome_that_fails_ends_it_with_1(monkeypatch):
    async def chapter(fleet, story):
        story.check("The pool ci has 5 nodes.", len(fleet["ci"].vms) == 5)

    monkeypatch.setattr(first_job, "first_job", lambda story: asyncio.sleep(0))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(chapters, "CHAPTERS", [chapter])
    result = run("demo")
    assert "Node.js is not installed, so storage is in memory." in result.out
    assert (result.code, result.err.strip()) == (1, "This did not hold: The pool ci has 5 nodes.")
