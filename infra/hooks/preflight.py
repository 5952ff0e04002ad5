"""Before provisioning: refuse what would fail halfway, and tell the template what an earlier run left."""

from fleetkeeper.cli.azd import ask
from fleetkeeper.common.errors import Refused
from infra.hooks import app_group, machines, options, package, sample, vault
from infra.hooks.options import Values

STORAGE_SKU = "FLEETKEEPER_FOUND_STORAGE_SKU"
DELETED_VAULT = "FLEETKEEPER_FOUND_DELETED_VAULT"
MACHINES_OUTBOUND = "FLEETKEEPER_FOUND_MACHINES_OUTBOUND"
_MACHINES_PROVIDERS = ("Microsoft.Compute", "Microsoft.Network", "Microsoft.EventGrid")
_PRIVATE_NETWORK_PROVIDER = "Microsoft.App"
_REGISTRATION_TIMEOUT = 900.0


def check(values: Values) -> None:
    options.check(values)
    ask("az", "account", "show")
    if package.find_azures_python() is None:
        # The hook that packages cannot say this, because azd hides or overwrites its output.
        print(
            f"Python {package.PYTHON} was not found. The package holds no bytecode, so the app starts slower."
        )
    if not values.get("AZURE_SUBSCRIPTION_ID"):
        raise Refused(
            "No subscription is chosen yet, so what is deployed there cannot be checked. "
            "Run `azd up`, which asks for one first."
        )
    _check_groups_exist(values)
    outbound = machines.choose_outbound(values)
    sample_group = sample.find_scale_set_group(values)
    sample.check(values, has_somewhere_to_run=bool(outbound or sample_group))
    group = app_group.find(values)
    if options.flag(values, "FLEETKEEPER_PRIVATE_NETWORKING"):
        if group:
            _check_network_range(values, group)
        _register_provider(values, _PRIVATE_NETWORK_PROVIDER)
    if outbound:
        for namespace in _MACHINES_PROVIDERS:
            _register_provider(values, namespace)
    options.remember(values, MACHINES_OUTBOUND, outbound or "none")
    options.remember(values, options.SAMPLE_GROUP, sample_group or "")
    options.remember(values, STORAGE_SKU, _storage_sku(values, group) if group else "auto")
    options.remember_flag(values, DELETED_VAULT, vault.find_deleted(values) is not None)


def _check_groups_exist(values: Values) -> None:
    wanted = options.groups(values)
    # The groups are listed, not asked for by name: on Windows `az` is a batch file, which trips over `)`.
    existing = {
        (subscription, group["name"].lower())
        for subscription in {group.subscription for group in wanted}
        for group in ask("az", "group", "list", "--subscription", subscription)
    }
    for group in wanted:
        if (group.subscription, group.name.lower()) not in existing:
            raise Refused(
                f"The subscription {group.subscription} has no resource group {group.name}. "
                "Correct the name, or take it out of the group options."
            )


def _storage_sku(values: Values, group: str) -> str:
    for account in ask(
        "az", "storage", "account", "list", "--subscription", options.home_subscription(values)
    ):
        if app_group.holds(group, account):
            return str(account["sku"]["name"])
    return "auto"


def _check_network_range(values: Values, group: str) -> None:
    wanted = values.get("FLEETKEEPER_NETWORK_RANGE") or options.DEFAULT_NETWORK_RANGE
    for network in ask("az", "network", "vnet", "list", "--subscription", options.home_subscription(values)):
        ranges = network["addressSpace"]["addressPrefixes"]
        if app_group.holds(group, network) and wanted not in ranges:
            raise Refused(
                f"FLEETKEEPER_NETWORK_RANGE must stay {ranges[0]}: Azure cannot move a subnet in use. "
                "Another range needs another azd environment."
            )


def _register_provider(values: Values, namespace: str) -> None:
    """Azure registers the providers of a template's resources, but not those that are needed besides."""
    provider = ("--subscription", options.home_subscription(values), "--namespace", namespace)
    if ask("az", "provider", "show", *provider)["registrationState"] != "Registered":
        print(f"Registering the provider {namespace} in the subscription", flush=True)
        ask("az", "provider", "register", *provider, "--wait", timeout=_REGISTRATION_TIMEOUT)
