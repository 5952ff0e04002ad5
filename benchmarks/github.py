"""Five pools over 1,000 repositories: their use of GitHub's rate limit, and how soon a lost job is found.

The product's webhook, poll and runner handout run in virtual time against the played GitHub, as an App. Every
call is counted. A job starts only once Fleetkeeper knows of it, so no lost webhook goes unnoticed by luck.
"""

import asyncio
import base64
import hashlib
import hmac
import itertools
import json
import random
import statistics
import sys
import uuid
from collections import Counter
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

from yarl import URL

from fleetkeeper import assembly
from fleetkeeper.config import Config
from fleetkeeper.control.app import App
from fleetkeeper.control.operator.configure import apply_config
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation
from fleetkeeper.simulator.clock import now, run_virtual
from fleetkeeper.simulator.cloud import ENDPOINT
from fleetkeeper.simulator.github.server import OWNER, GitHubServer
from fleetkeeper.simulator.storage import MemoryBlobs, MemoryQueues, MemoryTables
from fleetkeeper.sources import rows
from fleetkeeper.sources.github import api, runner_config, webhook
from fleetkeeper.sources.http import Api, Reply

POOLS = [f"pool{number}" for number in range(5)]
REPOSITORIES, ACTIVE_RUNS = 1000, 300
LIMIT = 12_500
"""An App's, once it is installed on more than 170 repositories. Enterprise Cloud allows 15,000."""
WARM_UP, MEASURED = 1800, 3600
LOST, OUTAGE = 0.02, (WARM_UP + 1900, WARM_UP + 2080)
"""The share of deliveries lost at random, and a spell in which all are."""
CALL_SECONDS, INSTANCE_LIFE, TICK = 0.3, 300, 30
KEY, SECRET = "FLEETKEEPER_SECRET_KEY", "FLEETKEEPER_SECRET_WEBHOOK"


class Workload(NamedTuple):
    name: str
    job_seconds: float
    """The mean. Each run has two jobs, one after the other."""
    skew: float
    """The n-th repository's share of runs is 1 / n ** skew. All were pushed to that day."""


WORKLOADS = (
    Workload("20-minute runs, Zipf", 600, 1),
    Workload("20-minute runs, even", 600, 0),
    Workload("10-minute runs, Zipf", 300, 1),
)


class Organization:
    def __init__(self, workload: Workload) -> None:
        self.workload, self.rng, self.began = workload, random.Random(1), now()
        self.github = GitHubServer(now, "unused")
        self.github.limit = LIMIT
        self.names = [self.github.add_repository(f"repo-{n}", 3600).name for n in range(REPOSITORIES)]
        self.weights = list(itertools.accumulate((n + 1) ** -workload.skew for n in range(REPOSITORIES)))
        private_key = self.github.apps.add_installed().pem
        self.app = assembly.assemble(
            tables=MemoryTables(),
            queues=MemoryQueues(now),
            blobs=MemoryBlobs(),
            arm_endpoint=ENDPOINT,
            now=now,
            settings={KEY: private_key, SECRET: "secret"},
        )
        self.config = Config.model_validate({"pools": {pool: _pool(pool) for pool in POOLS}})
        self.nodes: dict[str, list[Node]] = {pool: [] for pool in POOLS}
        self.free: dict[str, list[Node]] = {pool: [] for pool in POOLS}
        self.woken = {pool: asyncio.Event() for pool in POOLS}
        self.delays: list[float] = []
        self.unfound: dict[int, float] = {}

    async def exchange(
        self, method: str, route: str, headers: Mapping[str, str], query: Any, body: Any
    ) -> Reply:
        async def json_body() -> Any:
            return body

        await asyncio.sleep(CALL_SECONDS)
        url = URL(route, encoded=True).with_query(query)
        parts = {"url": url, "path": url.path, "query": query | {}, "json": json_body}
        reply = await self.github.answer(SimpleNamespace(method=method, headers=headers, **parts))
        return Reply(
            reply.status,
            reply.headers,
            reply.text.encode() if reply.text else b"",
            f"GitHub answered {method} {route}",
        )

    async def wake(self, _: App, pool: str) -> None:
        self.woken[pool].set()

    async def passes(self, pool: str) -> None:
        """Only the part of a pass that asks GitHub. No Azure is played here."""
        while True:
            await self.woken[pool].wait()
            self.woken[pool].clear()
            await self.app.schedulers["github"](self.app, pool, self.config.pools[pool]).demand(
                self.nodes[pool]
            )

    async def ticks(self) -> None:
        for second in itertools.count(0, TICK):
            if second % INSTANCE_LIFE == 0:
                api._logins.clear()
            for event in self.woken.values():
                event.set()
            await asyncio.sleep(TICK)

    async def runs(self) -> None:
        """Keeps one run active."""
        await asyncio.sleep(self.rng.uniform(0, 2 * self.workload.job_seconds))
        while True:
            [repository] = self.rng.choices(self.names, cum_weights=self.weights)
            run = self.github.add_run(repository)
            for _ in range(2):
                pool = self.rng.choice(POOLS)
                await self._job(repository, pool, self.github.add_job(run, ["self-hosted", pool]))

    async def _job(self, repository: str, pool: str, job: dict[str, Any]) -> None:
        if not await self._deliver(repository, job):
            queued_at = self.unfound[job["id"]] = now()
            while not await self.app.tables.get(*rows.address(pool, f"github-job-{job['id']}")):
                await asyncio.sleep(1)
            del self.unfound[job["id"]]
            self.delays += [now() - queued_at] * (queued_at - self.began >= WARM_UP)
        node = self.free[pool].pop() if self.free[pool] else self._boot(pool)
        config = await runner_config(self.app, pool, self.config.pools[pool], node)
        runner = self.github.runners[int(base64.b64decode(config))]
        runner["status"] = "online"
        self.github.start(job, runner)
        await self._deliver(repository, job)
        await asyncio.sleep(self.workload.job_seconds * self.rng.uniform(0.2, 1.8))
        self.github.complete(job)
        self.free[pool].append(node)
        await self._deliver(repository, job)

    def _boot(self, pool: str) -> Node:
        number, vm_id = len(self.nodes[pool]), str(uuid.UUID(int=self.rng.getrandbits(128)))
        vm = Vm(vm_id=vm_id, instance_id=str(number), name=f"{pool}_{number}")
        self.nodes[pool].append(Node(vm=vm, set_key=pool, incarnation=Incarnation(now())))
        return self.nodes[pool][-1]

    async def _deliver(self, repository: str, job: dict[str, Any]) -> bool:
        if self.rng.random() < LOST or OUTAGE[0] <= now() - self.began < OUTAGE[1]:
            return False
        event = {
            "action": job["status"],
            "workflow_job": job,
            "repository": {"full_name": f"{OWNER}/{repository}"},
        }
        body = json.dumps(event).encode()
        signature = "sha256=" + hmac.new(b"secret", body, hashlib.sha256).hexdigest()
        await webhook.receive(self.app, "workflow_job", signature, body)
        return True


