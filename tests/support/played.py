"""A played scheduler inside a simulated world, with a worker on each VM that boots.

Virtual time has no sockets, so calls reach the played server directly. All else is the product's own.
"""

import asyncio
import base64
from contextlib import suppress
from types import SimpleNamespace

from yarl import URL

from fleetkeeper.common.errors import Refused
from fleetkeeper.control.ports import SourceError
from fleetkeeper.control.store.nodes import find_node
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.instance import Unreachable
from fleetkeeper.sources.github import runner_config
from fleetkeeper.sources.http import Api, Reply
from tests.support.github import GitHubRig
from tests.support.jenkins import Computer, JenkinsRig
from tests.support.pipelines import PipelinesRig
from tests.support.rig import TOKEN, Rig

SETTINGS = {TOKEN: Rig.token}
STEP = 5


class Worker:
    """One boot of one VM. Subclasses tie it to the played server."""

    def __init__(self, played, vm):
        self.played, self.rig, self.vm = played, played.rig, vm
        self.busy_since = self.heard_at = None
        self._task = played.world.tasks.spawn(self._work())

    async def _work(self):
        await asyncio.sleep(self.played.start_up)
        while True:
            await self.connect()
            self.heard_at = now()
            if self.has_job():
                self.busy_since = now()
                await asyncio.sleep(self.played.job_seconds)
                self.end_job()
                self.played.finished += 1
                self.busy_since = None
            else:
                await asyncio.sleep(STEP)

    def notice(self):
        """Only Event Grid tells Fleetkeeper."""

    def stop(self, cause):
        self._task.cancel()
        lost = self.has_job()
        self.played.lost += lost
        self.disconnect()
        if lost:
            self.end_job()


class JenkinsWorker(Worker):
    computer = None

    @property
    def open(self):
        return self.rig.computers.get(self.vm.computer_name) is self.computer and self.computer.online

    async def connect(self):
        """As the Swarm client does, it replaces an agent of its name, and comes back if it is deleted."""
        name = self.vm.computer_name
        if self.computer is None or name not in self.rig.computers:
            self.computer = self.rig.computers[name] = Computer(name)
            self.rig.dispatch()

    def has_job(self):
        return bool(self.computer and self.computer.builds)

    def end_job(self):
        self.computer.builds.clear()
        self.rig.dispatch()

    def disconnect(self):
        if self.computer:
            self.computer.connected = False

    def take_offline(self):
        self.computer.cause = "Looking at its disk"


class GitHubWorker(Worker):
    runner_id = last_run = None

    @property
    def runner(self):
        return self.rig.runners.get(self.runner_id)

    @property
    def open(self):
        return self.runner is not None

    async def connect(self):
        """As the agent does, it asks for a runner whenever it has none."""
        if self.runner is None:
            await self.ask_for_runner()
        if self.runner and self.runner["status"] == "offline":
            self.runner["status"] = "online"
            self.rig.dispatch()

    async def ask_for_runner(self):
        with suppress(Refused, SourceError, Unreachable):
            config = await self.played.world.host.invoke("agent_runner", self._ask)
            self.runner_id = int(base64.b64decode(config))

    async def _ask(self, app):
        pools, set_id = (await app.fleet.read()).pools.items(), self.vm.scale_set.id
        set_id = getattr(self.vm.scale_set, "entry_id", set_id)
        name, pool = next(each for each in pools if any(s.id == set_id for s in each[1].scale_sets))
        node = await find_node(app, name, self.vm.vm_id)
        if node is None:
            raise Refused("This VM is not in the pool.")
        try:
            return await runner_config(app, name, pool, node.value, self.last_run)
        except SourceError as error:
            raise Refused(str(error)) from None

    def has_job(self):
        return bool(self.runner and self.runner["busy"])

    def end_job(self):
        job = next(job for job in self.rig.jobs if job["runner_id"] == self.runner_id)
        job["status"] = "completed"
        del self.rig.runners[self.runner_id]

    def disconnect(self):
        if self.runner:
            self.runner["status"] = "offline"

    def take_offline(self):
        self.runner["labels"].pop()


class PipelinesWorker(Worker):
    agent = None

    @property
    def open(self):
        return self.agent is not None and self.agent.enabled

    async def connect(self):
        """It registers once for each boot, with `--replace`."""
        if self.agent is None:
            self.agent = self.rig.register(self.vm.computer_name)

    def has_job(self):
        return bool(self.agent and self.agent.job)

    def end_job(self):
        self.rig.end_job(self.agent)

    def disconnect(self):
        if self.agent:
            self.rig.set_status(self.agent, "offline")

    def take_offline(self):
        self.agent.enabled = False


KINDS = {
    "jenkins": (JenkinsRig, JenkinsWorker),
    "github": (GitHubRig, GitHubWorker),
    "pipelines": (PipelinesRig, PipelinesWorker),
}


class Played:
    """A scheduler for the pool `ci`. The world needs `SETTINGS`."""

    def __init__(self, world, kind, scale_set, monkeypatch, job_seconds=120, worker=None):
        rig, usual_worker = KINDS[kind]
        worker = worker or usual_worker
        self.world, self.rig, self.scale_set, self.job_seconds = world, rig(), scale_set, job_seconds
        self.finished = self.lost = self.calls = 0
        self.start_up, self.down, self.read_only = 20, False, False
        monkeypatch.setattr(Api, "_exchange", self._exchange)
        world.guests.staff([scale_set], lambda vm: worker(self, vm))

    async def configure(self, **settings):
        demand = {**self.rig.config(), "address": "http://127.0.0.1:9", "token": TOKEN}
        pool = {"mode": "manage", "scale_sets": [self.scale_set.id], "demand": demand, "max_nodes": 10}
        await self.world.configure(ci=pool | settings)

    @property
    def registered(self):
        if isinstance(self.rig, GitHubRig):
            return [runner["name"] for runner in self.rig.runners.values()]
        pipelines = isinstance(self.rig, PipelinesRig)
        names = [agent.name for agent in self.rig.agents.values()] if pipelines else self.rig.computers
        return [name for name in names if name.startswith(self.scale_set.name)]

    async def _exchange(self, method, route, headers, query, body):
        async def json():
            return body

        self.calls += 1
        await asyncio.sleep(0.05)
        if self.down or (self.read_only and method != "GET"):
            return Reply(502 if self.down else 403, {}, b"", f"It answered {method} {route}")
        url = URL(route, encoded=True).with_query(query)
        parts = {"url": url, "rel_url": url, "path": url.path, "query": url.query}
        reply = await self.rig.answer(SimpleNamespace(method=method, headers=headers, json=json, **parts))
        await asyncio.sleep(0.05)
        return Reply(reply.status, reply.headers, reply.body or b"", f"It answered {method} {route}")
