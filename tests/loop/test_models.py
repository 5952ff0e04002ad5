import pytest
from msgspec.structs import astuple

from fleetkeeper.control.store.sets import list_sets
from fleetkeeper.simulator.cloud import OUTSIDER, Switches, Timings, Watcher
from fleetkeeper.simulator.cloud.events import app_id
from tests.support.stories import Story
from tests.support.world import simulated


async def _history(world):
    (state,) = (await list_sets(world.app, "p")).values()
    return state.models


@pytest.mark.parametrize("flexible", [False, True])
@simulated
async def test_each_change_is_recorded_with_its_diff_and_its_caller(world, flexible):
    scale_set = world.add_set("linux", vms=2, flexible=flexible)
    story = await Story(world, scale_set, demand="external", mode="observe").begin()
    world.cloud.change_model(scale_set)
    await story.at(10)
    latest = (await _history(world)).latest
    assert [(c.path, c.old, c.new) for c in latest.changes] == [
        ("storageProfile.imageReference.version", "1.0.1", "1.0.2")
    ]
    assert latest.caller == app_id(OUTSIDER)
    shown = (await story.status()).scale_sets["linux"]
    assert (shown.stale, shown.models.at_least, shown.models.at_most) == (2, 2, 2)


@pytest.mark.parametrize(
    "switches", [Switches(profile_time=time, custom_data_shown=shown) for time, shown in
                 (("moves", False), ("fixed", False), ("absent", True))]
)  # fmt: skip
@simulated
async def test_a_change_to_a_secret_is_counted_and_not_stored(world, switches):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="external", mode="observe").begin()
    world.cloud.change_model(scale_set, {"osProfile": {"customData": "aHVudGVyMg=="}})
    await story.at(10)
    assert len((await _history(world)).entries) == 2
    assert "aHVudGVyMg" not in str(world.tables.dump("pools"))


@simulated
async def test_nodes_already_stale_at_adoption_make_the_count_a_range(world):
    scale_set = world.add_set("linux", vms=[2, 2, 1])
    story = await Story(world, scale_set, demand="external", mode="observe").begin()
    models = (await story.status()).scale_sets["linux"].models
    assert (models.at_least, scale_set.models_in_use, models.at_most) == (2, 3, 5)


@pytest.mark.parametrize("flexible", [False, True])
@pytest.mark.parametrize(
    "switches", [Switches(), Switches(reimage_keeps_vm_id=False, upgrade_replaces_disk=False, vm_list_lag=20)]
)
@simulated
async def test_a_rollout_goes_between_jobs_and_within_max_unavailable(world, flexible, switches):
    scale_set = world.add_set("linux", vms=10, flexible=flexible)
    story = Story(world, scale_set, demand="target", max_unavailable=4, lost_after="4m")
    story.ci.sustain(12, lambda: world.rng.uniform(60, 200))
    await story.begin(10)
    world.cloud.change_model(scale_set)
    most_out = 0
    while scale_set.stale or len(scale_set.running) < 10:
        await world.run_for(5)
        most_out = max(most_out, sum(not vm.up or vm.provisioning == "Updating" for vm in scale_set.vms))
        assert world.time < 2400
    assert 2 <= most_out <= 4
    assert (story.ci.interruptions, scale_set.created, scale_set.deleted) == (0, [], [])
    await world.wait_for(lambda: all(vm.disk is scale_set.model for vm in scale_set.vms), by=2600)


@pytest.mark.parametrize("canary", ["report", "job"])
@simulated
async def test_the_rest_follow_once_a_canary_has_proved_the_model(world, canary):
    scale_set = world.add_set("linux", vms=8)
    story = await Story(world, scale_set, demand="target", max_unavailable=8, canary=canary).begin(8)
    world.cloud.change_model(scale_set)
    await story.at(120)
    assert len(scale_set.stale) == 5
    await story.at(900)
    assert len(scale_set.stale) == {"report": 0, "job": 5}[canary]
    story.ci.submit(8, 30)
    await story.at(1500)
    assert scale_set.stale == []


