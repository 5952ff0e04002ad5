"""A second `azd up` works, whatever changed and wherever the first one stopped."""

import itertools

import pytest

from fleetkeeper.common.errors import Refused
from infra.hooks.events import MAINTENANCE_FEATURES
from tests.support.deployed import granted
from tests.support.first_release import OPTIONS, install_first_release

pytestmark = pytest.mark.usefixtures("no_processes")

WRITE = "Microsoft.Compute/virtualMachineScaleSets/write"


@pytest.fixture(autouse=True)
def prompt_azure(azure):
    azure.role_delay = 0
    azure.features.update(MAINTENANCE_FEATURES.items())


def topics(azure):
    return {topic.id for topic in azure.of_type("systemTopics")}


def test_the_subscriptions_topics_stay_put_when_the_first_group_changes(project, azure, capsys):
    project.up(**OPTIONS)
    before = topics(azure)
    project.up(OBSERVED_GROUPS="trial", MANAGED_GROUPS="ci")
    assert topics(azure) == before and WRITE in granted(azure, "ci")
    project.up(MANAGED_GROUPS="")
    assert len(topics(azure) & before) == len(azure.of_type("eventSubscriptions")) == 3
    assert not granted(azure, "ci") and not capsys.readouterr().err


def test_a_group_may_be_typed_in_another_letter_case(project, azure, capsys):
    project.up(MANAGED_GROUPS="ci")
    project.up(MANAGED_GROUPS="CI")
    assert WRITE in granted(azure, "ci") and len(topics(azure)) == 1 and not capsys.readouterr().err


def test_a_dropped_subscription_that_is_out_of_reach_is_only_a_warning(project, azure, tools, capsys):
    other = "99999999-0000-0000-0000-000000000000"
    azure.add_group("batch", other)
    project.up(MANAGED_GROUPS=f"/subscriptions/{other}/resourceGroups/batch")
    tools.answer(f"az stack sub list --subscription {other}", "ERROR: Subscription not found.")
    project.up(MANAGED_GROUPS="ci")
    assert WRITE in granted(azure, "ci") and f"may still hold roles in {other}" in capsys.readouterr().err


@pytest.mark.parametrize("options", [OPTIONS, {}], ids=["groups", "machines"])
def test_it_follows_a_first_run_that_stopped_at_any_write(project, azure, tools, capsys, options):
    project.up(**options)
    whole, fresh = set(azure.resources), {name: project.values[name] for name in list(project.values)[:3]}
    answer = tools.run
    for stop in itertools.count():
        project.down()
        project.values, writes = dict(fresh), []

        def stopping(words, writes=writes, stop=stop):
            if len(writes) > stop:
                return 1, "", "Interrupted."
            reply = answer(words)
            writes += [words] * bool({"set", "create"} & set(words))
            return reply

        tools.run = stopping
        with pytest.raises(Refused, match="Interrupted"):
            project.up(**options)
        tools.run = answer
        complete = set(azure.resources) == whole
        capsys.readouterr()
        project.up()
        assert set(azure.resources) == whole and not capsys.readouterr().err
        if complete:
            break
    assert stop >= 4


def test_it_waits_for_a_deployment_that_an_interrupted_run_left_going_but_only_after_the_code(project, azure):
    project.up(OBSERVED_GROUPS="ci")
    for stack in azure.stacks.values():
        stack.busy_until = azure.clock.now + 400
    project.provision(MANAGED_GROUPS="ci")
    assert WRITE not in granted(azure, "ci")
    project.deployed()
    assert WRITE in granted(azure, "ci")


@pytest.mark.parametrize("with_stack", [False, True])
def test_it_upgrades_the_first_release_whether_or_not_its_hook_got_through(
    project, azure, capsys, with_stack
):
    install_first_release(azure, with_stack)
    if with_stack:
        azure.on_change = lambda: granted(azure, "ci") or pytest.fail("the app lost its role meanwhile")
    project.up(**OPTIONS)
    assert not capsys.readouterr().err
    assert [each.body["sku"]["name"] for each in azure.of_type("storageAccounts")] == ["Standard_LRS"]
    assert len(azure.of_type("sites")) == 1 and granted(azure, "ci")
    assert len(azure.of_type("eventSubscriptions")) == len(azure.of_type("metricAlerts")) == 4
    assert not [
        each for each in azure.of_type("roleAssignments") if "Services/" in each.body.get("scope", "")
    ]


def test_it_recovers_a_vault_that_azd_down_did_not_purge(project, azure):
    project.up()
    project.down(purge=False)
    for mode in ("recover", "default"):
        project.up()
        assert azure.of_type("vaults")[0]["createMode"] == mode


def test_a_new_region_moves_the_roles_and_events_to_the_new_app(project, azure, capsys):
    project.up(**OPTIONS)
    project.values["AZURE_LOCATION"] = "westcentralus"
    project.up()
    app = project.values["FLEETKEEPER_APP_NAME"]
    assert [each.body["name"].split("/")[1] for each in azure.of_type("eventSubscriptions")] == [app] * 4
    assert not capsys.readouterr().err


def test_a_network_in_use_keeps_its_range_and_says_so_before_anything_changes(project):
    project.up(PRIVATE_NETWORKING="true")
    project.up()
    with pytest.raises(Refused, match=r"must stay 10\.213\.0\.0/24"):
        project.provision(NETWORK_RANGE="10.9.0.0/24")
