"""The part of GitHub that hands jobs to runners. `listener.py` is the runner that calls it."""

import asyncio
import base64
import shlex
import sys
from pathlib import Path

from aiohttp import web

from fleetkeeper.simulator.github.replies import Json
from fleetkeeper.simulator.github.site import GitHubSite

LISTENER = Path(__file__).with_name("listener.py")


class Broker:
    def __init__(self, site: GitHubSite, script: str) -> None:
        """Every job runs `script`. Its start and its end are announced by webhook."""
        self._site, self._github, self._script = site, site.github, script
        self._jobs: dict[int, Json] = {}
        self.results: list[tuple[int, str]] = []
        """The exit status and the output of each job that has ended."""

    async def answer(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/take":
            return await self._take((await request.json())["config"])
        if request.path == "/finish":
            return await self._finish(await request.json())
        return web.Response(status=404)

    async def _take(self, config: str) -> web.Response:
        """The reply waits for a job, for as long as the runner is registered."""
        runner_id = int(base64.b64decode(config))
        while runner := self._github.runners.get(runner_id):
            runner["status"] = "online"
            self._jobs.update((job["id"], job) for job in self._github.dispatch())
            job = next((job for job in self._jobs.values() if job["runner_id"] == runner_id), None)
            if job:
                await self._site.announce(job)
                return web.json_response({"id": job["id"], "script": self._script})
            await asyncio.sleep(0.1)
        return web.Response(status=404)

    async def _finish(self, result: Json) -> web.Response:
        job = self._jobs.pop(result["id"])
        self._github.complete(job, "failure" if result["status"] else "success")
        self.results.append((result["status"], result["output"]))
        await self._site.announce(job)
        return web.json_response({})


def install_runner(folder: Path, broker_url: str) -> Path:
    """Put a runner that this Python runs into the folder, and return the path of its run.sh."""
    script = folder / "run.sh"
    script.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-I', str(LISTENER), broker_url])}\n")
    script.chmod(0o755)
    return script
