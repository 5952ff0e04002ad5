"""The poll that repairs lost webhooks. None is delivered here."""

import pytest

from fleetkeeper.config import Config
from fleetkeeper.control.operator.configure import apply_config
from fleetkeeper.control.ports import SourceError
from fleetkeeper.simulator.github.replies import error
from fleetkeeper.sources.github import api
from fleetkeeper.sources.github.poll.runs import LISTED_WITHIN
from fleetkeeper.sources.github.scheduler import UNMATCHED_AFTER
from fleetkeeper.sources.probe import probe
from tests.support.github import LABELS, GitHubRig
from tests.support.rig import SET_ID

KEY = "FLEETKEEPER_SECRET_KEY"
DAY = 86_400


@pytest.fixture
async def rig():
    async with GitHubRig().running() as rig:
        yield rig


def polls(rig):
    return [call.path for call in rig.front.calls if "/runs" in call.path]


async def add_pools(rig, **labels):
    """Pools that differ in their labels. Returns a function that makes a pass over each."""
    base = rig.pool.model_dump(mode="json", exclude_unset=True)
    pools = {
        name: base | {"scale_sets": [SET_ID + name], "demand": base["demand"] | {"labels": own}}
        for name, own in labels.items()
    }
    await apply_config(rig.app, config := Config.model_validate({"pools": pools}))

    async def demands():
        rig.skew += 30
        return {
            n: await rig.app.schedulers["github"](rig.app, n, p).demand([]) for n, p in config.pools.items()
        }

    return demands


async def test_unchanged_runs_cost_no_rate_limit(rig):
    for _ in range(5):
        await rig.submit(2)
    await rig.demand()
    rig.github.charges.clear()
    assert await rig.waiting() == 10
    assert [route for _, route in rig.github.charges] == ["GET runners"]


async def test_passes_between_rounds_only_list_runners(rig):
    await rig.demand()
    rig.front.calls.clear()
    await rig.scheduler().demand([])
    assert [call.path for call in rig.front.calls] == ["/orgs/octo-org/actions/runners"]


async def test_jobs_that_were_cancelled_deleted_or_held_stop_counting(rig):
    cancelled, deleted, held = [await rig.submit(1) for _ in range(3)]
    assert await rig.waiting() == 3
    rig.github.complete(cancelled.jobs[0])
    del rig.github.repositories["octo-repo"].runs[deleted.id]
    held.jobs[0]["status"] = "waiting"
    assert await rig.waiting() == 1
    rig.skew += LISTED_WITHIN
    assert await rig.waiting() == 0
    held.jobs[0]["status"] = "queued"
    assert await rig.waiting() == 1
    rig.github.complete(held.jobs[0])
    await rig.demand()
    rig.skew += 3600
    await rig.demand()
    assert await rig.app.tables.query("sources", "ci", "github-job-", "github-job.") == []


async def test_a_change_of_labels_applies_to_jobs_already_seen(rig):
    await rig.submit(2)
    await rig.submit(3, foreign=True)
    assert await rig.waiting() == 2
    rig.configure(labels=["self-hosted", "gpu"])
    assert await rig.waiting() == 3


async def test_a_run_is_not_read_while_its_jobs_run_but_is_once_one_ends(rig):
    await rig.worker()
    run = await rig.submit(1)
    await rig.demand()
    rig.front.calls.clear()
    await rig.demand()
    assert not any(path.endswith("/jobs") for path in polls(rig))
    rig.github.complete(run.jobs[0])
    rig.github.add_job(run, ["fleet"])
    assert await rig.waiting() == 1


async def test_runs_beyond_the_newest_are_found_after_a_burst_and_when_run_again(rig):
    old, half_done = await rig.submit(1), await rig.submit(2)
    for job in (old.jobs[0], half_done.jobs[0]):
        rig.github.complete(job)
    for _ in range(api.NEWEST_RUNS):
        rig.github.complete((await rig.submit(1)).jobs[0])
    assert await rig.waiting() == 1
    rig.skew += 600
    await rig.demand()
    old.jobs.clear()
    rig.github.add_job(old, ["fleet"])
    assert await rig.waiting() == 2


async def test_pools_share_one_poll_and_a_job_that_none_takes_shows_at_the_nearest(rig):
    demands = await add_pools(rig, arm=["self-hosted", "arm64"], intel=["self-hosted", "x64"])
    rig.register("someone-elses", ["self-hosted", "macos"])["busy"] = True
    for labels in (["ARM64"], ["self-hosted", "x86_64"], ["ubuntu-latest"], ["macos"]):
        await rig.submit(2, labels=labels)
    seen = await demands()
    assert len(polls(rig)) == len(set(polls(rig))) == 5
    assert [seen["arm"].waiting[0].count, seen["intel"].waiting, seen["intel"].unmatched] == [2, (), ()]
    rig.skew += UNMATCHED_AFTER
    seen = await demands()
    [entry] = seen["arm"].unmatched + seen["intel"].unmatched
    assert entry.count == 2
    assert "intel, which has 'x64' but not 'x86_64'" in entry.text


