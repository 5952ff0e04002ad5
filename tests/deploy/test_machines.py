"""The group, the network and the rights that `azd up` makes for the VMs that Fleetkeeper creates."""

import ipaddress
from types import SimpleNamespace

import pytest

from fleetkeeper.common.errors import Refused
from infra.hooks import next_steps
from tests.support.arm_template import compiled
from tests.support.deployed import app_settings, granted, provisioned
from tests.support.first_release import install_first_release

pytestmark = pytest.mark.usefixtures("no_processes")

CREATE_VM = "Microsoft.Compute/virtualMachines/write"
QUOTA_READS = {"Microsoft.Compute/locations/usages/read", "Microsoft.Compute/skus/read"}


@pytest.fixture(autouse=True)
def prompt_azure(azure):
    azure.role_delay = 0


def groups_with_right_to_create_vms(azure):
    names = [group.body["name"] for group in azure.of_type("resourceGroups")]
    return [name for name in (None, *names) if CREATE_VM in granted(azure, name)]


def subnet_of(holder):
    [network] = holder.of_type("virtualNetworks")
    return network["subnets"][0]["properties"]


@pytest.mark.parametrize("installed", [False, True])
def test_it_says_how_to_get_the_cli_only_where_that_is_missing(project, monkeypatch, capsys, installed):
    found = "/bin/fleetkeeper" if installed else None
    monkeypatch.setattr(next_steps, "shutil", SimpleNamespace(which={"fleetkeeper": found}.get))
    project.up()
    assert ("pip install ." in capsys.readouterr().out) != installed


@pytest.mark.parametrize("outbound", ["address", "nat", "default"])
def test_the_app_may_change_nothing_that_the_template_puts_in_the_group(project, azure, outbound):
    project.provision(MACHINES_OUTBOUND=outbound)
    group = project.machines_group
    kinds = {each.body["type"] for each in azure.resources.values() if each.group == group}
    changeable = {action.rpartition("/")[0] for action in granted(azure, group) if "/read" not in action}
    assert "Microsoft.Network/virtualNetworks" in kinds
    assert not changeable & {*kinds, "Microsoft.Network/virtualNetworks/subnets"}
    for action in granted(azure, group):
        assert not any(word in action for word in ("*", "extensions", "runCommand", "Identit", "start/"))


def test_the_subnet_holds_thousands_of_vms_and_lets_nothing_in():
    deployment = provisioned(FLEETKEEPER_FOUND_MACHINES_OUTBOUND="address")
    [security_group], subnet = deployment.of_type("networkSecurityGroups"), subnet_of(deployment)
    [rule] = [each["properties"] for each in security_group["securityRules"]]
    assert subnet["networkSecurityGroup"] == {"id": security_group.id}
    assert (rule.pop("direction"), rule.pop("access"), rule.pop("priority")) == ("Inbound", "Deny", 100)
    assert set(rule.values()) == {"*"}
    assert ipaddress.ip_network(subnet["addressPrefix"]).num_addresses > 10_000


def test_each_way_out_shows_on_the_subnet_and_a_gateway_goes_once_it_is_unused(project, azure):
    for typed, has_gateway, is_open in [("", 0, False), (" NAT ", 1, False), ("default", 0, True)]:
        project.up(MACHINES_OUTBOUND=typed)
        subnet = subnet_of(azure)
        assert (bool(subnet["natGateway"]), subnet["defaultOutboundAccess"]) == (has_gateway, is_open)
        assert len(azure.of_type("natGateways")) == len(azure.of_type("publicIPPrefixes")) == has_gateway
        assert bool(project.values["FLEETKEEPER_MACHINES_OUTBOUND_RANGE"]) == has_gateway


def test_machines_may_call_an_app_that_admits_only_some_addresses(project, azure):
    project.provision(ALLOWED_RANGES="203.0.113.0/24")
    ranges, machines = azure.of_type("sites")[0]["siteConfig"]["ipSecurityRestrictions"]
    assert ranges["ipAddress"] == "203.0.113.0/24"
    assert machines["vnetSubnetResourceId"] == project.values["FLEETKEEPER_MACHINES_SUBNET"]
    assert subnet_of(azure)["serviceEndpoints"] == [{"service": "Microsoft.Web"}]


