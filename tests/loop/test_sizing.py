import base64

import pytest

from fleetkeeper.config.set_ids import parse_set_id
from fleetkeeper.control.wake import wake
from fleetkeeper.simulator.cloud import Switches, Timings
from tests.support.stories import Story, both_demands
from tests.support.world import pool, simulated


@simulated
async def test_shaped_work_fills_free_room_then_upcoming_nodes_then_new_ones(world):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set).begin()
    story.ci.submit(2 + 3, cpus=2, memory_gb=4)
    await story.at(30)
    assert len(scale_set.created) == 2
    story.ci.submit(1, cpus=2, memory_gb=4)
    await story.at(60)
    assert len(scale_set.created) == 2
    story.ci.submit(2, cpus=1, memory_gb=12)
    await story.at(300)
    assert (len(story.ci.running), story.ci.waiting) == (8, [])
    assert len(scale_set.created) <= 4


@simulated
async def test_work_that_fits_no_size_buys_nothing_and_is_reported(world):
    story = await Story(world, world.add_set("linux")).begin()
    story.ci.submit(3, cpus=64)
    await story.at(120)
    assert story.writes() == [] and "3 jobs fit no VM size" in (await story.status()).reason


@pytest.mark.parametrize("switches", [Switches(subscription_reads=False)])
@simulated
async def test_without_the_sku_api_the_size_comes_from_the_configuration(world, switches):
    scale_set = world.add_set("linux")
    story = await Story(world, scale_set).begin()
    story.ci.submit(4, cpus=2)
    await story.at(30)
    assert scale_set.capacity == 0 and "Set cpus" in (await story.why())["unknown_size"].help
    await story.want(0, scale_sets=[{"id": scale_set.id, "cpus": 4}])
    await story.at(40)
    assert scale_set.capacity == 2


@simulated
async def test_a_target_in_cpus_is_met_across_sizes(world):
    small, large = world.add_set("small"), world.add_set("large", size="Standard_D16s_v5")
    sets = [{"id": small.id, "max_nodes": 2}, large.id]
    await Story(world, small, large, demand={"type": "target", "cpus": 40}, scale_sets=sets).begin()
    assert (small.capacity, large.capacity) == (2, 2)


@simulated
async def test_a_lowered_target_removes_idle_nodes_stale_ones_first(world):
    scale_set = world.add_set("linux", vms=[2, 2])
    story = Story(world, scale_set, demand="target", max_unavailable=1)
    first, second, third, fourth = scale_set.vms
    story.ci.occupy([first])
    await story.begin(3, settle=600)
    assert scale_set.deleted == [second] and all(vm.up for vm in (first, third, fourth))


@simulated
async def test_a_closed_node_is_reopened_rather_than_bought_again(world):
    scale_set = world.add_set("linux", vms=2)
    world.cloud.refuse("ScopeLocked", ["delete"])
    story = await Story(world, scale_set, idle_timeout="1m").begin(settle=100)
    assert not any(worker.open for worker in story.ci.workers.values())
    story.ci.submit(2)
    await story.at(20)
    assert len(story.ci.running) == 2 and scale_set.created == []


@simulated
async def test_demand_that_comes_and_goes_within_the_idle_timeout_changes_nothing(world):
    scale_set = world.add_set("linux", vms=3)
    story = await Story(world, scale_set).begin()
    for _ in range(6):
        story.ci.submit(3, 60)
        await world.run_for(500)
    assert story.writes() == [] and story.decisions("close") == []


@simulated
async def test_spares_are_kept_beyond_the_work(world):
    scale_set = world.add_set("linux")
    story = await Story(world, scale_set, spare_nodes=2).begin(settle=200)
    (job,) = story.ci.submit(1)
    await story.at(10)
    assert job.wait < 1 and scale_set.capacity == 3


@simulated
async def test_a_schedule_follows_its_time_zone(world):
    """The world begins on a Monday at 09:00 UTC, which is 10:00 in Berlin."""
    scale_set = world.add_set("linux")
    office = {"days": ["mon"], "start": "10:10", "end": "10:30", "time_zone": "Europe/Berlin", "min_nodes": 2}
    story = await Story(world, scale_set, schedules=[office], idle_timeout="1m").begin(settle=0)
    sizes = []
    for minute in (9, 11, 29, 32):
        await story.at(60 * minute)
        sizes.append(scale_set.capacity)
    assert sizes == [0, 2, 2, 0]


@simulated
async def test_the_budget_caps_growth_and_says_so(world):
    scale_set = world.add_set("linux")
    sets = [{"id": scale_set.id, "hourly_price": 0.3}]
    story = await Story(world, scale_set, demand="target", scale_sets=sets, max_hourly_cost=1).begin(9)
    status = await story.status()
    assert (scale_set.capacity, status.short) == (3, 6) and "max_hourly_cost" in status.reason


