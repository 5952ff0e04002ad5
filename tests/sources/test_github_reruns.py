"""A job that an eviction killed is run again, in the whole product and against the stand-in GitHub."""

import asyncio

import pytest
from aiohttp import web

from fleetkeeper.config.runner_pools import SIZES, runner_pool
from fleetkeeper.control.store import history
from fleetkeeper.simulator.clock import now
from tests.support.played import SETTINGS, GitHubWorker, Played
from tests.support.rig import TOKEN
from tests.support.world import simulated

LOST_RUNNER_NOTICED_AFTER = 600


class Agent(GitHubWorker):
    """Stops its runner at an eviction's notice. A runner that vanishes leaves its job running for a while."""

    def job(self):
        return next((job for job in self.rig.jobs if job["runner_id"] == self.runner_id), None)

    async def _work(self):
        await asyncio.sleep(self.played.start_up)
        while True:
            await self.connect()
            if self.has_job():
                self.played.took.append((self.job()["run_attempt"], "spot" if self.vm.spot else "regular"))
                while self.has_job():
                    await asyncio.sleep(1)
            await asyncio.sleep(5)

    def notice(self):
        if self.played.obeys_notices:
            self._task.cancel()
            if self.has_job():
                self.rig.github.complete(self.job(), self.played.signalled_job_ends_as)

    def stop(self, cause):
        self._task.cancel()
        self.disconnect()
        if self.has_job():
            fail = self.rig.github.complete
            asyncio.get_running_loop().call_later(LOST_RUNNER_NOTICED_AFTER, fail, self.job(), "failure")


class Story(Played):
    def __init__(self, world, monkeypatch, machines=None):
        spot, self.regular = machines or world.add_set("spot", spot=True), world.add_set("regular")
        super().__init__(world, "github", spot, monkeypatch, worker=Agent)
        world.guests.staff([self.regular], lambda vm: Agent(self, vm))
        self.github, self.took, self.obeys_notices = self.rig.github, [], True
        self.github.now, self.signalled_job_ends_as = now, "cancelled"

    def pool(self, demand=(), **settings):
        source = {**self.rig.config(), "address": "http://127.0.0.1:9", "token": TOKEN, "rerun_evicted": True}
        sets = [self.scale_set.id, self.regular.id]
        return {
            "mode": "manage",
            "scale_sets": sets,
            "demand": source | dict(demand),
            "max_nodes": 10,
        } | settings

    async def begin(self, jobs=1, **settings):
        await self.world.configure(ci=self.pool(**settings))
        self.run = await self.rig.submit(jobs)
        await self.until(lambda: len(self.took) == jobs)
        await self.world.run_for(40)

    async def until(self, condition, within=900):
        await self.world.wait_for(condition, by=self.world.time + within, step=5)

    def vm_of(self, job):
        return next(vm for vm in self.scale_set.vms if job["runner_name"].startswith(f"{vm.name}-"))

    def evict(self, job, **how):
        self.world.cloud.evict(self.vm_of(job), **how)

    async def outcomes(self, pool="ci"):
        decisions = await history.read(self.world.app, pool, 1000)
        return [(each.action, each.reason) for each in decisions if "rerun" in each.action]


@pytest.mark.parametrize("notice", [True, False])
@simulated(settings=SETTINGS)
async def test_a_killed_job_runs_again_on_a_regular_vm_though_spot_runners_are_idle(
    world, monkeypatch, notice
):
    story = Story(world, monkeypatch)
    await story.begin(spare_nodes=2, min_nodes_on="spot")
    assert sum(not runner["busy"] for runner in story.rig.runners.values()) == 2
    evicted = story.vm_of(story.run.jobs[0])
    world.cloud.evict(evicted, notice=notice, events=notice)

    async def dispatch_at_once():
        while True:
            story.github.dispatch()
            await asyncio.sleep(1)

    world.tasks.spawn(dispatch_at_once())
    await story.until(lambda: len(story.took) == 2, within=1200)
    assert story.took == [(1, "spot"), (2, "regular")]
    await world.run_for(70)
    assert sum(not runner["busy"] for runner in story.rig.runners.values()) >= 2, "spares have runners again"
    reason = (
        f"An eviction killed 'build' in run {story.run.id} of octo-org/octo-repo, which is being run again."
    )
    assert await story.outcomes() == [("rerun", reason)]
    lost = [each.nodes for each in await history.read(world.app, "ci", 1000) if each.action == "lost"]
    assert lost in ([], [(evicted.name,)]), "a spare without a runner is not taken for lost"


