"""The built-in scenarios at full size and timed, and the two about waits with a delete in flight."""

import time
from typing import Any

import yaml

from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.scenario.files import built_in, built_in_names, parse_scenario
from fleetkeeper.simulator.scenario.run import play_case


def _play(title: str, document: dict[str, Any]) -> None:
    scenario, began = parse_scenario(yaml.safe_dump(document).encode()), time.monotonic()
    print(title)
    for case in scenario.cases or ["main"]:
        result = run_virtual(play_case(scenario, case, 0)).result
        for finding in result.expectations:
            print(f"  {case}: {finding}{'' if finding.ok else ' (missed)'}")
        for problem in result.problems:
            print(f"  {case}: {problem}")
    print(f"  That took {time.monotonic() - began:.0f} s.", flush=True)


def _deleting(document: dict[str, Any]) -> dict[str, Any]:
    """Each set starts with an idle VM, whose delete has just begun when the work lands at 70 s."""
    ((name, pool),) = document["config"]["pools"].items()
    ids = [entry if isinstance(entry, str) else entry["id"] for entry in pool["scale_sets"]]
    labels, given = [set_id.rpartition("/")[2] for set_id in ids], document.get("scale_sets", {})
    return document | {
        "scale_sets": {label: given.get(label, {}) | {"vms": 1} for label in labels},
        "config": {"pools": {name: pool | {"idle_timeout": "50s"}}},
    }


def main() -> None:
    documents = {name: yaml.safe_load(built_in(name)) for name in built_in_names()}
    for name, document in documents.items():
        _play(name, document)
    for name in ("burst", "spot-from-zero"):
        _play(f"{name}, with a delete in flight", _deleting(documents[name]))


if __name__ == "__main__":
    main()
