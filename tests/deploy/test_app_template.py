"""main.bicep against the code that it hosts."""

import json
import re

import pytest
import yaml

from fleetkeeper import settings
from fleetkeeper.adapters.topic import find_topic
from fleetkeeper.control.store import storage
from tests.support.arm_template import WITHOUT_ZONES, compiled
from tests.support.deployed import EVERY_OPTION, OPTION, PARAMETERS, app_settings, provisioned
from tests.support.names import CONTAINERS, DEPLOYED_SETTINGS, TABLES
from tests.support.shared import ROOT

TEMPLATES = sorted(path.stem for path in (ROOT / "infra").glob("*.bicep"))


def names(deployment, kind):
    return {resource.body["name"].rsplit("/", 1)[1] for resource in deployment.of_type(kind)}


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_builds_without_warnings_and_bounds_and_describes_each_parameter(template):
    for name, rules in compiled(template)["parameters"].items():
        assert rules["metadata"]["description"], name
        assert rules["type"] == "bool" or {"maxLength", "maxValue", "allowedValues"} & set(rules), name


def test_every_module_is_reached_from_a_template_and_so_is_linted():
    sources = "".join(path.read_text() for path in (ROOT / "infra").rglob("*.bicep"))
    for module in (ROOT / "infra/modules").iterdir():
        assert re.search(rf"module \w+ '(modules/)?{module.name}'", sources), module.name


def test_azd_passes_every_parameter_with_the_templates_own_default():
    declared = compiled("main")["parameters"]
    assert set(PARAMETERS) == set(declared)
    for name, entry in PARAMETERS.items():
        default = declared[name].get("defaultValue", "")
        expected = default if isinstance(default, str) else json.dumps(default)
        assert OPTION.fullmatch(entry["value"]).groups("")[1] == expected, name


def test_every_table_queue_and_container_of_the_app_exists():
    deployment = provisioned()
    assert names(deployment, "tables") == set(TABLES)
    assert names(deployment, "queues") == set(storage.QUEUES)
    assert names(deployment, "containers") == {*CONTAINERS, "package"}


def test_the_app_accepts_the_settings_that_it_is_given():
    given = app_settings(provisioned())
    assert set(given) >= DEPLOYED_SETTINGS
    account = settings.storage_account(given)
    assert set(account.endpoints) == {"blob", "queue", "table"}
    assert not (account.key or account.signature)
    assert settings.client_id(given)
    assert settings.arm_endpoint(given) == settings.PUBLIC_ARM
    assert given[settings.SCHEDULE] == settings.DEFAULT_SCHEDULE


def test_no_setting_of_ours_is_deployed_that_the_app_does_not_read():
    source = "".join(path.read_text() for path in (ROOT / "fleetkeeper").rglob("*.py"))
    for name in app_settings(provisioned(**EVERY_OPTION)):
        if name.startswith("FLEETKEEPER_") and not name.startswith("FLEETKEEPER_SECRET_"):
            assert f'"{name}"' in source


def test_the_topic_for_published_events_is_found_only_when_asked_for():
    credential = object()
    assert find_topic(app_settings(provisioned()), credential) is None
    assert find_topic(app_settings(provisioned(FLEETKEEPER_PUBLISH_EVENTS="true")), credential)


def test_secrets_are_references_to_the_vault():
    deployment = provisioned(**EVERY_OPTION)
    vault = deployment.of_type("vaults")[0].body["name"]
    assert {k: v for k, v in app_settings(deployment).items() if "SECRET" in k} == {
        "FLEETKEEPER_SECRET_NOMAD_TOKEN": f"@Microsoft.KeyVault(VaultName={vault};SecretName=nomad-token)",
        "FLEETKEEPER_SECRET_WEBHOOK": f"@Microsoft.KeyVault(VaultName={vault};SecretName=webhook)",
    }


@pytest.mark.parametrize("template", TEMPLATES)
def test_no_template_fetches_a_key(template):
    assert not re.search(r"\blist[A-Z]\w*\(", json.dumps(compiled(template)))


def test_storage_and_telemetry_take_no_keys():
    deployment = provisioned(**EVERY_OPTION)
    assert deployment.of_type("storageAccounts")[0]["allowSharedKeyAccess"] is False
    assert deployment.of_type("components")[0]["DisableLocalAuth"] is True
    assert deployment.of_type("topics")[0]["disableLocalAuth"] is True


def test_azd_down_can_reach_only_groups_that_the_template_created():
    """azd deletes every group that holds a resource of its deployment, whoever made the group."""
    deployment = provisioned(**EVERY_OPTION, FLEETKEEPER_MANAGED_GROUPS="ci,rg-ci")
    created = {group.body["name"] for group in deployment.of_type("resourceGroups")}
    outside = [resource.body["type"] for resource in deployment.resources if resource.group not in created]
    assert outside == ["Microsoft.Resources/resourceGroups"] * 2
    assert all(deployment.outputs["FLEETKEEPER_APP_NAME"] in name for name in created)


