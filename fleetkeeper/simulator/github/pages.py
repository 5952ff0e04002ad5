"""The pages on which a signed-in person makes an App from a manifest, and installs it."""

import json
import secrets
from html import escape

from aiohttp import web
from yarl import URL

from fleetkeeper.simulator.github.apps import Account, GitHubApp
from fleetkeeper.simulator.github.replies import Json
from fleetkeeper.simulator.github.server import GitHubServer


class Pages:
    def __init__(self, github: GitHubServer) -> None:
        self._github, self._apps = github, github.apps
        self.person = github.owner if github.owner.type == "User" else Account("octocat", "User")
        """Who is signed in."""
        self.owns_organization = True
        self._drafts: dict[str, tuple[Json, Account, str]] = {}

    async def answer(self, request: web.BaseRequest) -> web.Response:
        form = {name: str(value) for name, value in (await request.post()).items()}
        match request.method, request.path.strip("/").split("/"):
            case "POST", ["settings", "apps", "new"]:
                return self._review(form, self.person, request.query.get("state", ""))
            case "POST", ["organizations", login, "settings", "apps", "new"] if self._owns(login):
                return self._review(form, self._github.owner, request.query.get("state", ""))
            case "POST", ["settings", "apps", "drafts", draft] if draft in self._drafts:
                return self._create(draft, form.get("name", ""))
            case _, ["apps", slug, "installations", "new"] if slug in self._apps.by_slug:
                return self._install(request.method, self._apps.by_slug[slug], form)
        return _page(404, "This is not the web page you are looking for.")

    def _owns(self, login: str) -> bool:
        owner = self._github.owner
        return (
            self.owns_organization and owner.type == "Organization" and login.lower() == owner.login.lower()
        )

    def _review(self, form: dict[str, str], owner: Account, state: str) -> web.Response:
        try:
            manifest = json.loads(form["manifest"])
        except (KeyError, ValueError):
            return _page(422, "Invalid GitHub App configuration")
        draft = secrets.token_hex(8)
        self._drafts[draft] = manifest, owner, state
        return _page(
            200,
            "Create GitHub App",
            f'<form method="post" action="/settings/apps/drafts/{draft}">'
            f'<label>GitHub App name <input name="name" value="{escape(manifest.get("name", ""))}"></label>'
            f"<button>Create GitHub App for {escape(owner.login)}</button></form>",
        )

    def _create(self, draft: str, name: str) -> web.Response:
        manifest, owner, state = self._drafts[draft]
        if problem := self._apps.problem_with(manifest, name):
            return _page(422, problem)
        back = URL(manifest["redirect_url"]).update_query(
            code=self._apps.create(manifest, name, owner), state=state
        )
        return web.Response(status=302, headers={"Location": str(back)})

    def _install(self, method: str, app: GitHubApp, form: dict[str, str]) -> web.Response:
        if app.owner != self.person and not self._owns(app.owner.login):
            return _page(404, f"{app.slug} is a private GitHub App.")
        if method == "POST":
            self._apps.install(app, set(form.get("repositories", "").split()) or None)
            return _page(200, f"{app.slug} was installed on {app.owner.login}.")
        return _page(
            200,
            f"Install {app.slug}",
            f'<form method="post" action="/apps/{app.slug}/installations/new">'
            '<label>Only these repositories <input name="repositories" value=""></label>'
            "<button>Install</button></form>",
        )


def _page(status: int, heading: str, rest: str = "") -> web.Response:
    text = f"<!doctype html><title>Stand-in GitHub</title><h1>{escape(heading)}</h1>{rest}"
    return web.Response(status=status, text=text, content_type="text/html")
