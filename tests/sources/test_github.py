import pytest
from msgspec.structs import replace

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.config import Config
from fleetkeeper.config.parse import normalised_json
from fleetkeeper.control.ports import SourceError
from fleetkeeper.core.node.lifecycle import with_incarnation
from fleetkeeper.core.node.states import Closing
from fleetkeeper.sources.github import runner_config
from tests.support.github import GitHubRig
from tests.support.rig import SET_ID

KEY = "FLEETKEEPER_SECRET_KEY"


@pytest.fixture
async def rig():
    async with GitHubRig().running() as rig:
        yield rig


async def test_runners_runs_and_jobs_are_read_to_their_last_page(rig):
    for number in range(130):
        rig.register(f"other-{number}", ["other"])
    node = await rig.worker()
    await rig.submit(251)
    demand = await rig.demand()
    assert demand.loads[node.id].running == 1
    assert demand.waiting[0].count == 250


async def test_an_app_signs_in_once_and_again_when_its_token_expires(rig):
    pem = rig.github.apps.add_installed().pem
    rig.settings[KEY] = pem.replace("\n", " ")
    rig.configure(token=None, app={"id": 42, "installation_id": 7, "private_key": KEY})
    await rig.submit(1)
    assert [await rig.waiting(), await rig.waiting()] == [1, 1]
    assert len(rig.front.writes) == 2, "one token for runners, and one for polling"
    rig.github.tokens.clear()
    assert [await rig.waiting(), len(rig.front.writes)] == [1, 4]
    rig.settings[KEY] = "-----BEGIN RSA PRIVATE KEY----- AAAA -----END RSA PRIVATE KEY-----"
    with pytest.raises(SourceError, match=f"{KEY} does not hold an RSA private key"):
        await rig.demand()


async def test_runners_can_register_with_one_repository(rig):
    rig.configure(scope="repository")
    assert await rig.close(await rig.worker())
    assert all(call.path.startswith("/repos/octo-org/octo-repo/") for call in rig.front.calls)


async def test_asking_again_after_a_lost_reply_replaces_the_runner_and_counts_no_job(rig):
    node = rig.vm()
    await runner_config(rig.app, "ci", rig.pool, node)
    with pytest.raises(StateConflict, match="the next comes in 60 s"):
        await rig.join(node)
    rig.skew += 60
    await rig.join(node)
    assert len(rig.runners) == 1
    assert (await rig.demand()).loads == {}, "a runner that follows a failure must last before it counts"
    assert (await rig.demand()).loads[node.id].jobs_started == 0


async def test_a_busy_or_closing_node_gets_no_runner(rig):
    node = await rig.worker()
    with pytest.raises(StateConflict, match="closed"):
        await rig.join(replace(node, service=Closing("c", "scale_in", 0)))
    await rig.submit(1)
    with pytest.raises(StateConflict, match="still running a job"):
        await rig.join(node)


async def test_a_runner_made_while_its_node_is_being_closed_is_never_handed_out(rig):
    node, confirmed = rig.vm(), []

    async def close():
        confirmed.append(await rig.scheduler().close(node))

    rig.front.before_write = close
    with pytest.raises(StateConflict):
        await rig.join(node)
    assert confirmed == [True]
    assert rig.runners == {}


async def test_a_runner_handed_out_after_the_listing_is_still_closed(rig):
    node, scheduler = rig.vm(), rig.scheduler()
    await scheduler.demand(rig.nodes)
    await rig.join(node)
    await rig.submit(1)
    assert not await scheduler.close(node)


async def test_max_jobs_holds_although_no_pass_saw_the_jobs_run(rig):
    rig.configure({"max_jobs": 2})
    node = await rig.worker()
    await rig.submit(3)
    await rig.finish()
    await rig.finish()
    demand = await rig.demand()
    assert (demand.loads[node.id].jobs_started, demand.loads[node.id].running) == (2, 0)
    assert demand.waiting[0].count == 1
    await rig.join(rig.update(with_incarnation(node, born_at=node.born_at + 120)))
    assert (await rig.demand()).loads[node.id].jobs_started == 1


async def test_a_runner_that_registered_by_itself_is_closed_but_cannot_be_restored(rig):
    node = rig.vm()
    rig.register(node.vm.computer_name)
    await rig.submit(1)
    assert not await rig.scheduler().close(node)
    await rig.finish()
    assert [await rig.close(node) for _ in range(2)] == [True, True]
    assert (await rig.demand()).loads[node.id].running == 0
    await rig.scheduler().reopen(node)
    assert (await rig.demand()).loads == {}