def test_provisioning_again_cannot_resize_a_scale_set_or_change_a_secret():
    deployment = provisioned(**EVERY_OPTION)
    assert not deployment.of_type("virtualMachineScaleSets")
    assert not deployment.of_type("secrets")


def test_names_fit_azures_limits_for_the_longest_environment_name():
    longest = "e" * compiled("main")["parameters"]["environmentName"]["maxLength"]
    deployment = provisioned(**EVERY_OPTION, AZURE_ENV_NAME=longest)
    for kind, pattern in {
        "resourceGroups": r"[-\w]{1,90}",
        "storageAccounts": r"[a-z0-9]{3,24}",
        "vaults": r"[a-z][a-z0-9-]{2,23}",
        "sites": r"[a-z0-9-]{2,32}",
    }.items():
        assert all(re.fullmatch(pattern, each.body["name"]) for each in deployment.of_type(kind)), kind
    ids = [resource.id for resource in deployment.resources]
    assert len(set(ids)) == len(ids)


def test_private_networking_closes_storage_and_the_vault_and_opens_a_way_to_each_service():
    deployment = provisioned(FLEETKEEPER_PRIVATE_NETWORKING="true")
    for kind in ("storageAccounts", "vaults"):
        assert deployment.of_type(kind)[0]["networkAcls"]["defaultAction"] == "Deny"
    assert {zone.body["name"] for zone in deployment.of_type("privateDnsZones")} == {
        *(f"privatelink.{service}.core.windows.net" for service in ("blob", "queue", "table")),
        "privatelink.vaultcore.azure.net",
    }
    assert len(deployment.of_type("privateEndpoints")) == 4
    assert deployment.of_type("sites")[0]["virtualNetworkSubnetId"].endswith("/subnets/app")
    assert not provisioned().of_type("virtualNetworks")


def test_allowed_ranges_shut_out_every_other_caller():
    def rules(**values):
        config = provisioned(**values).of_type("sites")[0]["siteConfig"]
        allowed = [rule["ipAddress"] for rule in config["ipSecurityRestrictions"]]
        return config["ipSecurityRestrictionsDefaultAction"], allowed

    assert rules() == rules(FLEETKEEPER_FOUND_MACHINES_OUTBOUND="address") == ("Allow", [])
    assert rules(FLEETKEEPER_ALLOWED_RANGES="203.0.113.0/24") == ("Deny", ["203.0.113.0/24"])


def test_the_vault_uses_an_api_version_that_outlives_february_2027():
    assert provisioned().of_type("vaults")[0].body["apiVersion"] >= "2026-02-01"


def test_new_storage_is_zone_redundant_where_it_can_be_and_keeps_deleted_blobs():
    def sku(region):
        return provisioned(AZURE_LOCATION=region).of_type("storageAccounts")[0].body["sku"]["name"]

    assert (sku("eastus"), sku(min(WITHOUT_ZONES))) == ("Standard_ZRS", "Standard_LRS")
    [blobs] = provisioned().of_type("blobServices")
    assert (
        blobs["deleteRetentionPolicy"]
        == blobs["containerDeleteRetentionPolicy"]
        == {"enabled": True, "days": 7}
    )


def test_entra_callers_are_off_until_an_audience_is_named():
    def entra(**values):
        return {name for name in app_settings(provisioned(**values)) if "ENTRA" in name}

    assert not entra()
    assert entra(**EVERY_OPTION) == {
        f"FLEETKEEPER_ENTRA_{name}" for name in ("AUDIENCE", "TENANT", "AUTHORITY")
    }


def test_another_instance_takes_over_the_timer_within_one_tick_of_a_crash():
    """The host's defaults, a lease of 60 s and a retry every 60 s, leave up to two minutes with no tick."""
    periods = json.loads((ROOT / "host.json").read_text())["singleton"]
    assert periods == {"listenerLockPeriod": "00:00:15", "listenerLockRecoveryPollingInterval": "00:00:15"}


def test_azd_finds_the_site_of_its_service():
    [service] = yaml.safe_load((ROOT / "azure.yaml").read_text())["services"]
    assert provisioned().of_type("sites")[0].body["tags"] == {"azd-service-name": service}


def test_the_example_local_settings_lead_to_azurite():
    values = json.loads((ROOT / "local.settings.json.example").read_text())["Values"]
    assert settings.storage_account(values).endpoint("queue").startswith("http://127.0.0.1:10001/")
    assert values[settings.SCHEDULE] == settings.DEFAULT_SCHEDULE
