import pytest

from fleetkeeper.simulator.cloud import Switches, Timings
from tests.support.stories import Story, both_demands
from tests.support.world import simulated


async def _three_busy(world, demand="target", policy="Delete", flexible=False, **settings):
    spot = world.add_set("spot", vms=3, spot=True, eviction_policy=policy, flexible=flexible)
    story = Story(world, spot, demand=demand, **settings)
    story.ci.occupy(spot.vms)
    return await story.begin(3), spot


@both_demands
@pytest.mark.parametrize("policy", ["Delete", "Deallocate"])
@simulated
async def test_a_notice_in_a_check_in_buys_the_replacement_before_the_vm_has_gone(world, demand, policy):
    story, spot = await _three_busy(world, demand, policy)
    victim = spot.vms[0]
    world.cloud.evict(victim, events=False)
    await story.at(5)
    assert victim.up and len(spot.created) == 1
    assert story.ci.workers[victim].answer.reason == "evicted"
    await story.at(300)
    assert victim.gone and len(spot.created) == 1 and len(story.ci.running) == 3


@pytest.mark.parametrize("flexible", [False, True])
@pytest.mark.parametrize("switches", [Switches(), Switches(event_schema="cloudevents")])
@simulated
async def test_an_event_alone_does_the_same(world, flexible, switches):
    story, spot = await _three_busy(world, flexible=flexible, busy="always")
    world.cloud.evict(spot.vms[0])
    await story.at(8)
    assert len(spot.running) == 3 and len(spot.created) == 1


@both_demands
@pytest.mark.parametrize("switches", [Switches(evict_action_events=True, instance_ids_reused=True)])
@simulated
async def test_an_eviction_heard_of_many_times_is_replaced_once(world, demand, switches):
    story, spot = await _three_busy(world, demand)
    world.cloud.faults.doubled_event, world.cloud.faults.late_event = 1, 0.5
    world.cloud.evict(spot.vms[0])
    await story.at(900)
    assert (len(spot.created), spot.deleted, (await story.status()).evictions) == (1, [], 1)


@simulated
async def test_at_a_ceiling_the_replacement_waits_for_the_vm_to_go(world):
    story, spot = await _three_busy(world, max_nodes=3)
    world.cloud.evict(spot.vms[0])
    await story.at(29)
    assert spot.created == [] and "max_nodes" in await story.why()
    await story.at(45)
    assert len(spot.created) == 1


@pytest.mark.parametrize(("busy", "found_by"), [("always", 300 + 30), ("check-in", 60 + 30)])
@simulated
async def test_a_silent_deallocation_is_found_and_cleared(world, busy, found_by):
    story, spot = await _three_busy(world, policy="Deallocate", busy=busy)
    victim = spot.vms[0]
    world.cloud.evict(victim, notice=False, events=False)
    await story.at(found_by)
    assert len(spot.created) == 1
    await story.at(found_by + 200)
    assert victim.gone and len(spot.running) == 3


@simulated
async def test_events_about_other_resources_wake_no_pool(world):
    story, _ = await _three_busy(world)
    others = [world.add_set("other", vms=1), world.add_set("spot", vms=1, group="elsewhere")]
    await story.at(3)
    passes = []
    world.journal.on_pass.append(lambda pool, _: passes.append(pool))
    for other in others:
        world.cloud.change_model(other)
    await story.at(20)
    assert (world.host.invoked["on_event"], passes) == (2, [])


@pytest.mark.parametrize("switches", [Switches(capacity_drops_early=True)])
@pytest.mark.parametrize("missed", [0, 1])
@simulated(timings=Timings(delete=600))
async def test_a_vm_that_one_listing_misses_during_a_delete_is_not_replaced(world, switches, missed):
    scale_set = world.add_set("linux", vms=3, spot=True)
    story = await Story(world, scale_set, demand="target", max_nodes=3, resync_interval="20s").begin(3)
    world.cloud.delete(scale_set.vms[:1])
    await story.at(100)
    shown, listings = scale_set.shown_vms, len(world.cloud.calls_of("list_vms"))
    scale_set.shown_vms = lambda: [view for number, view in enumerate(shown()) if number != missed]
    await world.wait_for(lambda: len(world.cloud.calls_of("list_vms")) > listings, by=300)
    del scale_set.shown_vms
    await story.at(300)
    assert (story.decisions("evicted"), scale_set.created) == ([], [])


@pytest.mark.parametrize("switches", [Switches(set_read_lag=30)])
@pytest.mark.parametrize("missed", [0, 2])
@simulated
async def test_a_vm_that_one_listing_misses_while_capacity_lags_is_not_given_up(world, switches, missed):
    scale_set, other = world.add_set("linux", vms=2, spot=True), world.add_set("other")
    story = await Story(world, scale_set, other, demand="target", max_nodes=3).begin(2)
    await story.want(3)
    await story.at(12)
    shown, listings = scale_set.shown_vms, len(world.cloud.calls_of("list_vms", to=scale_set))
    scale_set.shown_vms = lambda: [view for number, view in enumerate(shown()) if number != missed]
    await world.wait_for(lambda: len(world.cloud.calls_of("list_vms", to=scale_set)) > listings, by=300)
    del scale_set.shown_vms
    await story.at(300)
    assert (story.decisions("evicted"), story.decisions("failed")) == ([], [])
    assert (len(scale_set.created), other.created) == (1, [])


@simulated
async def test_one_costlier_node_is_replaced_by_one_trial_vm_however_many_sets_are_on_trial(world):
    spots = [world.add_set(name, spot=True) for name in ("first", "second")]
    regular = world.add_set("regular")
    world.cloud.stock_out(spot=True)
    story = await Story(world, *spots, regular, demand="target", busy="never").begin(1, settle=400)
    await story.want(1, mode="grow")
    world.cloud.restock()
    await story.at(400)
    before = sum(len(each.created) for each in spots)
    await story.want(1, mode="manage")
    await story.at(1200)
    assert sum(len(each.created) for each in spots) == before + 1 and regular.vms == []


@simulated(switches=Switches(vm_list_lag=60))
async def test_a_write_that_replaces_more_than_was_asked_is_counted_in_full(world):
    spot = world.add_set("spot", vms=3, spot=True)
    story = await Story(world, spot, demand="target", busy="never").begin(3)
    for vm in spot.vms:
        world.cloud.evict(vm, notice=False, events=False)
    await story.want(4)
    await story.at(10)
    assert (await story.status()).upcoming == len(spot.created) == 3
