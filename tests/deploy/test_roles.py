"""The custom roles in roles.bicep, against the calls that the app makes to the simulated Azure."""

import re
from functools import cache
from typing import get_args

from fleetkeeper.control.ports import CallKind
from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.cloud.standalone import MachineSwitches
from fleetkeeper.simulator.world import World
from tests.support.deployed import granted, roles
from tests.support.world import simulated

COMPUTE = "Microsoft.Compute"
INSTANCE_VIEWS = {
    f"{COMPUTE}/virtualMachineScaleSets/virtualMachines/instanceView/read",
    f"{COMPUTE}/virtualMachines/instanceView/read",
}
"""Listings ask for these with `$expand`, which the simulator counts under the listing's own action."""


@cache
def calls(mode):
    """The calls made while a Uniform and a Flexible pool grow, get a new model, lose a VM, park, shrink."""

    async def story():
        async with World() as world:
            sets = [
                world.add_set(name, 2, spot=True, flexible=name == "flex") for name in ("uniform", "flex")
            ]

            for scale_set in sets:
                world.add_ci(scale_set.name, scale_set)

            async def want(nodes, **settings):
                pool = {
                    "mode": mode,
                    "demand": {"type": "target", "nodes": nodes},
                    "busy": "check-in",
                    **settings,
                }
                await world.configure(**{s.name: pool | {"scale_sets": [s.id], "max_nodes": 9} for s in sets})
                await world.run_for(1200)

            await want(3)
            for scale_set in sets:
                world.cloud.change_model(scale_set)
                world.cloud.evict(scale_set.vms[0])
            world.cloud.quotas.set("lowPriorityCores", 28)
            await want(5)
            await want(1, park_for="1h")
            await want(2, park_for="1h")
            await want(1)
            return world.cloud.calls_of()

    return run_virtual(story())


def called(mode):
    return {call.action for call in calls(mode)}


def allowed(access, **parameters):
    stack = roles({"ci": access}, **parameters)
    return granted(stack, "ci") | granted(stack, None)


def test_the_story_makes_every_kind_of_call_that_the_app_commonly_makes():
    unplayed = {"get_vm", "act_on_vm"}  # These depend on a set's switches.
    of_other_drivers = {
        kind for kind in get_args(CallKind) if re.search("cluster|node_pool|kube|machine", kind)
    }
    of_the_app = set(get_args(CallKind)) - {"lookup"} - unplayed - of_other_drivers | {"usages", "skus"}
    assert {call.kind for call in calls("manage")} - unplayed == of_the_app


def test_the_manage_role_is_exactly_what_managing_calls():
    assert allowed("manage") == called("manage") | INSTANCE_VIEWS


def test_the_observe_role_is_exactly_what_observing_calls_and_only_reads():
    stack = roles({"ci": "observe"})
    assert granted(stack, "ci") == (called("observe") - granted(stack, None)) | INSTANCE_VIEWS
    assert all(action.endswith("/read") for action in allowed("observe"))


@simulated
async def test_machines_work_with_the_rights_that_the_template_gives_and_use_them_all(world):
    stack, asked = roles({"vms": "machines"}), set()
    rights = granted(stack, "vms") | granted(stack, None)

    def forbids(action, _scale_set):
        asked.add(action)
        return action not in rights

    world.cloud.guards.forbids = forbids
    machines = world.add_machines("p", MachineSwitches(eviction_leaves="parts"))

    async def want(nodes):
        demand = {"type": "target", "nodes": nodes}
        pool = {"mode": "manage", "machines": {}, "demand": demand, "busy": "never", "max_nodes": 2}
        await world.configure(p=pool)
        await world.run_for(900)
        assert len(machines.running) == nodes

    await want(2)
    world.cloud.evict(machines.vms[0])
    await want(2)
    await want(0)
    assert not machines.resource_group.parts
    assert asked <= rights
    # The simulator does not check the right to write a disk that is created with its VM.
    assert rights - asked - INSTANCE_VIEWS == {f"{COMPUTE}/disks/write"}


def test_no_role_for_scale_sets_can_delete_a_scale_set_or_reach_storage_or_roles():
    for action in allowed("flexible"):
        assert action.startswith((f"{COMPUTE}/", "Microsoft.Network/", "Microsoft.ManagedIdentity/"))
        assert "*" not in action and not action.endswith("/delete")


def test_the_flexible_role_covers_whatever_azure_may_check_of_a_sets_profile():
    linked = ("networkSecurityGroups/join", "loadBalancers/backendAddressPools/join", "Identities/assign")
    for part in (*linked, "galleries/images/versions/read"):
        assert any(part in action for action in allowed("flexible")), part


def test_the_subscription_grants_only_quota_reads_and_those_can_be_declined():
    assert granted(roles({"ci": "flexible"}), None) == {
        f"{COMPUTE}/locations/usages/read",
        f"{COMPUTE}/skus/read",
    }
    assert not granted(roles({"ci": "flexible"}, readQuotas=False), None)