def _pool(name: str) -> dict[str, object]:
    scale_set = (
        f"/subscriptions/s/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/{name}"
    )
    demand = {"type": "github", "owner": OWNER, "labels": ["self-hosted", name], "webhook_secret": SECRET}
    login = {"address": "http://127.0.0.1:9", "app": {"id": 42, "installation_id": 7, "private_key": KEY}}
    # Nothing here plays Azure, so no VM could be reimaged between two jobs.
    limits = {"max_nodes": 500, "max_jobs": "unlimited"}
    return {"scale_sets": [scale_set], "mode": "manage", **limits, "demand": demand | login}


async def measure(workload: Workload) -> None:
    organization = Organization(workload)
    await apply_config(organization.app, organization.config)
    work = [organization.ticks(), *map(organization.passes, POOLS)]
    work += [organization.runs() for _ in range(ACTIVE_RUNS)]
    with (
        patch.object(Api, "_exchange", organization.exchange),
        patch.multiple(webhook, reconcile_now=organization.wake, wake=organization.wake),
    ):
        tasks = [asyncio.create_task(each) for each in work]
        failed, _ = await asyncio.wait(tasks, timeout=WARM_UP + MEASURED, return_when=asyncio.FIRST_EXCEPTION)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in failed:
        task.result()
    _report(organization)


def _report(organization: Organization) -> None:
    began, charges = organization.began, organization.github.charges
    by_minute = Counter(int(at - began) // 60 for at, _ in charges)
    worst = max(sum(by_minute[minute + n] for n in range(60)) for minute in by_minute)
    routes = Counter(route for at, route in charges if at - began >= WARM_UP)
    delays = organization.delays
    slowest = max([*delays, *(now() - at for at in organization.unfound.values())])
    print(f"{organization.workload.name}:")
    print(
        f"  worst hour: {worst:,} calls, {worst / LIMIT:.0%} of the limit; half is {_met(worst <= LIMIT / 2)}"
    )
    print("  an hour: " + ", ".join(f"{route} {n * 3600 // MEASURED:,}" for route, n in routes.most_common()))
    print(
        f"  {len(delays)} lost webhooks found in a median of {statistics.median(delays):.0f} s, "
        f"at most {slowest:.0f} s; 5 minutes is {_met(slowest <= 300)}"
    )
    print(f"  calls refused for a rate limit: {organization.github.refused}", flush=True)


def _met(holds: bool) -> str:
    return "met" if holds else "missed"


if __name__ == "__main__":
    for index in map(int, sys.argv[1:]) if sys.argv[1:] else range(len(WORKLOADS)):
        run_virtual(measure(WORKLOADS[index]))
