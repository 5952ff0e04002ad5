"""The routes that agents call. A node's token opens these, and nothing else."""

from typing import Annotated

from msgspec import Meta, Struct

from fleetkeeper.agent import bundle
from fleetkeeper.agent.archive import archive
from fleetkeeper.api import boot_report
from fleetkeeper.api.callers import bearer_token
from fleetkeeper.api.route import AnonymousCall, NodeCall, Number, Routes
from fleetkeeper.common.errors import NotFound
from fleetkeeper.control.checkin import boot_failure, tokens
from fleetkeeper.control.store.nodes import find_node
from fleetkeeper.jobs.rules import protocol
from fleetkeeper.jobs.rules.tasks import AttemptId
from fleetkeeper.jobs.store import files, logs
from fleetkeeper.jobs.store.heartbeat import heartbeat
from fleetkeeper.sources.last_run import LastRun

_MAX_HEARTBEAT = 2 * 2**20

LogPart = Annotated[int, Meta(ge=0, lt=protocol.MAX_LOG_PARTS)]

routes = Routes()


class Join(Struct, frozen=True):
    token: Annotated[str, Meta(pattern=r"^fkn_[A-Za-z0-9_-]{43}\Z")] | None = None
    """A node token that the agent has made. A machine, which can join only once, is given this one."""


class NodeToken(Struct, frozen=True):
    token: str


class RunnerRequest(Struct, frozen=True):
    last_run: LastRun | None = None


class RunnerConfig(Struct, frozen=True):
    config: str


@routes.add("GET", "agent/fleetkeeper-agent.pyz", "anonymous")
async def download_agent(call: AnonymousCall) -> bytes:
    """The agent, as one file that Python can run."""
    return archive()


@routes.add("POST", "agent/{pool}/{vm_id}/join", "anonymous")
async def agent_join(call: AnonymousCall, pool: str, vm_id: str, body: Join) -> NodeToken:
    """Trade a join token, or the node's own token, for a new node token."""
    return NodeToken(await tokens.join(call.app, pool, vm_id, bearer_token(call.headers), body.token))


@routes.add("POST", "agent/{pool}/{vm_id}/boot-failure", "anonymous", limit=boot_report.MAX_BODY)
async def agent_boot_failure(
    call: AnonymousCall,
    pool: str,
    vm_id: str,
    body: bytes,
    *,
    step: boot_report.Step,
    exit_status: boot_report.ExitStatus = 1,
    timed_out: bool = False,
) -> None:
    """Report, with the join token, that a step of the VM's boot has failed. The body is its last output."""
    cause = boot_report.cause(step, exit_status, timed_out, body)
    await boot_failure.report(call.app, pool, vm_id, bearer_token(call.headers), cause)


@routes.add("POST", "agent/{pool}/{vm_id}/heartbeat", "node", limit=_MAX_HEARTBEAT)
async def agent_heartbeat(call: NodeCall, body: protocol.Call) -> protocol.Reply:
    """Check in, report results and take tasks."""
    return await heartbeat(call.app, call.caller, body)


@routes.add("PUT", "agent/{pool}/{vm_id}/logs/{attempt}/{part}", "node", limit=protocol.LOG_PART_BYTES)
async def agent_log(call: NodeCall, attempt: protocol.AttemptText, part: LogPart, body: bytes) -> None:
    """Store one part of an attempt's log."""
    await logs.put_log(call.app, call.caller, AttemptId.parse(attempt), part, body)


@routes.add("GET", "agent/{pool}/{vm_id}/workdir/{job}/{part}", "node")
async def agent_workdir(call: NodeCall, job: str, part: Number) -> bytes:
    """One part of the working directory of a job that the node runs."""
    return await files.get_workdir(call.app, call.caller, job, part)


@routes.add("GET", "agent/{pool}/{vm_id}/inputs/{job}/{start}", "node")
async def agent_inputs(call: NodeCall, job: str, start: Number) -> protocol.InputPage:
    """List the outputs of a job that one of the node's tasks comes after."""
    return await files.list_inputs(call.app, call.caller, job, start)


@routes.add("GET", "agent/{pool}/{vm_id}/inputs/{job}/{index}/{part}", "node")
async def agent_input(call: NodeCall, job: str, index: Number, part: Number) -> bytes:
    """One part of those outputs."""
    return await files.get_input(call.app, call.caller, job, index, part)


@routes.add("PUT", "agent/{pool}/{vm_id}/outputs/{attempt}/{part}", "node", limit=bundle.PART_BYTES)
async def agent_outputs(call: NodeCall, attempt: protocol.AttemptText, part: Number, body: bytes) -> None:
    """Store one part of an attempt's outputs."""
    await files.put_outputs(call.app, call.caller, AttemptId.parse(attempt), part, body)


@routes.add("POST", "agent/{pool}/{vm_id}/runner", "node")
async def agent_runner(call: NodeCall, body: RunnerRequest) -> RunnerConfig:
    """Register a GitHub runner for one job, and give its just-in-time configuration."""
    from fleetkeeper.sources.github import runner_config  # Sources are imported on first use.

    caller = call.caller
    node = await find_node(call.app, caller.pool_name, caller.vm_id)
    if node is None:
        raise NotFound("This VM is no longer in the pool.")
    return RunnerConfig(
        await runner_config(call.app, caller.pool_name, caller.pool, node.value, body.last_run)
    )
