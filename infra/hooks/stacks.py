"""Deployment stacks, which hold what Fleetkeeper makes outside its own resource group.

A stack deletes what it made and no longer wants, so dropping a group from the options revokes its role.
A stack is never allowed to delete a group.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, Literal

from fleetkeeper.cli.azd import ask
from fleetkeeper.common.errors import Refused
from infra.hooks import options, templates
from infra.hooks.options import Values, required
from infra.hooks.retries import transient

SUBSCRIPTIONS = "FLEETKEEPER_WATCHED_SUBSCRIPTIONS"
"""Where stacks may exist, kept in the azd environment."""

_KEEP_GROUPS = ("--action-on-unmanage", "deleteResources", "--yes")
_TRANSIENT = (
    "Managed ?Identity ?Authorization ?Error"  # A topic's role has not applied yet.
    "|RoleDefinitionDoesNotExist|PrincipalNotFound"  # A new role or identity is still replicating.
    "|DeploymentStackInNonTerminalState"  # Azure is still working on an interrupted run.
    "|TooManyRequests|InternalServerError|ServiceUnavailable|GatewayTimeout"
)
_OUT_OF_SYNC = "BypassStackOutOfSyncError"
_OUR_RESOURCE = re.compile(
    r"/providers/microsoft\.(authorization/role(assignments|definitions)|insights/metricalerts"
    r"|eventgrid/systemtopics(/[^/]+/eventsubscriptions)?)/[^/]+$"
)
"""Matches the lower-case id of every kind of resource that roles.bicep and events.bicep make."""


def subscriptions(values: Values) -> list[str]:
    """Every subscription that has a stack, or is to get one."""
    wanted = {*options.watched(values), *(cluster.subscription for cluster in options.clusters(values))}
    return sorted({options.home_subscription(values), *options.entries(values, SUBSCRIPTIONS), *wanted})


class Stack:
    def __init__(self, values: Values, subscription: str, template: Literal["roles", "events"]) -> None:
        self._values = values
        self._subscription = subscription
        self._template = template
        # The stack's name must not hold the environment's: `azd down` deletes the groups of such deployments.
        environment = f"{options.home_subscription(values)}/{required(values, 'AZURE_ENV_NAME')}"
        digest = hashlib.sha256(environment.encode()).hexdigest()[:16]
        # The first release kept both in one stack. The roles keep its name, so an upgrade never drops them.
        self._name = f"fk-{digest}" if template == "roles" else f"fk-{digest}-events"

    def resources(self) -> set[str]:
        """The ids of what the stack holds, in lower case."""
        return {resource["id"].lower() for resource in self._find().get("resources") or ()}

    def apply(self, parameters: Mapping[str, object]) -> None:
        # Azure refuses to move a stack, which a change of AZURE_LOCATION would ask for.
        location = self._find().get("location") or required(self._values, "AZURE_LOCATION")
        with templates.arguments(f"{self._template}.bicep", parameters) as template:
            self._change("create", "--location", location, "--deny-settings-mode", "none", *template)

    def remove(self) -> None:
        if self._find():
            print(f"Removing Fleetkeeper's {self._template} from {self._subscription}", flush=True)
            self._change("delete")

    def _find(self) -> dict[str, Any]:
        listed = ask("az", "stack", "sub", "list", "--subscription", self._subscription)
        return next((stack for stack in listed if stack["name"] == self._name), {})

    def _change(self, verb: str, *arguments: str) -> None:
        try:
            self._run(verb, *arguments)
        except Refused as error:
            if _OUT_OF_SYNC not in str(error):
                raise
            # Azure asks for the stack's list of resources to be reviewed before this check is bypassed.
            foreign = sorted(each for each in self.resources() if not _OUR_RESOURCE.search(each))
            if foreign:
                raise Refused(
                    f"The stack {self._name} is out of sync, and lists resources that Fleetkeeper does not "
                    f"make, which changing it could delete: {', '.join(foreign[:5])}. See docs/deploy.md."
                ) from None
            self._run(verb, *arguments, "--bypass-stack-out-of-sync-error")

    def _run(self, verb: str, *arguments: str) -> None:
        stack = ("--subscription", self._subscription, "--name", self._name)
        with transient(_TRANSIENT):
            ask("az", "stack", "sub", verb, *stack, *_KEEP_GROUPS, *arguments, timeout=templates.TIMEOUT)
