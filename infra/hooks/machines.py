"""Decides whether the deployment has a group for the VMs that Fleetkeeper creates, and tidies that group.

What is deployed is read from Azure, because a pipeline or a second clone starts with an empty azd
environment.
"""

from fleetkeeper.cli.azd import ask
from fleetkeeper.common.errors import Refused
from fleetkeeper.common.wording import counted
from infra.hooks import app_group, arm, options
from infra.hooks.app_group import OwnGroup
from infra.hooks.options import Values, required
from infra.hooks.retries import warn

OUTBOUND_TAG = "fleetkeeper-outbound"
"""main.bicep records the VMs' way to the internet in this tag of their group."""
_DEFAULT_OUTBOUND = "address"
_NETWORK_API_VERSION = "2024-01-01"
_DELETION_TIMEOUT = 900.0


def choose_outbound(values: Values) -> str | None:
    """How the VMs are to reach the internet, or None if the deployment is to have no machines."""
    own_groups = app_group.list_own(values)
    deployed = [group for group in own_groups if group.purpose == "machines"]
    outbound = None
    if _wants_machines(values, own_groups):
        if not options.read_quotas(values):
            raise Refused(
                "Machines need FLEETKEEPER_READ_QUOTAS, because the app chooses their sizes by quota. "
                "Set that option to true, or FLEETKEEPER_MACHINES to false."
            )
        outbound = options.machines_outbound(values) or next(map(_outbound_of, deployed), _DEFAULT_OUTBOUND)
    for group in deployed:
        _check_vms_are_unharmed(values, group, outbound)
    return outbound


def remove_unused(values: Values) -> None:
    """Delete what an earlier run made and this one left out, because a deployment deletes nothing."""
    group = app_group.find_own(values, "machines")
    if group is None:
        return
    try:
        if not values.get("FLEETKEEPER_MACHINES_GROUP"):
            _delete_if_empty(values, group)
        elif _outbound_of(group) != "nat":
            _delete_gateway(values)
    except Refused as error:
        warn(
            f"The group {group.name} may hold unused resources that are still billed. {error} "
            "To try again: azd hooks run postdeploy"
        )


def _wants_machines(values: Values, own_groups: list[OwnGroup]) -> bool:
    """Only a new deployment gets machines unasked, so that an upgrade gives the app no new right."""
    if values.get("FLEETKEEPER_MACHINES", "").strip():
        return options.flag(values, "FLEETKEEPER_MACHINES")
    purposes = {group.purpose for group in own_groups}
    if "machines" in purposes or values.get("FLEETKEEPER_MACHINES_GROUP"):
        return True
    if "app" in purposes:
        return False
    if options.flag(values, "FLEETKEEPER_SAMPLE_FLEET"):
        return True
    return not options.groups(values) and not options.clusters(values)


def _check_vms_are_unharmed(values: Values, group: OwnGroup, outbound: str | None) -> None:
    if outbound is None:
        harm = "With FLEETKEEPER_MACHINES set to false, the app could no longer delete them."
    elif not app_group.is_in_region(values, group.location):
        harm = f"With AZURE_LOCATION moved from {group.location}, the app could no longer delete them."
    elif outbound != _outbound_of(group):
        harm = (
            f"Changing FLEETKEEPER_MACHINES_OUTBOUND from {_outbound_of(group)} to {outbound} "
            "would cut their connections."
        )
    else:
        return
    if count := _count_vms(values, group):
        raise Refused(
            f"The group {group.name} holds {counted(count, 'VM[s]')}. {harm} "
            "Run `fleetkeeper drain POOL --wait` for each machines pool, and then `azd up` again."
        )


def _delete_if_empty(values: Values, group: OwnGroup) -> None:
    """The app may have created a VM between the check before provisioning and the loss of its role."""
    if count := _count_vms(values, group):
        warn(
            f"Machines are turned off, but {group.name} still holds {counted(count, 'VM[s]')}. "
            f"Once no work runs there, run: az group delete --name {group.name}"
        )
    else:
        app_group.delete(values, group)


def _delete_gateway(values: Values) -> None:
    """A NAT gateway and its addresses are billed by the hour, even when no subnet uses them."""
    provider = f"{required(values, 'FLEETKEEPER_MACHINES_GROUP')}/providers/Microsoft.Network"
    for kind in ("natGateways", "publicIPPrefixes"):
        resource_id = f"{provider}/{kind}/{required(values, 'FLEETKEEPER_APP_NAME')}"
        if arm.exists(resource_id, _NETWORK_API_VERSION):
            print(f"Deleting {resource_id}, which is no longer used", flush=True)
            ask("az", "resource", "delete", "--ids", resource_id, timeout=_DELETION_TIMEOUT)


def _outbound_of(group: OwnGroup) -> str:
    return group.tags.get(OUTBOUND_TAG, _DEFAULT_OUTBOUND)


def _count_vms(values: Values, group: OwnGroup) -> int:
    place = ("--subscription", options.home_subscription(values), "--resource-group", group.name)
    return len(ask("az", "vm", "list", *place))
