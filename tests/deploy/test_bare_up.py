"""`azd up` with no option set, in a subscription that holds nothing."""

from fleetkeeper.simulator.cloud import SUBSCRIPTION
from tests.support.empty_subscription import bare_up  # noqa: F401


def test_a_bare_azd_up_gives_the_app_all_that_machines_need_and_names_the_next_command(bare_up):  # noqa: F811
    azure, settings = bare_up.azure, bare_up.settings
    [network], [site] = azure.of_type("virtualNetworks"), azure.of_type("sites")
    group_id = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{network.group}"
    assert settings["FLEETKEEPER_MACHINES_GROUP"] == group_id
    assert settings["FLEETKEEPER_MACHINES_SUBNET"] == f"{network.id}/subnets/{network['subnets'][0]['name']}"
    assert settings["FLEETKEEPER_URL"] == f"https://{site.body['name']}.azurewebsites.net"
    assert settings["FLEETKEEPER_VAULT_URL"] == bare_up.outputs["FLEETKEEPER_VAULT_URL"]
    assert azure.providers >= {"Microsoft.Compute", "Microsoft.Network"}
    assert "Microsoft.Compute/virtualMachines/write" in bare_up.group_actions
    assert network.group != site.group
    assert bare_up.subscription_actions == {
        "Microsoft.Compute/locations/usages/read",
        "Microsoft.Compute/skus/read",
        "Microsoft.Network/locations/usages/read",
    }
    assert [topic["source"] for topic in azure.of_type("systemTopics")] == [group_id]
    assert bare_up.printed.endswith("  fleetkeeper github connect my-org\n")
