"""The custom data of the VMs that Fleetkeeper creates. The script that it carries is files/boot.sh."""

import shlex
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from fleetkeeper import settings as app_settings
from fleetkeeper.boot.document import RUNNER_RELEASES, azure_metadata_line, document
from fleetkeeper.config import Pool

_SECONDS_TO_START = 180
"""The part of `boot_timeout` that is left for Azure to start the VM, so that a hang is reported in time."""


def custom_data(*, settings: Mapping[str, str], pool_name: str, pool: Pool, vm_name: str, token: str) -> str:
    """Return the cloud-init document of one VM. Raises `BadSetting` if the app's address is not known."""
    runs_github_jobs = pool.demand.type == "github"
    variables = {
        "FLEETKEEPER_URL": app_settings.own_url(settings),
        "FLEETKEEPER_POOL": pool_name,
        "FLEETKEEPER_JOIN_TOKEN": token,
        "GITHUB_RUNNER": "latest" if runs_github_jobs else "none",
        "GITHUB_RUNNER_RELEASES": app_settings.runner_releases(settings) or RUNNER_RELEASES,
        "BUILD_TOOLS": "yes" if runs_github_jobs else "no",
        "FIREWALL": "yes",
        "WORKER_CHECKS_IN": "yes" if pool.busy == "check-in" else "no",
        "BOOT_SECONDS": f"{max(pool.boot_timeout - _SECONDS_TO_START, pool.boot_timeout / 2):.0f}",
    }
    environment = "".join(_line(name, value) for name, value in variables.items())
    environment += _metadata_line(settings, vm_name)
    return document(environment, setup=pool.machines.setup if pool.machines else None)


def _line(name: str, value: str) -> str:
    return f"{name}={shlex.quote(value)}\n"


def _metadata_line(settings: Mapping[str, str], vm_name: str) -> str:
    """A VM of a stand-in for Azure asks that stand-in who it is, and never the real metadata service."""
    arm = app_settings.arm_endpoint(settings)
    if app_settings.is_loopback(urlsplit(arm).hostname):
        return _line("METADATA_URL", f"{arm}/guests/{quote(vm_name, safe='')}")
    return azure_metadata_line()