@simulated
async def test_a_bad_model_keeps_the_good_nodes_from_scale_in_and_recycling(world):
    scale_set = world.add_set("linux", vms=6)
    story = Story(world, scale_set, demand="target", max_unavailable=1, boot_timeout="5m", lost_after="4m")
    await story.begin(6)
    world.cloud.change_model(scale_set, broken="silent")
    await story.at(600)
    good = scale_set.stale
    await story.want(2, max_age="1m")
    await story.at(1800)
    assert len(good) == 5 and scale_set.stale == good and len(story.decisions("halt")) == 1
    assert "halted" in await story.why()


@simulated
async def test_under_busy_always_status_says_why_stale_nodes_stay(world):
    scale_set = world.add_set("linux", vms=[2, 0])
    story = await Story(world, scale_set, demand="target", busy="always").begin(1, settle=900)
    why = await story.why()
    assert "busy: check-in" in why["busy_always"].help and "cannot_shrink" in why
    assert story.writes() == []


@simulated
async def test_under_busy_never_work_may_be_interrupted(world):
    scale_set = world.add_set("linux", vms=[2, 0])
    story = Story(world, scale_set, demand="external", busy="never")
    story.ci.occupy(scale_set.vms)
    await story.begin(settle=600)
    assert scale_set.stale == [] and story.ci.interruptions >= 2


@simulated
async def test_max_jobs_of_one_gives_each_job_a_clean_vm(world):
    scale_set = world.add_set("linux")
    story = await Story(world, scale_set, max_jobs=1, max_nodes=2).begin()
    boots = {}
    jobs = story.ci.submit(6, 60)
    while len(story.ci.done) < 6:
        boots |= {job: story.ci.workers[job.vm] for job in story.ci.running}
        await world.run_for(5)
        assert world.time < 1800
    assert len({boots[job] for job in jobs}) == 6


@simulated
async def test_max_age_replaces_nodes_that_azure_never_marks_stale(world):
    scale_set = world.add_set("linux", vms=3)
    old = scale_set.vms
    story = await Story(world, scale_set, demand="target", max_age="12h", max_unavailable=1).begin(3, 0)
    for moment in range(0, 1500, 10):
        await story.at(moment)
        assert len(scale_set.running) >= 2
    assert all(vm.gone for vm in old) and len(scale_set.running) == 3


@simulated
async def test_a_protected_vm_is_left_alone_and_named(world):
    scale_set = world.add_set("linux", vms=[2, 0])
    world.cloud.protect(scale_set.vms[0])
    story = await Story(world, scale_set, demand="target").begin(2, settle=900)
    assert scale_set.stale == scale_set.vms[:1]
    assert "instance protection" in (await story.why())["rollout"].text


@pytest.mark.parametrize("switches", [Switches(), Switches(profile_time="fixed")])
@simulated(timings=Timings(upgrade=60))
async def test_a_failure_on_one_model_does_not_halt_the_next(world, switches):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target", max_unavailable=1).begin(2)
    world.cloud.change_model(scale_set, broken="provisioning")
    await world.wait_for(lambda: story.writes("upgrade"), by=200)
    await world.run_for(59.5)
    world.cloud.change_model(scale_set)
    await story.at(2000)
    assert scale_set.stale == [] and story.decisions("halt") == []


@pytest.mark.parametrize("switches", [Switches(vm_list_lag=20)])
@simulated
async def test_a_lagging_listing_does_not_make_one_change_two(world, switches):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="external", mode="observe").begin()
    world.cloud.change_model(scale_set)
    await story.at(50)
    assert len((await _history(world)).entries) == 2
    assert (await story.status()).scale_sets["linux"].stale == 2


@simulated
async def test_a_vm_that_is_first_seen_stale_may_share_a_known_model(world):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, demand="external", mode="observe").begin()
    world.cloud.resize(scale_set, 2)
    world.cloud.change_model(scale_set)
    await story.at(10)
    models = (await story.status()).scale_sets["linux"].models
    assert (models.at_least, scale_set.models_in_use, models.at_most) == (2, 2, 3)


@pytest.mark.parametrize("switches", [Switches(limit_blocks_delete=True, limit_blocks_reimage=True)])
@simulated
async def test_a_set_that_cannot_delete_at_ten_models_still_scales_in(world, switches):
    scale_set = world.add_set("linux", vms=[1] * 10)
    await Story(world, scale_set, demand="target").begin(0, settle=600)
    assert scale_set.vms == []


