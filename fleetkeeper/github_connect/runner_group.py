"""Chooses the runner group, which is how GitHub keeps public repositories from an organization's runners."""

from msgspec import Struct

from fleetkeeper.control.ports import SourceError
from fleetkeeper.github_connect.target import Target
from fleetkeeper.sources.github.api import PAGE_SIZE, GitHubApi
from fleetkeeper.sources.github.wire import Id
from fleetkeeper.sources.http import path


class _Group(Struct, frozen=True):
    id: Id
    name: str
    default: bool
    allows_public_repositories: bool
    visibility: str = "all"


class _Groups(Struct):
    runner_groups: list[_Group]


async def choose_group(api: GitHubApi, target: Target, *, public: bool) -> int:
    """Return a group that admits public repositories only if they are asked for.

    That is the default group where it fits. Other runners may be in it, so its settings are never changed.
    """
    route = path("orgs", target.owner, "actions", "runner-groups")
    groups = (await api.call("GET", route, {"per_page": PAGE_SIZE})).read(_Groups).runner_groups
    name = "fleetkeeper-public" if public else "fleetkeeper"
    fitting = [group for group in groups if group.allows_public_repositories == public]
    for group in fitting:
        if group.name == name or (group.default and group.visibility != "selected"):
            return group.id
    body = {"name": name, "visibility": "all", "allows_public_repositories": public}
    reply = await api.call("POST", route, body=body, allow=[400, 403, 409, 422])
    if reply.status == 201:
        return reply.read(_Group).id
    if default := next((group for group in fitting if group.default), None):
        return default.id
    unfit = name if any(group.name == name for group in groups) else "Default"
    verb, setting = ("admits", "on") if public else ("keeps out", "off")
    raise SourceError(
        f"No runner group of {target.owner} {verb} public repositories, and GitHub would not make one. "
        f"At {target.site}/organizations/{target.owner}/settings/actions/runner-groups, "
        f'turn {setting} "Allow public repositories" in the group {unfit}. Then run this again.'
    )
