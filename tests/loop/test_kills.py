"""Two instances share the storage, and an invocation is killed at each step of a story in turn."""

from itertools import count

import pytest

from fleetkeeper.control.store import history
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.simulator.cloud import Timings
from fleetkeeper.simulator.host import Hosting
from tests.support.stories import Story
from tests.support.world import play, simulated

QUICK = Timings(boot=6, reimage=6, upgrade=1, delete=3)


@pytest.mark.parametrize(
    ("vms", "wanted"), [([1], 2), ([2], 1), ([1, 0], 1)], ids=["grow", "remove", "reimage"]
)
def test_a_kill_after_any_write_leaves_the_fleet_to_converge(vms, wanted):
    """Reads leave no trace, so a kill before one is the same as a kill after the write before it."""

    async def story_with_a_kill(world, position):
        scale_set, steps, killed = world.add_set("linux", vms=vms), count(), []

        async def kill(step):
            leaves_a_trace = step.operation in ("tables.write", "queues.send", "azure.PATCH", "azure.POST")
            ours = step.invocation.function != "check_in" or story.decisions("close")
            if step.stage == "after" and leaves_a_trace and ours and next(steps) == position:
                killed.append(step)
                step.invocation.kill()

        def settled():
            done = [vm for vm in scale_set.running if vm.disk is scale_set.model and not scale_set.operations]
            return len(done) == len(scale_set.vms) == wanted and all(story.ci.workers[vm].open for vm in done)

        story = Story(world, scale_set, demand="target", lost_after="40s")
        world.hooks.append(kill)
        await story.want(wanted)
        await world.wait_for(settled, by=400)
        await world.run_for(1)
        assert len(scale_set.created) + len(scale_set.deleted) == abs(wanted - sum(vms))
        return killed

    for position in count():
        options = {"timings": QUICK, "hosting": Hosting(skews=(0, 1))}
        if not play(lambda world, position=position: story_with_a_kill(world, position), **options):
            break
    assert position > 20


@simulated
async def test_a_pass_that_is_killed_once_it_has_stored_a_loss_has_recorded_it_too(world):
    story = await Story(world, world.add_set("linux", vms=2), demand="target", lost_after="1m").begin(2)
    killed = []

    async def kill(step):
        stored = step.stage == "after" and step.operation == "tables.write"
        if stored and not killed and any(node.lost for node in await list_nodes(world.app, "p")):
            killed.append(step.invocation.kill())

    world.hooks.append(kill)
    next(iter(story.ci.workers.values())).cut_off = True
    await story.at(300)
    recorded = await history.read(world.app, "p", 100)
    assert killed and [decision.action for decision in recorded].count("lost") == 1


async def _growth_with_a_dead_sender(world, jobs, **settings):
    """The sender dies just before its call, so the growth is due to be sent again a minute later."""
    sets, killed = [world.add_set("first"), world.add_set("second")], []
    entries = [{"id": each.id, "hourly_price": 1} for each in sets]
    story = await Story(world, *entries, resync_interval="10s", **settings).begin()
    world.guests.staff(sets, story.ci.hire)

    async def kill(step):
        if (step.stage, step.operation) == ("before", "azure.PATCH") and not killed:
            killed.append(step.invocation.kill())

    world.hooks.append(kill)
    story.ci.submit(jobs)
    await world.wait_for(lambda: killed, by=world.time + 60)
    return sets


@pytest.mark.parametrize(("made_by_others", "bought"), [(0, 2), (1, 1), (2, 0)])
@simulated
async def test_a_growth_is_sent_again_only_while_it_is_needed(world, made_by_others, bought):
    first, second = await _growth_with_a_dead_sender(world, 2)
    world.cloud.resize(second, made_by_others)
    await world.run_for(400)
    assert len(first.created) + len(second.created) - made_by_others == bought


@pytest.mark.parametrize("ceiling", [{"max_nodes": 4}, {"max_nodes": 8, "max_hourly_cost": 4}])
@simulated
async def test_a_growth_is_not_sent_again_past_a_ceiling_that_other_vms_have_filled(world, ceiling):
    first, second = await _growth_with_a_dead_sender(world, 10, **ceiling)
    world.cloud.resize(second, 2)
    await world.run_for(400)
    assert len(first.created) + len(second.created) == 4