@simulated
async def test_balanced_spreads_over_the_spot_sets(world):
    spots = [world.add_set(f"spot-{zone}", spot=True, zones=(zone,)) for zone in "123"]
    regular = world.add_set("regular")
    await Story(world, *spots, regular, demand="target", strategy="balanced").begin(10)
    assert [s.capacity for s in (*spots, regular)] == [4, 3, 3, 0]


@simulated
async def test_what_was_granted_is_kept_and_the_rest_moves_back_later(world):
    spot, regular = world.add_set("spot", spot=True), world.add_set("regular")
    world.cloud.stock_out(spot, room=2)
    story = await Story(world, spot, regular, demand="target").begin(5, settle=0)
    story.ci.sustain(5, lambda: 90)
    await story.at(160)
    assert (len(spot.running), len(regular.running)) == (2, 3)
    await story.at(600)
    world.cloud.restock()
    await story.at(600 + 300 + 120 + 90 + 60)
    assert (len(spot.running), regular.vms, story.ci.interruptions) == (5, [], 0)


@simulated
async def test_a_reimage_does_not_show_that_a_set_is_back_in_stock(world):
    spot, regular = world.add_set("spot", vms=1, spot=True), world.add_set("regular")
    world.cloud.stock_out(spot, room=0)
    story = await Story(world, spot, regular, demand="target", busy="never").begin(2, settle=200)
    await story.want(1)
    await story.at(600)
    await story.order(spot.vms[0], "reimage")
    await story.at(900)
    await story.want(2, mode="observe")
    world.cloud.resize(regular, 1)
    await story.at(1200)
    await story.want(5, mode="manage")
    await story.at(1210)
    assert (len(story.writes("reimage", to=spot)), regular.capacity) == (1, 4)


@simulated
async def test_a_pool_at_its_ceiling_gives_its_next_vm_to_the_set_that_had_failed(world):
    spot, regular = world.add_set("spot", spot=True), world.add_set("regular")
    world.cloud.stock_out(spot)
    story = await Story(world, spot, regular, demand="target", max_nodes=5).begin(5, settle=300)
    world.cloud.restock()
    await story.at(1800)
    assert len(spot.running) == 5 and len(regular.created) <= 6


@simulated
async def test_a_pool_at_its_ceiling_still_moves_back(world):
    spot, regular = world.add_set("spot", spot=True), world.add_set("regular", vms=4)
    story = await Story(world, spot, regular, demand="target", max_nodes=4).begin(4, settle=0)
    for moment in range(0, 1500, 20):
        await story.at(moment)
        assert len(spot.running) + len(regular.running) >= 3
    assert len(spot.running) == 4


@simulated
async def test_a_source_that_goes_quiet_holds_the_size_and_says_so(world):
    scale_set = world.add_set("linux", vms=3)
    story = await Story(world, scale_set, max_nodes=3, idle_timeout="20m").begin()
    story.ci.submit(1, cpus=64)
    await story.at(1)
    story.ci.follow(checks_in=True, pushes=False)
    await story.at(2400)
    assert scale_set.capacity == 3 and "jobs were last reported at" in (await story.status()).reason


@simulated
async def test_a_queues_length_sizes_the_pool(world):
    scale_set = world.add_set("linux")
    demand = {"type": "queue", "name": "builds", "messages_per_node": 2}
    story = await Story(world, scale_set, demand=demand, idle_timeout="5m").begin()
    assert "cannot be read" in (await story.status()).reason
    for _ in range(5):
        await world.queues.send("builds", base64.b64encode(b"build").decode())
    await story.at(200)
    assert scale_set.capacity == 3
    for message in await world.queues.receive("builds", 5, 60):
        await world.queues.delete("builds", message)
    await story.at(480)
    assert scale_set.capacity == 3
    await story.at(600)
    assert scale_set.capacity == 0


@simulated
async def test_an_idle_node_goes_on_time_however_rarely_it_must_check_in(world):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, idle_timeout="2m", lost_after="1h").begin(settle=31)
    story.ci.submit(1, 100)
    await story.at(100 + 120 - 1)
    assert story.writes() == []
    await story.at(100 + 120 + 20)
    assert len(story.writes("delete")) == 1


@pytest.mark.parametrize("switches", [Switches(vm_list_lag=40, capacity_drops_early=False)])
@simulated
async def test_deleted_vms_that_are_still_listed_are_not_bought_back(world, switches):
    scale_set = world.add_set("linux", vms=3)
    story = await Story(world, scale_set, demand="target").begin(3)
    world.cloud.delete(scale_set.vms)
    await story.want(1)
    await story.at(600)
    assert len(scale_set.created) == 1


