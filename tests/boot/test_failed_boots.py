"""A boot script that fails says so, and the pool acts at once."""

import base64

import pytest

from fleetkeeper.api.boot_report import cause
from fleetkeeper.common.errors import Refused, Unauthorized
from fleetkeeper.control.checkin import boot_failure, tokens
from tests.boot.guest import guests, machines_pool
from tests.support.played import SETTINGS, Played
from tests.support.rig import TOKEN
from tests.support.world import pool, simulated

ONE_NODE = {"type": "target", "nodes": 1}


async def why(world):
    return " ".join(reason.text for reason in (await world.status()).pools["ci"].why)


@pytest.mark.parametrize("kind", ["jobs", "github", "check-in", "never"])
@simulated(settings=SETTINGS)
async def test_a_failed_boot_is_removed_at_once_and_explained_after_it_has_gone(world, monkeypatch, kind):
    machines = world.add_machines("ci")
    keys = {} if kind == "jobs" else {"demand": ONE_NODE, "busy": kind}
    if kind == "github":
        github = Played(world, "github", machines, monkeypatch, worker=lambda *_: None).rig
        keys = {"demand": {**github.config(), "address": "http://127.0.0.1:9", "token": TOKEN}}
    await world.configure(ci=machines_pool(min_nodes=1, **keys))
    [guest] = await guests(world, machines, 1)
    await guest.fail()
    await guest.fail(b"A later step failed too.")
    await world.run_for(25)
    assert machines.created == [guest.vm], "the pool waits, and tries no other size"
    assert guest.vm.provisioning == "Deleting" or guest.vm.gone

    await world.wait_for(lambda: guest.vm.gone and len(machines.vms) == 1, by=world.time + 120)
    told = (
        f"On {guest.vm.name}, the boot step setup failed with exit code 3. Its last output: No such package."
    )
    assert told in await why(world)
    assert "did not report" not in await why(world)
    assert [decision.reason for decision in world.journal.decisions].count(told) == 1


@simulated
async def test_a_setup_script_that_fails_is_halted_and_the_nodes_that_work_stay(world):
    machines = world.add_machines("ci")
    ci, broken = world.add_ci("ci"), base64.b64encode(b"exit 3")
    world.guests.staff([machines], lambda vm: None if broken in vm.custom_data else ci.hire(vm))

    async def configure(setup):
        demand = {"type": "target", "nodes": 4}
        section = machines_pool(demand=demand, busy="check-in", max_nodes=8, machines={"setup": setup})
        await world.configure(ci=section)

    await configure(None)
    old = await guests(world, machines, 4)
    await world.run_for(60)
    assert (await world.status()).pools["ci"].ready == 4

    await configure("exit 3")
    [canary] = await guests(world, machines, 1, besides=old)
    await canary.fail()
    await world.run_for(600)
    assert set(machines.vms) == {guest.vm for guest in old} and len(machines.created) == 5
    assert "halted" in await why(world)
    assert "the boot step setup failed" in await why(world)

    await configure("true")
    await world.wait_for(lambda: all(guest.vm.gone for guest in old), by=world.time + 1800)
    assert "boot step" not in await why(world)


@simulated
async def test_a_vm_of_a_scale_set_reports_with_the_pools_token_until_it_has_joined(world):
    scale_set = world.add_set("workers")
    await world.configure(ci=pool(scale_set, demand="jobs", min_nodes=2))
    await world.wait_for(lambda: len(scale_set.running) == 2, by=600)
    await world.run_for(30)
    token, (broken, joined) = await tokens.new_join_token(world.app, "ci"), scale_set.vms
    await tokens.join(world.app, "ci", joined.vm_id, token)
    for vm, credential in ((joined, token), (broken, "wrong")):
        with pytest.raises(Unauthorized):
            await boot_failure.report(world.app, "ci", vm.vm_id, credential, "it failed.")
    await boot_failure.report(world.app, "ci", broken.vm_id, token, "it failed.")
    await world.wait_for(lambda: broken.gone, by=world.time + 150)
    assert not joined.gone


@simulated
async def test_a_vm_of_a_scale_set_that_may_hold_work_is_kept(world):
    scale_set = world.add_set("workers")
    await world.configure(ci=pool(scale_set, demand=1, busy="always"))
    await world.wait_for(lambda: scale_set.running, by=600)
    await world.run_for(30)
    [vm] = scale_set.vms
    await boot_failure.report(world.app, "ci", vm.vm_id, await tokens.new_join_token(world.app, "ci"), "no.")
    await world.run_for(200)
    assert scale_set.running == [vm]


@simulated
async def test_a_report_that_is_malformed_or_too_long_is_refused(world):
    machines = world.add_machines("ci")
    await world.configure(ci=machines_pool(min_nodes=1))
    [guest] = await guests(world, machines, 1)
    for wrong in ({"step": "a\x1bb"}, {"exit_status": "0"}, {"output": b"a" * 20_000}):
        with pytest.raises(Refused):
            await guest.fail(**wrong)
    await world.run_for(60)
    assert machines.running == [guest.vm]


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (b"", "It printed nothing."),
        (b"\x1b[1;31mE:\x1b[0m no\r\n\n\x07\tway \xff\xe2\x80\xae\n", "Its last output: E: no | way \ufffd"),
        (b"TOKEN=fkj_" + b"a" * 20 + b"\x00" + b"a" * 23, "Its last output: TOKEN=***"),
        (
            b"+ curl https://me:pw@host/a?sv=1&sig=abc",
            "Its last output: + curl https://***@host/a?sv=1&sig=***",
        ),
        (b"first " + b"ab " * 2000 + b"end", "Its last output: ... " + ("ab " * 200 + "end")[-600:]),
    ],
    ids=["nothing", "control codes", "token", "passwords", "long"],
)
def test_the_output_is_one_bounded_line_without_secrets(output, shown):
    assert cause("setup", 1, True, output) == f"the boot step setup did not end in time. {shown}"
