"""The deployment manual against the templates and hooks."""

import re

from tests.support.deployed import OPTION, PARAMETERS, alert_queries, provisioned, roles
from tests.support.shared import ROOT


def is_option(name):
    return name.startswith("FLEETKEEPER_") and "_FOUND_" not in name and name != "FLEETKEEPER_MACHINES_GROUP"


def test_every_option_is_documented_with_its_default():
    rows = re.findall(
        r"^\| `(FLEETKEEPER_\w+)` \| `?(.*?)`? ?\|", (ROOT / "docs/deploy.md").read_text(), re.M
    )
    of_template = dict(OPTION.fullmatch(entry["value"]).groups("") for entry in PARAMETERS.values())
    of_template = {name: default for name, default in of_template.items() if is_option(name)}
    of_hooks = re.findall(r'"(FLEETKEEPER_\w+)"', (ROOT / "infra/hooks/options.py").read_text())
    assert of_template.items() <= dict(rows).items()
    assert set(dict(rows)) == {*of_template, *filter(is_option, of_hooks)}


def test_the_page_lists_every_action_of_the_roles():
    page = (ROOT / "docs/security.md").read_text()
    for role in roles({"ci": "machines"}).of_type("roleDefinitions"):
        for action in role["permissions"][0]["actions"]:
            assert f"`{action.removeprefix('Microsoft.Compute/')}`" in page


def test_every_alert_is_documented():
    page = (ROOT / "docs/monitoring.md").read_text()
    for condition in alert_queries(provisioned()):
        assert f"| {condition} |" in page
