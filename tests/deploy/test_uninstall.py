"""Removing a deployment, with an azd that can no longer read a vault and with stacks that are unwell."""

import pytest

from fleetkeeper.cli.azd import run
from fleetkeeper.common.errors import Refused
from infra import uninstall
from infra.hooks import app_group, vault
from tests.support.deployed import granted
from tests.support.fake_azure_tools import CommandFailed

pytestmark = pytest.mark.usefixtures("no_processes")


@pytest.fixture
def before(project, azure):
    """What the subscription held before `azd up`, which this fixture runs."""
    held = dict(azure.resources)
    azure.role_delay = 0
    project.up(MANAGED_GROUPS="ci", MACHINES="true")
    return held


def test_it_removes_everything_where_azd_down_removes_nothing(before, azure):
    with pytest.raises(Refused, match="key vaults"):
        run("azd", "down", "--force", "--purge")
    uninstall.main(["--force", "--purge"])
    assert (azure.resources, azure.stacks, azure.deleted_vaults) == (before, {}, [])


@pytest.mark.parametrize("app_first", [False, True])
def test_it_leaves_no_vm_while_some_are_still_being_created(before, project, azure, app_first):
    project.deletes_app_first = app_first
    azure.add_vm(project.machines_group, "new", creating_for=300)
    uninstall.main(["--force", "--purge"])
    assert azure.resources == before


def test_an_azd_down_that_stopped_between_its_groups_can_be_run_again(before, project, azure, app):
    azure.add_vm(project.machines_group, "new", creating_for=30)
    with pytest.raises(CommandFailed, match="ResourceGroupDeletionBlocked"):
        project.down()
    app.removal = 503, {}
    project.down()
    assert (azure.resources, azure.stacks) == (before, {})


def test_the_last_hook_run_by_hand_deletes_no_vm_of_a_live_app(before, project, azure):
    azure.add_vm(project.machines_group, "busy")
    project.hook("postdown")
    assert azure.of_type("virtualMachines")


def test_without_purge_the_next_deployment_recovers_the_vault(before, project, azure):
    uninstall.main(["--force"])
    project.up()
    assert azure.of_type("vaults")[0]["createMode"] == "recover"


def test_a_second_run_purges_the_vault_that_the_first_one_kept(before, azure, app):
    uninstall.main(["--force"])
    app.removal = 503, {}
    uninstall.main(["--force", "--purge"])
    assert (azure.resources, azure.deleted_vaults) == (before, [])


@pytest.mark.parametrize("typed", ["", "y", "prod", EOFError])
def test_nothing_is_removed_unless_the_environments_name_is_typed(before, azure, monkeypatch, typed):
    def answer(_prompt):
        if typed is EOFError:
            raise EOFError
        return typed

    deployed = dict(azure.resources)
    monkeypatch.setattr("builtins.input", answer)
    with pytest.raises(SystemExit, match="Nothing was removed"):
        uninstall.main(["--purge"])
    assert azure.resources == deployed


def test_the_stacks_go_before_the_resources_that_their_roles_are_on(before, azure, monkeypatch):
    azure.trips_over_deleted_roles, began = True, azure.clock.now
    monkeypatch.setattr("builtins.input", lambda _prompt: " ci ")
    uninstall.main([])
    assert (azure.resources, azure.stacks, azure.clock.now) == (before, {}, began)


def test_a_subscription_out_of_reach_is_reported_and_does_not_keep_the_app(project, azure, tools):
    other = "99999999-0000-0000-0000-000000000000"
    azure.add_group("batch", other)
    project.up(MANAGED_GROUPS=f"ci,/subscriptions/{other}/resourceGroups/batch")
    tools.answer(f"az stack sub list --subscription {other}", "ERROR: Subscription not found.")
    with pytest.raises(SystemExit, match="Subscription not found"):
        uninstall.main(["--force"])
    assert not azure.of_type("sites")
    assert not granted(azure, "ci")


def test_neither_command_removes_anything_while_a_worker_is_closed(before, project, azure, app):
    deployed = dict(azure.resources)
    app.removal = 200, {"ready": False, "obstacles": ["ci: 2 nodes are closed in the scheduler"]}
    with pytest.raises(Refused, match="2 nodes are closed"):
        project.down()
    with pytest.raises(SystemExit, match="fleetkeeper detach --all"):
        uninstall.main(["--force", "--purge"])
    assert azure.resources == deployed


def test_that_check_can_be_skipped(before, azure, app, monkeypatch):
    app.removal = 200, {"ready": False, "obstacles": ["ci: its scheduler is gone for good"]}
    monkeypatch.setenv("FLEETKEEPER_SKIP_REMOVAL_CHECK", "true")
    uninstall.main(["--force"])
    assert azure.resources == before


@pytest.mark.parametrize("status", [403, 404, 503])
def test_an_app_that_does_not_answer_is_not_removed(before, project, azure, app, status):
    deployed = dict(azure.resources)
    app.removal = status, {}
    with pytest.raises(Refused, match="FLEETKEEPER_SKIP_REMOVAL_CHECK=true"):
        project.down()
    assert azure.resources == deployed


def test_an_app_that_falls_silent_once_its_vault_has_gone_is_removed(before, project, azure, app):
    vault.delete(project.values, app_group.find(project.values))
    app.removal = 503, {}
    uninstall.main(["--force", "--purge"])
    assert azure.resources == before


def test_a_stack_that_is_out_of_sync_is_changed_and_removed_all_the_same(before, project, azure):
    for stack in azure.stacks.values():
        stack.out_of_sync = True
    project.up(MANAGED_GROUPS="trial")
    assert granted(azure, "trial")
    project.down()
    assert (azure.resources, azure.stacks) == (before, {})


def test_such_a_stack_is_left_alone_if_it_lists_something_that_we_never_make(before, project, azure):
    [account] = azure.of_type("storageAccounts")
    for stack in azure.stacks.values():
        stack.out_of_sync = True
        stack.resources.add(account.id.lower())
    with pytest.raises(Refused, match=account.body["name"]):
        project.provision(MANAGED_GROUPS="trial")
    assert azure.of_type("storageAccounts") == [account]
