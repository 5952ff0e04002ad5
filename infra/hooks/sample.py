"""The sample fleet, which is one pool of machines that runs Fleetkeeper's own jobs."""

from typing import Any

from fleetkeeper.common.errors import Refused
from infra.hooks import app_group, options
from infra.hooks.app import App
from infra.hooks.options import Values
from infra.hooks.retries import retry

POOL = "sample"
_POOL_SETTINGS = {
    "mode": "manage",
    "machines": {"cpus": 2},
    "demand": {"type": "jobs"},
    "max_nodes": 4,
    "idle_timeout": "5m",
    "retry_interval": "1m",
}


def find_scale_set_group(values: Values) -> str | None:
    """The group in which an earlier release put the sample's scale sets, while the sample is still wanted."""
    if not options.flag(values, "FLEETKEEPER_SAMPLE_FLEET"):
        return None
    group = app_group.find_own(values, "sample")
    return group.name if group else None


def check(values: Values, has_somewhere_to_run: bool) -> None:
    if options.flag(values, "FLEETKEEPER_SAMPLE_FLEET") and not has_somewhere_to_run:
        raise Refused(
            "FLEETKEEPER_SAMPLE_FLEET needs machines, which this deployment does not have. To let the app "
            "create VMs in a group of its own, run: azd env set FLEETKEEPER_MACHINES true"
        )


def create(values: Values, app: App) -> None:
    """Add the pool to the configuration. A pool of that name stays as it is."""
    if not options.flag(values, "FLEETKEEPER_SAMPLE_FLEET"):
        return
    if group := values.get(options.SAMPLE_GROUP):
        print(
            f"The sample still runs on the scale sets in {group}, whose NAT gateway is billed by the hour. "
            f"To replace them with machines, run `fleetkeeper drain {POOL} --wait`, drop that pool from the "
            "configuration, delete that group, set FLEETKEEPER_MACHINES to true, and run `azd up`."
        )
        return

    def call(method: str, body: object = None) -> Any:
        return retry("the app to answer", lambda: app.call(method, "/config", body))

    config = call("GET")
    if POOL not in map(str.lower, config["pools"]):
        config["pools"][POOL] = _POOL_SETTINGS
        call("PUT", config)
        print(f"Added the pool {POOL}.")
