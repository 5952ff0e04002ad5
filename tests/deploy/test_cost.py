"""The cost model in benchmarks/cost.py."""

import pytest

from benchmarks import cost
from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.scaling import billed_seconds
from tests.support.deployed import provisioned


def test_microsofts_worked_example_comes_out():
    """40 requests a second, 10 at a time on one 2 GB instance: $0.1872 + $0.0576 an hour, before grants."""
    usage = cost.Usage(600)
    usage.billed["http"] = [billed_seconds((index / 40, index / 40 + 0.25) for index in range(40 * 600))]
    usage.executions["check_in"] = 40 * 600
    grants = cost.FREE_GB_SECONDS * cost.ON_DEMAND_GB_SECOND + cost.FREE_EXECUTIONS * cost.EXECUTION
    assert (cost.bill(usage)["Functions"] + grants) / 730 == pytest.approx(0.1872 + 0.0576, rel=0.001)


def test_the_model_prices_what_the_template_deploys():
    deployment = provisioned()
    prices = {"PT5M": 1.50, "PT15M": 0.50}
    assert (
        sum(prices[r["evaluationFrequency"]] for r in deployment.of_type("scheduledQueryRules"))
        == cost.ALERTS
    )
    scale = deployment.of_type("sites")[0]["functionAppConfig"]["scaleAndConcurrency"]
    assert scale["instanceMemoryMB"] == cost.MEMORY_GB * 1024


@pytest.mark.parametrize("nodes", [0, 10])
def test_a_small_fleet_meets_its_target(nodes):
    usage = run_virtual(cost.measure(nodes))
    assert usage.calls["tables"] > usage.executions.total() and usage.log_bytes
    assert sum(cost.bill(usage).values()) <= cost.TARGETS[nodes]