@pytest.mark.parametrize(
    "switches",
    [Switches(capacity_drops_early=False, removals_move_etag=False, set_read_lag=20, vm_list_lag=20)],
)
@pytest.mark.parametrize("head_start", [1, 10, 15])
@simulated
async def test_growth_that_races_an_outside_delete_is_not_topped_up(world, switches, head_start):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target", busy="never").begin(2)
    world.cloud.delete(scale_set.vms)
    await world.run_for(head_start)
    await story.want(5)
    for _ in range(40):
        await world.run_for(1)
        await wake(world.app, "p", [parse_set_id(scale_set.id).key])
    await story.at(300)
    assert (len(scale_set.created), len(scale_set.running)) == (5, 5)


def _lose_replies(world, method):
    async def lose(step):
        if step.operation.startswith("azure."):
            world.cloud.faults.lost_reply = step.operation == f"azure.{method}"

    world.hooks.append(lose)


@pytest.mark.parametrize("switches", [Switches(capacity_drops_early=True)])
@simulated
async def test_a_partial_listing_does_not_end_a_delete_that_got_no_reply(world, switches):
    scale_set = world.add_set("linux", vms=3)
    story = await Story(world, scale_set, demand="target", busy="never").begin(3)
    _lose_replies(world, "POST")
    await story.want(0)
    await story.at(35)
    await story.want(1)
    scale_set.shown_vms = list
    await wake(world.app, "p", [parse_set_id(scale_set.id).key])
    await story.at(38)
    del scale_set.shown_vms
    await story.at(300)
    (delete,), (resize,) = story.writes("delete"), story.writes("resize")
    assert delete.operation.ended_at < resize.at < delete.operation.ended_at + 35


@pytest.mark.parametrize("switches", [Switches(failed_vms="vanish", partial_allocation=True)])
@simulated(timings=Timings(boot=200))
async def test_empty_capacity_is_cleared_a_minute_after_a_growth_that_got_no_reply_has_ended(world, switches):
    scale_set = world.add_set("linux")
    story = await Story(world, scale_set, demand="target", busy="never").begin(0)
    world.cloud.stock_out(scale_set, room=1)
    _lose_replies(world, "PATCH")
    await story.want(3)
    await story.at(400)
    growth, trim, *_ = story.writes("resize")
    assert trim.capacity == 1 and trim.at - growth.operation.ended_at >= 60


@simulated
async def test_a_costlier_node_is_not_replaced_twice_while_another_set_boots(world):
    sets = [world.add_set("first"), world.add_set("cheap", vms=1), world.add_set("costly", vms=1)]
    entries = [{"id": each.id, "hourly_price": price} for each, price in zip(sets, (3, 1, 2), strict=True)]
    world.cloud.resize(sets[0], 1)
    await world.configure(p=pool(*entries, demand=2, busy="never"))
    await world.run_for(600)
    assert [len(each.created) for each in sets] == [1, 0, 0]


@pytest.mark.parametrize("strategy", ["balanced", "ordered"])
@simulated
async def test_a_move_that_fills_the_cheaper_set_is_not_undone(world, strategy):
    spot, regular = world.add_set("spot", spot=True), world.add_set("regular", vms=3)
    ci = world.add_ci("p", spot, regular)
    ci.submit(3, 900)
    sets = [{"id": spot.id, "max_nodes": 1}, regular]
    await world.configure(
        p=pool(*(sets if strategy == "ordered" else sets[::-1]), demand=3, strategy=strategy)
    )
    await world.run_for(1800)
    assert (len(spot.created), len(spot.vms), len(regular.vms)) == (1, 1, 2)


@pytest.mark.parametrize("failed_before", [False, True])
@simulated
async def test_an_idle_minimum_moves_to_the_cheaper_set_without_a_dip(world, failed_before):
    spot, regular = world.add_set("spot", vms=1, spot=True), world.add_set("regular", vms=1)
    if failed_before:
        world.cloud.stock_out(spot)
    story = await Story(world, spot, regular, min_nodes=3).begin(settle=200)
    world.cloud.restock()
    ready = []
    world.journal.on_pass.append(lambda _, status: ready.append(status.ready))
    await story.at(1800)
    assert (len(spot.running), regular.vms, len(regular.created)) == (3, [], int(failed_before))
    assert min(ready) == 3


@both_demands
@pytest.mark.parametrize("out_of_stock", [False, True])
@simulated
async def test_a_node_is_replaced_only_on_a_set_that_is_cheaper_than_its_own(world, demand, out_of_stock):
    low, middle, high = world.add_set("low"), world.add_set("middle", vms=2), world.add_set("high", vms=3)
    if out_of_stock:
        world.cloud.stock_out(low)
    ci = world.add_ci("p", low, middle, high)
    ci.submit(5, 1500)
    sets = [{"id": each.id, "hourly_price": price} for price, each in enumerate((low, middle, high), 1)]
    await world.configure(p=pool(*sets, demand=5 if demand == "target" else demand, min_nodes=5))
    await world.run_for(3600)
    assert len(middle.created) == (3 if out_of_stock else 0)
    assert [len(each.running) for each in (low, middle, high)] == ([0, 5, 0] if out_of_stock else [5, 0, 0])
