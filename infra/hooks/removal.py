"""The steps before and after `azd down`. Nothing is deleted before, because the user may still decline."""

from fleetkeeper.cli.azd import ask
from fleetkeeper.common.errors import Refused
from infra.hooks import access, app_group, options, vault
from infra.hooks.app import App
from infra.hooks.options import Values, required

SKIP = "FLEETKEEPER_SKIP_REMOVAL_CHECK"
_REGARDLESS = f"To remove the app regardless, set {SKIP}=true in your shell."


def prepare(values: Values) -> None:
    check(values)
    _restore_missing_groups(values)


def finish(values: Values) -> None:
    """Remove what azd does not know of. A role that cannot be removed does not keep VMs running."""
    try:
        access.revoke(values)
    finally:
        _delete_leftover_groups(values)


def check(values: Values) -> None:
    """Refuse while workers still depend on the app."""
    if options.flag(values, SKIP) or not values.get("FLEETKEEPER_URL"):
        return
    try:
        removal = App(values).call("GET", "/removal")
    except Refused as error:
        if _removal_has_begun(values):
            return
        raise Refused(f"The app did not say whether workers depend on it. {error}\n{_REGARDLESS}") from error
    if not removal["ready"]:
        lines = [
            "Removing the app now would strand workers:",
            *(f"  {obstacle}" for obstacle in removal["obstacles"]),
            "Run `fleetkeeper detach --all --wait` first.",
            _REGARDLESS,
        ]
        raise Refused("\n".join(lines))


def _restore_missing_groups(values: Values) -> None:
    """azd deletes nothing if one of its groups is missing, as after an `azd down` that stopped halfway."""
    machines_group = values.get("FLEETKEEPER_MACHINES_GROUP")
    if not machines_group:
        return
    existing = {group.name.lower() for group in app_group.list_own(values)}
    place = ("--subscription", options.home_subscription(values), "--location", values["AZURE_LOCATION"])
    for name in (required(values, "AZURE_RESOURCE_GROUP"), app_group.group_of(machines_group)):
        if name.lower() not in existing:
            print(f"Creating {name} again, empty, so that azd can finish the removal", flush=True)
            ask("az", "group", "create", "--name", name, *place)


def _delete_leftover_groups(values: Values) -> None:
    """azd deletes only the groups of its last deployment, and an earlier one may have made more."""
    if app_group.find(values):
        return  # This hook was run by hand while the app exists, so the VMs may be running work.
    for purpose in ("machines", "sample"):
        if group := app_group.find_own(values, purpose):
            try:
                app_group.delete(values, group)
            except Refused as error:
                raise Refused(
                    f"The group {group.name} may still hold VMs. {error} To try again: azd hooks run postdown"
                ) from None


def _removal_has_begun(values: Values) -> bool:
    """An uninstall deletes the vault only after this check has passed, and the app may then fall silent."""
    group = app_group.find(values)
    return group is None or vault.find(values, group) is None