@simulated(settings=SETTINGS)
async def test_the_spot_runners_of_a_warm_pool_stay_at_work_while_the_regular_vm_boots(world, monkeypatch):
    story = Story(world, monkeypatch)
    await story.begin(spare_nodes=2, min_nodes_on="spot", warm_budget="80%")
    story.evict(story.run.jobs[0])
    seconds_without_a_runner = 0
    for _ in range(600):
        story.github.dispatch()
        seconds_without_a_runner += all(runner["busy"] for runner in story.rig.runners.values())
        await world.run_for(1)
    assert story.took == [(1, "spot"), (2, "regular")] and len(story.regular.created) == 1
    assert seconds_without_a_runner < 45


@simulated(settings=SETTINGS)
async def test_two_killed_jobs_wait_for_their_run_to_end_and_share_one_rerun(world, monkeypatch):
    story = Story(world, monkeypatch)
    story.signalled_job_ends_as = "failure"  # GitHub has been seen to report either.
    await story.begin(jobs=3)
    first, second, third = story.run.jobs
    story.evict(first)
    await world.run_for(60)
    story.evict(second)
    await world.run_for(300)
    assert story.run.attempt == 1
    story.github.complete(third)
    await story.until(lambda: len(story.took) == 5)
    assert story.took[3:] == [(2, "regular")] * 2
    for job in story.run.jobs[:2]:
        story.github.complete(job, "failure")
    await world.run_for(120)
    assert (story.run.attempt, len(await story.outcomes())) == (2, 1)


@simulated(settings=SETTINGS)
async def test_killed_jobs_of_one_run_in_two_pools_share_one_rerun(world, monkeypatch):
    story = Story(world, monkeypatch)
    spot, regular = world.add_set("big-spot", spot=True), world.add_set("big-regular")
    world.guests.staff([spot, regular], lambda vm: Agent(story, vm))
    big = story.pool(
        {"labels": ["big"]}, scale_sets=[spot.id, regular.id], spare_nodes=1, min_nodes_on="spot"
    )
    await world.configure(ci=story.pool(spare_nodes=1, min_nodes_on="spot"), big=big)
    run = await story.rig.submit(1)
    story.github.add_job(run, ["big"])
    await story.until(lambda: len(story.took) == 2)
    await world.run_for(40)
    for job in run.jobs:
        vms = [*story.scale_set.vms, *spot.vms]
        world.cloud.evict(next(vm for vm in vms if job["runner_name"].startswith(f"{vm.name}-")))
    await story.until(lambda: run.attempt == 2)
    story.github.dispatch()
    await story.until(lambda: len(story.took) == 4)
    assert story.took[2:] == [(2, "regular")] * 2
    assert [len(await story.outcomes(pool)) for pool in ("ci", "big")] == [1, 1]


async def failed_by_itself_before_the_eviction(story, job):
    vm = story.vm_of(job)
    story.github.complete(job, "failure")
    await story.world.run_for(10)
    story.world.cloud.evict(vm)


async def finished_within_the_notice(story, job):
    story.obeys_notices = False
    story.evict(job)
    await story.world.run_for(20)
    story.github.complete(job)


async def cancelled_by_a_person(story, job):
    other = story.github.add_job(story.run, ["ubuntu-latest"])
    story.evict(job)
    await story.world.run_for(150)
    story.github.complete(other, "cancelled")


async def cancelled_after_vanishing(story, job):
    story.evict(job, notice=False, events=False)
    await story.world.run_for(200)
    story.github.complete(job, "cancelled")


