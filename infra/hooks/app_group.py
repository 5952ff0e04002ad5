"""Finds the deployment's own resource groups by name, because a failed run leaves no output that names them.

main.bicep calls the app's group `rg-ENVIRONMENT-fk-TOKEN`, and ends each resource's name with the same token.
The group for machines adds `-machines` to that name, and an earlier release's sample added `-sample`.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fleetkeeper.cli.azd import ask
from infra.hooks import options, templates
from infra.hooks.options import Values, required
from infra.hooks.retries import retry, transient

_TOKEN_LENGTH = 13
DELETION_BLOCKED = "ResourceGroupDeletionBlocked"
"""Azure fails a group's deletion with this code if, for example, a VM's card is still being created."""


class OwnGroup(NamedTuple):
    name: str
    purpose: str
    """One of app, machines and sample."""
    location: str
    tags: Mapping[str, str]


def list_own(values: Values) -> list[OwnGroup]:
    """This environment's groups, in any region."""
    listed = ask("az", "group", "list", "--subscription", options.home_subscription(values))
    return [
        OwnGroup(group["name"], purpose, group["location"], group.get("tags") or {})
        for group in listed
        if (purpose := _purpose_of(values, group["name"]))
    ]


def find_own(values: Values, purpose: str) -> OwnGroup | None:
    """This environment's group for that purpose, in the environment's region."""
    for group in list_own(values):
        if group.purpose == purpose and is_in_region(values, group.location):
            return group
    return None


def find(values: Values) -> str | None:
    """The name of the app's group, or None if this environment has no such group."""
    group = find_own(values, "app")
    return group.name if group else None


def delete(values: Values, group: OwnGroup) -> None:
    """Delete the group with everything in it, and wait until it is gone."""
    place = ("--subscription", options.home_subscription(values), "--name", group.name)

    def attempt() -> None:
        with transient(DELETION_BLOCKED):
            ask("az", "group", "delete", *place, "--yes", timeout=templates.TIMEOUT)

    print(f"Deleting the group {group.name}, which takes some minutes", flush=True)
    retry(f"Azure to finish its work in {group.name}", attempt)


def is_app_group(values: Values, name: str, location: str) -> bool:
    return _purpose_of(values, name) == "app" and is_in_region(values, location)


def is_in_region(values: Values, location: str) -> bool:
    return location.lower() == values.get("AZURE_LOCATION", "").replace(" ", "").lower()


def app_name(group: str) -> str:
    """The name of the function app in this group, which is also the name of its vault."""
    return f"fk-{_token(group)}"


def holds(group: str, resource: dict[str, Any]) -> bool:
    """Whether main.bicep made this resource in the app's group."""
    if group_of(resource["id"]).lower() != group.lower():
        return False
    return bool(resource["name"].endswith(_token(group)))


def group_of(resource_id: str) -> str:
    return resource_id.split("/")[4]


def _purpose_of(values: Values, name: str) -> str | None:
    environment = re.escape(required(values, "AZURE_ENV_NAME").lower())
    pattern = rf"rg-{environment}-fk-[a-z0-9]{{{_TOKEN_LENGTH}}}(?:-(machines|sample))?"
    match = re.fullmatch(pattern, name.lower())
    if match is None:
        return None
    return match[1] or "app"


def _token(group: str) -> str:
    return group[-_TOKEN_LENGTH:].lower()
