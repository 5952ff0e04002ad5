"""A machine's token admits that VM alone and once, and a job that is root on it gains nothing."""

import asyncio
import base64

import pytest

from fleetkeeper.common.errors import Forbidden, NotFound, Refused, StateConflict, Unauthorized
from fleetkeeper.control.checkin import machine_tokens, tokens
from fleetkeeper.control.operator import revocation
from fleetkeeper.control.operator.audit import NOBODY
from fleetkeeper.control.store import storage
from fleetkeeper.jobs.rules.spec import Submission
from fleetkeeper.jobs.store.reading import get_job
from fleetkeeper.jobs.store.submit import submit
from fleetkeeper.sources.github.scheduler import LATE_JOB_WAIT
from tests.boot.guest import ROUTES, Guest, guests, machines_pool, new_node_token
from tests.support.played import SETTINGS, Played
from tests.support.rig import TOKEN
from tests.support.world import simulated

PRESET = "p" * 32


async def two_guests(world, **keys):
    machines = world.add_machines("ci")
    await world.configure(ci=machines_pool(min_nodes=2, **keys))
    return await guests(world, machines, 2)


@simulated
async def test_a_token_admits_its_own_vm_once_and_a_lost_reply_can_be_retried(world):
    mine, other = await two_guests(world)
    with pytest.raises(Unauthorized):
        await other.call("join", mine.join_token)
    assert [await mine.join(), await mine.join()] == [mine.token, mine.token]
    assert (await mine.beat()).accept_work

    await world.run_for(120)  # A shared token would now let another agent take the silent one's place.
    for body in ({}, {"token": new_node_token()}):
        with pytest.raises(Unauthorized):
            await mine.call("join", mine.join_token, body)
    assert await other.join() == other.token
    stored = str(world.tables.dump(storage.TOKENS))
    assert not [token for token in (mine.token, mine.join_token) if token[4:] in stored]


@simulated
async def test_of_two_callers_with_one_token_only_one_joins(world):
    guest, _ = await two_guests(world)
    calls = [guest.call("join", guest.join_token, {"token": new_node_token()}) for _ in range(2)]
    replies = await asyncio.gather(*calls, return_exceptions=True)
    assert sorted(isinstance(reply, Unauthorized) for reply in replies) == [False, True]


@simulated
async def test_joining_spends_every_token_that_was_issued_for_the_name(world):
    guest, _ = await two_guests(world)
    second = (await machine_tokens.issue(world.app, "CI", [guest.vm.name.upper()])).popitem()[1]
    await guest.call("join", second)
    with pytest.raises(Unauthorized):
        await guest.join()


@simulated
async def test_a_vm_that_azure_is_still_creating_can_join(world):
    machines = world.add_machines("ci")
    await world.configure(ci=machines_pool(min_nodes=1))
    await world.run_for(15)
    [vm] = machines.vms
    token = await tokens.join(world.app, "ci", vm.vm_id, Guest(world, vm).join_token)
    assert vm.provisioning == "Creating"
    assert (await tokens.authenticate(world.app, "ci", vm.vm_id, token)).name == vm.name


@simulated
async def test_a_token_lapses_with_boot_timeout_and_is_purged(world):
    world.add_machines("ci")
    await world.configure(ci=machines_pool(boot_timeout="5m"))
    issued = await machine_tokens.issue(world.app, "ci", [f"vm-{n}" for n in range(150)])
    assert len(set(issued.values())) == 150
    for seconds, name, rows in ((299, "vm-7", 150), (2, None, 0)):
        await world.run_for(seconds)
        assert await machine_tokens.vm_name_of(world.app, "ci", issued["vm-7"]) == name
        assert await machine_tokens.vm_name_of(world.app, "other", issued["vm-7"]) is None
        await tokens.purge_tokens(world.app)
        assert len(world.tables.dump(storage.TOKENS)) == rows


@simulated(settings={"FLEETKEEPER_SECRET_JOIN_CI": PRESET})
async def test_a_pool_of_machines_takes_no_shared_token(world):
    guest, _ = await two_guests(world)
    with pytest.raises(StateConflict, match="each of its machines is given its own"):
        await tokens.new_join_token(world.app, "ci")
    with pytest.raises(Unauthorized):
        await guest.call("join", PRESET)


@simulated
async def test_a_revoked_machine_stays_out(world):
    guest, _ = await two_guests(world)
    await guest.join()
    done = await revocation.revoke(world.app, "ci", guest.vm.name, NOBODY)
    assert "join-token" not in str(done)
    with pytest.raises(StateConflict, match="joins only once"):
        await revocation.readmit(world.app, "ci", guest.vm.name, NOBODY)
    for call in (guest.join, guest.beat):
        with pytest.raises(Unauthorized):
            await call()


@pytest.mark.parametrize("mode", ["manage", "grow"])
@simulated(settings=SETTINGS)
async def test_a_job_that_is_root_gets_no_other_job_and_no_other_vms_rights(world, monkeypatch, mode):
    runners, workers = world.add_machines("ci"), world.add_machines("batch")
    github = Played(world, "github", runners, monkeypatch, worker=lambda *_: None).rig
    demand = {**github.config(), "address": "http://127.0.0.1:9", "token": TOKEN}
    await world.configure(ci=machines_pool(demand=demand, mode=mode), batch=machines_pool())
    await github.submit(2)
    batch_job = await submit(world.app, Submission(pool="batch", count=9, command=["true"]))
    thief, neighbour = await guests(world, runners, 2)
    worker, *_ = await guests(world, workers, 1)
    world.guests.staff([runners, workers], {thief.vm: thief, worker.vm: worker}.get)
    await thief.join()
    await worker.join()
    attempt = (await worker.beat()).start[0].id
    runner_id = int(base64.b64decode((await thief.call("runner", thief.token)).config))
    github.runners[runner_id]["status"] = "online"
    github.dispatch()
    thief.open = False

    # The job can read both of its VM's tokens. No route takes either for another VM.
    parts = {"attempt": attempt, "job": batch_job, "part": "0", "start": "0", "index": "0"}
    with_a_vm = [name for name, route in ROUTES.items() if "{vm_id}" in route.path]
    query = {"step": "setup"}
    for route in with_a_vm:
        for victim in (neighbour, worker):
            for token in (thief.token, thief.join_token):
                with pytest.raises(Unauthorized):
                    await victim.call(route, token, None, query, **parts)
        with pytest.raises(Unauthorized):
            await thief.call(route, thief.join_token, None, query, **parts)

    # For its own VM, the node token reaches nobody else's work.
    for route in set(with_a_vm) - {"join", "heartbeat"}:
        with pytest.raises((Unauthorized, Forbidden, NotFound, StateConflict)):
            await thief.call(route, thief.token, None, query, **parts)
    forged = {"id": attempt, "ending": "exited", "exit_code": 0}
    assert (await thief.beat(results=[forged], holding=[attempt])).start == []
    assert (await get_job(world.app, batch_job)).tasks.succeeded == 0

    # No story gets it a second runner, during its job or after it.
    thief.token = (await thief.call("join", thief.token)).token
    for seconds in (0, 61, LATE_JOB_WAIT):
        await thief.beat(boot_id=f"boot-{seconds}", jobs_started=0, busy=False)
        with pytest.raises(Refused):
            await thief.call("runner", thief.token, {"last_run": {"seconds": 1, "exit_status": 1}})
        await world.run_for(seconds)
        await github.finish()
    assert [job["status"] for job in github.jobs] == ["completed", "queued"]
    assert not github.runners
