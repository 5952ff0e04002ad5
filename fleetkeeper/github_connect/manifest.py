"""The App that is asked for, in the form that GitHub's manifest flow takes."""

import zlib
from typing import Any

from fleetkeeper.github_connect.target import Target

WEBHOOK_ROUTE = "/api/webhooks/github"
_LONGEST_NAME = 34


def app_name(target: Target, app_url: str) -> str:
    """The name is the same in every run, so GitHub itself refuses to make the App a second time."""
    suffix = f"{zlib.crc32(f'{app_url} {target.owner} {target.scope}'.encode()):08x}"[:6]
    stem = f"fleetkeeper-{target.owner}"[: _LONGEST_NAME - len(suffix) - 1]
    return f"{stem.rstrip('-')}-{suffix}"


def manifest(target: Target, app_url: str, redirect_url: str) -> dict[str, Any]:
    """The App may not read code. It writes to Actions only to re-run a job that an eviction killed."""
    runners = "administration" if target.repository else "organization_self_hosted_runners"
    return {
        "name": app_name(target, app_url),
        "description": "Runs GitHub Actions jobs on VMs in your own Azure subscription.",
        "url": app_url,
        "hook_attributes": {"url": app_url + WEBHOOK_ROUTE, "active": True},
        "redirect_url": redirect_url,
        "public": False,
        "default_permissions": {runners: "write", "actions": "write", "metadata": "read"},
        "default_events": ["workflow_job"],
    }
