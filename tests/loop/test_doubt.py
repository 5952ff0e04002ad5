"""Azure lags, loses replies, hangs and misreads. The pool keeps its ceilings and still moves."""

import pytest

from fleetkeeper.config.set_ids import parse_set_id
from fleetkeeper.control.wake import wake
from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.cloud import Faults, Switches
from fleetkeeper.simulator.scenario.files import parse_scenario
from fleetkeeper.simulator.scenario.run import play_case
from tests.support.shared import shared
from tests.support.stories import Story
from tests.support.world import simulated

LAGGING = Switches(set_read_lag=55, vm_list_lag=55)


def _holds(scenario, seed):
    for name in scenario.cases or ["default"]:
        result = run_virtual(play_case(scenario, name, seed)).result
        assert result.ok, [*result.problems, *(str(each) for each in result.expectations if not each.ok)]


@pytest.mark.parametrize(("case", "seed"), [("lost-reply-and-lag", 2), ("slow-delete", 0), ("same-name", 0)])
def test_a_reported_scenario_holds(case, seed):
    _holds(parse_scenario(shared("cases", f"{case}.yaml").read_bytes()), seed)


@pytest.mark.parametrize("seed", range(4))
@simulated(switches=LAGGING, faults=Faults(lost_reply=0.4))
async def test_lost_replies_under_lag_buy_nothing_twice(world, seed):
    sets = world.add_set("spot", spot=True), world.add_set("regular")
    await Story(world, *sets, demand="target", max_nodes=4).begin(4, settle=900)
    assert sum(len(each.created) for each in sets) == sum(len(each.running) for each in sets) == 4


@pytest.mark.parametrize("switches", [Switches(), Switches(capacity_drops_early=False)])
@simulated
async def test_a_vm_that_hangs_in_deleting_sends_work_to_the_next_set(world, switches):
    first, second = world.add_set("first", vms=1), world.add_set("second")
    world.cloud.stick_in_deleting(first.vms[0])
    story = await Story(world, first, second, idle_timeout="1m").begin(settle=300)
    story.ci.submit(3)
    await story.at(480)
    assert len(story.ci.running) == len(second.running) == 3


@simulated
async def test_the_nodes_of_a_deleted_set_stop_counting(world):
    doomed, other = world.add_set("doomed", vms=10), world.add_set("other")
    story = await Story(world, doomed, other, demand="target", busy="never").begin(10)
    world.cloud.remove_set(doomed)
    await story.at(900)
    status = await story.status()
    assert (status.scale_sets["doomed"].nodes, len(other.running), status.ready) == (0, 10, 10)
    assert [decision.count for decision in story.decisions("gone")] == [10]


@simulated
async def test_one_read_of_capacity_zero_deletes_nothing_and_delays_no_growth(world):
    scale_set = world.add_set("linux", vms=20)
    story = await Story(world, scale_set, demand="target", busy="never").begin(20)
    world.cloud.misread_capacity(scale_set)
    await story.want(22)
    await story.at(20)
    assert (scale_set.capacity, scale_set.deleted) == (22, [])


@simulated
async def test_a_refused_delete_delays_no_growth(world):
    scale_set = world.add_set("linux", vms=3)
    world.cloud.refuse("ScopeLocked", ["delete"], times=1)
    story = await Story(world, scale_set, demand="target", busy="never").begin(3)
    await story.want(2)
    await world.wait_for(lambda: story.writes("delete"), by=300, step=0.2)
    await story.want(5)
    await world.run_for(15)
    assert len(scale_set.vms) == 5


@pytest.mark.parametrize(
    "switches", [Switches(poll_retry_after=wait, operation_lifetime=20) for wait in (None, 10, 30, 120)]
)
@simulated
async def test_a_failed_growth_has_one_kind_whichever_read_shows_it_first(world, switches):
    scale_set = world.add_set("linux", vms=[0, 0])
    world.cloud.stock_out(scale_set)
    story = await Story(world, scale_set, demand="target").begin(2, settle=0)
    kinds = set()
    for moment in range(5, 400, 5):
        await story.at(moment)
        shown = (await story.status()).scale_sets["linux"]
        kinds |= {shown.last_error.kind} if shown.last_error else set()
        assert not shown.halted
    assert kinds == {"capacity"}


@pytest.mark.parametrize("switches", [Switches(set_read_lag=20), Switches(vm_list_lag=20)])
@simulated
async def test_a_change_that_one_read_shows_before_the_other_is_named(world, switches):
    scale_set = world.add_set("linux", vms=2)
    story = await Story(world, scale_set, demand="target").begin(2)
    world.cloud.change_model(scale_set)
    await story.at(900)
    changes = [decision.reason for decision in story.decisions("model")]
    assert changes == ["The image or its settings changed: image 1.0.1 -> 1.0.2."]
    assert not story.decisions("failed") and not scale_set.stale


@simulated
async def test_a_vm_that_azure_is_still_creating_is_not_ready_where_nodes_do_not_report(world):
    scale_set = world.add_set("linux")
    story = await Story(world, scale_set, demand="target", busy="never").begin(2, settle=60)
    status = await story.status()
    assert (status.ready, status.upcoming) == (0, 2)
    await story.at(150)
    assert (await story.status()).ready == 2


@simulated
async def test_a_growth_that_was_held_up_is_planned_again_before_it_is_sent(world):
    scale_set = world.add_set("linux", vms=1)
    story = await Story(world, scale_set, demand="target", busy="never").begin(1)
    world.cloud.throttle(1, 90, ["get_set"])
    await story.want(3)
    await story.at(30)
    await story.want(1)
    await story.at(400)
    assert scale_set.created == []


@simulated
async def test_a_failed_action_names_its_nodes(world):
    story = await Story(world, world.add_set("linux", vms=1), demand="target").begin(1)
    world.cloud.refuse("ScopeLocked", ["delete"], times=1)
    await story.want(0)
    await story.at(30)
    assert [decision.nodes for decision in story.decisions("failed")] == [("linux_0",)]


@simulated
async def test_a_growth_that_was_held_up_is_not_sent_for_work_that_has_gone(world):
    story = await Story(world, scale_set := world.add_set("linux", vms=1)).begin()

    async def kill_the_sender(step):
        if step.operation == "azure.GET" and story.decisions("grow"):
            world.hooks.clear()
            step.invocation.kill()

    world.hooks.append(kill_the_sender)
    story.ci.submit(1, 45)
    await story.at(10)
    story.ci.submit(1, 30)
    await story.at(200)
    assert story.decisions("grow") and scale_set.created == []


@pytest.mark.parametrize("seed", range(4))
@simulated(switches=Switches(vm_list_lag=60))
async def test_a_deleted_vm_that_is_still_listed_does_not_hide_one_that_was_left_out(world, seed):
    scale_set = world.add_set("linux", vms=8, spot=True)
    story = await Story(world, scale_set, demand="target", busy="never").begin(8)
    await story.want(6)
    await world.wait_for(lambda: story.writes("delete"), by=100)
    world.cloud.faults.partial_list = 0.6
    for _ in range(10):
        await wake(world.app, "p", [parse_set_id(scale_set.id).key])
        await world.run_for(4)
    assert story.decisions("evicted") == []
