"""Gives a pool batch jobs in each state that a command or a route needs, by playing one agent's calls."""

import hashlib
import io
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from fleetkeeper.agent import bundle
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.reconcile.run import reconcile
from fleetkeeper.jobs.rules.protocol import MAX_RESULTS, PROTOCOL, Call, Result
from fleetkeeper.jobs.rules.spec import Submission, Workdir
from fleetkeeper.jobs.rules.tasks import AttemptId, Outputs
from fleetkeeper.jobs.store import files, logs, steer, submit
from fleetkeeper.jobs.store.heartbeat import heartbeat

LOG = b"A line of a task's output.\n" * 4000
PARAMETER_ROWS = 1000
_FAILS_EVERY = 50


@dataclass
class Agent:
    app: App
    pool: str
    vm_id: str
    token: str
    sequence: int = 0
    holding: list[str] = field(default_factory=list)

    async def caller(self) -> tokens.Caller:
        return await tokens.authenticate(self.app, self.pool, self.vm_id, self.token)

    def next_call(self, results: list[Result]) -> Call:
        self.sequence += 1
        return Call(
            session="first", sequence=self.sequence, holding=self.holding, results=results, protocol=PROTOCOL
        )

    async def call(self, results: list[Result]) -> None:
        reply = await heartbeat(self.app, await self.caller(), self.next_call(results))
        self.holding += [task.id for task in reply.start]


@cache
def archive() -> tuple[bytes, Outputs]:
    """Return a packed folder of one file, which serves as a workdir and as a task's outputs."""
    with tempfile.TemporaryDirectory() as name:
        folder, packed = Path(name).resolve(), io.BytesIO()
        (folder / "result.txt").write_bytes(LOG)
        bundle.pack(folder, ["result.txt"], packed)
        return packed.getvalue(), Outputs(packed.tell(), 1, bundle.digest(folder, ["result.txt"]))


async def add_old_jobs(app: App, pool: str, count: int) -> None:
    """Add jobs that have finished. Cancelling them is the quickest way to that."""
    for number in range(count):
        await steer.cancel(app, await _submit(app, pool, f"{pool}-nightly-{number}", count=100))
    await reconcile(app, pool)


async def add_named_jobs(agent: Agent, tasks: int) -> dict[str, str]:
    """Return the jobs' ids by name. The agent is left holding the first tasks of `test`."""
    app, pool, (packed, _) = agent.app, agent.pool, archive()
    workdir = Workdir(len(packed), hashlib.sha256(packed).hexdigest())
    keeping = {"outputs": ["result.txt"], "keep_logs": True}
    ids = {"sweep": await _submit(app, pool, "sweep", count=tasks, failed_retries=0)}
    await _run_all_tasks(agent, keeps_files=False)
    ids["build"] = await _submit(app, pool, "build", count=tasks // 50, **keeping)
    await _run_all_tasks(agent, keeps_files=True)
    ids["test"] = await _submit(
        app, pool, "test", count=tasks, after=ids["build"], workdir=workdir, **keeping
    )
    await submit.put_workdir(app, ids["test"], 0, packed)
    await reconcile(app, pool)
    await agent.call([])
    ids["queued"] = await _submit(app, pool, "queued", count=tasks, priority=-1)
    ids["draft"] = await _submit(
        app, pool, "draft", count=PARAMETER_ROWS, parameter_names=["seed"], workdir=workdir
    )
    return ids


async def _submit(app: App, pool: str, name: str, **options: Any) -> str:
    return await submit.submit(app, Submission(pool=pool, name=name, command=["work"], cpus=0.1, **options))


async def _run_all_tasks(agent: Agent, keeps_files: bool) -> None:
    await reconcile(agent.app, agent.pool)
    await agent.call([])
    while agent.holding:
        ended, agent.holding = agent.holding[:MAX_RESULTS], agent.holding[MAX_RESULTS:]
        await agent.call([await _with_files(agent, each) if keeps_files else _plain(each) for each in ended])


def _plain(attempt: str) -> Result:
    fails = AttemptId.parse(attempt).task % _FAILS_EVERY == 0
    return Result(attempt, "exited", exit_code=int(fails), output="The task's last line of output.")


async def _with_files(agent: Agent, attempt: str) -> Result:
    caller, (packed, outputs) = await agent.caller(), archive()
    await files.put_outputs(agent.app, caller, AttemptId.parse(attempt), 0, packed)
    await logs.put_log(agent.app, caller, AttemptId.parse(attempt), 0, LOG)
    return Result(attempt, "exited", 0, log_parts=1, log_bytes=len(LOG), outputs=outputs)
