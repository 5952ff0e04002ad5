"""Runs one hook, as named in azure.yaml. azd passes its environment's values as environment variables."""

import argparse
import os
import sys

from fleetkeeper.common.errors import Refused
from infra.hooks import (
    access,
    alerts,
    events,
    machines,
    next_steps,
    package,
    preflight,
    proof,
    removal,
    sample,
)
from infra.hooks.options import Values


def watch(values: Values) -> None:
    """Runs after provisioning, while the code that Azure mailed to a new address may still be valid."""
    alerts.check_addresses(values)
    access.grant(values)
    alerts.delete_former_rules(values)


def finish(values: Values) -> None:
    """Runs after the code is deployed, and holds every step that may have to wait for Azure."""
    access.grant_pending(values)
    machines.remove_unused(values)
    events.subscribe(values)
    if app := proof.prove(values):
        sample.create(values, app)
    alerts.check_addresses(values)
    next_steps.show(values)


HOOKS = {
    "package": package.build,
    "check": preflight.check,
    "watch": watch,
    "finish": finish,
    "check-removal": removal.prepare,
    "unwatch": removal.finish,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m infra.hooks", description=__doc__)
    parser.add_argument("hook", choices=HOOKS)
    try:
        HOOKS[parser.parse_args().hook](os.environ)
    except Refused as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
