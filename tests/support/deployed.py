"""Our templates as azd and its hooks would deploy them."""

import json
import re

from fleetkeeper.simulator.cloud import SUBSCRIPTION
from tests.support.arm_template import Deployment, compiled
from tests.support.shared import ROOT

EVERY_OPTION = {
    "FLEETKEEPER_SECRETS": "NOMAD_TOKEN, webhook,",
    "FLEETKEEPER_ALWAYS_READY": "all",
    "FLEETKEEPER_PRIVATE_NETWORKING": "true",
    "FLEETKEEPER_ALLOWED_RANGES": "203.0.113.0/24",
    "FLEETKEEPER_ENTRA_AUDIENCE": "0a0a0a0a-1111-2222-3333-444444444444",
    "FLEETKEEPER_PUBLISH_EVENTS": "true",
    "FLEETKEEPER_METRICS": "true",
    "FLEETKEEPER_ALERT_EMAILS": "a@example.com,b@example.com",
    "FLEETKEEPER_FOUND_MACHINES_OUTBOUND": "nat",
}
OPTION = re.compile(r"\$\{(\w+)(?:=(.*))?\}")
PARAMETERS = json.loads((ROOT / "infra/main.parameters.json").read_text())["parameters"]


def provisioned(**values):
    """main.bicep, with these values in the azd environment."""
    values = {"AZURE_ENV_NAME": "ci", "AZURE_LOCATION": "eastus", **values}
    template, parameters = compiled("main"), {}
    for name, entry in PARAMETERS.items():
        option, default = OPTION.fullmatch(entry["value"]).groups("")
        text = values.get(option) or default
        parameters[name] = text if template["parameters"][name]["type"] == "string" else json.loads(text)
    return Deployment(template, parameters)


def alert_queries(deployment):
    """Return the part of the alert rule's query for each condition, by the condition's name."""
    [rule] = deployment.of_type("scheduledQueryRules")
    lines = rule["criteria"]["allOf"][0]["query"].splitlines()
    return {found[1]: line for line in lines if (found := re.search(r'condition = "(.+?)"', line))}


def app_settings(deployment):
    [settings] = deployment.of_type("sites/config")
    return settings.body["properties"]


def roles(groups, **parameters):
    """roles.bicep on `groups`, a mapping from name to access."""
    outputs = provisioned().outputs
    given = {
        "appName": outputs["FLEETKEEPER_APP_NAME"],
        "principalId": outputs["FLEETKEEPER_PRINCIPAL_ID"],
        "groups": [{"name": name, "access": access} for name, access in groups.items()],
    }
    return Deployment(compiled("roles"), given | parameters)


def granted(holder, group, subscription=SUBSCRIPTION):
    """The actions of our custom roles that are assigned on a group, or with None on the subscription."""
    actions = {role.id: role["permissions"][0]["actions"] for role in holder.of_type("roleDefinitions")}
    return {
        action
        for each in holder.of_type("roleAssignments")
        if (each.subscription, each.group and each.group.lower()) == (subscription, group)
        for action in actions.get(each["roleDefinitionId"], ())
    }


def azd_environment(**values):
    """What a hook sees once `azd provision` has run with these options."""
    chosen = {
        "AZURE_ENV_NAME": "ci",
        "AZURE_LOCATION": "eastus",
        "AZURE_SUBSCRIPTION_ID": SUBSCRIPTION,
        **values,
    }
    return chosen | provisioned(**chosen).outputs
