"""GitHub's REST API for Actions, played from its reference.

As on GitHub: ETags hold for one token, an installation's token lasts an hour and has only the permissions
asked for, the hourly and per-route limits are enforced, registrations have an hourly limit of their own,
a 304 is free, a renamed repository answers 301, filtered lists of runs stop at 1,000, and a running job's
listing changes with each step.
"""

import base64
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import jwt
from aiohttp import web

OWNER = "octo-org"
STEP_SECONDS = 60
PER_ROUTE_A_MINUTE = 900

Json = dict[str, Any]


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def error(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"message": message}, status=status, headers=headers)


def _label(name: str) -> Json:
    return {
        "name": name,
        "type": "read-only" if name.lower() in ("self-hosted", "linux", "x64") else "custom",
    }


@dataclass
class Run:
    id: int
    created_at: float
    jobs: list[Json] = field(default_factory=list)

    @property
    def status(self) -> str:
        statuses: set[str] = {job["status"] for job in self.jobs}
        if "waiting" in statuses:
            return "waiting"
        return statuses.pop() if len(statuses) == 1 else "in_progress"


@dataclass
class Repository:
    name: str
    pushed_at: float
    runs: dict[int, Run] = field(default_factory=dict)
    """By id, oldest first."""
    archived: bool = False
    answers: int | None = None
    """A status that every call about it gets."""


@dataclass
class Token:
    expires_at: float = float("inf")
    permissions: Json | None = None
    installation: bool = False


