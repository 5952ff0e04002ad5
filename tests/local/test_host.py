"""The local host, with small functions of its own."""

import asyncio
import json
from dataclasses import replace

import azure.functions as func
import pytest

from fleetkeeper.control.ports import StorageError
from fleetkeeper.local import triggers
from fleetkeeper.local.host import hosting, listening, run_timer
from fleetkeeper.local.invoker import Invoker
from fleetkeeper.local.listener import HIDE_SECONDS, Listener
from fleetkeeper.settings import SCHEDULE, BadSetting
from fleetkeeper.simulator.clock import EPOCH, now, run_virtual
from fleetkeeper.simulator.storage import MemoryQueues
from tests.support.shared import ROOT
from tests.support.waiting import eventually

HOST = json.loads((ROOT / "host.json").read_text())
OPTIONS = triggers.read([], HOST, {}).queue_options


def listen(code, texts, seconds, options=OPTIONS, hook=None, copies=1):
    """Feed messages to `code` for a while in virtual time, stop the host, and return the queues."""

    async def run():
        queues, invoker = MemoryQueues(now), Invoker(timeout=600)
        for text in texts:
            await queues.send("q", text)
        listeners = [
            Listener(queues.through(hook), "q", triggers.Function("f", "message", code), options, invoker)
            for _ in range(copies)
        ]
        running = asyncio.gather(*(listener.run() for listener in listeners))
        await asyncio.sleep(seconds)
        await invoker.stop(grace=2)
        await running
        return queues, [message.text for message in await queues.peek("q", 32)]

    return run_virtual(run())


def test_a_failing_message_is_retried_as_host_json_says_and_then_poisoned():
    attempts = []

    async def code(message):
        if message.get_body() == b"bad":
            attempts.append((message.dequeue_count, now()))
            raise ValueError("no")

    queues, _ = listen(code, ["bad", "good"], 120)
    counts, moments = zip(*attempts, strict=True)
    assert counts == (1, 2, 3, 4, 5)
    assert 4 * 5 <= moments[-1] - moments[0] <= 4 * 6
    assert queues.dump("q") == []
    assert [message.text for message in queues.dump("q-poison")] == ["bad"]


def test_a_long_invocation_keeps_its_message_from_other_copies():
    started = []

    async def code(message):
        started.append(message.id)
        await asyncio.sleep(10 * HIDE_SECONDS)

    queues, _ = listen(code, ["slow"], 11 * HIDE_SECONDS, copies=2)
    assert (len(started), queues.dump("q")) == (1, [])


def test_no_more_run_at_once_than_a_batch_and_the_threshold():
    running, most = set(), []

    async def code(message):
        running.add(message.id)
        most.append(len(running))
        await asyncio.sleep(1 + int(message.get_body()) % 7)
        running.remove(message.id)

    queues, _ = listen(code, map(str, range(200)), 200)
    assert (max(most), len(most), queues.dump("q")) == (
        OPTIONS.batch_size + OPTIONS.new_batch_threshold,
        200,
        [],
    )


def test_stopping_lets_a_cancelled_function_tidy_up_and_hands_its_message_back():
    tidied = []

    async def code(message):
        try:
            await asyncio.sleep(int(message.get_body()))
        finally:
            await asyncio.sleep(0.1)
            tidied.append(message.get_body())

    queues, visible = listen(code, ["2", "500"], 1)
    assert (tidied, visible, len(queues.dump("q"))) == ([b"2", b"500"], ["500"], 1)


def test_a_function_that_runs_out_of_time_fails_those_beside_it():
    async def run():
        invoker, sleep = Invoker(timeout=600), triggers.Function("f", "delay", asyncio.sleep)
        endless = invoker.start(sleep, 10_000)
        await asyncio.sleep(590)
        results = await asyncio.gather(endless, invoker.start(sleep, 20), return_exceptions=True)
        return list(map(type, results)), now() - EPOCH, await invoker.start(sleep, 20)

    assert run_virtual(run()) == ([TimeoutError, TimeoutError], 600, None)


def test_a_storage_outage_loses_no_message_and_ends_no_listener():
    done, start = [], []

    async def outage(call):
        start.append(now())
        if 0.5 < now() - start[0] < 60:
            raise StorageError("down")

    async def code(message):
        await asyncio.sleep(1)
        done.append(message.dequeue_count)

    queues, _ = listen(code, ["m"], 120, hook=outage)
    assert (done, queues.dump("q")) == ([1, 2], [])


def test_a_message_whose_hosts_all_died_is_poisoned_without_another_run():
    async def code(message):
        pytest.fail("ran")

    queues, _ = listen(code, ["m"], 1, options=replace(OPTIONS, max_dequeue_count=0))
    assert [message.text for message in queues.dump("q-poison")] == ["m"]


def small_app(settings=None, ticks=None):
    app = func.FunctionApp()

    @app.timer_trigger(arg_name="timer", schedule=f"%{SCHEDULE}%")
    async def tick(timer):
        ticks.append(timer.past_due)
        raise ValueError("every run fails")

    return triggers.read(app.get_functions(), HOST, settings or {})


def test_a_run_that_outlasts_its_period_is_followed_by_one_more_at_once():
    starts = []

    async def code(timer):
        starts.append(now() - EPOCH)
        await asyncio.sleep(100 if len(starts) == 1 else 1)

    async def run():
        invoker = Invoker(timeout=600)
        timer = triggers.Timer(triggers.Function("f", "timer", code), "*/30 * * * * *")
        running = asyncio.create_task(run_timer(timer, invoker, now))
        await asyncio.sleep(190)
        await invoker.stop(grace=2)
        await running

    run_virtual(run())
    assert starts == pytest.approx([30, 130, 150, 180])


async def test_a_timer_follows_its_setting_and_outlives_failures():
    ticks = []
    async with hosting(small_app({SCHEDULE: " * * * * * * "}, ticks), MemoryQueues(), listening(), "sesame"):
        await eventually(lambda: len(ticks) >= 2, timeout=25)
    assert ticks[:2] == [False, False]


@pytest.mark.parametrize(
    ("schedule", "due"),
    [
        ("", 30),
        ("*/2 * * * * *", 2),
        ("*/5 * * * *", 300),
        ("0 0 0 * * Fri", 86400),
        ("0 0 0 13 * Fri", 43 * 86400),
    ],
)
def test_a_schedule_has_its_seconds_first(schedule, due):
    assert small_app({SCHEDULE: schedule}).timers[0].next_after(0) == due


@pytest.mark.parametrize(
    "schedule", ["30s", "@hourly", "* * * *", "61 * * * * *", "0 0 0 31 2 *", "1" * 60 + "!"]
)
def test_a_wrong_schedule_is_refused_by_its_name(schedule):
    with pytest.raises(BadSetting, match=SCHEDULE):
        small_app({SCHEDULE: schedule})
