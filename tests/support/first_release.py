"""What the first release's templates make with `OPTIONS`, cut down to the fields that `FakeAzure` reads."""

import json

from fleetkeeper.simulator.cloud import SUBSCRIPTION
from tests.support.arm_template import Resource
from tests.support.fake_azure import Stack
from tests.support.shared import ROOT

OPTIONS = {"OBSERVED_GROUPS": "ci,trial", "HEALTH_EVENTS": "true", "MAINTENANCE_EVENTS": "true"}
_RELEASED = json.loads((ROOT / "tests/deploy/first-release.json").read_text())


def install_first_release(azure, with_stack):
    """The stack is missing if no group was named, or if the hook failed."""
    for each in _RELEASED["main"]:
        azure.add(Resource(SUBSCRIPTION, *each))
    if with_stack:
        in_stack = [Resource(SUBSCRIPTION, *each) for each in _RELEASED["stack"]]
        for resource in in_stack:
            azure.add(resource)
        azure.stacks[SUBSCRIPTION, _RELEASED["name"]] = Stack(
            "eastus", {each.id.lower() for each in in_stack}
        )
