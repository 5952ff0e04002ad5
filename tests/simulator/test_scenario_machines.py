"""Scenario files with pools of machines."""

import pytest
import yaml

from fleetkeeper.simulator.scenario.files import built_in
from tests.support.cli import run

SUBNET = "/subscriptions/s/resourceGroups/mine/providers/Microsoft.Network/virtualNetworks/n/subnets/s"
CI = {"mode": "manage", "machines": {}, "demand": {"type": "push"}, "busy": "check-in", "max_nodes": 20}


@pytest.fixture
def simulate(tmp_path):
    def play(scenario, *options):
        (tmp_path / "mine.yaml").write_text(
            scenario if isinstance(scenario, str) else yaml.safe_dump(scenario)
        )
        return run("simulate", tmp_path / "mine.yaml", *options)

    return play


@pytest.mark.parametrize("switches", ["{}", "{failed_vms: vanish}"])
def test_the_stock_out_scenario_holds_at_a_twentieth_of_its_size(simulate, switches):
    text = built_in("machines-stock-out").decode().replace("200", "10")
    result = simulate(f"{text}switches: {switches}\n")
    assert result.code == 0, result.out


def test_two_pools_share_a_new_subscription_and_agents_join_with_their_own_tokens(simulate, tmp_path):
    own_place = {"subnet": SUBNET, "image": "/SharedGalleries/g/images/linux"}
    batch = {"mode": "manage", "machines": own_place, "demand": {"type": "jobs"}, "max_nodes": 1}
    scenario = {
        "duration": "30m",
        "machines": {"new_subscription": True},
        "switches": {"eviction_leaves": "parts"},
        "config": {"pools": {"ci": CI, "Batch": batch}},
        "timeline": [
            {"submit": {"pool": "Batch", "count": 2, "duration": "2m"}},
            {"at": "1m", "submit": {"pool": "ci", "count": 4, "duration": "2m"}},
            {"at": "3m", "evict": {"scale_set": "Batch"}},
        ],
        "expect": [
            {"measure": "vms", "at": "2m", "at_least": 3, "at_most": 3},
            {"measure": "leftovers", "pool": "Batch", "at": "220s", "at_least": 2},
            {"measure": "jobs_done", "at_least": 4},
            {"measure": "tasks_succeeded", "at_least": 2},
            {"measure": "leftovers", "at_most": 0},
        ],
    }
    result = simulate(scenario, "--report", tmp_path / "report.html")
    assert result.code == 0, result.out + result.err


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"scale_sets": {"ci": {"vms": 2}}}, "starts empty"),
        ({"timeline": [{"change_model": {"scale_set": "ci"}}]}, "only a pool's configuration"),
        (
            {"config": {"pools": {"ci": CI | {"machines": {"sizes": ["Standard_D2_v9"]}}}}},
            "no size Standard_D2_v9",
        ),
    ],
)
def test_what_machines_cannot_do_is_refused_with_its_cause(simulate, more, cause):
    result = simulate({"duration": "1m", "config": {"pools": {"ci": CI}}} | more)
    assert (result.code, cause in result.err) == (2, True), result.err
