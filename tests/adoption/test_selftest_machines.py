import asyncio
from dataclasses import fields

import pytest

from fleetkeeper.adoption.scratch_machines import ScratchMachines
from fleetkeeper.adoption.selftest_machines import SIMULATOR_DEFAULTS, MachinesSelfTest, prepare
from fleetkeeper.adoption.waiting import Pace
from fleetkeeper.compute.scale_set.terminal import TerminalCompute, WaitingGate
from fleetkeeper.simulator.clock import later, run_virtual
from fleetkeeper.simulator.cloud import ENDPOINT, Cloud, Switches, Watcher
from fleetkeeper.simulator.cloud.standalone import MachineSwitches
from fleetkeeper.simulator.transport import CloudTransport
from tests.support.cli import run

CHOICES = {each.name: each.metadata["choices"] for each in fields(MachineSwitches)}
NEVER_SEEN = "inline_parts_count_as_writes"


def in_virtual_time(meddle=lambda cloud, task: None, lag=0, **switches):
    """Run the test where each step has something to see, and check that only a stranger's things remain."""

    async def main():
        cloud = Cloud(switches=Switches(vm_list_lag=lag))
        cloud.standalone.switches = MachineSwitches(**switches)
        group = cloud.standalone.add_group()
        cloud.standalone.add_vm(group, "stranger")
        cloud.standalone.add_part(group, "disks", "fk-selftest-loose")
        cloud.standalone.address_limit = 3
        cloud.restrictions["Standard_D2s_v3"] = "Zone"
        cloud.stock_out(size="Standard_F2s_v2", spot=True)
        before = group.contents()
        azure = TerminalCompute(ENDPOINT, None, WaitingGate(1200), CloudTransport(cloud))
        machines, market, doubts = await prepare(azure, group.id, group.network.subnet_id)
        test = MachinesSelfTest(ScratchMachines(azure, machines, market, Pace()), doubts, lambda _: None)
        task = asyncio.create_task(test.run())
        meddle(cloud, task)
        result = await task
        assert (result.cleaned_up, group.contents()) == (True, before)
        assert not [call for call in cloud.calls if call.status == 429]
        return result

    return run_virtual(main())


def failures(result):
    return [step.detail for step in result.steps if step.outcome == "failed"]


def test_the_switches_have_the_simulators_names_and_defaults():
    assert {name: choices[0] for name, choices in CHOICES.items()} == SIMULATOR_DEFAULTS


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {name: choices[1] for name, choices in CHOICES.items()} | {"address_limit_fails": "in_operation"},
        {"eviction_leaves": "vm", "address_limit_fails": "at_once"},
    ],
)
def test_it_sees_each_switch_at_each_setting_and_leaves_nothing(switches):
    result = in_virtual_time(lag=20, **switches)
    assert {step.outcome for step in result.steps} == {"passed"}, result.steps
    seen = {switch.name: switch.azure for switch in result.switches}
    assert seen == SIMULATOR_DEFAULTS | switches | {NEVER_SEEN: None}


@pytest.mark.parametrize("moment", [0.07, 50, 420])
def test_interrupted_twice_it_still_cleans_up(moment):
    def interrupt(cloud, task):
        later(moment, task.cancel)
        later(moment + 5, task.cancel)

    assert failures(in_virtual_time(interrupt, eviction_leaves="parts")) == ["Interrupted."]


def test_a_disk_that_does_not_inherit_its_tags_fails_the_test():
    class DropTheDisksTags(Watcher):
        def write_accepted(self, operation):
            for part in (part for vm in operation.vms for part in vm.parts if part.kind == "disks"):
                part.tags.clear()

    [failure] = failures(in_virtual_time(lambda cloud, _: cloud.watchers.append(DropTheDisksTags())))
    assert "-disk, for lack of tags" in failure


def test_over_http_it_runs_in_the_deployments_group(cloud, machines):
    result = run("selftest", "--machines", "--yes", "--poll", "0.01", "--timeout", "60")
    assert result.code == 0, result.out + result.err
    assert (result.out.count("passed"), machines.resource_group.contents()) == (7, [])


@pytest.mark.parametrize(
    ("arguments", "subnet", "cause"),
    [
        ([], "", "or --machines"),
        (["ci/scratch", "--machines"], "", "or --machines"),
        (["--machines"], "", "FLEETKEEPER_MACHINES_SUBNET"),
        (["--machines"], "workers", "a subnet's id"),
    ],
)
def test_wrong_input_is_named_and_nothing_is_called(cloud, machines, monkeypatch, arguments, subnet, cause):
    monkeypatch.setenv("FLEETKEEPER_MACHINES_SUBNET", subnet)
    result = run("selftest", *arguments)
    assert (result.code, cause in result.err, cloud.calls) == (2, True, [])
