"""GitHub's REST API, as a token or as an App's installation."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from fleetkeeper.config.schedulers.github import GitHubApp, GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import SourceError
from fleetkeeper.sources import secrets
from fleetkeeper.sources.github import wire
from fleetkeeper.sources.github.keys import Keys, ReadVault, app_token
from fleetkeeper.sources.github.wire import Registration, Repository, Run, Runner, WorkflowJob
from fleetkeeper.sources.http import (
    MAIN_LIMIT,
    MAX_PAGES,
    Api,
    Pause,
    Query,
    Reply,
    Request,
    accepted,
    path,
    refusal,
)

PAGE_SIZE = 100
NEWEST_RUNS = 50
RENEW_AFTER = 3590
"""An installation's token lasts an hour. It is used to the end, because a new one voids every ETag."""
HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_MAX_PROBED = 100
_SEPARATE_LIMITS = {"generate-jitconfig": "actions_runner_registration", "access_tokens": "app"}
"""By a route's last segment. Tokens are minted as the App itself, whose limit is not its installation's."""
_UNREADABLE = {
    301: "has been renamed or moved; give its new name in repositories",
    403: "refuses the credential, which needs Actions: read",
    404: "does not exist, or the credential may not see it; check the address and the names",
    410: "has been deleted",
    451: "is blocked",
}

T = TypeVar("T")


class RepositoryUnreadable(SourceError):
    """GitHub answers, but not about this repository or run."""

    def __init__(self, repository: str, status: int) -> None:
        super().__init__(f"The GitHub repository {repository} {_UNREADABLE[status]}.")
        self.moved, self.gone = status == 301, status != 403


class RerunRefused(SourceError):
    """GitHub will not re-run the run, however often it is asked."""


class Listing(NamedTuple, Generic[T]):
    items: list[T] | None
    """None if nothing has changed since the ETag that was sent, which costs no rate limit."""
    etag: str


class Login(NamedTuple):
    token: str
    renew_at: float


_logins: dict[tuple[str, GitHubApp, str], Login] = {}
"""Tokens that can register runners stay in this process's memory, and are never stored."""


