"""Why work waited, asked long after the wait is over."""

import json

import pytest

from fleetkeeper.common.durations import format_time
from fleetkeeper.common.errors import NotFound, Refused
from fleetkeeper.config.parse import parse_config
from fleetkeeper.control.operator import overrides, views
from fleetkeeper.control.operator.audit import Author
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.purge import purge
from fleetkeeper.control.store import rows, storage, timeline
from fleetkeeper.formats.access import FUNCTION_KEY
from fleetkeeper.formats.views import OverrideRequest
from fleetkeeper.simulator.cloud import Switches
from tests.support.played import SETTINGS, Played
from tests.support.stories import Story
from tests.support.world import pool, simulated


async def asked_at(world, moment, name="p"):
    return (await views.status_for(world.app, FUNCTION_KEY, name, moment)).pools[name]


def said(status):
    warnings = [(each.code, each.text, each.needs_person, each.command) for each in status.warnings]
    figures = status.wanted, status.ready, status.busy, status.upcoming, status.short, status.waiting
    return status.condition, status.reason, warnings, figures, status.in_force


async def watch(world, seconds, name="p"):
    """Return what the status says about every 7 seconds, by the time. None is the very instant of a pass."""
    seen = {}
    for _ in range(seconds // 7):
        await world.run_for(7.013)
        seen[exact_time(world)] = (await world.status()).pools[name]
    return seen


def exact_time(world):
    now = world.app.now()
    return format_time(now).replace("Z", f"{now % 1:.6f}"[1:] + "Z")


async def check_is_remembered(world, seen, name="p"):
    """Let the wait end and two hours go by. The app is down for those, which makes them quick to play."""
    while (await world.status()).pools[name].condition.code != "steady":
        assert world.time < 3600
        await world.run_for(30)
    world.host.outage(7200)
    await world.run_for(7200 + 60)
    assert (await world.status()).pools[name].condition.code != "old_data"
    for moment, then in seen.items():
        assert said(await asked_at(world, moment, name)) == said(then)


def check_says_steadily(seen, codes, text):
    for status in seen.values():
        assert status.short and not status.upcoming and "on the way" not in status.reason
        assert any(each.code in codes and text in each.text for each in status.warnings), status.warnings


async def timeline_rows(world):
    return await world.tables.query(*rows.of_pool("p"), *storage.prefix(rows.TIMELINE))


@simulated
async def test_a_wait_on_a_ceiling_has_the_ceiling_and_the_figures_of_its_time(world):
    story = await Story(world, world.add_set("linux", 2), max_nodes=2, min_nodes=2).begin()
    story.ci.submit(5, 280)
    await world.run_for(5)
    first = await watch(world, 60)
    check_says_steadily(first, {"max_nodes"}, "max_nodes of 2")
    assert {each.warnings[0].command for each in first.values()} == {
        "fleetkeeper override p --max-nodes 5 --for 2h"
    }
    story.ci.submit(2, 30)
    await overrides.override(world.app, "p", OverrideRequest(duration="5m", max_nodes=3))
    second = await watch(world, 200)
    assert all("max_nodes of 3" in each.reason for each in second.values())
    await check_is_remembered(world, first | second)


@pytest.mark.parametrize("figures", ["named", "none"])
def test_a_wait_on_a_quota_is_said_steadily_and_remembered(figures):
    @simulated(switches=Switches(subscription_reads=False, quota_figures=figures))
    async def play(world):
        world.cloud.quotas.set("cores", 8)
        story = await Story(world, world.add_set("linux", 2), demand="target").begin(4, settle=40)
        seen = await watch(world, 640)
        assert len([call for call in story.writes("resize") if call.error]) >= 3
        check_says_steadily(seen, {"quota"}, "quota of")
        assert {"a guess" in each.reason for each in seen.values()} == {figures == "none"}
        assert [each.guessed for each in (await world.status()).quotas] == [figures == "none"]
        world.cloud.quotas.set("cores", 100)
        await check_is_remembered(world, seen)

    play()


@simulated(switches=Switches(subscription_reads=False))
async def test_a_quota_that_was_raised_by_an_unknown_amount_is_a_guess(world):
    world.cloud.quotas.set("cores", 8)
    await Story(world, world.add_set("linux", 2), demand="target").begin(14)
    world.cloud.quotas.set("cores", 64)
    await world.run_for(400)
    assert [(each.used, each.limit, each.guessed) for each in (await world.status()).quotas] == [
        (56, 56, True)
    ]


@simulated
async def test_a_wait_on_a_stock_out_is_said_steadily_and_remembered(world):
    scale_set = world.add_set("linux", 1)
    world.cloud.stock_out(scale_set)
    story = await Story(world, scale_set, demand="target").begin(3, settle=120)
    seen = await watch(world, 900)
    assert len(story.writes("resize")) >= 3
    check_says_steadily(seen, {"backoff"}, "AllocationFailed")
    first, *_, last = seen.values()
    assert (first.needs_person, last.needs_person) == (False, True)
    world.cloud.restock()
    await check_is_remembered(world, seen)


@pytest.mark.parametrize("calls", [{"resize"}, None])
@simulated
async def test_a_wait_on_a_rate_limit_is_said_steadily_and_remembered(world, calls):
    story = await Story(world, world.add_set("linux", 1), min_nodes=1).begin()
    world.cloud.throttle(400, kinds=calls)
    story.ci.submit(3, 430)
    await world.run_for(35)
    seen = await watch(world, 330)
    for status in seen.values():
        assert status.short == 2 and not status.upcoming and not status.needs_person
        assert any("rate-limiting" in each.help for each in status.warnings), status.warnings
    await check_is_remembered(world, seen)


@simulated(settings=SETTINGS)
async def test_a_wait_on_a_schedulers_outage_is_remembered(world, monkeypatch):
    played = Played(world, "jenkins", world.add_set("linux", 1), monkeypatch)
    await played.configure(min_nodes=1)
    await world.run_for(90)
    played.down = True
    await world.run_for(35)
    seen = await watch(world, 100, "ci")
    for status in seen.values():
        assert status.condition.text == "Fleetkeeper cannot tell how many jobs are waiting."
        assert [(each.code, each.needs_person) for each in status.warnings] == [("source", True)]
    played.down = False
    await check_is_remembered(world, seen, "ci")


@simulated
async def test_a_pause_is_remembered_with_who_and_why(world):
    story = await Story(world, world.add_set("linux")).begin()
    await overrides.pause(world.app, "p", Author("alice", "Swapping the subnet"))
    story.ci.submit(1, 10)
    await world.run_for(5)
    seen = await watch(world, 30)
    for status in seen.values():
        (pause,) = status.in_force
        assert (pause.by, pause.reason) == ("alice", "Swapping the subnet")
        assert "(by alice, since 2026-01-05 09:01 UTC). Reason: Swapping the subnet." in pause.text
        assert [each.command for each in status.warnings] == ["fleetkeeper resume p"]
    await overrides.resume(world.app, "p")
    await check_is_remembered(world, seen)


@simulated
async def test_fleetkeepers_own_outage_does_not_read_as_steady(world):
    await Story(world, world.add_set("linux", 1), demand="target", busy="always").begin(1)
    world.host.outage(400)
    await world.run_for(100)
    await world.run_for(600)
    assert (await asked_at(world, "2m")).condition.code == "steady"
    assert (await asked_at(world, "7m")).condition.code == "old_data"
    minutes = [sample.at for sample in (await views.samples(world.app, "p", since="13m")).samples]
    assert 7 <= len(minutes) <= 11


@simulated
async def test_a_steady_reason_writes_nothing_and_moving_figures_add_no_row(world):
    story = await Story(world, world.add_set("linux", 1), max_nodes=1).begin()
    story.ci.submit(3, 5000)
    await world.run_for(60)
    before = await timeline_rows(world)
    await world.run_for(600)
    assert await timeline_rows(world) == before
    for _ in range(20):
        story.ci.submit(1)
        await world.run_for(20)
    assert len(await timeline_rows(world)) == len(before) == 1
    assert (await asked_at(world, "3m30s")).waiting == 12


@simulated
async def test_the_record_goes_as_far_back_as_the_history_and_says_so_beyond(world, monkeypatch):
    monkeypatch.setattr(timeline, "_FULL_ROW", 1)
    scale_set = world.add_set("linux", 1)
    ci = world.add_ci("p", scale_set)
    await world.configure(
        parse_config(json.dumps({"history_retention": "1h", "pools": {"p": pool(scale_set, max_nodes=1)}}))
    )
    await world.run_for(60)
    with pytest.raises(NotFound, match="Nothing is on record for p at"):
        await asked_at(world, "10m")
    for _ in range(3):
        ci.submit(1, 9000)
        await world.run_for(60)
    world.host.outage(3500)
    await world.run_for(3600)
    stored = len(await timeline_rows(world))
    await purge(world.app)
    assert 0 < len(await timeline_rows(world)) < stored
    assert (await asked_at(world, "59m")).waiting == 2
    with pytest.raises(
        Refused, match=r"History is kept for 1h \(history_retention\), so it goes back only to"
    ):
        await asked_at(world, "61m")
    with pytest.raises(Refused, match="in the future"):
        await asked_at(world, format_time(world.app.now() + 60))
    assert "History is kept for 1h" in (await views.history(world.app, "p", 10, since="2h")).note


@simulated
async def test_a_damaged_row_loses_only_its_own_time(world):
    story = await Story(world, world.add_set("linux", 1), max_nodes=1).begin()
    (row,) = await timeline_rows(world)
    await world.tables.write(*rows.of_pool("p"), [Write(row.key, "{", ANY)])
    story.ci.submit(2, 500)
    await world.run_for(60)
    assert (await asked_at(world, "10s")).waiting == 1
    with pytest.raises(NotFound):
        await asked_at(world, "90s")
