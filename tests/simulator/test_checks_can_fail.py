"""Each invariant's check catches a deliberate break in the product, and passes the same story without it."""

import dataclasses

import pytest
from msgspec.structs import replace

from fleetkeeper.compute.arm import gate
from fleetkeeper.compute.counted import last_look
from fleetkeeper.compute.machines import names, request
from fleetkeeper.compute.scale_set import group
from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.control.actions import act
from fleetkeeper.control.actions.stored_intent import StoredIntent
from fleetkeeper.control.operator import configure, overrides
from fleetkeeper.control.reconcile import planning
from fleetkeeper.control.store import history
from fleetkeeper.core.node import blockers
from fleetkeeper.core.observe import liveness, writes
from fleetkeeper.core.plan import limits, plan, view
from fleetkeeper.core.plan.proposals import Why
from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.cloud import Switches
from fleetkeeper.simulator.hosting import Hosting
from fleetkeeper.simulator.world import World
from tests.support.stories import Story
from tests.support.world import pool


async def growing(world, **settings):
    story = await Story(world, world.add_set("linux", vms=3), demand="target", **settings).begin(3)
    await story.want(5)
    await story.at(60)


async def creating_machines_beside_a_stranger(world):
    machines = world.add_machines("p")
    tags = {
        "fleetkeeper-app": "other",
        "fleetkeeper-pool": "p",
        "fleetkeeper-vm": "x",
        "fleetkeeper-created": "0",
    }
    world.cloud.standalone.add_part(machines.resource_group, "disks", "x-disk", tags)
    await world.configure(p=pool(demand=1, machines={}))
    await world.run_for(90)


async def growing_unwatched(world):
    await growing(world, busy="never")


async def observing(world):
    await growing(world, mode="observe")


async def shrinking_while_busy(world):
    story = Story(world, world.add_set("linux", vms=2), demand="target")
    story.ci.occupy(story.ci.workers)
    await story.begin(1)


async def shrinking_during_a_rollout(world):
    story = await Story(world, world.add_set("linux", vms=[3, 0]), demand="target").begin(3)
    await story.want(1)
    await story.at(60)


async def pressing_on_a_ceiling(world):
    story = await Story(world, world.add_set("linux"), max_nodes=2).begin()
    story.ci.submit(5)
    await story.at(30)


async def growing_after_reads_fail(world):
    story = await Story(world, world.add_set("linux", vms=1), demand="target", busy="never").begin(1)
    world.cloud.deny("*/read")
    await story.at(200)
    await story.want(2)
    await story.at(230)


async def being_throttled(world):
    world.cloud.throttle(200, retry_after=120)
    await growing(world)


async def coming_back_from_an_outage(world):
    story = await Story(world, world.add_set("linux", vms=2), demand="target").begin(2)
    story.ci.retry_after = 50
    world.host.outage(290)
    await story.at(400)


async def meeting_a_reused_instance_id(world):
    scale_set = world.add_set("linux", vms=1, spot=True)
    story = await Story(world, scale_set, demand="target", busy="never").begin(1)

    async def swap_the_vm(step):
        if step.invocation.function == "act" and not scale_set.evicted:
            world.cloud.evict(scale_set.vms[0], notice=False, events=False)
            world.cloud.resize(scale_set, 1)

    world.hooks.append(swap_the_vm)
    await story.want(0)
    await story.at(10)


async def growing_beside_reporting_nodes(world):
    story = await Story(world, world.add_set("linux", vms=4), demand="target").begin(4)
    await story.want(5)
    await story.at(60)


async def growing_twice(world):
    story = await Story(world, world.add_set("linux"), demand="target").begin(1)
    await story.want(2)
    await story.at(60)


async def waiting_behind_a_delete(world):
    story = await Story(world, world.add_set("linux", vms=1), demand="target").begin(1)
    world.cloud.stick("delete")
    await story.want(0)
    await story.at(30)
    await story.want(2)
    await story.at(800)


async def adopting_nodes_without_workers(world):
    scale_set = world.add_set("linux", vms=2)
    world.guests.staff([scale_set], lambda vm: None)
    await world.configure(p=pool(scale_set, demand=2))
    await world.run_for(60)


async def respelling_a_paused_pool(world):
    scale_set = world.add_set("linux")
    await world.configure(linux=pool(scale_set, demand=0, busy="never"))
    await overrides.pause(world.app, "linux")
    await world.run_for(30)
    await world.configure(Linux=pool(scale_set, demand=1, busy="never"))
    await world.run_for(30)


def skip_the_confirmation(patch):
    patch(blockers, "hazard", lambda *_: None)


def write_a_size_from_nowhere(patch):
    patch(last_look, "capacity_to_write", lambda *_: 2)


