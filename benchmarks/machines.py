"""A burst of jobs on `machines` through a stock-out, beside an all-knowing controller on the same Azure."""

import asyncio
import math
from dataclasses import asdict
from itertools import count

import yaml

from fleetkeeper.simulator.clock import now, run_virtual
from fleetkeeper.simulator.cloud import FLEETKEEPER, Cloud, Vm
from fleetkeeper.simulator.cloud.standalone import MachineSwitches
from fleetkeeper.simulator.cloud.standalone.examples import vm_request
from fleetkeeper.simulator.scenario.files import built_in, parse_scenario
from fleetkeeper.simulator.scenario.run import play_case

TARGET = 1.1
_JOBS = 200
_SOLD_OUT = ("Standard_D4ads_v5", "Standard_D4as_v5")
_SIZES = (*_SOLD_OUT, "Standard_D4ds_v5")
"""The spot sizes with 4 vCPUs, cheapest first."""
_STEP = 0.1
_CASES = (
    ("Azure fails in the operation", MachineSwitches(), 1000),
    ("Azure refuses at once", MachineSwitches(stock_out_fails="at_once"), 1000),
    ("Azure fails in the operation, and max_nodes just fits the burst", MachineSwitches(), _JOBS),
    ("Cards and addresses count as network writes", MachineSwitches(inline_parts_count_as_writes=True), 1000),
)


async def all_knowing_p95(switches: MachineSwitches, max_nodes: int) -> float:
    """This controller learns of each job and each failure as it happens, and may use all of each rate limit.

    Like the floor of `benchmarks.race`, it does not see the future: it finds a stock-out by asking.
    A VM that has failed counts against `max_nodes` until it has been deleted, which can otherwise wait.
    """
    cloud, numbers, began = Cloud(), count(), now()
    cloud.standalone.switches = switches
    pool = cloud.standalone.add_pool("linux")
    for size in _SOLD_OUT:
        cloud.stock_out(size=size, spot=True)
    sold_out: set[str] = set()
    booted: dict[Vm, float] = {}

    def create(size: str) -> int:
        name = f"vm-{next(numbers)}"
        body = vm_request(
            name, pool.resource_group.network, size=size, spot=True, tags={"fleetkeeper-pool": "linux"}
        )
        reply = cloud.request(
            "PUT", f"{pool.group_id}/providers/Microsoft.Compute/virtualMachines/{name}", body, FLEETKEEPER
        )
        assert reply
        return reply.status

    while len(booted) < _JOBS:
        for vm in (vm for vm in pool.vms if vm.provisioning == "Failed"):
            sold_out.add(vm.size.name)
            if max_nodes < _JOBS * len(_SIZES):
                cloud.request("DELETE", vm.id, caller=FLEETKEEPER)
        booted.update((vm, now() - began) for vm in pool.running if vm not in booted)
        missing = _JOBS - sum(vm.size.name not in sold_out for vm in pool.vms)
        for _ in range(min(missing, max_nodes - len(pool.vms))):
            size = next(each for each in _SIZES if each not in sold_out)
            status = create(size)
            if status == 409:
                sold_out.add(size)
            if status != 201:
                break
        await asyncio.sleep(_STEP)
    return sorted(booted.values())[math.ceil(0.95 * _JOBS) - 1]


def main() -> None:
    document = yaml.safe_load(built_in("machines-stock-out"))
    for title, switches, max_nodes in _CASES:
        document["switches"] = asdict(switches)
        document["config"]["pools"]["linux"]["max_nodes"] = max_nodes
        scenario = parse_scenario(yaml.safe_dump(document).encode())
        result = run_virtual(play_case(scenario, "main", 0)).result
        measured = {finding.measure: finding.value for finding in result.expectations}
        wait = measured["wait_p95"] or math.inf
        floor = run_virtual(all_knowing_p95(switches, max_nodes))
        print(
            f"{title}: a p95 wait of {wait:.0f} s against {floor:.0f} s, which is {wait / floor:.2f} times"
            f"{'' if wait <= TARGET * floor else ' (missed)'}. "
            f"Regular VMs: {measured['regular_vms_created']:.0f} of {result.measures['vms_created']:.0f}."
        )
        for problem in result.problems[:1]:
            print(f"  {problem}")


if __name__ == "__main__":
    main()
