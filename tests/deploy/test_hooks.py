"""How the hooks are started, what they refuse, and the strictness of the stand-in for azd."""

import os
import subprocess
import sys

import pytest

from fleetkeeper.cli.azd import ask, run
from fleetkeeper.common.errors import Refused
from infra.hooks import options, preflight
from infra.hooks.__main__ import HOOKS
from tests.support.azd_project import DECLARED
from tests.support.deployed import OPTION, PARAMETERS
from tests.support.shared import ROOT

OTHER = "99999999-0000-0000-0000-000000000000"


def test_the_stand_in_refuses_a_flag_or_a_command_that_azd_lacks(project):
    with pytest.raises(Refused, match="unrecognized arguments: --output"):
        ask("azd", "env", "set", "NAME", "value")
    with pytest.raises(Refused, match="unknown command"):
        run("azd", "env", "put", "NAME", "value")
    run("azd", "env", "set", "NAME", "value")
    assert project.values["NAME"] == "value"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FLEETKEEPER_MANAGED_GROUPS", "ci batch"),
        ("FLEETKEEPER_MANAGED_GROUPS", '["ci"]'),
        ("FLEETKEEPER_MANAGED_GROUPS", "ci&calc"),
        ("FLEETKEEPER_MANAGED_GROUPS", "x" * 91),
        ("FLEETKEEPER_OBSERVED_GROUPS", f"/subscriptions/{OTHER}"),
        ("FLEETKEEPER_OBSERVED_GROUPS", ",".join(f"g{n}" for n in range(101))),
        ("FLEETKEEPER_HEALTH_EVENTS", "maybe"),
        ("FLEETKEEPER_SECRETS", "TOKEN=hunter2"),
        ("FLEETKEEPER_SECRETS", "token,TOKEN"),
        ("FLEETKEEPER_ALERT_EMAILS", "a@example.com;b@example.com"),
        ("FLEETKEEPER_ALLOWED_RANGES", "203.0.113.7"),
        ("FLEETKEEPER_ALLOWED_RANGES", "10.1.0.0/16"),
        ("FLEETKEEPER_ENTRA_AUDIENCE", "api://fleetkeeper"),
        ("FLEETKEEPER_NETWORK_RANGE", "10.0.0.0/27"),
        ("FLEETKEEPER_SCHEDULE", "30s"),
        ("FLEETKEEPER_MACHINES", "yes"),
        ("FLEETKEEPER_MACHINES_OUTBOUND", "gateway"),
    ],
)
def test_a_bad_option_is_refused_by_name_before_azure_is_asked(tools, name, value):
    with pytest.raises(Refused, match=name) as refusal:
        preflight.check({name: value})
    assert "hunter2" not in str(refusal.value)
    assert not tools.calls()


def test_flags_read_in_any_letter_case():
    assert options.notifications({"FLEETKEEPER_HEALTH_EVENTS": " True "}) == ["health"]
    assert options.read_quotas({}) and not options.read_quotas({"FLEETKEEPER_READ_QUOTAS": "FALSE"})


def test_a_group_that_does_not_exist_is_named_before_anything_is_made(project, azure):
    with pytest.raises(Refused, match="no resource group cii"):
        project.provision(MANAGED_GROUPS="ci,cii")
    assert not azure.of_type("sites")


def test_no_group_name_of_the_users_is_on_a_command_line_where_windows_would_parse_it(project, azure, tools):
    azure.add_group("ci(old)")
    project.up(MANAGED_GROUPS="ci(old)")
    assert len(azure.of_type("eventSubscriptions")) == 1
    assert not [call.words for call in tools.calls() if "ci(old)" in " ".join(call.words)]


def test_the_hook_knows_the_templates_default_network():
    assert OPTION.fullmatch(PARAMETERS["networkRange"]["value"])[2] == options.DEFAULT_NETWORK_RANGE


def test_a_hook_runs_on_a_bare_python_and_fails_in_one_line(tools):
    tools.answer("az account show", "ERROR: Please run 'az login'\nto setup account.")
    command = [sys.executable, "-S", "-m", "infra.hooks", "check"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "`az account show` failed: ERROR: Please run 'az login' to setup account.\n"


def test_azure_yaml_runs_every_hook_on_both_platforms():
    for platform in ("posix", "windows"):
        assert [hook[platform]["run"].split(" -m infra.hooks ")[1] for hook in DECLARED.values()] == list(
            HOOKS
        )
