import asyncio
import io
import json
import os
import random
import signal
from dataclasses import fields

import pytest

from fleetkeeper.adoption.scratch import MOST_VMS, Scratch
from fleetkeeper.adoption.selftest import SIMULATOR_DEFAULTS, SelfTest
from fleetkeeper.adoption.survey import Surveyor
from fleetkeeper.adoption.waiting import Pace
from fleetkeeper.compute.scale_set.terminal import TerminalCompute, WaitingGate
from fleetkeeper.config.set_ids import parse_set_id
from fleetkeeper.simulator.clock import later, run_virtual
from fleetkeeper.simulator.cloud import ENDPOINT, Cloud, Switches, Watcher
from fleetkeeper.simulator.transport import CloudTransport
from tests.support.cli import run

QUICKLY = ("--poll", "0.01", "--timeout", "60")
OPPOSITES = {f.name: f.metadata["choices"][1] for f in fields(Switches) if f.name in SIMULATOR_DEFAULTS}


def assert_handed_back(scale_set):
    assert (scale_set.capacity, scale_set.vms, scale_set.tags) == (0, [], {"team": "ci"})
    assert not scale_set.model.profile.get("diagnosticsProfile", {}).get("bootDiagnostics", {}).get("enabled")


def add_scratch(cloud, **options):
    return cloud.add_set("scratch", **{"spot": True, "tags": {"team": "ci"}} | options)


def in_virtual_time(switches=None, meddle=lambda cloud, scale_set, task: None, **options):
    """At its real pace, with Azure's timings and rate limits."""

    async def main():
        cloud = Cloud(switches=switches)
        scale_set = add_scratch(cloud, **options)
        azure = TerminalCompute(ENDPOINT, None, WaitingGate(1200), CloudTransport(cloud))
        survey = await Surveyor(azure).survey(parse_set_id(scale_set.id))
        task = asyncio.create_task(SelfTest(Scratch(azure, survey, Pace()), lambda _: None).run())
        meddle(cloud, scale_set, task)
        return await task, cloud, scale_set

    return run_virtual(main())


def failures(result):
    return [step.detail for step in result.steps if step.outcome == "failed"]


def test_the_switches_have_the_simulators_names_and_defaults():
    assert {name: getattr(Switches(), name) for name in SIMULATOR_DEFAULTS} == SIMULATOR_DEFAULTS


def test_over_http_it_asks_runs_every_step_and_cleans_up(cloud, monkeypatch):
    scratch = add_scratch(cloud)
    monkeypatch.setattr("sys.stdin", io.StringIO(" Yes\n"))
    result = run("selftest", "ci/scratch", *QUICKLY)
    assert result.code == 0, result.out + result.err
    assert result.err.index("create 3 spot Standard_D4s_v5 VMs") < result.err.index("Go ahead?")
    assert result.out.count("passed") == 15
    assert (len(scratch.created), len(scratch.evicted)) == (3, 1)
    assert_handed_back(scratch)


@pytest.mark.parametrize("cloud", [Switches(**OPPOSITES)], indirect=True)
def test_over_http_it_reports_an_azure_unlike_the_simulators_defaults(cloud):
    found = run("selftest", add_scratch(cloud).id, "--yes", "--json", *QUICKLY).json()
    seen = {switch["name"]: switch["azure"] for switch in found["switches"] if switch["azure"] is not None}
    assert seen.items() <= OPPOSITES.items() and len(seen) == 10
    assert {switch["matches"] for switch in found["switches"]} == {False, None}


def seen_in(result):
    return {switch.name: switch.azure for switch in result.switches if switch.azure is not None}


def test_under_the_defaults_every_switch_matches_and_no_rate_limit_is_hit():
    seen = {}
    for options in ({}, {"standby": 1}):
        result, cloud, _ = in_virtual_time(**options)
        seen |= seen_in(result)
        assert not [call for call in cloud.calls if call.status == 429]
    assert seen == {
        name: value for name, value in SIMULATOR_DEFAULTS.items() if name != "failed_start_leaves"
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [(name, OPPOSITES[name]) for name in list(SIMULATOR_DEFAULTS)[9:-1]] + [("reimage_of_parked", "refused")],
)
def test_a_flexible_set_shows_each_switch_at_its_other_setting(name, value):
    result, _, scratch = in_virtual_time(Switches(**{name: value}), standby=1)
    assert (failures(result), seen_in(result)[name]) == ([], value)
    assert_handed_back(scratch)


@pytest.mark.parametrize("left", ["failed", "deallocated"])
def test_a_start_that_happens_to_fail_shows_what_it_leaves(left):
    def run_out_at_the_start(cloud, *_):
        class RunOut(Watcher):
            def call_arrived(self, call):
                if call.kind == "start":
                    cloud.stock_out()

        cloud.watchers.append(RunOut())

    result, _, scratch = in_virtual_time(Switches(failed_start_leaves=left), run_out_at_the_start)
    assert (result.ok, seen_in(result)["failed_start_leaves"]) == (False, left)
    assert_handed_back(scratch)


def test_it_times_a_start_and_skips_parking_on_ephemeral_disks():
    assert {step.name: step.detail for step in in_virtual_time()[0].steps}["start it"] == "It took 61 s."
    result, cloud, _ = in_virtual_time(ephemeral=True)
    assert (result.ok, cloud.calls_of("deallocate", "start")) == (True, [])