async def rerun_by_a_person(story, job):
    story.evict(job, notice=False)
    await story.world.run_for(LOST_RUNNER_NOTICED_AFTER + 1)
    story.github.rerun_failed_jobs(story.run)


async def paused(story, job):
    await story.world.configure(ci=story.pool(mode="observe"))
    story.evict(job)


async def turned_off(story, job):
    await story.world.configure(ci=story.pool({"rerun_evicted": False}))
    story.evict(job)


@pytest.mark.parametrize(
    ("happening", "recorded"),
    [
        (failed_by_itself_before_the_eviction, None),
        (finished_within_the_notice, None),
        (turned_off, None),
        (cancelled_by_a_person, "the run was cancelled"),
        (cancelled_after_vanishing, "the run was cancelled"),
        (rerun_by_a_person, "by someone else"),
        (paused, "would have been run again"),
    ],
)
@simulated(settings=SETTINGS)
async def test_no_rerun_is_asked_for(world, monkeypatch, happening, recorded):
    story = Story(world, monkeypatch)
    await story.begin()
    await happening(story, story.run.jobs[0])
    await world.run_for(180)
    assert not [route for _, route in story.github.charges if route.startswith("POST runs")]
    outcomes = await story.outcomes()
    assert [(action, recorded in reason) for action, reason in outcomes] == [("no_rerun", True)] * bool(
        recorded
    )


@simulated(settings=SETTINGS)
async def test_a_lost_reply_starts_one_rerun_and_a_spot_only_pool_gets_no_second(world, monkeypatch):
    story = Story(world, monkeypatch)
    await story.begin(scale_sets=[story.scale_set.id])

    async def lose_the_reply(request, answer=story.rig.answer):
        reply = await answer(request)
        return web.Response(status=502) if request.path.endswith("rerun-failed-jobs") else reply

    monkeypatch.setattr(story.rig, "answer", lose_the_reply)
    story.evict(story.run.jobs[0])
    await story.until(lambda: len(story.took) == 2, within=400)
    await world.run_for(40)
    story.evict(story.run.jobs[0])
    await world.run_for(180)
    assert (story.run.attempt, [action for action, _ in await story.outcomes()]) == (2, ["rerun"])


@simulated(settings=SETTINGS)
async def test_a_missing_permission_is_named_in_why_and_holds_up_no_job(world, monkeypatch):
    story = Story(world, monkeypatch)
    permissions = {"actions": "read", "organization_self_hosted_runners": "write"}
    story.github.tokens[story.rig.token].permissions = permissions
    await story.begin(spare_nodes=1)
    story.evict(story.run.jobs[0])
    await world.run_for(120)
    assert "Actions: write" in repr((await world.status()).pools["ci"].why)
    assert [action for action, _ in await story.outcomes()] == ["no_rerun"]
    assert (await story.rig.submit(1)).jobs[0]["status"] == "in_progress"


@simulated(settings=SETTINGS)
async def test_a_rerun_takes_a_spot_vm_in_the_end_if_no_regular_one_can_be_had(world, monkeypatch):
    story = Story(world, monkeypatch)
    world.cloud.stock_out(story.regular)
    await story.begin()
    story.evict(story.run.jobs[0])
    await story.until(lambda: len(story.took) == 2, within=1000)
    assert story.took[1] == (2, "spot")


@simulated(settings=SETTINGS)
async def test_a_pool_of_one_machine_makes_room_for_the_regular_vm(world, monkeypatch):
    machines = world.add_machines("ci")
    story = Story(world, monkeypatch, machines)
    demand = story.pool()["demand"]
    await world.configure(ci=runner_pool(SIZES[0], max_nodes=1, demand=demand))
    run = await story.rig.submit(1)
    await story.until(lambda: story.took)
    await world.run_for(40)
    story.evict(run.jobs[0])
    await story.until(lambda: len(story.took) == 2, within=500)
    assert story.took == [(1, "spot"), (2, "regular")]
