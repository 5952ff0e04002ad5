"""Removes the selected azd environment from Azure, with its machines. Your own groups stay as they are.

`azd down` alone reads the vault with an API version that Azure retires on 27 February 2027, and deletes
the resources that our roles are on before it removes those roles. This command deals with both first.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from fleetkeeper.cli.azd import ask, run
from fleetkeeper.common.errors import Refused
from infra.hooks import access, app_group, removal, templates, vault
from infra.hooks.options import Values, required
from infra.hooks.retries import retry, transient, warn


def uninstall(values: Values, purge: bool) -> None:
    try:
        access.revoke(values)
    except Refused as error:
        # The hook that follows `azd down` tries again, and fails the command if it has to.
        warn(str(error))
    if group := app_group.find(values):
        vault.delete(values, group)
    if purge:
        vault.purge(values)
    print("Deleting the app's resource groups, which takes some minutes", flush=True)
    retry("Azure to allow the deletion", lambda: _azd_down(values, purge))
    print("Fleetkeeper is removed.")


def _azd_down(values: Values, purge: bool) -> None:
    flags = ["--environment", required(values, "AZURE_ENV_NAME"), *(["--purge"] if purge else [])]
    # A deleted vault stays listed in its group for a while, and a VM that is being created blocks its group.
    with transient(f"key vaults to purge|{app_group.DELETION_BLOCKED}"):
        run("azd", "down", "--force", *flags, timeout=templates.TIMEOUT)


def _confirm(values: Values) -> None:
    name = required(values, "AZURE_ENV_NAME")
    print(f"This deletes the app of the azd environment {name}, with its configuration, jobs and history.")
    if group := values.get("FLEETKEEPER_MACHINES_GROUP"):
        print(f"Every VM in {app_group.group_of(group)} is deleted too.")
    try:
        typed = input(f"Type {name} to go on: ")
    except EOFError:
        typed = ""
    if typed.strip() != name:
        raise Refused("Nothing was removed. To go on without being asked, add --force.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m infra.uninstall", description=__doc__)
    parser.add_argument("--purge", action="store_true", help="also destroy the vault's secrets and the logs")
    parser.add_argument("--force", action="store_true", help="do not ask for confirmation")
    given = parser.parse_args(arguments)
    try:
        values = {**os.environ, **ask("azd", "env", "get-values", "--no-prompt")}
        removal.check(values)
        if not given.force:
            _confirm(values)
        uninstall(values, given.purge)
    except Refused as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
