"""The command's steps, in order. Whatever can refuse without making anything comes first."""

import asyncio
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from fleetkeeper.client import Client
from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.errors import Refused
from fleetkeeper.config.runner_pools import SIZES, RunnerSize
from fleetkeeper.config.schedulers.github import VAULT_PREFIX, GitHubDemand
from fleetkeeper.control.ports import SourceError
from fleetkeeper.formats.machines import MachinesReport
from fleetkeeper.github_connect import pools
from fleetkeeper.github_connect.check import check_app_reads_vault
from fleetkeeper.github_connect.creation import Creation, stored_app
from fleetkeeper.github_connect.github import AppKey, AppView, Installation, SetupApi
from fleetkeeper.github_connect.manifest import WEBHOOK_ROUTE
from fleetkeeper.github_connect.person import Person
from fleetkeeper.github_connect.pools import Json
from fleetkeeper.github_connect.proxy import use_proxy
from fleetkeeper.github_connect.runner_group import choose_group
from fleetkeeper.github_connect.target import Target
from fleetkeeper.sources.github.api import GitHubApi
from fleetkeeper.sources.vault import Secret, Vault

INSTALLATION_POLL_INTERVAL = 2.0


class Connected(NamedTuple):
    target: Target
    installation: Installation
    public: bool
    machines: Mapping[RunnerSize, MachinesReport]
    config: Json
    """The configuration that is now in force."""
    added: list[str]
    """The names of the pools that this run added."""


async def connect(
    target: Target,
    client: Client,
    vault: Vault,
    person: Person,
    *,
    public: bool | None = None,
    fit_quotas: bool = False,
) -> Connected:
    """Raises `Refused` or `SourceError`. With `public` None, an earlier run's choice stands."""
    use_proxy(vault)
    machines = await asyncio.to_thread(_read_machines, client)
    key_name = VAULT_PREFIX + target.secret_name("key")
    earlier = pools.connected_pools(await asyncio.to_thread(client.config), target, key_name)
    chosen_now = public is not None
    if public is None:
        public = bool(earlier) and all(pool["demand"]["public_repositories"] for pool in earlier)
    if target.repository and not public and not earlier:
        await _refuse_public_repository(target)

    app_url = client.http.url.removesuffix("/v1").removesuffix("/api")
    stored = await stored_app(target, vault)
    app, key = stored or await _create_app(target, app_url, vault, person)
    if stored:
        person.tell(f"Using the App {app.slug}, whose key is in the vault.")
    as_the_app = SetupApi(target, key)
    webhook_secret = await _webhook_secret(target, vault)
    await as_the_app.set_webhook(app_url + WEBHOOK_ROUTE, webhook_secret)
    installation = await _wait_for_installation(as_the_app, app, target, person, page_is_open=not stored)

    demand = _demand(target, key, installation)
    access: Json = {"public_repositories": public}
    if target.repository is None and earlier and not chosen_now:
        access["runner_group_id"] = earlier[0]["demand"]["runner_group_id"]
    elif target.repository is None:
        access["runner_group_id"] = await choose_group(_as_installation(demand, key), target, public=public)

    # The person may have taken minutes, so the configuration is read again.
    before = await asyncio.to_thread(client.config)
    after = pools.with_runner_pools(
        before, target, machines, demand | access, changes=access if chosen_now else {}, fit_quotas=fit_quotas
    )
    await asyncio.to_thread(client.apply, after, reason=f"github connect {target}")
    if pools.connected_pools(after, target, key_name):
        await check_app_reads_vault(app_url, vault.address, webhook_secret)
    added = [name for name in after["pools"] if name not in before["pools"]]
    return Connected(target, installation, public, machines, await asyncio.to_thread(client.config), added)


def _read_machines(client: Client) -> dict[RunnerSize, MachinesReport]:
    client.whoami().require("admin")
    machines = {
        size: client.machines(cpus=size.cpus, memory_gb=size.memory_gb, architecture=size.architecture)
        for size in SIZES
    }
    if all(report.problem for report in machines.values()):
        raise Refused(f"No runner fits this subscription, so nothing was made. {machines[SIZES[0]].problem}")
    return machines


async def _refuse_public_repository(target: Target) -> None:
    if await SetupApi(target).repository_is_public():
        raise Refused(
            f"{target} is public, so anyone's pull request could run code on your VMs. "
            "To serve it all the same, add --public-repositories."
        )


async def _create_app(target: Target, app_url: str, vault: Vault, person: Person) -> tuple[AppView, AppKey]:
    owner = await SetupApi(target).owner()
    if owner.type != "Organization" and target.repository is None:
        raise Refused(
            f"{target.owner} is a person's account, whose runners each belong to one repository. "
            f"Name it, as {target.owner}/REPO."
        )
    return await Creation(target, owner, app_url, vault, person).run()


async def _webhook_secret(target: Target, vault: Vault) -> str:
    """The secret is made here and not taken from GitHub, so that a later run can always finish this step."""
    name = target.secret_name("webhook")
    secret = await vault.read(name)
    if secret is None:
        secret = Secret(secrets.token_urlsafe(32))
        await vault.write(name, secret)
    return secret.value


async def _wait_for_installation(
    api: SetupApi, app: AppView, target: Target, person: Person, *, page_is_open: bool
) -> Installation:
    installation = await api.installation()
    if installation is None:
        person.tell(f"Install the App on {target}: {app.install_url}")
        if not page_is_open:
            await person.open_page(app.install_url)
    loop = asyncio.get_running_loop()
    deadline = loop.time() + person.patience
    while installation is None and loop.time() < deadline:
        await asyncio.sleep(INSTALLATION_POLL_INTERVAL)
        installation = await api.installation()
    if installation is None:
        raise SourceError(
            f"The App was not installed on {target} in {format_duration(person.patience)}, so no pool "
            f"was added. An owner can install it at {app.install_url}. Then run this again."
        )
    if installation.suspended_at:
        raise SourceError(f"The App is suspended. Lift that at {installation.html_url}, and run this again.")
    return installation


def _demand(target: Target, key: AppKey, installation: Installation) -> Json:
    private_key = VAULT_PREFIX + target.secret_name("key")
    demand: Json = {
        "address": target.api,
        "owner": target.owner,
        "scope": target.scope,
        "app": {"id": key.app_id, "installation_id": installation.id, "private_key": private_key},
        "webhook_secret": VAULT_PREFIX + target.secret_name("webhook"),
    }
    return demand | {"repositories": [target.repository]} if target.repository else demand


def _as_installation(demand: Json, key: AppKey) -> GitHubApi:
    async def read_vault(_: str) -> str:
        return key.private_key

    config = GitHubDemand.model_validate({"type": "github", "labels": [SIZES[0].label], **demand})
    api = GitHubApi(config, {}, read_vault=read_vault)
    use_proxy(api)
    return api