@simulated(timings=Timings(upgrade=60))
async def test_a_preempted_upgrade_leaves_the_count_exact(world):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="external", max_unavailable=1).begin()
    counts = set()
    world.journal.on_pass.append(lambda _, status: counts.add(astuple(status.scale_sets["linux"].models)))
    world.cloud.change_model(scale_set)
    await world.wait_for(lambda: story.writes("upgrade"), by=200)
    world.cloud.resize(scale_set, 3)
    await world.run_for(50)
    assert counts == {(2, 2)}


@pytest.mark.parametrize("seconds_in", [1, 6, 11])
@pytest.mark.parametrize("switches", [Switches(), Switches(concurrent_writes="queue")])
@simulated
async def test_a_change_that_meets_an_upgrade_leaves_the_bounds_true(world, switches, seconds_in):
    scale_set = world.add_set("linux", vms=2)
    world.cloud.protect(scale_set.vms[0])
    story = await Story(world, scale_set, demand="external").begin()
    counts = set()
    world.cloud.change_model(scale_set)
    await world.wait_for(lambda: story.writes("upgrade"), by=200, step=0.1)
    await world.run_for(seconds_in)
    world.cloud.change_model(scale_set)
    world.journal.on_pass.append(lambda _, status: counts.add(astuple(status.scale_sets["linux"].models)))
    await world.run_for(600)
    # The upgrade may or may not have given the VM the model in between, until the VM is reimaged again.
    assert {(2, 2)} < counts <= {(2, 2), (2, 3), (3, 3)}
    assert astuple((await story.status()).scale_sets["linux"].models) == (2, 2)


@simulated(switches=Switches(vm_list_lag=50), timings=Timings(reimage=300))
async def test_a_change_in_the_middle_of_a_reimage_is_counted_once(world):
    scale_set = world.add_set("linux", vms=[1, 0])
    story = await Story(world, scale_set, demand="external").begin(settle=200)
    world.cloud.change_model(scale_set)
    await story.at(200)
    assert len(story.decisions("model")) == 1


@simulated(switches=Switches(profile_time="fixed"))
async def test_a_named_change_is_not_taken_for_a_hidden_one_of_minutes_before(world):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, demand="external", mode="observe").begin()
    world.cloud.change_model(scale_set, {"osProfile": {"customData": "c2VjcmV0"}})
    await story.at(30)
    world.cloud.resize(scale_set, 2)
    await story.at(300)
    world.cloud.change_model(scale_set)
    await story.at(400)
    hidden, named = story.decisions("model")
    assert "a value that Azure does not show" in hidden.reason
    assert "image 1.0.1 -> 1.0.3" in named.reason


@simulated(switches=Switches(concurrent_writes="queue", upgrade_replaces_disk=False))
async def test_a_reimage_on_a_bad_model_does_not_halt_one_that_came_after_its_upgrade(world):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target", max_unavailable=1).begin(2)
    world.cloud.change_model(scale_set, broken="provisioning")
    await world.wait_for(lambda: story.writes("upgrade"), by=200)
    world.cloud.change_model(scale_set)
    await story.at(1200)
    assert (story.decisions("halt"), scale_set.stale) == ([], [])


@simulated(switches=Switches(profile_time="absent", vm_list_lag=40))
async def test_a_vm_made_between_a_hidden_change_and_a_named_one_counts_as_a_model(world):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, demand="external", mode="observe", resync_interval="10s").begin()
    world.cloud.change_model(scale_set, {"osProfile": {"customData": "c2VjcmV0"}})
    await story.at(70)
    world.cloud.resize(scale_set, 2)
    await story.at(90)
    world.cloud.change_model(scale_set)
    await story.at(400)
    assert astuple((await story.status()).scale_sets["linux"].models) == (3, 3)


@simulated(timings=Timings(upgrade=600))
async def test_status_says_when_work_waits_for_closed_nodes_to_be_refreshed(world):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, max_nodes=2, max_unavailable=2).begin()
    story.ci.submit(1, 60)
    await story.at(5)
    world.cloud.change_model(scale_set)
    await story.at(120)
    story.ci.submit(2)
    await story.at(130)
    assert (await story.status()).reason.endswith("1 idle node must be reimaged first.")