def test_notices_of_eviction_cover_the_machines(project, azure):
    project.up(HEALTH_EVENTS="true")
    filters = [each["filter"] for each in azure.of_type("eventSubscriptions")]
    vms = f"{project.values['FLEETKEEPER_MACHINES_GROUP']}/providers/Microsoft.Compute/virtualMachine"
    assert (filters[0]["subjectBeginsWith"], filters[1]["advancedFilters"][0]["values"]) == (vms, [vms])


def test_a_user_who_names_groups_gets_machines_only_by_asking(project, azure, capsys):
    project.up(MANAGED_GROUPS="ci")
    assert not groups_with_right_to_create_vms(azure)
    assert not azure.providers and "github connect" not in capsys.readouterr().out
    project.up(MACHINES=" True ")
    assert groups_with_right_to_create_vms(azure) == [project.machines_group]
    assert granted(azure, "ci")


@pytest.mark.parametrize("region", ["eastus", "westcentralus"])
def test_an_upgrade_gains_no_right_even_with_no_groups_and_an_empty_azd_environment(
    project, azure, capsys, region
):
    install_first_release(azure, with_stack=False)
    project.values["AZURE_LOCATION"] = region
    for _ in range(2):
        project.up()
        assert not azure.of_type("roleDefinitions") and not azure.of_type("virtualNetworks")
    assert "azd env set FLEETKEEPER_MACHINES true" in capsys.readouterr().out


def test_an_upgrade_keeps_exactly_the_rights_on_the_subscription(project, azure):
    install_first_release(azure, with_stack=True)
    project.up(OBSERVED_GROUPS="ci")
    assert granted(azure, None) == QUOTA_READS


def test_machines_and_their_way_out_outlast_new_groups_and_an_empty_azd_environment(project, azure):
    fresh = dict(project.values)
    project.up(MACHINES_OUTBOUND="nat")
    project.values = fresh
    project.up(MANAGED_GROUPS="ci")
    assert groups_with_right_to_create_vms(azure) == [project.machines_group]
    assert subnet_of(azure)["natGateway"]


def test_a_first_run_that_fails_is_never_taken_for_a_deployment_without_machines():
    assert compiled("main")["resources"]["group"]["dependsOn"] == ["machinesGroup"]


def test_a_hook_that_does_not_know_the_subscription_guesses_nothing(project):
    del project.values["AZURE_SUBSCRIPTION_ID"]
    with pytest.raises(Refused, match="Run `azd up`"):
        project.hook("preprovision")


def test_machines_without_the_right_to_read_quotas_are_refused_before_anything_is_made(project, azure):
    before = dict(azure.resources)
    with pytest.raises(Refused, match="Machines need FLEETKEEPER_READ_QUOTAS"):
        project.provision(READ_QUOTAS="false")
    assert (azure.resources, azure.providers) == (before, set())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FLEETKEEPER_MACHINES", "false"),
        ("FLEETKEEPER_MACHINES_OUTBOUND", "nat"),
        ("AZURE_LOCATION", "westus"),
    ],
)
def test_a_change_that_would_strand_vms_is_refused_before_anything_changes(project, azure, name, value):
    project.up()
    azure.add_vm(project.machines_group, "busy")
    project.up()
    before = dict(azure.resources)
    project.values[name] = value
    with pytest.raises(Refused, match=f"holds 1 VM.*{name}.*fleetkeeper drain"):
        project.provision()
    assert azure.resources == before


def test_turning_machines_off_removes_the_group_and_the_rights_and_keeps_other_events(project, azure, capsys):
    project.up(HEALTH_EVENTS="true")
    group = project.machines_group
    project.up(MACHINES="false", OBSERVED_GROUPS="ci")
    assert not azure.has_group(group) and granted(azure, None) == QUOTA_READS
    assert "FLEETKEEPER_MACHINES_GROUP" not in app_settings(azure)
    assert len(azure.of_type("eventSubscriptions")) == 2 and not capsys.readouterr().err


def test_a_vm_created_while_machines_are_turned_off_is_named_and_goes_with_azd_down(project, azure, capsys):
    before = dict(azure.resources)
    project.up()
    group = project.machines_group
    project.provision(MACHINES="false")
    azure.add_vm(group, "late", creating_for=400)
    project.deployed()
    assert f"{group} still holds 1 VM" in capsys.readouterr().err
    project.down()
    assert azure.resources == before