def test_a_vm_that_it_protected_is_deleted_after_an_interruption():
    def interrupt_once_protected(cloud, scale_set, task):
        class Interrupt(Watcher):
            def call_answered(self, call):
                if call.kind == "protect":
                    task.cancel()

        cloud.watchers.append(Interrupt())

    result, _, scratch = in_virtual_time(meddle=interrupt_once_protected, flexible=True)
    assert (failures(result), result.cleaned_up) == (["Interrupted."], True)
    assert_handed_back(scratch)


@pytest.mark.parametrize("seed", range(24))
def test_under_any_switches_it_passes_and_reports_nothing_untrue(seed):
    rng = random.Random(seed)
    switches = Switches.random(rng, flexible_limits=True)
    policy = rng.choice(["Delete", "Deallocate"])
    options = {"flexible": seed % 3 == 0, "spot": seed % 4 > 0, "eviction_policy": policy}
    result, _, scratch = in_virtual_time(switches, **options)
    assert failures(result) == []
    seen = seen_in(result)
    assert seen == {name: getattr(switches, name) for name in seen}
    assert len(seen) >= 6
    assert_handed_back(scratch)


@pytest.mark.parametrize("concurrent_writes", ["preempt", "queue", "reject"])
@pytest.mark.parametrize("moment", [0.07, 50, 250, 540, 700, 1000, 1300])
def test_interrupted_at_any_moment_and_again_later_it_still_cleans_up(concurrent_writes, moment):
    def interrupt(cloud, scale_set, task):
        later(moment, task.cancel)
        later(moment + 5, task.cancel)

    result, _, scratch = in_virtual_time(Switches(concurrent_writes=concurrent_writes), interrupt)
    assert (failures(result), result.cleaned_up) == (["Interrupted."], True)
    assert_handed_back(scratch)


def test_ctrl_c_reaches_the_clean_up(cloud):
    class PressCtrlC(Watcher):
        def call_arrived(self, call):
            if call.kind == "reimage":
                os.kill(os.getpid(), signal.SIGINT)

    scratch = add_scratch(cloud)
    cloud.watchers.append(PressCtrlC())
    result = run("selftest", "ci/scratch", "--yes", "--json", *QUICKLY)
    assert (result.code, json.loads(result.out)["steps"][-2]["detail"]) == (1, "Interrupted.")
    assert_handed_back(scratch)


@pytest.mark.parametrize(
    ("meddle", "cause"),
    [
        (lambda cloud, *_: cloud.stock_out(room=1), "capacity: "),
        (lambda cloud, *_: cloud.quotas.set("lowPriorityCores", 4), "quota: "),
        (lambda cloud, *_: cloud.deny("*/manualUpgrade/action"), "auth: "),
        (lambda cloud, *_: cloud.deny("*/write"), "auth: "),
    ],
)
def test_a_failure_is_named_and_cleaned_up_after(meddle, cause):
    result, _, scratch = in_virtual_time(meddle=meddle)
    [failure] = failures(result)
    assert failure.startswith(cause)
    assert (result.ok, result.cleaned_up) == (False, True)
    assert_handed_back(scratch)


def test_a_growth_whose_reply_was_lost_is_cleaned_up():
    def lose_the_first_reply(cloud, *_):
        class Lose(Watcher):
            def call_arrived(self, call):
                cloud.faults.lost_reply = call.capacity == MOST_VMS

        cloud.watchers.append(Lose())

    result, _, scratch = in_virtual_time(meddle=lose_the_first_reply)
    assert (result.ok, len(scratch.created)) == (False, MOST_VMS)
    assert_handed_back(scratch)


def test_vms_that_someone_else_adds_meanwhile_are_left_running():
    result, _, scratch = in_virtual_time(meddle=lambda cloud, s, _: later(170, cloud.resize, s, 5))
    assert "Something else has grown the set" in failures(result)[0]
    assert not result.cleaned_up
    assert [vm.created_by for vm in scratch.staying] == ["outsider"] * 3


def test_a_clean_up_that_fails_says_so(cloud):
    class TakeRightsAway(Watcher):
        def vm_started(self, vm):
            cloud.deny("*/write")

    add_scratch(cloud)
    cloud.watchers.append(TakeRightsAway())
    result = run("selftest", "ci/scratch", "--yes", *QUICKLY)
    assert result.code == 1
    assert "VMs may still be running" in result.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vms": 1}, "not empty"),
        ({"autoscale": True}, "autoscale"),
        ({"tags": {"__AzureDevOpsElasticPool": "a"}}, "Azure DevOps"),
        ({"properties": {"upgradePolicy": {"mode": "Automatic"}}}, "not Manual"),
        ({"overprovision": True}, "overprovisions"),
    ],
)
def test_a_set_that_is_not_scratch_is_refused_untouched(cloud, options, cause):
    add_scratch(cloud, **options)
    result = run("selftest", "ci/scratch", "--yes")
    assert result.code == 2
    assert cause in result.err
    assert not [call for call in cloud.calls if call.is_write]


@pytest.mark.parametrize(("answer", "code"), [("n\n", 1), ("\n", 1), ("", 2)])
def test_without_a_yes_nothing_is_changed(cloud, monkeypatch, answer, code):
    add_scratch(cloud)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert run("selftest", "ci/scratch").code == code
    assert not [call for call in cloud.calls if call.is_write]
