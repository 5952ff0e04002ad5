"""What an engineer on call reads during five faults, from a scheduler's outage to a missing role."""

import shlex

import pytest

from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.operator import views
from fleetkeeper.core.advice import as_note
from fleetkeeper.core.status import Explanation
from fleetkeeper.formats.access import Caller
from fleetkeeper.jobs.rules.protocol import Result
from fleetkeeper.jobs.rules.spec import Submission
from fleetkeeper.jobs.store.explaining import explained
from fleetkeeper.jobs.store.reading import get_job
from fleetkeeper.jobs.store.submit import submit
from fleetkeeper.simulator.cloud import errors
from tests.operate.test_plain_answers import status
from tests.support.batch import Puppet
from tests.support.played import SETTINGS, Played
from tests.support.stories import Story
from tests.support.world import pool, simulated


@simulated(settings=SETTINGS)
async def test_a_schedulers_outage_loses_no_node_and_shows_no_empty_queue(world, monkeypatch):
    played = Played(world, "jenkins", world.add_set("linux", 2), monkeypatch)
    await played.configure(min_nodes=1, idle_timeout="2h")
    await world.run_for(90)
    played.down, began = True, world.app.now()
    await world.run_for(400)
    during = await world.status()
    ci, totals = during.pools["ci"], during.verdict.totals
    assert (ci.ready, totals.missing, totals.spare) == (2, 0, 0) and ci.queue_unknown
    assert "Waiting: unknown for 1 pool." in totals.text
    assert ci.warnings[0].help.startswith("Check that Jenkins is up, that Fleetkeeper can reach it")
    assert during.verdict.text == "1 of 1 pool needs someone. Pool ci: Cannot see the queue."

    played.down, ended = False, world.app.now()
    await world.run_for(130)
    entries = [each for each in world.journal.decisions if each.action.startswith("queue_")]
    assert [each.action for each in entries] == ["queue_unknown", "queue_known"]
    assert "status 502" in entries[0].reason
    for chart in (await views.samples(world.app, "ci"), await views.samples(world.app, "ci", since="9m")):
        assert chart.queue_unknown_at and chart.samples[-1].at not in chart.queue_unknown_at
        assert all(began <= at <= ended + 30 for at in chart.queue_unknown_at)


@simulated
async def test_a_bad_image_stays_the_present_error_and_the_advice_is_the_way_back(world):
    linux = world.add_set("linux", 2)
    story = await Story(world, linux, demand="target", boot_timeout="5m").begin(2)
    world.cloud.change_model(linux, broken="silent")
    await story.at(600)
    for seconds in range(600, 900, 60):
        await story.at(seconds)
        now = await story.status()
        (warning,) = now.warnings
        assert now.scale_sets["linux"].last_error.live
    assert warning.text.startswith("No VM has come up on the new image of linux. The latest failure: 1 VM")
    command = shlex.split(warning.help.split("`")[1])
    assert command[:3] == ["az", "vmss", "update"]
    assert command[-2:] == ["--set", "virtualMachineProfile.storageProfile.imageReference.version=1.0.1"]
    assert "only lists" in warning.help

    world.cloud.change_model(linux, broken="silent")
    await world.run_for(800)
    (warning,) = (await story.status()).warnings
    assert "the last good one" in warning.help and "1.0.2" not in warning.help


async def batch_node(world, workers):
    await world.configure(batch=pool(workers, demand="jobs", min_nodes=1, max_nodes=1))
    await world.run_for(5)
    app, vm = world.app, workers.vms[0]
    token = await tokens.join(app, "batch", vm.vm_id, await tokens.new_join_token(app, "batch"))
    node = Puppet(world, vm, token)
    world.guests.staff([workers], lambda _: node)
    return node


@simulated
async def test_a_job_that_keeps_failing_is_in_the_verdict_however_many_jobs_are_newer(world):
    app, node = world.app, await batch_node(world, world.add_set("workers", 1))
    job = await submit(
        app,
        Submission(pool="batch", name="render", count=1, command=["x"], failed_retries=None, failed_delay=5),
    )
    claimed = []
    while (await get_job(app, job)).attempts.failed < 3:
        assert not any(each.job for each in (await world.status()).pools["batch"].warnings)
        claimed = await node.claim(done=[Result(each, "exited", 1, "") for each in claimed])
        await world.run_for(5)
    for number in range(10):
        await submit(app, Submission(pool="batch", name=f"newer-{number}", count=1, command=["x"], after=job))
    await world.run_for(31)
    now = await world.status()
    assert now.verdict.text == "1 of 1 pool needs someone. Pool batch: A job keeps failing."
    (warning,) = now.pools["batch"].warnings
    assert (warning.job, warning.command) == (job, f"fleetkeeper jobs trace {job} 0")
    assert warning.text.startswith("Job render: ") and now.pools["batch"].reason == "1 task is waiting."
    newer = await submit(app, Submission(pool="batch", name="sound", count=1, command=["x"]))
    assert "render" not in (await explained(app, [await get_job(app, newer)]))[0].why


@simulated
async def test_a_pools_status_names_five_troubled_jobs_and_counts_the_rest(world):
    node = await batch_node(world, world.add_set("workers", 1, size="Standard_D16s_v5"))
    for number in range(7):
        job = Submission(pool="batch", name=f"job-{number}", count=2, command=["x"], failed_retries=0)
        await submit(world.app, job)
        await world.run_for(1)
    claimed = await node.claim()
    first_tasks = [each for each in claimed if each.split(".")[-2] == "0"]
    still_running = [each for each in claimed if each not in first_tasks]
    await node.claim(holding=still_running, done=[Result(each, "exited", 1, "") for each in first_tasks])
    await world.run_for(31)
    warnings = (await world.status()).pools["batch"].warnings
    assert [each.text.partition(":")[0] for each in warnings] == [f"Job job-{number}" for number in range(5)]
    assert warnings[-1].text.endswith("2 newer jobs also need someone.")


@pytest.mark.parametrize(
    ("quota", "other_way"), [("cores", "another region"), ("standardDSv5Family", "another family")]
)
@simulated
async def test_a_full_quota_says_where_and_how_much_to_ask_for(world, quota, other_way):
    linux = world.add_set("linux", 1)
    world.cloud.quotas.set(quota, 8, subscription=linux.subscription, region=linux.region)
    story = await Story(world, linux, demand="target").begin(5)
    (warning,) = (await story.status()).warnings
    assert warning.text.endswith("in eastus.") and other_way in warning.help
    assert "in eastus from 8 to at least 20 vCPUs" in warning.help
    (grown,) = story.decisions("grow")
    assert "3 more nodes cannot be added. linux cannot grow past Azure's quota" in grown.reason


@simulated
async def test_a_quota_names_the_pools_that_use_it_and_that_the_caller_may_see(world):
    await world.configure(a=pool(world.add_set("a"), demand=1), b=pool(world.add_set("b"), demand=1))
    await world.run_for(10)
    assert {each.pools for each in (await world.status()).quotas} == {("a", "b")}
    limited = await views.status_for(world.app, Caller(id="k", name="k", role="reader", pools=("a",)))
    assert {each.pools for each in limited.quotas} == {("a",)}


@pytest.mark.parametrize(
    "error",
    [errors.unauthorized("id", "A/write", "/s"), errors.linked_unauthorized("B/read", "A/write", "/s")],
)
def test_a_missing_role_names_the_action_to_allow(error):
    refused = Explanation(code="backoff", text=f"It failed ({error.message}).", failure="auth")
    assert "a role that allows `A/write`" in as_note(refused, "ci", status()).help
