import pytest

from fleetkeeper.common.durations import format_time
from fleetkeeper.control.operator import overrides
from fleetkeeper.core.condition import assessed
from fleetkeeper.core.status import Explanation, LastError, PoolStatus, standing_orders
from fleetkeeper.formats.views import OverrideRequest
from tests.support.canned_api import NOW, scale_set
from tests.support.world import pool, simulated


def status(*codes, spot=None, **fields):
    why = tuple(Explanation(code=code, text="Text.", scale_set="spot") for code in codes)
    usual = {"mode": "manage", "demand": "push", "updated_at": format_time(NOW), "wanted": 10, "ready": 10}
    return PoolStatus(why=why, scale_sets={"spot": scale_set([], **spot or {})}, **usual | fields)


def error(retry_in):
    return {"last_error": LastError("capacity", "AllocationFailed", "", format_time(NOW + retry_in))}


@pytest.mark.parametrize(
    ("pool_status", "severity", "label"),
    [
        (status(), "ok", "Steady"),
        (status("max_nodes", "remark_3"), "ok", "Steady"),
        (status(waiting=2), "changing", "Work waiting"),
        (status(ready=4, upcoming=6), "changing", "Growing"),
        (status("rollout", spot={"stale": 3}), "changing", "Old image"),
        (status(updated_at=None), "passive", "Starting"),
        (status("observe", mode="observe", short=4), "passive", "Observing"),
        (status(paused=True), "passive", "Paused"),
        (status(paused=True, short=4), "warning", "Paused"),
        (status("max_nodes", short=1200), "warning", "1,200 short"),
        (status("unfit", waiting=2), "warning", "Work fits no size"),
        (status("unmatched_12"), "warning", "Work fits no pool"),
        (status("never_heard_of_it"), "warning", "Needs attention"),
        (status("lost", spot={"phases": {"lost": 1}}, paused=True), "warning", "1 node lost"),
        (status("lost", spot={"phases": {"lost": 8}}, ready=2), "critical", "8 nodes lost"),
        (status("unfit", "all_silent"), "critical", "All nodes silent"),
        (status("passed_over", waiting=2), "warning", "Room left unused"),
        (status("too_small", waiting=2), "warning", "VM sizes too small"),
        (status("failed_vms"), "warning", "VMs in state Failed"),
        (status(spot={"phases": {"parking": 1, "parked": 30}}), "ok", "Steady"),
        (status(ready=4, upcoming=6, spot={"phases": {"starting": 6}}), "changing", "Growing"),
        (status(spot=error(-119)), "warning", "Azure error"),
        (status(spot=error(-120)), "ok", "Steady"),
        (status("remove_backoff", spot=error(-900)), "warning", "Azure error"),
        (status(updated_at=format_time(NOW - 180)), "ok", "Steady"),
        (status(updated_at=format_time(NOW - 181), spot={"halted": True}), "critical", "Old data"),
    ],
)
def test_the_worst_thing_about_a_pool_is_its_condition(pool_status, severity, label):
    condition = assessed(pool_status, NOW).condition
    assert (condition.severity, condition.label) == (severity, label)


def test_an_error_does_not_pass_because_the_app_stopped():
    assert assessed(status(spot=error(60)), NOW + 3600).scale_sets["spot"].last_error.live


def test_orders_on_many_nodes_are_all_counted_and_ten_are_named():
    (held,) = standing_orders([("free", None), *((f"vm_{n}", "hold") for n in range(2000))])
    assert (held.order, held.count, len(held.nodes)) == ("hold", 2000, 10)


@simulated
async def test_a_pause_and_an_override_show_from_the_command_until_they_end(world):
    async def seen():
        ci = (await world.status()).pools["ci"]
        assert "observ" not in str(ci)
        return ci.condition.code, [each.kind for each in ci.in_force]

    workers = world.add_set("spot", 2)
    world.add_ci("ci", workers)
    await world.configure(ci=pool(workers, demand=2))
    await world.run_for(60)
    await overrides.pause(world.app, None)
    await overrides.override(world.app, "ci", OverrideRequest(duration="2m", max_nodes=5))
    assert await seen() == ("paused", ["pause", "override"])
    await world.run_for(121)
    assert await seen() == ("paused", ["pause"])
    await overrides.resume(world.app, None)
    assert await seen() == ("steady", [])
