"""What `azd up` must do and say where nothing has been prepared for it."""

import shutil

import pytest

from fleetkeeper.common.errors import Refused
from tests.support.arm_template import compiled
from tests.support.azd_project import UP_STEPS
from tests.support.azd_usage import parse_azd

pytestmark = pytest.mark.usefixtures("no_processes")


def test_it_needs_no_key_vault_api_that_azure_has_retired(project, azure):
    project.up()
    assert azure.of_type("vaults")


def test_private_networking_registers_its_provider_once(project, azure, tools):
    project.up(MACHINES="false")
    assert not azure.providers
    project.up(PRIVATE_NETWORKING="true")
    project.up()
    assert len(azure.of_type("privateEndpoints")) == 4
    assert len(tools.calls("az provider register")) == 1


def test_a_provider_that_cannot_be_registered_stops_the_run_before_anything_is_made(project, azure, tools):
    tools.answer("az provider register", "ERROR: (AuthorizationFailed)")
    with pytest.raises(Refused, match="az provider register"):
        project.provision(PRIVATE_NETWORKING="true")
    assert not azure.of_type("sites")


def test_private_endpoints_are_created_one_at_a_time():
    network = compiled("main")["resources"]["network"]["properties"]["template"]
    [loop] = [each["copy"] for each in network["resources"] if each["type"].endswith("/privateEndpoints")]
    assert (loop.get("mode"), loop.get("batchSize")) == ("serial", 1)


def test_an_unverified_alert_address_is_named_while_its_code_is_valid_and_again_at_the_end(
    project, azure, capsys
):
    azure.verified_emails.add("old@example.com")
    project.provision(ALERT_EMAILS="old@example.com,new@example.com")
    early = capsys.readouterr().err
    project.deployed()
    for warning in (early, capsys.readouterr().err):
        assert "new@example.com" in warning and "Resend" in warning
        assert "old@example.com" not in warning
    azure.verified_emails.add("new@example.com")
    project.up()
    assert not capsys.readouterr().err


def test_every_alert_address_is_named_if_azure_does_not_say_which_are_verified(project, tools, capsys):
    tools.answer("az rest --method get --url", "ERROR: (NoRegisteredProviderFound) API version")
    tools.answer(
        f"az rest --method get --url /subscriptions/{project.values['AZURE_SUBSCRIPTION_ID']}"
        "/providers/Microsoft.KeyVault/deletedVaults",
        {"value": []},
    )
    project.up(ALERT_EMAILS="a@example.com")
    assert "a@example.com" in capsys.readouterr().err


def test_it_says_so_when_alerts_reach_nobody(project, capsys):
    project.up()
    assert "azd env set FLEETKEEPER_ALERT_EMAILS" in capsys.readouterr().out


def test_what_the_last_hook_says_stays_on_the_screen(project, azure, capsys):
    azure.role_delay = 1500
    project.up(MANAGED_GROUPS="ci")
    printed = capsys.readouterr()
    assert "Waiting up to" in printed.out and "To try again" in printed.err
    assert [parse_azd(step.split())[0] for step in UP_STEPS] == ["package", "provision", "deploy"]


def test_the_lack_of_azures_python_is_said_where_azd_shows_it(project, monkeypatch, capsys):
    which = shutil.which

    def which_without_python(name, **options):
        return which(name, **options) if name in ("az", "azd", "bicep") else None

    monkeypatch.setattr(shutil, "which", which_without_python)
    project.provision()
    assert "no bytecode" in capsys.readouterr().out