async def test_a_whole_organization_is_found_and_its_dormant_repositories_are_checked_less_often(rig):
    rig.configure(repositories=None)
    for number in range(120):
        rig.github.add_repository(f"dormant-{number}", pushed_ago=2 * DAY)
    rig.github.add_repository("shelved").archived = True
    rig.github.add_repository("last")
    await rig.submit(3, repository="last")
    assert "repositories: at least 100" in await probe(rig.pool, rig.settings)
    assert await rig.waiting() == 3
    rig.front.calls.clear()
    await rig.submit(1, repository="dormant-7")
    assert await rig.waiting() == 3
    assert {path.split("/")[3] for path in polls(rig)} == {"octo-repo", "last"}
    rig.skew += 450
    assert await rig.waiting() == 4
    assert not any("shelved" in path for path in polls(rig))


@pytest.mark.parametrize(
    ("status", "message"), [(301, "renamed"), (404, "not exist"), (403, "Actions: read"), (500, "500")]
)
async def test_one_repository_that_cannot_be_read_is_named_and_stops_no_other(rig, status, message):
    rig.configure(repositories=["broken", "octo-repo"])
    rig.github.add_repository("broken").answers = status
    await rig.submit(2)
    demand = await rig.demand()
    assert demand.waiting[0].count == 2
    assert "octo-org/broken" in demand.remarks[0]
    assert message in demand.remarks[0]
    with pytest.raises(SourceError, match=message):
        await probe(rig.pool, rig.settings)
    rig.github.repositories["broken"].answers = None
    assert (await rig.demand()).remarks == ()


@pytest.mark.parametrize("status", [403, 502])
async def test_a_pool_that_can_read_no_repository_is_not_told_that_nothing_waits(rig, status):
    rig.github.repositories["octo-repo"].answers = status
    for call in (rig.demand(), rig.scheduler().demand([])):
        with pytest.raises(SourceError, match="octo-repo"):
            await call
    rig.github.repositories["octo-repo"].answers = None
    assert await rig.waiting() == 0


async def test_a_queued_job_follows_its_repository_to_a_new_name(rig):
    rig.configure(repositories=None)
    await rig.submit(2)
    assert await rig.waiting() == 2
    rig.github.rename("octo-repo", "renamed")
    await rig.demand()
    assert [await rig.waiting(), await rig.waiting()] == [2, 2]
    rig.front.calls.clear()
    assert (await rig.demand()).remarks == ()
    assert all("/renamed/" in path for path in polls(rig))


async def test_polling_keeps_to_its_budget_and_says_when_it_is_behind(rig):
    rig.configure(poll_budget=120)
    for _ in range(60):
        await rig.submit(1)
    demand = await rig.demand()
    assert len(polls(rig)) == 40, "twenty minutes' worth"
    assert "poll_budget of 120" in demand.remarks[0]
    rig.skew += 900
    assert await rig.waiting() == 60


async def test_polling_leaves_the_last_of_the_rate_limit_for_runners(rig):
    rig.configure(poll_budget=5000)
    rig.github.limit = 150
    for _ in range(200):
        await rig.submit(1)
    for _ in range(3):
        await rig.demand()
    assert await rig.is_open(await rig.worker())
    assert rig.github.refused == 0


async def test_calls_that_are_lined_up_stay_home_after_a_rate_limit(rig):
    for _ in range(40):
        await rig.submit(1)
    rig.github.limit, rig.github.answer = 10**6, limited_after(rig.github.answer, 3)
    with pytest.raises(SourceError, match="rate-limiting"):
        await rig.demand()
    assert len(rig.front.calls) <= 3 + 8, "only those already on their way"


def limited_after(answer, calls):
    answered = []

    async def limited(request):
        answered.append(request)
        return await answer(request) if len(answered) <= calls else error(429, "Slow down")

    return limited


async def test_an_apps_etags_hold_on_every_instance_and_no_token_is_readable_in_storage(rig):
    rig.settings[KEY] = rig.github.apps.add_installed().pem
    rig.configure(token=None, app={"id": 42, "installation_id": 7, "private_key": KEY}, repositories=None)
    await rig.submit(1, labels=LABELS)
    await rig.demand()
    rig.github.charges.clear()
    api._logins.clear()
    assert await rig.waiting() == 1
    assert [route for _, route in rig.github.charges] == ["GET runners"]
    assert "ghs_" not in repr(rig.app.tables.dump("sources"))
    rig.skew += 3600
    await rig.submit(1)
    assert await rig.waiting() == 2
