from pathlib import Path

import pytest

from fleetkeeper.config.parse import parse_config
from fleetkeeper.simulator.cloud import SUBSCRIPTION
from tests.support.cli import run

FILE = Path("fleet.yaml")


def printed_pools(*targets):
    result = run("init", *targets, "-o", "-")
    assert result.code == 0, result.err
    return parse_config(result.out).pools


def test_each_set_becomes_an_observed_pool_of_todays_size(cloud):
    linux = cloud.add_set("linux", [3, 17], spot=True)
    cloud.add_set("full", 95, single_placement_group=True)
    cloud.add_set("empty", flexible=True)
    cloud.add_set("elsewhere", group="other")
    assert run("init", "ci").code == 0
    pools = parse_config(FILE.read_bytes()).pools
    assert {name: (p.mode, p.busy, p.demand.nodes, p.max_nodes) for name, p in pools.items()} == {
        "empty": ("observe", "always", 0, 1),
        "full": ("observe", "always", 95, 100),
        "linux": ("observe", "always", 20, 22),
    }
    assert pools["linux"].scale_sets[0].id == linux.id
    assert "# Uniform, spot, Standard_D4s_v5, eastus, VMs: 20, stale: 3" in FILE.read_text()
    assert not [call for call in cloud.calls if call.is_write]


def test_a_mix_and_gpus_are_described(cloud):
    cloud.add_set("mix", 2, mix=["Standard_D4s_v5", "Standard_E8s_v5"])
    cloud.add_set("gpu", 1, size="Standard_NC64as_T4_v3")
    text = run("init", "ci", "-o", "-").out
    assert "# Flexible, regular, Mix of Standard_D4s_v5, Standard_E8s_v5, eastus" in text
    assert "# Uniform, regular, Standard_NC64as_T4_v3 (4 GPUs), eastus" in text


def test_a_set_that_someone_else_sizes_gets_external_demand(cloud):
    cloud.add_set("scaled", 2, autoscale=True)
    cloud.add_set("aks", 2, tags={"aks-managed-poolName": "a"})
    assert [pool.demand.type for pool in printed_pools("ci").values()] == ["external", "external"]


def test_an_existing_file_is_replaced_only_by_force(cloud):
    cloud.add_set("linux")
    FILE.write_text("mine")
    refused = run("init", "ci")
    assert (refused.code, FILE.read_text()) == (2, "mine")
    assert "--force" in refused.err
    assert run("init", "ci", "--force").code == 0
    assert "linux" in FILE.read_text()


def test_awkward_names_make_valid_and_distinct_pools(cloud):
    for name in ("no", "123", "_x", "x", "Twin"):
        cloud.add_set(name)
    cloud.add_set("twin", group="b(1)")
    names = list(printed_pools("ci", "b(1)"))
    assert names[:4] == ["123", "x", "no", "ci-Twin"]
    assert names[4].startswith("x-")
    assert names[5] == "b-1--twin"


def test_a_set_can_be_named_in_several_ways_and_counts_once(cloud, tools):
    linux = cloud.add_set("linux")
    assert len(printed_pools("ci/linux", f" {linux.id.upper()}/ ", linux.group_id, "-s", SUBSCRIPTION)) == 1
    assert tools.calls() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ci", "nothing-here"], "has no scale set"),
        (["ci/absent"], "There is no scale set"),
        (["a b"], "names no resource group"),
        ([".."], "names no resource group"),
        (["ci", "-s", "My Subscription"], "not a subscription id"),
        (["ci", "-o", "no/such/folder.yaml"], "Cannot write"),
    ],
)
def test_wrong_input_is_named_and_writes_nothing(cloud, arguments, cause):
    cloud.add_set("linux")
    result = run("init", *arguments)
    assert (result.code, FILE.exists()) == (2, False)
    assert cause in result.err


def test_without_a_login_or_the_right_to_read_it_says_what_to_do(cloud, tools):
    cloud.deny()
    denied = run("init", "ci")
    assert denied.code == 1
    assert "Reader role" in denied.err
    tools.answer("az account show", "ERROR: no account")
    assert "az login" in run("init", "ci").err
