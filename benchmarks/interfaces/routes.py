"""Calls every route in the API's tables. A route with no entry here is called with no query and no body."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import httpx
import msgspec

from benchmarks.interfaces import batch_jobs
from benchmarks.interfaces.fleet import BATCH_POOL, POOL, SCALE_SET, Fleet
from benchmarks.interfaces.server import Cost, Server
from fleetkeeper.api.route import Route
from fleetkeeper.api.table import AGENT_ROUTES, ROUTES

LEFT_OUT: dict[tuple[str, ...], str] = {
    ("agent_runner", "github_webhook"): "they need a pool on GitHub, which the benchmark `github` plays",
}


@dataclass(frozen=True)
class Request:
    query: str = ""
    body: object = None
    path: dict[str, str] = field(default_factory=dict)
    """The parameters in the path that differ from `_usual_path`."""
    token: str | None = None
    """The credential, if it is not the usual one for the route's role."""


async def measure(server: Server, wanted: Callable[[str], bool]) -> AsyncIterator[tuple[str, Cost]]:
    """A GET is measured on its second call, when the app's caches are warm."""
    fleet = server.fleet
    async with httpx.AsyncClient(base_url=f"{server.url}/api", trust_env=False, timeout=None) as client:
        backup = await client.get("v1/backup", headers={"Authorization": f"Bearer {fleet.key}"})
        requests = _requests(fleet, backup.content)
        for route in (*AGENT_ROUTES, *ROUTES):
            if any(route.name in names for names in LEFT_OUT):
                continue
            for request in requests.get(route.name, [Request()]):
                name = f"{route.method} /{route.path}{request.query}"
                if not wanted(name):
                    continue
                if route.method == "GET":
                    await _send(client, fleet, route, request)
                with server.measuring() as cost:
                    await _send(client, fleet, route, request)
                yield name, cost


async def _send(client: httpx.AsyncClient, fleet: Fleet, route: Route, request: Request) -> None:
    is_for_agents = route in AGENT_ROUTES
    path = route.path.format_map(_usual_path(fleet, is_for_agents) | request.path)
    token = request.token or (fleet.agent.token if is_for_agents else fleet.key)
    body = request.body
    response = await client.request(
        route.method,
        f"{'' if is_for_agents else 'v1/'}{path}{request.query}",
        content=body if body is None or isinstance(body, bytes) else msgspec.json.encode(body),
        headers={"Authorization": f"Bearer {token}"},
    )
    if not response.is_success:
        raise RuntimeError(f"{route.name} answered {response.status_code}: {response.text}")


def _usual_path(fleet: Fleet, is_for_agents: bool) -> dict[str, str]:
    first = {"index": "0", "part": "0", "page": "0", "start": "0", "number": "1"}
    if is_for_agents:
        agent = fleet.agent
        held = {"job": fleet.jobs["test"], "attempt": agent.holding[0]}
        return first | held | {"pool": agent.pool, "vm_id": agent.vm_id}
    subjects = {"pool": POOL, "node": fleet.node, "name": SCALE_SET, "scale_set": SCALE_SET}
    return first | subjects | {"job": fleet.jobs["sweep"], "attempt": "1"}


def _requests(fleet: Fleet, backup: bytes) -> dict[str, list[Request]]:
    """Return the requests by the name of their route."""
    job = {name: {"job": job_id} for name, job_id in fleet.jobs.items()}
    packed, _ = batch_jobs.archive()
    joining, failing = ({"vm_id": vm_id} for vm_id in fleet.unjoined_vm_ids)
    agents_node = {"pool": BATCH_POOL, "node": fleet.agent.vm_id}
    parameters = {"rows": [[str(seed)] for seed in range(batch_jobs.PARAMETER_ROWS)]}
    return {
        "agent_join": [Request(body={}, path=joining, token=fleet.join_token)],
        "agent_boot_failure": [Request("?step=setup", b"It failed.", failing, fleet.join_token)],
        "agent_heartbeat": [Request(body=fleet.agent.next_call([]))],
        "agent_log": [Request(body=batch_jobs.LOG)],
        "agent_outputs": [Request(body=packed)],
        "status": [Request(), Request(f"?pool={POOL}"), Request("?at=20h")],
        "history": [Request(), Request(f"?pool={POOL}"), Request("?since=2d&limit=1000")],
        "pool_samples": [Request(), Request("?since=24h")],
        "cost": [Request(), Request(f"?pool={POOL}"), Request("?by=day,repository")],
        "put_config": [Request(body=fleet.changed_config(5000).encode())],
        "config_rollback": [Request(body={})],
        "override": [Request(body={"duration": "1h", "max_nodes": 5000})],
        "give_order": [Request(body={"order": "hold"})],
        "quota_reset": [Request(body={})],
        "poison_replay": [Request(body={})],
        "check_in": [Request(body={"running": 1, "job": "another"})],
        "put_demand": [Request(body={"waiting": [{"count": 5}]})],
        "create_key": [Request(body={"name": "by-route", "role": "reader"})],
        "revoke_key": [Request(path={"name": "by-route"})],
        "restore_backup": [Request("?force=true", backup)],
        "new_join_token": [Request(body={})],
        "revoke_node": [Request(path=agents_node)],
        "readmit_node": [Request(path=agents_node)],
        "submit_job": [Request(body={"pool": BATCH_POOL, "command": ["work"], "count": 10_000})],
        "put_job_parameters": [Request(body=parameters, path=job["draft"])],
        "put_job_workdir": [Request(body=packed, path=job["draft"])],
        "list_jobs": [Request(), Request("?search=sweep")],
        "cancel_job": [Request(path=job["queued"])],
        "retry_job": [Request(path=job["queued"])],
        "list_tasks": [Request(), Request("?state=failed")],
        "follow_task": [Request(path=job["test"])],
        "get_task_log": [Request(path=job["build"])],
        "get_task_outputs": [Request(path=job["build"])],
    }
