"""The calls to GitHub that make an App and set it up. They are made anonymously, or as the App itself."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from fleetkeeper.common.errors import Refused
from fleetkeeper.config.schedulers.base import SchedulerDemand
from fleetkeeper.control.ports import SourceError
from fleetkeeper.github_connect.proxy import use_proxy
from fleetkeeper.github_connect.target import Target
from fleetkeeper.sources.github.api import HEADERS
from fleetkeeper.sources.github.keys import app_token
from fleetkeeper.sources.github.wire import Id, Visibility
from fleetkeeper.sources.http import Api, RateLimited, Request, path


class Account(Struct, frozen=True):
    login: str
    type: str = "Organization"


class AppView(Struct, frozen=True):
    id: Id
    slug: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,100}\Z")]
    html_url: Annotated[str, Meta(pattern=r"^https?://[!-~]{1,500}\Z")]
    owner: Account

    @property
    def install_url(self) -> str:
        return f"{self.html_url}/installations/new"


class NewApp(AppView, frozen=True):
    pem: str

    def __repr__(self) -> str:
        return f"NewApp({self.slug})"


class Installation(Struct, frozen=True):
    id: Id
    html_url: str
    repository_selection: str = "all"
    suspended_at: str | None = None


class AppKey(NamedTuple):
    app_id: int
    private_key: str

    def __repr__(self) -> str:
        return f"AppKey({self.app_id})"


def apps_page(site: str, owner: Account) -> str:
    """Return the page that lists an account's own Apps."""
    if owner.type == "User":
        return f"{site}/settings/apps"
    return f"{site}{path('organizations', owner.login)}/settings/apps"


class SetupApi(Api):
    service = "GitHub"

    def __init__(self, target: Target, key: AppKey | None = None) -> None:
        super().__init__(SchedulerDemand(address=target.api), {}, None)
        self._target, self._key = target, key
        use_proxy(self)

    async def headers(self, request: Request) -> dict[str, str]:
        if self._key is None:
            return HEADERS
        token = app_token(*self._key, key_name=self._target.secret_name("key"))
        return {**HEADERS, "Authorization": f"Bearer {token}"}

    async def owner(self) -> Account:
        """Where GitHub will not tell a visitor about the account, it is taken to be an organization.

        A private server answers 401, and the visitors behind one address share 60 calls an hour.
        """
        try:
            reply = await self.call("GET", path("users", self._target.owner), allow=[401, 404])
        except RateLimited:
            # A repository's owner is as likely to be a person, whose App is made on another page.
            if self._target.repository:
                raise
            return Account(self._target.owner)
        if reply.status == 404:
            raise Refused(
                f"{self._target.site} has no account called {self._target.owner}. Check the spelling."
            )
        return Account(self._target.owner) if reply.status == 401 else reply.read(Account)

    async def repository_is_public(self) -> bool:
        route = path("repos", self._target.owner, self._target.repository or "")
        reply = await self.call("GET", route, allow=[301, 401, 404])
        if reply.status == 301:
            raise Refused(f"The repository {self._target} has been renamed or moved. Give its new name.")
        return reply.status == 200 and not reply.read(Visibility).private

    async def convert(self, code: str) -> NewApp:
        """Exchange the code that the browser brought back for the App's key, which is given only once."""
        try:
            reply = await self.call("POST", path("app-manifests", code, "conversions"))
            return reply.read(NewApp)
        except SourceError as error:
            # The message names the route, and the code in it is a secret.
            raise SourceError(str(error).replace(path(code), "/CODE")) from None

    async def app(self) -> AppView | None:
        """None if the App has been deleted."""
        reply = await self.call("GET", path("app"), allow=[401, 404])
        if reply.status == 401:
            raise SourceError(
                "GitHub refuses the App's key that is in the vault. Check this machine's clock. "
                "If the key was revoked, delete the App on GitHub and run this again."
            )
        return None if reply.status == 404 else reply.read(AppView)

    async def set_webhook(self, url: str, secret: str) -> None:
        body = {"url": url, "content_type": "json", "secret": secret}
        await self.call("PATCH", path("app", "hook", "config"), body=body)

    async def installation(self) -> Installation | None:
        """None until the App is installed on the organization or the repository."""
        owner, repository = self._target.owner, self._target.repository
        route = path("repos", owner, repository) if repository else path("orgs", owner)
        reply = await self.call("GET", f"{route}/installation", allow=[404])
        return None if reply.status == 404 else reply.read(Installation)
