"""Builds the two fleets. Their present comes from real passes and check-ins, and their past is written."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from benchmarks.interfaces import batch_jobs, past
from benchmarks.interfaces.account import Account
from benchmarks.interfaces.batch_jobs import Agent
from fleetkeeper.config.parse import parse_config
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.checkin.check_in import check_in
from fleetkeeper.control.operator import keys, revisions
from fleetkeeper.control.operator.audit import Author
from fleetkeeper.control.reconcile.run import reconcile
from fleetkeeper.control.status import status
from fleetkeeper.core.node.handshake import CheckIn
from fleetkeeper.formats.access import KeyRequest
from fleetkeeper.simulator.cloud import ScaleSet, Vm
from fleetkeeper.sources import push

POOL, BATCH_POOL = "ci-0", "batch-1"
"""These pools are the subject of whatever takes one pool. `POOL` is the largest."""
SCALE_SET = f"{POOL}-spot"
_OLD_JOBS_A_DAY = 20


@dataclass(frozen=True)
class Size:
    name: str
    pools: tuple[int, ...]
    """How many nodes each pool has."""
    days: int
    tasks: int
    """How many tasks a large job has."""


SMALL = Size("small", pools=(10, 10), days=2, tasks=100)
LARGE = Size("large", pools=(1080, *[80] * 49), days=30, tasks=10_000)


@dataclass(frozen=True)
class Fleet:
    account: Account
    config: dict[str, Any]
    key: str
    """A named key with the role admin."""
    node: str
    """The name of a busy node of `POOL`."""
    agent: Agent
    """An agent in `BATCH_POOL` that holds tasks."""
    join_token: str
    unjoined_vm_ids: list[str]
    """Two VMs of `BATCH_POOL` whose agents have yet to join."""
    jobs: dict[str, str]
    """The ids of the jobs that `batch_jobs.add_named_jobs` made, by name."""

    def changed_config(self, limit: int) -> str:
        """Return the configuration with another `max_nodes` for one pool."""
        pools = self.config["pools"]
        return json.dumps(self.config | {"pools": pools | {POOL: pools[POOL] | {"max_nodes": limit}}})


async def build(size: Size) -> Fleet:
    """Every tenth pool runs batch jobs. The others are full of CI jobs, and a few have more waiting."""
    account = Account()
    app = account.instant_app
    names = [f"batch-{n}" if n % 10 == 1 else f"ci-{n}" for n in range(len(size.pools))]
    sets = {name: _add_sets(account, name, nodes) for name, nodes in zip(names, size.pools, strict=True)}
    vms = {name: [vm for each in sets[name] for vm in each.vms] for name in names}
    sections = {name: _section(name, number, sets[name]) for number, name in enumerate(names)}
    config = {"pools": sections, "history_retention": f"{size.days}d"}
    await revisions.apply(app, parse_config(json.dumps(config)))
    # Azure's limits on reads keep one round of passes from listing every set.
    while await _listed_nodes(app) < sum(size.pools):
        await _pass_over(app, names)
        await asyncio.sleep(30)

    agents, join_tokens = {}, {}
    for number, name in enumerate(names):
        if _runs_batch_jobs(name):
            join_tokens[name] = await tokens.new_join_token(app, name)
            agents[name] = [await _join(app, name, vm, join_tokens[name]) for vm in vms[name][2:]]
            await batch_jobs.add_old_jobs(app, name, size.days * _OLD_JOBS_A_DAY)
        else:
            await push.put_demand(app, name, push.Pushed([push.Waiting(3 if number % 10 == 0 else 0)]))
    # A node's first call makes its report, and a later one makes its heartbeat.
    for _ in range(2):
        await asyncio.sleep(30)
        for name in names:
            await (_call(agents[name]) if _runs_batch_jobs(name) else _check_in(app, name, vms[name]))
    jobs = await batch_jobs.add_named_jobs(agents[BATCH_POOL][0], size.tasks)
    await _pass_over(app, names)

    for name in names:
        await past.write_pool_past(app, name, len(vms[name]), size.days, sections[name]["tags"])
    await past.write_audit_trail(app, POOL, size.days)
    await past.write_learnt_quotas(app, POOL)
    return Fleet(
        account=account,
        config=config,
        key=(await keys.create(app, KeyRequest(name="benchmark", role="admin"), Author())).key,
        node=vms[POOL][0].name,
        agent=agents[BATCH_POOL][0],
        join_token=join_tokens[BATCH_POOL],
        unjoined_vm_ids=[vm.vm_id for vm in vms[BATCH_POOL][:2]],
        jobs=jobs,
    )


def _runs_batch_jobs(pool: str) -> bool:
    return pool.startswith("batch")


def _add_sets(account: Account, pool: str, nodes: int) -> list[ScaleSet]:
    return [
        account.cloud.add_set(f"{pool}-{kind}", nodes // 2, spot=kind == "spot")
        for kind in ("spot", "regular")
    ]


def _section(pool: str, number: int, sets: list[ScaleSet]) -> dict[str, Any]:
    nodes = sum(len(each.vms) for each in sets)
    work = {"demand": {"type": "jobs", "retention": "30d"}}
    checking_in = {"demand": {"type": "push"}, "busy": "check-in"}
    return {
        "mode": "manage",
        "scale_sets": [{"id": each.id, "hourly_price": 0.1} for each in sets],
        "min_nodes": nodes,
        "max_nodes": nodes,
        "tags": {"team": f"team-{number % 7}"},
        **(work if _runs_batch_jobs(pool) else checking_in),
    }


async def _pass_over(app: App, pools: list[str]) -> None:
    await asyncio.gather(*(reconcile(app, pool) for pool in pools))


async def _listed_nodes(app: App) -> int:
    pools = (await status(app)).pools.values()
    return sum(each.nodes for pool in pools for each in pool.scale_sets.values())


async def _join(app: App, pool: str, vm: Vm, join_token: str) -> Agent:
    return Agent(app, pool, vm.vm_id, await tokens.join(app, pool, vm.vm_id, join_token))


async def _call(agents: list[Agent]) -> None:
    for agent in agents:
        await agent.call([])


async def _check_in(app: App, pool: str, vms: list[Vm]) -> None:
    for number, vm in enumerate(vms):
        await check_in(app, pool, vm.vm_id, CheckIn(running=1, job=f"example/{pool} build {number}"))
