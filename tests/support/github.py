"""A pool on the played GitHub, with an agent on each VM that keeps asking for runners."""

import base64
import hashlib
import hmac
import json
from contextlib import suppress

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.simulator.github.server import GitHubServer
from fleetkeeper.sources.github import runner_config
from fleetkeeper.sources.github.scheduler import LATE_JOB_WAIT
from tests.support.rig import Rig

LABELS = ["self-hosted", "linux", "fleet"]
WEBHOOK_SECRET = "It's a Secret to Everybody"


def sign(body, secret=WEBHOOK_SECRET):
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def event(action, job_id=1, repository="Octo-Org/Octo-Repo", **fields):
    job = {"id": job_id, "run_id": 5, "status": action, "labels": ["fleet"], **fields}
    return json.dumps(
        {"action": action, "workflow_job": job, "repository": {"full_name": repository}}
    ).encode()


class GitHubRig(Rig):
    def __init__(self):
        super().__init__()
        self.github = GitHubServer(lambda: self.now(), self.token)
        self.github.add_repository("octo-repo")
        self.runners = self.github.runners
        self.agents = {}
        """By vmId, the id of the runner that the VM was given last."""

    @property
    def jobs(self):
        runs = (run for repository in self.github.repositories.values() for run in repository.runs.values())
        return [job for run in runs for job in run.jobs]

    def config(self):
        return {"type": "github", "owner": "octo-org", "repositories": ["octo-repo"], "labels": LABELS}

    def configure(self, pool=None, **demand):
        super().configure({"max_jobs": "unlimited", **(pool or {})}, **demand)

    def register(self, name, labels=LABELS):
        return self.github.register(name, labels)

    def runner(self, node):
        return self.runners.get(self.agents.get(node.id))

    async def join(self, node):
        config = await runner_config(self.app, "ci", self.pool, node)
        self.agents[node.id] = int(base64.b64decode(config))
        self.runner(node)["status"] = "online"
        self.dispatch()

    async def run_agents(self):
        for node in self.nodes:
            if node.id in self.agents and not self.runner(node):
                with suppress(StateConflict):
                    await self.join(node)

    async def submit(self, count, foreign=False, repository="octo-repo", labels=None):
        """Returns the new run."""
        run = self.github.add_run(repository)
        for _ in range(count):
            self.github.add_job(run, labels or ["self-hosted", "gpu" if foreign else "Fleet"])
        self.dispatch()
        return run

    async def finish(self):
        for job in self.jobs:
            if job["status"] == "in_progress":
                self.github.complete(job)
        await self.run_agents()

    async def close(self, node):
        """A pass comes first, whose poll shows the jobs that have ended."""
        await self.demand()
        await super().close(node)
        self.skew += LATE_JOB_WAIT
        return await super().close(node)

    async def take_offline(self, node):
        self.runner(node)["labels"].pop()

    async def is_open(self, node):
        await self.run_agents()
        return bool(self.runner(node)) and len(self.runner(node)["labels"]) == len(LABELS)

    async def is_registered(self, node):
        return bool(self.runner(node))

    async def power_off(self, node):
        if runner := self.runner(node):
            runner["status"] = "offline"

    def dispatch(self):
        self.github.dispatch()

    async def answer(self, request):
        return await self.github.answer(request)