@simulated(switches=Switches(upgrade_replaces_disk=False))
async def test_a_vm_that_was_protected_just_as_its_reimage_arrived_is_reimaged_later(world):
    scale_set = world.add_set("linux", vms=[1, 0])
    [vm], protected = scale_set.vms, []

    class Protects(Watcher):
        def call_arrived(self, call):
            if call.kind == "reimage" and not protected:
                protected.append(world.cloud.protect(vm))

    world.cloud.watchers.append(Protects())
    story = await Story(world, scale_set, demand="target", busy="never").begin(1, settle=600)
    assert vm.disk is not scale_set.model
    world.cloud.protect(vm, None)
    await story.at(900)
    assert vm.disk is scale_set.model


@simulated(switches=Switches(profile_time="absent"))
async def test_a_vm_that_stays_current_longer_than_its_peers_may_be_on_another_model(world, monkeypatch):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, demand="external", mode="observe", resync_interval="10s").begin()
    shown = scale_set.shown_vms
    with monkeypatch.context() as partial_listings:
        partial_listings.setattr(scale_set, "shown_vms", lambda: shown()[1:])
        world.cloud.change_model(scale_set, {"osProfile": {"customData": "b25l"}})
        await story.at(5)
        world.cloud.resize(scale_set, 2)
        await story.at(70)
    await story.at(125)
    world.cloud.change_model(scale_set, {"osProfile": {"customData": "dHdv"}})
    await story.at(400)
    models = (await story.status()).scale_sets["linux"].models
    assert (models.at_least, scale_set.models_in_use, models.at_most) == (2, 3, 3)


@simulated(switches=Switches(vm_list_lag=60, profile_time="moves"))
async def test_a_vm_that_is_first_listed_after_two_quick_changes_is_not_put_on_either(world):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, demand="external", mode="observe", resync_interval="10s").begin()
    world.cloud.resize(scale_set, 2)
    for moment in (35, 50):
        await story.at(moment)
        world.cloud.change_model(scale_set)
    await story.at(400)
    models = (await story.status()).scale_sets["linux"].models
    assert models.at_least == scale_set.models_in_use == 2


@simulated
async def test_a_stale_vm_that_others_upgraded_between_two_listings_may_be_on_another_model(world):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="external", mode="observe").begin()
    world.cloud.change_model(scale_set)
    await story.at(100)
    world.host.outage(100)
    path = f"{scale_set.id}/manualupgrade?api-version=2024-11-01"
    world.cloud.request("POST", path, {"instanceIds": [scale_set.vms[0].instance_id]})
    await story.at(150)
    world.cloud.change_model(scale_set)
    await story.at(600)
    models = (await story.status()).scale_sets["linux"].models
    assert (models.at_least, scale_set.models_in_use, models.at_most) == (2, 3, 3)


@simulated(switches=Switches(set_read_lag=60, upgrade_replaces_disk=False), timings=Timings(upgrade=40))
async def test_an_upgrade_counts_though_its_reimage_is_called_off_and_the_next_change_shows_late(world):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target", busy="never", max_unavailable=1).begin(2)
    world.cloud.change_model(scale_set)
    await world.wait_for(lambda: story.writes("upgrade"), by=600)
    await story.want(2, mode="observe")
    world.cloud.refuse("ServerTimeout", ["list_vms"], seconds=45)
    await world.run_for(42)
    world.cloud.change_model(scale_set)
    await world.run_for(600)
    models = (await story.status()).scale_sets["linux"].models
    assert models.at_least <= scale_set.models_in_use == models.at_most == 3


@pytest.mark.parametrize("change_after", [30, 40, 50])
@simulated(switches=Switches(vm_list_lag=60, profile_time="moves"))
async def test_a_reimage_that_shows_just_after_a_change_does_not_pass_for_a_new_vm(world, change_after):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target", busy="never", resync_interval="10s").begin(2)
    await story.order(scale_set.vms[0], "reimage")
    await world.wait_for(lambda: story.writes("reimage"), by=600)
    await world.run_for(Timings().reimage)
    await story.want(2, mode="observe")
    await world.run_for(change_after)
    world.cloud.change_model(scale_set)
    await world.run_for(600)
    models = (await story.status()).scale_sets["linux"].models
    assert (models.at_least, scale_set.models_in_use, models.at_most) == (2, 2, 2)
    assert len(story.decisions("model")) == 1