class GitHubServer:
    def __init__(self, now: Callable[[], float], token: str) -> None:
        self.now = now
        self.runners: dict[int, Json] = {}
        self.repositories: dict[str, Repository] = {}
        self.moved: set[str] = set()
        self.app_key: Any = None
        self.tokens = {token: Token()}
        self.limit = 5000
        self.registration_limit = 10_000
        self.charges: list[tuple[float, str]] = []
        """The time and route of each call that counted against the main hourly limit."""
        self.refused = 0
        """Calls that broke a limit."""
        self._window = 0.0
        self._used: Counter[str] = Counter()
        self._by_minute: Counter[tuple[str, float]] = Counter()
        self._ids = itertools.count(1)

    def add_repository(self, name: str, pushed_ago: float = 0) -> Repository:
        self.repositories[name] = Repository(name, self.now() - pushed_ago)
        return self.repositories[name]

    def rename(self, old: str, new: str) -> None:
        self.repositories[new] = self.repositories.pop(old)
        self.repositories[new].name = new
        self.moved.add(old)

    def add_run(self, repository: str) -> Run:
        run = Run(next(self._ids), self.now())
        self.repositories[repository].runs[run.id] = run
        return run

    def add_job(self, run: Run, labels: list[str]) -> Json:
        job: Json = {
            "id": next(self._ids),
            "run_id": run.id,
            "status": "queued",
            "name": "build",
            "labels": labels,
        }
        run.jobs.append(job | {"runner_id": None, "created_at": stamp(self.now()), "completed_at": None})
        return run.jobs[-1]

    def register(self, name: str, labels: list[str], status: str = "online", one_job: bool = False) -> Json:
        runner: Json = {
            "id": next(self._ids),
            "name": name,
            "status": status,
            "busy": False,
            "ephemeral": one_job,
        }
        self.runners[runner["id"]] = runner | {"labels": [_label(name) for name in labels]}
        return self.runners[runner["id"]]

    def start(self, job: Json, runner: Json) -> None:
        job.update(status="in_progress", runner_id=runner["id"], runner_name=runner["name"])
        job["started_at"] = stamp(self.now())
        runner["busy"] = True

    def complete(self, job: Json) -> None:
        job.update(status="completed", completed_at=stamp(self.now()))
        if runner := self.runners.get(job["runner_id"]):
            runner["busy"] = False
            if runner["ephemeral"]:
                del self.runners[runner["id"]]

    async def answer(self, request: Any) -> web.Response:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if (request.method, request.path) == ("POST", "/app/installations/7/access_tokens"):
            return self._sign_in(
                bearer, await request.json() if getattr(request, "can_read_body", True) else None
            )
        token = self.tokens.get(bearer)
        if token is None or self.now() >= token.expires_at:
            return error(401, "Bad credentials")
        parts = request.path.strip("/").split("/")
        route = " ".join([request.method, *(p for p in parts[-3:] if p in ("runs", "jobs", "runners"))])
        if self.now() >= self._window + 3600:
            self._window, self._used = self.now(), Counter()
        self._by_minute[route, self.now() // 60] += 1 if request.method == "GET" else 5
        if self._by_minute[route, self.now() // 60] > PER_ROUTE_A_MINUTE:
            self.refused += 1
            return error(403, "You have exceeded a secondary rate limit.", **{"Retry-After": "60"})
        resource, limit = "core", self.limit
        if parts[-1] == "generate-jitconfig":
            resource, limit = "actions_runner_registration", self.registration_limit
        if self._used[resource] >= limit:
            self.refused += 1
            reply = error(403, "API rate limit exceeded")
        elif (reply := await self._route(request, parts, token)).status != 304:
            self._used[resource] += 1
            if resource == "core":
                self.charges.append((self.now(), route))
        reply.headers["X-RateLimit-Resource"] = resource
        reply.headers["X-RateLimit-Limit"] = str(limit)
        reply.headers["X-RateLimit-Remaining"] = str(max(0, limit - self._used[resource]))
        reply.headers["X-RateLimit-Reset"] = str(int(self._window + 3600))
        return reply

    async def _route(self, request: Any, parts: list[str], token: Token) -> web.Response:
        owned = len(parts) > 1 and parts[1].lower() == OWNER
        match request.method, parts:
            case "GET", ["installation", "repositories"]:
                if not token.installation:
                    return error(403, "You must authenticate with an installation access token.")
                return self._page(request, "repositories", list(self.repositories.values()), self._repository)
            case "GET", ["orgs", _, "repos"] if owned:
                return self._page(request, None, list(self.repositories.values()), self._repository)
            case _, ["orgs", _, "actions", "runners", *rest] if owned:
                return await self._about_runners(request, rest, token)
            case _, ["repos", _, name, *_] if owned and name.lower() in self.moved:
                return error(301, "Moved Permanently", Location="/repositories/1")
            case _, ["repos", _, name, "actions", *rest] if owned and name.lower() in self.repositories:
                repository = self.repositories[name.lower()]
                if repository.answers:
                    return error(repository.answers, "No")
                if rest[:1] == ["runners"]:
                    return await self._about_runners(request, rest[1:], token)
                return self._about_runs(request, rest, repository)
        return error(404, "Not Found")

    async def _about_runners(self, request: Any, rest: list[str], token: Token) -> web.Response:
        if token.permissions is not None:
            return error(403, "Resource not accessible by integration")
        match request.method, rest:
            case "GET", []:
                named = [r for r in self.runners.values() if request.query.get("name") in (None, r["name"])]
                return self._page(request, "runners", named, dict)
            case "POST", ["generate-jitconfig"]:
                return self._generate(await request.json())
            case "DELETE", [runner_id] if int(runner_id) in self.runners:
                if self.runners[int(runner_id)]["busy"]:
                    return error(422, "Runner is still running a job")
                del self.runners[int(runner_id)]
                return web.Response(status=204)
            case "DELETE" | "POST", [runner_id, "labels"] if int(runner_id) in self.runners:
                return await self._change_labels(request, self.runners[int(runner_id)])
        return error(404, "Not Found")

    async def _change_labels(self, request: Any, runner: Json) -> web.Response:
        labels = runner["labels"]
        if request.method == "DELETE":
            labels[:] = [label for label in labels if label["type"] == "read-only"]
        elif names := (await request.json()).get("labels"):
            labels += [added for name in names if (added := {"name": name, "type": "custom"}) not in labels]
        else:
            return error(422, "Validation Failed")
        return web.json_response({"total_count": len(labels), "labels": labels})

    def _about_runs(self, request: Any, rest: list[str], repository: Repository) -> web.Response:
        match request.method, rest:
            case "GET", ["runs"]:
                runs = list(reversed(repository.runs.values()))
                if status := request.query.get("status"):
                    runs = [run for run in runs if run.status == status][:1000]
                return self._page(request, "workflow_runs", runs, self._run)
            case "GET", ["runs", run_id, "jobs"] if int(run_id) in repository.runs:
                return self._page(request, "jobs", repository.runs[int(run_id)].jobs, self._job)
        return error(404, "Not Found")

    def _repository(self, repository: Repository) -> Json:
        shown = {"name": repository.name, "owner": {"login": "Octo-Org"}, "archived": repository.archived}
        return shown | {"pushed_at": stamp(repository.pushed_at)}

    def _run(self, run: Run) -> Json:
        updated_at = max((job["completed_at"] or job["created_at"] for job in run.jobs), default=None)
        return {
            "id": run.id,
            "status": run.status,
            "created_at": stamp(run.created_at),
            "updated_at": updated_at,
        }

    def _job(self, job: Json) -> Json:
        return job | {"steps": [{"number": self.now() // STEP_SECONDS}] * (job["status"] == "in_progress")}

    def _sign_in(self, proof: str, body: Json | None) -> web.Response:
        try:
            claims = jwt.decode(proof, self.app_key, ["RS256"], issuer="42")
        except jwt.PyJWTError:
            return error(401, "A JSON web token could not be decoded")
        if claims["exp"] - claims["iat"] > 600:
            return error(401, "'Expiration time' claim ('exp') is too far in the future")
        name, token = (
            f"ghs_{next(self._ids)}",
            Token(self.now() + 3600, (body or {}).get("permissions"), True),
        )
        self.tokens[name] = token
        return web.json_response({"token": name, "expires_at": stamp(token.expires_at)}, status=201)

    def _generate(self, body: Json) -> web.Response:
        if len(body["name"]) > 64 or not 1 <= len(body["labels"]) <= 100:
            return error(422, "Validation Failed")
        if body["runner_group_id"] != 1:
            return error(404, "Not Found")
        if any(runner["name"] == body["name"] for runner in self.runners.values()):
            return error(409, "Already exists")
        runner = self.register(body["name"], body["labels"], "offline", one_job=True)
        config = base64.b64encode(str(runner["id"]).encode()).decode()
        return web.json_response({"runner": runner, "encoded_jit_config": config}, status=201)

    def _page(
        self, request: Any, key: str | None, items: list[Any], show: Callable[[Any], Json]
    ) -> web.Response:
        size, page = min(100, int(request.query.get("per_page", 30))), int(request.query.get("page", 1))
        shown = [show(item) for item in items[(page - 1) * size : page * size]]
        body = json.dumps({"total_count": len(items), key: shown} if key else shown)
        tag = hashlib.sha256(f"{request.headers['Authorization']} {request.url} {body}".encode())
        headers = {"ETag": f'W/"{tag.hexdigest()}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        if page * size < len(items):
            headers["Link"] = f'<{request.url.update_query(page=page + 1)}>; rel="next"'
        return web.Response(text=body, content_type="application/json", headers=headers)
