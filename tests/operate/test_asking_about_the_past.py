"""`status`, `why --at` and `history --since`, through the CLI, the client and the real routes."""

import asyncio
from datetime import UTC, datetime

import pytest

from fleetkeeper import settings
from fleetkeeper.client import Client
from fleetkeeper.control.operator import keys, overrides
from fleetkeeper.control.operator.audit import Author
from fleetkeeper.formats.access import KeyRequest
from tests.support.cli import run
from tests.support.troubled_fleet import FUNCTION_KEY, Snapshot
from tests.support.world import play, pool


async def morning(world):
    """From 09:02 to 09:12 jobs wait at the ceiling of `ci`, which is paused long after they are done."""
    linux, docs = world.add_set("linux", 1), world.add_set("docs")
    ci = world.add_ci("ci", linux)
    pools = {"ci": pool(linux, min_nodes=1, max_nodes=1), "docs": pool(docs, demand=0)}
    await world.configure(**pools, gone=pool(world.add_set("gone"), demand=0, mode="observe"))
    await world.run_until(120)
    ci.submit(3, 300)
    for minute, command in ((20, overrides.pause), (25, overrides.resume), (30, overrides.pause)):
        await world.run_until(minute * 60)
        await command(world.app, "ci", Author("alice", f"Minute {minute}"))
    await world.run_until(40 * 60)
    made = {
        name: (
            await keys.create(world.app, KeyRequest(name=name, role="reader", pools=(name,)), Author())
        ).key
        for name in ("docs", "gone")
    }
    await world.configure(**pools)
    return Snapshot(world.tables, world.blobs, world.app.now(), {}), made


@pytest.fixture(scope="module")
def played():
    return play(morning)


@pytest.fixture
async def url(played, monkeypatch):
    async with played[0].served() as url:
        monkeypatch.setenv(settings.URL, url)
        monkeypatch.setenv(settings.KEY, FUNCTION_KEY)
        yield url


async def typed(line):
    result = await asyncio.to_thread(run, *line.split())
    print(f"$ fleetkeeper {line}\n{result.out}{result.err}")
    return result


async def test_status_opens_with_the_verdict_and_says_who_paused_and_why(url):
    lines = (await typed("status")).out.splitlines()
    assert lines[:2] == ["No pool needs anyone. 1 pool is paused.", "Nodes: 1 of 1 wanted are ready."]
    assert any("(by alice, since 2026-01-05 09:30 UTC). Reason: Minute 30." in line for line in lines)


async def test_why_at_takes_a_time_or_a_duration_and_refuses_what_it_cannot_answer(url):
    said = (await typed("why CI --at 2026-01-05T10:04+01:00")).out
    assert said == (await typed("why ci --at 36m")).out
    assert "ci: 2 short. 2 jobs are waiting." in said and "Someone must act." in said
    assert "Run: fleetkeeper override ci --max-nodes 3 --for 2h" in said
    assert list((await typed("why --at 36m --json")).json()["pools"]) == ["ci", "docs"]
    for line, text in {
        "why ci --at 15d": "History is kept for 14d",
        "why ci --at 2h": "Nothing is on record for ci",
        "why ci --at 2027-01-01": "in the future",
        "why ci --at 0001-01-01": "History is kept for 14d",
        "why ci --at yesterday": "like 3h for three hours ago",
        "why ci --at=": "the time is empty",
        "why nope --at 1m": "the pools are ci, docs",
        "history --since 1m --until 2m": "since must be earlier than until",
        "history --until 15d": "History is kept for 14d",
    }.items():
        result = await typed(line)
        assert (result.code, text in result.err) == (2, True), line


async def test_a_time_that_history_shows_gives_the_status_after_that_entry(url):
    decisions = (await typed("history ci --json")).json()["decisions"]
    paused_at = next(each["at"] for each in decisions if each["action"] == "pause")
    assert (await typed(f"why ci --at {paused_at} --json")).json()["pools"]["ci"]["paused"]


async def test_history_keeps_to_the_span_with_both_ends_included(url):
    async def minutes(options):
        decisions = (await typed(f"history ci {options} --json")).json()["decisions"]
        return [each["reason"][-2:] for each in decisions if each["by"] == "alice"]

    assert await minutes("--since 2026-01-05T09:25") == ["30", "25"]
    assert await minutes("--until 2026-01-05T09:25:00Z") == ["25", "20"]
    assert await minutes("--since 19m --until 11m") == ["25"]
    assert await minutes("--until 11m -n 1") == ["25"]
    assert "add --until 2026-01-05T09:25:00Z" in (await typed("history ci --until 11m -n 1")).err
    beyond = await typed("history ci --since 30d")
    assert "Minute 20" in beyond.out and "History is kept for 14d" in beyond.err


async def test_the_client_takes_datetimes(url):
    def ask():
        with Client() as client:
            then = client.status("ci", at=datetime(2026, 1, 5, 9, 4, tzinfo=UTC))
            return then.verdict.need_person, client.history(
                "ci", since=datetime(2026, 1, 5, 9, 26, tzinfo=UTC)
            )

    need_person, decisions = await asyncio.to_thread(ask)
    assert (need_person, [each.action for each in decisions]) == (("ci",), ["pause"])


async def test_a_limited_key_is_told_of_its_limit_and_not_that_no_pool_exists(url, played, monkeypatch):
    monkeypatch.delenv(settings.KEY)
    monkeypatch.setenv(settings.TOKEN, played[1]["docs"])
    assert "Your key may see only docs." in (await typed("status")).out
    assert list((await typed("why --at 36m --json")).json()["pools"]) == ["docs"]
    for line in ("status ci", "nodes ci", "why ci --at 36m"):
        assert "limited to docs" in (await typed(line)).err
    assert "Your key may see only docs" in (await typed("why ci")).err
    monkeypatch.setenv(settings.TOKEN, played[1]["gone"])
    for line in ("status", "why"):
        assert (await typed(line)).out.startswith("Your key may see only gone, and")