class GitHubApi(Api):
    service = "GitHub"

    def __init__(
        self,
        config: GitHubDemand,
        settings: Mapping[str, str],
        pause: Pause | None = None,
        read_vault: ReadVault | None = None,
    ) -> None:
        super().__init__(config, settings, pause)
        self._config, self._keys = config, Keys(settings, read_vault)
        self._signing_in = asyncio.Lock()
        if config.scope == "repository" and config.repositories:
            self.runners_route = path("repos", config.owner, config.repositories[0], "actions", "runners")
        else:
            self.runners_route = path("orgs", config.owner, "actions", "runners")

    @staticmethod
    def of(app: App, config: GitHubDemand) -> "GitHubApi":
        return GitHubApi(config, app.settings, Pause(app, config), Keys.of(app).read_vault)

    async def summary(self) -> str:
        if self._config.webhook_secret:
            await self._keys.webhook_secret(self._config.webhook_secret)
        runners, names = await self.runners(), self._config.repositories
        if names is None:
            found, more = await self.repositories(1)
            if not found and not more:
                raise SourceError(f"The GitHub credential can see no repository of {self._config.owner}.")
            await together(self.newest_runs(repository.name, count=1) for repository in found[:1])
            return f"runners: {len(runners)}; repositories: {'at least ' * more}{len(found)}"
        read = await together(self.newest_runs(name, count=1) for name in names[:_MAX_PROBED])
        return f"runners: {len(runners)}; readable repositories: {len(read)} of {len(read)} tried"

    async def runners(self, name: str | None = None) -> list[Runner]:
        query = {"name": name} if name else {}
        listing = await self._list(self.runners_route, query, lambda reply: reply.read(wire.Runners).runners)
        return listing.items or []

    async def repositories(self, page: int) -> tuple[list[Repository], bool]:
        """One page of the owner's repositories that can run workflows, and whether another follows."""
        query: Query = {"per_page": PAGE_SIZE, "page": page}
        if self._config.app:
            reply = await self.call("GET", path("installation", "repositories"), query)
            found = reply.read(wire.Repositories).repositories
        else:
            reply = await self.call("GET", path("orgs", self._config.owner, "repos"), query)
            found = reply.read(list[Repository])
        owner = self._config.owner.lower()
        return [r for r in found if r.owner.login.lower() == owner and not r.archived], _has_next(reply)

    async def newest_runs(self, repository: str, etag: str = "", count: int = NEWEST_RUNS) -> Listing[Run]:
        """The repository's runs of every status, newest first."""
        query: Query = {"per_page": count, "exclude_pull_requests": "true"}
        reply = await self._get(self._actions(repository, "runs"), query, etag, repository)
        if reply.status == 304:
            return Listing(None, etag)
        return Listing(reply.read(wire.Runs).workflow_runs, _etag(reply))

    async def runs(self, repository: str, status: str, etag: str = "") -> Listing[Run]:
        route, query = self._actions(repository, "runs"), {"status": status, "exclude_pull_requests": "true"}
        return await self._list(route, query, lambda r: r.read(wire.Runs).workflow_runs, etag, repository)

    async def jobs(self, repository: str, run_id: int, etag: str) -> Listing[WorkflowJob]:
        """The jobs of the run's latest attempt."""
        route = self._actions(repository, "runs", run_id, "jobs")
        return await self._list(route, {}, lambda reply: reply.read(wire.Jobs).jobs, etag, repository)

    async def run(self, repository: str, run_id: int) -> Run:
        return (await self._get(self._actions(repository, "runs", run_id), {}, "", repository)).read(Run)

    async def rerun_failed_jobs(self, repository: str, run_id: int) -> bool:
        """Returns False if the run is going on. GitHub tells its refusals apart only by their text."""
        route = self._actions(repository, "runs", run_id, "rerun-failed-jobs")
        reply = await self.call("POST", route, body={}, allow=[403])
        if reply.status != 403:
            return True
        if b"already running" in reply.body:
            return False
        if b"not accessible" in reply.body:
            raise RerunRefused("Give the App or the token Actions: write, or set rerun_evicted to false.")
        raise RerunRefused("GitHub does not allow that run to be run again.")

    async def register(self, name: str) -> Registration | None:
        """Register a one-job runner. Returns None if a runner has the name already."""
        body = {"name": name, "runner_group_id": self._config.runner_group_id, "labels": self._config.labels}
        reply = await self.call("POST", f"{self.runners_route}/generate-jitconfig", body=body, allow=[409])
        return None if reply.status == 409 else reply.read(Registration)

    async def deregister(self, runner_id: int) -> int:
        """Returns 204 if the runner was removed, 404 if it had gone, and 422 if it has been given a job."""
        reply = await self.call("DELETE", self.runners_route + path(runner_id), allow=[404, 422])
        if reply.status not in (204, 404, 422):
            raise refusal(reply)
        return reply.status

    def _actions(self, repository: str, *rest: str | int) -> str:
        return path("repos", self._config.owner, repository, "actions", *rest)

    async def _list(
        self,
        route: str,
        query: Query,
        items: Callable[[Reply], list[T]],
        etag: str = "",
        repository: str = "",
    ) -> Listing[T]:
        """An ETag speaks for one page, so a longer list gets none."""
        found: list[T] = []
        for page in range(1, MAX_PAGES + 1):
            reply = await self._get(route, {**query, "per_page": PAGE_SIZE, "page": page}, etag, repository)
            if reply.status == 304:
                return Listing(None, etag)
            found, etag = found + items(reply), ""
            if not _has_next(reply):
                return Listing(found, _etag(reply) if len(found) < PAGE_SIZE and page == 1 else "")
        raise self.too_long(route)

    async def _get(self, route: str, query: Query, etag: str, repository: str) -> Reply:
        allow = [*([304] if etag else []), *(_UNREADABLE if repository else [])]
        reply = await self.call(
            "GET", route, query, allow=allow, headers={"If-None-Match": etag} if etag else {}
        )
        if reply.status in _UNREADABLE:
            raise RepositoryUnreadable(f"{self._config.owner}/{repository}", reply.status)
        return reply

    async def headers(self, request: Request) -> dict[str, str]:
        if self._config.app:
            token = await self._installation_token(self._config.app)
        else:
            token = secrets.token(self._settings, self._config.token or "")
        return {**HEADERS, "Authorization": f"Bearer {token}"}

    async def send(self, request: Request) -> Reply:
        """An installation's token can be revoked before it expires, so a refused one is replaced once."""
        if self._config.app is None:
            return await super().send(request)
        token = await self._installation_token(self._config.app)
        reply = await super().send(request)
        if reply.status != 401:
            return reply
        await self._installation_token(self._config.app, refused=token)
        return await super().send(request)

    def limit_for(self, request: Request) -> str:
        return _SEPARATE_LIMITS.get(request.route.rpartition("/")[2], MAIN_LIMIT)

    def limit_named_by(self, reply: Reply) -> str | None:
        return reply.headers.get("X-RateLimit-Resource")

    async def _installation_token(self, github_app: GitHubApp, refused: str = "") -> str:
        slot = (self._config.address, github_app, await self._keys.private_key(github_app.private_key))
        async with self._signing_in:
            login = _logins.get(slot)
            if login is None or login.token == refused or time.time() >= login.renew_at:
                login = _logins[slot] = Login(await self._mint(github_app), time.time() + RENEW_AFTER)
        return login.token

    async def _mint(self, github_app: GitHubApp, permissions: Mapping[str, str] | None = None) -> str:
        route = path("app", "installations", github_app.installation_id, "access_tokens")
        private_key = await self._keys.private_key(github_app.private_key)
        token = app_token(github_app.id, private_key, github_app.private_key)
        body = {"permissions": permissions} if permissions else None
        headers = {**HEADERS, "Authorization": f"Bearer {token}"}
        reply = await self.send_as_is(Request("POST", route, headers, {}, body))
        if reply.status == 422:
            raise SourceError("GitHub refused the App a token; its installation needs Actions: read.")
        return accepted(reply).read(wire.Token).token


def _has_next(reply: Reply) -> bool:
    return 'rel="next"' in reply.headers.get("Link", "")


def _etag(reply: Reply) -> str:
    tag = reply.headers.get("ETag", "")
    return tag if len(tag) <= 100 and tag.isascii() else ""