def add_once_more(patch):
    patch(last_look, "capacity_to_write", lambda intent, spec, *_: spec.capacity + 2 * intent.count)


def send_without_a_claim(patch):
    save = StoredIntent.save

    async def save_all_but_the_claim(self, **changes):
        if changes.get("state") != "sending":
            await save(self, **changes)

    patch(StoredIntent, "save", save_all_but_the_claim)


def never_wait_for_an_operation(patch):
    patch(writes, "in_flight", lambda *_: False)


def forget_the_ceiling(patch):
    patch(limits.Limits, "of_pool", lambda *_: limits.Limit(99, Why("max_nodes", "")))


def trust_the_first_read(patch):
    def remembered(read, answers):
        async def first_answer(self, ref, *more, **options):
            if ref not in answers:
                answers[ref] = await read(self, ref, *more, **options)
            return answers[ref]

        return first_answer

    for name in ("scale_set", "vms"):
        patch(AzureCompute, name, remembered(getattr(AzureCompute, name), {}))


def ignore_retry_after(patch):
    async def nothing(*_):
        pass

    patch(gate.StoredGate, "throttled", nothing)


def overlook_the_gap(patch):
    patch(liveness, "_GAP", float("inf"))


def act_in_any_mode(patch):
    patch(planning, "plan", lambda seen, pool, now: plan(seen, pool.model_copy(update={"mode": "grow"}), now))
    patch(act, "_allows", lambda *_: True)


def keep_no_history(patch):
    patch(history, "writes", lambda *_: [])


def send_another_number(patch):
    resize = group.ScaleSetWriter._resize
    patch(
        group.ScaleSetWriter,
        "_resize",
        lambda self, write: resize(self, replace(write, capacity=write.capacity + 1)),
    )


def record_only_the_first_growth(patch):
    write, seen = history.writes, []

    def without_later_growths(app, decisions, *rest):
        growths = [decision for decision in decisions if decision.action == "grow"]
        kept = [decision for decision in decisions if not (seen and decision in growths)]
        seen.extend(growths)
        return write(app, kept, *rest)

    patch(history, "writes", without_later_growths)


def wait_for_ever(patch):
    patch(view, "LONGEST_WAIT_FOR_A_SET", float("inf"))


def count_every_vm_as_ready(patch):
    def planned(*given):
        decided = plan(*given)
        return dataclasses.replace(decided, status=replace(decided.status, ready=2))

    patch(planning, "plan", planned)


def own_whatever_names_the_pool(patch):
    patch(names.Owner, "owns", lambda self, tags: tags.get(names.POOL_TAG) == self.pool)


def leave_the_card_untagged(patch):
    card = request._card
    patch(request, "_card", lambda *given: card(*given) | {"tags": {}})


def match_overrides_by_spelling(patch):
    patch(configure, "_carried_overrides", lambda overrides, *_: overrides)


BREAKS = [
    (1, shrinking_while_busy, skip_the_confirmation),
    (2, growing, write_a_size_from_nowhere),
    (3, growing_unwatched, add_once_more),
    (4, growing, send_without_a_claim),
    (5, shrinking_during_a_rollout, never_wait_for_an_operation),
    (6, pressing_on_a_ceiling, forget_the_ceiling),
    (7, growing_after_reads_fail, trust_the_first_read),
    (8, being_throttled, ignore_retry_after),
    (9, coming_back_from_an_outage, overlook_the_gap),
    (10, observing, act_in_any_mode),
    (11, meeting_a_reused_instance_id, trust_the_first_read),
    (12, growing, keep_no_history),
    (3, growing_beside_reporting_nodes, add_once_more),
    (4, growing, send_another_number),
    (12, growing_twice, record_only_the_first_growth),
    (13, waiting_behind_a_delete, wait_for_ever),
    (14, adopting_nodes_without_workers, count_every_vm_as_ready),
    (15, respelling_a_paused_pool, match_overrides_by_spelling),
    (18, creating_machines_beside_a_stranger, own_whatever_names_the_pool),
    (18, creating_machines_beside_a_stranger, leave_the_card_untagged),
]


@pytest.mark.parametrize(("invariant", "story", "sabotage"), BREAKS)
def test_a_break_is_caught(invariant, story, sabotage, monkeypatch):
    async def broken_invariants():
        async with World(switches=Switches(instance_ids_reused=True), hosting=Hosting()) as world:
            await story(world)
            await world.problems()
            return {violation.invariant for violation in world.invariants.violations}

    assert run_virtual(broken_invariants()) == set()
    sabotage(monkeypatch.setattr)
    assert invariant in run_virtual(broken_invariants())
