"""Finds, deletes and purges the app's Key Vault.

From 27 February 2027 Azure refuses the API versions that `az` before 2.90 and azd 1.31 use for vaults, so
these calls name their own.
"""

from infra.hooks import app_group, arm, options
from infra.hooks.options import Values
from infra.hooks.retries import NotYet, retry

API_VERSION = "2026-02-01"


def find_deleted(values: Values) -> str | None:
    """The id of the app's soft-deleted vault, which keeps its name taken until it is recovered or purged."""
    path = f"/subscriptions/{options.home_subscription(values)}/providers/Microsoft.KeyVault/deletedVaults"
    for deleted in arm.list_all(path, API_VERSION):
        group = app_group.group_of(deleted["properties"]["vaultId"])
        if not app_group.is_app_group(values, group, deleted["properties"]["location"]):
            continue
        if deleted["name"].lower() == app_group.app_name(group):
            return str(deleted["id"])
    return None


def find(values: Values, group: str) -> str | None:
    """The id of the app's vault, or None if its group has none."""
    group_id = f"/subscriptions/{options.home_subscription(values)}/resourceGroups/{group}"
    vault_id = f"{group_id}/providers/Microsoft.KeyVault/vaults/{app_group.app_name(group)}"
    return vault_id if arm.exists(vault_id, API_VERSION) else None


def delete(values: Values, group: str) -> None:
    """Soft-delete the vault if there is one, and wait until Azure lists it as deleted."""
    vault_id = find(values, group)
    if vault_id is None:
        return
    print("Deleting the vault", flush=True)
    arm.call("delete", vault_id, API_VERSION)
    retry("Azure to list the vault as deleted", lambda: _check_deleted(values))


def purge(values: Values) -> None:
    if deleted_id := find_deleted(values):
        print("Purging the vault", flush=True)
        arm.call("post", f"{deleted_id}/purge", API_VERSION)


def _check_deleted(values: Values) -> None:
    if find_deleted(values) is None:
        raise NotYet("Azure does not list the vault as deleted yet.")
