"""The real dashboard page over set replies, for states that are slow or hard to bring a fleet into."""

from collections import Counter
from contextlib import asynccontextmanager

import azure.functions as func
import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from fleetkeeper.common.durations import format_time
from fleetkeeper.core.condition import assessed
from fleetkeeper.core.status import Decision, ModelRange, PoolStatus, Sample, SetStatus, Status
from fleetkeeper.core.verdict import verdict_on
from fleetkeeper.cost.records import day_of
from fleetkeeper.cost.report import report
from functions.dashboard import dashboard

NOW = 1_767_608_100
"""2026-01-05T10:15:00Z."""


def node(number, **fields):
    return {
        "name": f"spot_{number}",
        "vm_id": f"vm-{number}",
        "scale_set": "spot",
        "phase": "ready",
        "state": fields.get("phase", "ready"),
        "reason": None,
        "order": None,
        "model": 2,
        "stale": False,
        "running": 1,
        "job": "",
        "zone": "",
        "power": "running",
    } | fields


def decision(action="grow", ago=0, **fields):
    return Decision(
        **{"at": format_time(NOW - ago), "pool": "ci", "action": action, "reason": "Work waits."} | fields
    )


def scale_set(nodes, **fields):
    defaults = {
        "id": "/subscriptions/s",
        "nodes": len(nodes),
        "stale": sum(n["stale"] for n in nodes),
        "phases": Counter(n["phase"] for n in nodes),
        "models": ModelRange(1, 1),
        "last_error": None,
        "size": "Standard_D4s_v5",
        "spot": True,
    }
    return SetStatus(**defaults | fields)


class CannedApi:
    def __init__(self):
        self.url = ""
        self.pools = {}
        self.quotas = []
        self.replies = {
            "jobs": {"jobs": []},
            "cost": report([], day_of(NOW), day_of(NOW), "pool", None, (), "USD"),
        }
        self.failing = set()

    def set_pool(self, name, nodes, *, sets=None, samples=None, decisions=(), models=(), marks=(), **fields):
        sets = sets or {"spot": scale_set(nodes)}
        defaults = {
            "mode": "manage",
            "demand": "push",
            "updated_at": format_time(NOW - 4),
            "wanted": len(nodes),
            "ready": len(nodes),
            "reason": "No work waits.",
        }
        self.pools[name] = assessed(PoolStatus(scale_sets=sets, **defaults | fields), NOW, name)
        samples = (
            [Sample(NOW - 60 * n, 5 - n, 4 - n, 1, n) for n in (3, 2, 1)] if samples is None else samples
        )
        self.replies[f"pools/{name}/nodes"] = {"nodes": nodes}
        self.replies[f"pools/{name}/samples"] = {"samples": samples}
        self.replies[f"pools/{name}/marks"] = {"since": format_time(NOW - 6 * 3600), "marks": marks}
        self.replies[f"history {name}"] = {"decisions": decisions}
        self.replies |= {f"pools/{name}/scale-sets/{label}/models": {"models": models} for label in sets}

    async def answer(self, request):
        route = request.match_info["route"]
        if route == "dashboard":
            reply = await dashboard.build().get_user_function()(func.HttpRequest("GET", "", body=b""))
            return web.Response(body=reply.get_body(), headers=dict(reply.headers))
        if route in self.failing:
            return web.json_response({"detail": "Storage is failing."}, status=503)
        status = Status(
            now=format_time(NOW),
            pools=self.pools,
            quotas=self.quotas,
            verdict=verdict_on(self.pools),
            history_since=format_time(NOW - 14 * 86400),
        )
        name = f"{route} {request.query['pool']}" if route == "history" else route
        return web.Response(body=msgspec.json.encode({**self.replies, "status": status}[name]))


@asynccontextmanager
async def canned_api():
    api, app = CannedApi(), web.Application()
    app.router.add_get("/api/{route:.*}", api.answer)
    async with TestServer(app) as server:
        api.url = str(server.make_url("/api/dashboard"))
        yield api
