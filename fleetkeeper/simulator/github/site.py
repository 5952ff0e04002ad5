"""The stand-in GitHub and vault on loopback, for a command, an app and a browser that use real sockets."""

import hashlib
import hmac
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from fleetkeeper.simulator.github.pages import Pages
from fleetkeeper.simulator.github.replies import Json
from fleetkeeper.simulator.github.server import GitHubServer

Answer = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


@asynccontextmanager
async def serving(answer: Answer) -> AsyncIterator[str]:
    """Serve on a free port of loopback, and yield the address."""
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class GitHubSite:
    """The pages, and the API under /api/v3, which is where GitHub Enterprise Server has it."""

    def __init__(self, github: GitHubServer) -> None:
        self.github, self.pages = github, Pages(github)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        async with serving(self.answer) as address:
            self.github.apps.site = address
            yield address

    async def answer(self, request: web.BaseRequest) -> web.Response:
        if request.path.startswith("/api/v3/"):
            return await self.github.answer(request)
        return await self.pages.answer(request)

    async def announce(self, job: Json) -> list[int]:
        """Send the job's present status to each App that listens for it, and return the replies' statuses."""
        repository = self.github.repository_of(job)
        full_name = f"{self.github.owner.login}/{repository.name}"
        about = {"full_name": full_name, "private": repository.private}
        body = json.dumps({"action": job["status"], "workflow_job": job, "repository": about}).encode()
        statuses = []
        for app in self.github.apps.by_slug.values():
            if "workflow_job" not in app.events:
                continue
            if app.installation is None or not app.installation.covers(repository.name):
                continue
            signature = hmac.new(app.hook["secret"].encode(), body, hashlib.sha256).hexdigest()
            headers = {
                "Content-Type": "application/json",
                "X-GitHub-Event": "workflow_job",
                "X-Hub-Signature-256": f"sha256={signature}",
            }
            async with aiohttp.request("POST", app.hook["url"], data=body, headers=headers) as reply:
                statuses.append(reply.status)
        return statuses
