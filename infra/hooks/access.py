"""Gives the app its roles in the watched resource groups, and takes all its access away again."""

from functools import partial

from fleetkeeper.cli.azd import ask
from fleetkeeper.common.errors import Refused
from infra.hooks import clusters, options, stacks
from infra.hooks.options import Values, required
from infra.hooks.retries import MINUTES, NotYet, retry, warn
from infra.hooks.stacks import Stack

PENDING = "FLEETKEEPER_ROLES_PENDING"
"""True in the azd environment while Azure has not taken the last change of roles."""


def grant(values: Values) -> None:
    """Try once to apply the roles. Any waiting is left to `grant_pending`, after the code is deployed."""
    # The subscriptions are recorded first, so that `azd down` also finds a stack that failed halfway.
    options.remember(values, stacks.SUBSCRIPTIONS, ",".join(stacks.subscriptions(values)))
    for cluster in options.clusters(values):
        print(f"Granting access to the cluster {cluster.name}: {cluster.access}", flush=True)
    delayed = False
    for subscription in stacks.subscriptions(values):
        for group in options.watched(values).get(subscription, ()):
            print(f"Granting access to {group.name}: {group.access}", flush=True)
        try:
            _apply_roles(values, subscription)
        except NotYet:
            delayed = True
    options.remember_flag(values, PENDING, delayed)
    if delayed:
        warn("Azure has not taken every role yet. They are tried again once the code is deployed.")
    if not options.watched(values) and not options.clusters(values):
        print(
            "The app may see no resource group yet. Run one of these, and then `azd up`:\n"
            "  azd env set FLEETKEEPER_MACHINES true\n"
            "  azd env set FLEETKEEPER_OBSERVED_GROUPS NAME,NAME"
        )


def grant_pending(values: Values) -> None:
    if not options.flag(values, PENDING):
        return
    delayed = False
    for subscription in stacks.subscriptions(values):
        try:
            retry("Azure to take the app's roles", partial(_apply_roles, values, subscription))
        except NotYet as error:
            delayed = True
            warn(
                f"After {MINUTES} minutes, the app's roles in {subscription} are not yet as the options say. "
                f"{error} To try again: azd hooks run postdeploy"
            )
    options.remember_flag(values, PENDING, delayed)


def revoke(values: Values) -> None:
    """Remove every stack. A subscription that is out of reach does not keep roles in the others."""
    failures = []
    for subscription in stacks.subscriptions(values):
        for stack in (Stack(values, subscription, "roles"), Stack(values, subscription, "events")):
            try:
                retry("Azure to end an earlier deployment", stack.remove)
            except Refused as error:
                failures.append(str(error))
    if failures:
        raise Refused(f"{' '.join(dict.fromkeys(failures))} To try again: azd hooks run postdown")


def _apply_roles(values: Values, subscription: str) -> None:
    stack = Stack(values, subscription, "roles")
    found = clusters.find(values, subscription)
    groups = clusters.watched_groups(values, subscription, found)
    if not groups:
        _remove_roles(stack, subscription)
        return
    # An assignment's name derives from its group's id as spelt, and Azure refuses it under a second name.
    listed = ask("az", "group", "list", "--subscription", subscription)
    azures_spelling = {group["name"].lower(): group["name"] for group in listed}
    stack.apply(
        {
            "appName": required(values, "FLEETKEEPER_APP_NAME"),
            "principalId": required(values, "FLEETKEEPER_PRINCIPAL_ID"),
            "groups": [
                {"name": azures_spelling.get(each.name.lower(), each.name), "access": each.access}
                for each in groups
            ],
            "readQuotas": options.read_quotas(values),
            **clusters.role_parameters(found),
        }
    )


def _remove_roles(stack: Stack, subscription: str) -> None:
    """A subscription that was dropped from the options may be gone, which must not stop every later run."""
    try:
        stack.remove()
    except NotYet:
        raise
    except Refused as error:
        warn(
            f"The app may still hold roles in {subscription}. {error} If that subscription is gone, take it "
            f"out of {stacks.SUBSCRIPTIONS} with `azd env set`."
        )