async def test_a_busy_runner_that_registered_by_itself_takes_no_more_jobs_until_it_is_reopened(rig):
    node = rig.vm()
    runner = rig.register(node.vm.computer_name)
    await rig.submit(2)
    assert not await rig.close(node)
    await rig.finish()
    rig.dispatch()
    assert not runner["busy"]
    assert not (await storm_of_passes(rig)).loads[node.id].offline
    await rig.scheduler().reopen(node)
    assert not (await rig.scheduler().demand(rig.nodes)).loads[node.id].offline
    rig.dispatch()
    assert runner["busy"]


async def test_a_runner_that_another_pool_handed_to_a_vm_of_the_same_name_is_left_alone(rig):
    node = await rig.worker()
    other = rig.register(f"{node.vm.name}-0123456789ab")
    assert await rig.close(node)
    assert list(rig.runners.values()) == [other]


@pytest.mark.parametrize("from_agent", [True, False])
@pytest.mark.parametrize("known_before_closing", [True, False])
async def test_a_job_that_names_a_runner_keeps_its_vm_while_the_list_calls_it_idle(
    rig, from_agent, known_before_closing
):
    node = await rig.worker() if from_agent else rig.vm()
    runner, early = rig.runner(node) or rig.register(node.vm.computer_name), rig.scheduler()
    await early.demand(rig.nodes)
    await rig.submit(1)
    runner["busy"] = False
    if not known_before_closing:
        assert not await early.close(node)
    assert not await rig.close(node)
    assert bool(rig.runners) == known_before_closing
    assert (await rig.demand()).loads[node.id].running == 1
    await rig.finish()
    assert await rig.close(node)


async def test_a_job_on_a_runner_that_was_deleted_as_idle_counts_towards_max_jobs(rig):
    rig.configure({"max_jobs": 1})
    node = await rig.worker()
    runner, scheduler = rig.runner(node), rig.scheduler()
    await scheduler.demand(rig.nodes)
    await rig.submit(1)
    runner["busy"] = False
    assert not await scheduler.close(node)
    await rig.demand()
    await rig.finish()
    await rig.scheduler().reopen(node)
    with pytest.raises(StateConflict, match="max_jobs"):
        await rig.join(node)


def test_one_job_to_a_disk_is_the_default_and_unlimited_survives_storage():
    def stored(**settings):
        demand = GitHubRig().config() | {"token": KEY}
        pool = {"scale_sets": [SET_ID], "max_nodes": 1, "demand": demand, **settings}
        text = normalised_json(Config.model_validate({"pools": {"ci": pool}}))
        return Config.model_validate_json(text).pools["ci"].max_jobs

    assert [stored(), stored(max_jobs=None), stored(max_jobs=3), stored(max_jobs="Unlimited")] == [
        1,
        1,
        3,
        None,
    ]


async def test_a_runner_for_the_next_job_costs_one_call(rig):
    await rig.worker()
    await rig.submit(2)
    rig.front.calls.clear()
    await rig.finish()
    assert [call.method for call in rig.front.calls] == ["POST"]


async def storm_of_passes(rig):
    """As webhooks bring them. Afterwards the list of runners comes from storage."""
    for _ in range(40):
        demand = await rig.scheduler().demand(rig.nodes)
    rig.front.calls.clear()
    return demand


async def test_a_stored_list_of_runners_neither_miscounts_jobs_nor_vouches_for_a_busy_node(rig):
    node = await rig.worker()
    await rig.submit(1)
    assert (await storm_of_passes(rig)).loads[node.id].jobs_started == 1
    await rig.finish()
    scheduler = rig.scheduler()
    load = (await scheduler.demand(rig.nodes)).loads[node.id]
    assert (load.running, load.jobs_started) == (0, 1)
    assert [call.method for call in rig.front.calls] == ["POST"]
    await rig.submit(1)
    assert not await scheduler.close(node)


async def test_a_runner_that_registered_by_itself_after_a_stored_list_keeps_its_node(rig):
    node = rig.vm()
    first = rig.register(node.vm.computer_name)
    await storm_of_passes(rig)
    del rig.runners[first["id"]]
    rig.register(node.vm.computer_name)
    await rig.submit(1)
    scheduler = rig.scheduler()
    await scheduler.demand(rig.nodes)
    assert not await scheduler.close(node)
