"""Makes the App through GitHub's manifest flow, and puts its private key in the vault."""

import asyncio
import secrets
from urllib.parse import urlsplit

from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.errors import Refused
from fleetkeeper.control.ports import SourceError
from fleetkeeper.github_connect import browser
from fleetkeeper.github_connect.github import Account, AppKey, AppView, NewApp, SetupApi, apps_page
from fleetkeeper.github_connect.manifest import app_name, manifest
from fleetkeeper.github_connect.person import Person
from fleetkeeper.github_connect.target import Target
from fleetkeeper.sources.vault import Secret, Vault

WAITS_FOR_VAULT = (1.0, 3.0, 10.0, 30.0)
"""GitHub gives the key only once, so storing it is tried again after each of these waits."""


async def stored_app(target: Target, vault: Vault) -> tuple[AppView, AppKey] | None:
    """Return the App that an earlier run made, unless it has been deleted on GitHub since."""
    secret = await vault.read(target.secret_name("key"))
    if secret is None:
        return None
    if not secret.tags.get("app_id", "").isdecimal():
        raise Refused(
            f"The vault's secret {target.secret_name('key')} lacks the tag app_id, with the App's id."
        )
    key = AppKey(int(secret.tags["app_id"]), secret.value)
    app = await SetupApi(target, key).app()
    return None if app is None else (app, key)


class Creation:
    def __init__(self, target: Target, owner: Account, app_url: str, vault: Vault, person: Person) -> None:
        self._target, self._owner, self._app_url = target, owner, app_url
        self._vault, self._person = vault, person
        self._apps_page = apps_page(target.site, owner)

    async def run(self) -> tuple[AppView, AppKey]:
        """The browser is left on the page that installs the App."""
        name = self._target.secret_name("setup")
        earlier = await self._vault.read(name)
        state = earlier.value if earlier else secrets.token_urlsafe(32)
        with browser.listen(int(earlier.tags.get("port", 0)) if earlier else 0) as listener:
            address = browser.address_of(listener)
            # This write also shows that the vault will take the key, before there is an App to lose.
            await self._vault.write(name, Secret(state, {"port": str(urlsplit(address).port)}))
            wanted = manifest(self._target, self._app_url, f"{address}/created")
            pages = browser.Pages(f"{self._apps_page}/new", wanted, state, self._take_code)
            async with pages.serving(listener):
                await self._send_to_github(address, is_second_try=earlier is not None)
                if not await pages.wait(self._person.patience):
                    raise SourceError(self._why_nothing_came(pages.was_opened))
        return self._app, AppKey(self._app.id, self._app.pem)

    async def _send_to_github(self, address: str, is_second_try: bool) -> None:
        tell = self._person.tell
        tell(f"Create the GitHub App in your browser: {address}")
        if is_second_try:
            tell(
                f"If GitHub says that the name {app_name(self._target, self._app_url)} is taken, an "
                "earlier run made the App. Within the hour, reload the tab that failed to load then. "
                f"After that, delete the App at {self._apps_page} and open the address above again."
            )
        if not await self._person.open_page(address):
            port = urlsplit(address).port
            tell(
                "No browser was opened. To use one on another machine, first run this there:\n"
                f"  ssh -N -L {port}:127.0.0.1:{port} THIS-MACHINE"
            )

    async def _take_code(self, code: str) -> str:
        try:
            app = await SetupApi(self._target).convert(code)
        except SourceError as error:
            raise SourceError(
                f"GitHub did not hand over the App's key. {error} Run this again, and reload the tab. "
                f"If that fails too, delete the App at {self._apps_page} first."
            ) from None
        if app.owner.login.lower() != self._target.owner:
            raise Refused(
                f"The App was made under {app.owner.login}, and can be installed only there. Delete it at "
                f"{apps_page(self._target.site, app.owner)}, sign in to GitHub as {self._target.owner}, "
                "and run this again."
            )
        await self._store_key(app)
        self._app = app
        self._person.tell(f"Made the App {app.slug}, and stored its key in the vault.")
        return app.install_url

    async def _store_key(self, app: NewApp) -> None:
        secret = Secret(app.pem, {"app_id": str(app.id)})
        for wait in (0, *WAITS_FOR_VAULT):
            await asyncio.sleep(wait)
            try:
                return await self._vault.write(self._target.secret_name("key"), secret)
            except SourceError as error:
                failure = error
        raise SourceError(
            f"The App was made, but its key could not be stored. {failure} "
            f"Delete {app.slug} at {self._apps_page}, and run this again."
        )

    def _why_nothing_came(self, was_opened: bool) -> str:
        waited = format_duration(self._person.patience)
        if not was_opened:
            return f"No browser opened the address in {waited}, so nothing was made. Run this again."
        who = "an owner of" if self._owner.type == "Organization" else "signed in as"
        return (
            f"The browser did not come back from GitHub in {waited}: it was closed, or GitHub refused "
            f"the App. You must be {who} {self._target.owner} to make one. If its name was taken, "
            f"delete the App of that name at {self._apps_page}. Then run this again."
        )
