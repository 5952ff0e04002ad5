"""GitHub's REST API for Actions, played from its reference.

As on GitHub: ETags hold for one token, an installation's token lasts an hour and has only the permissions
asked for, the hourly and per-route limits are enforced, registrations have an hourly limit of their own,
a 304 is free, a renamed repository answers 301, filtered lists of runs stop at 1,000, and a running job's
listing changes with each step. A run is re-run only once it has ended and failed, and a public
repository's job goes only to a runner whose group allows it.
"""

import base64
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web

from fleetkeeper.simulator.github.apps import Account, Apps, Token
from fleetkeeper.simulator.github.replies import Json, body_of, error, stamp
from fleetkeeper.simulator.github.runs import Repository, Run

OWNER = "octo-org"
STEP_SECONDS = 60
PER_ROUTE_A_MINUTE = 900
_NO_PERMISSION = "Resource not accessible by integration"


def _label(name: str) -> Json:
    return {
        "name": name,
        "type": "read-only" if name.lower() in ("self-hosted", "linux", "x64") else "custom",
    }


class GitHubServer:
    def __init__(self, now: Callable[[], float], token: str, owner: Account | None = None) -> None:
        self.now, self.owner = now, owner or Account("Octo-Org")
        self.runners: dict[int, Json] = {}
        self.repositories: dict[str, Repository] = {}
        self.moved: set[str] = set()
        self.tokens = {token: Token()}
        self.apps = Apps(now, self.owner, self.tokens)
        default = {"id": 1, "name": "Default", "default": True, "visibility": "all"}
        self.groups: dict[int, Json] = {1: default | {"allows_public_repositories": False}}
        self.allows_more_groups = True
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
            "run_attempt": run.attempt,
            "status": "queued",
            "conclusion": None,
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

    def repository_of(self, job: Json) -> Repository:
        return next(each for each in self.repositories.values() if job["run_id"] in each.runs)

    def dispatch(self) -> list[Json]:
        """Give each queued job to the first idle runner that may take it, and return those that started."""
        started = []
        for repository in self.repositories.values():
            jobs = (job for run in repository.runs.values() for job in run.jobs if job["status"] == "queued")
            for job in jobs:
                able = (runner for runner in self.runners.values() if self._may_take(runner, job, repository))
                if runner := next(able, None):
                    self.start(job, runner)
                    started.append(job)
        return started

    def _may_take(self, runner: Json, job: Json, repository: Repository) -> bool:
        if runner["status"] != "online" or runner["busy"]:
            return False
        if not {label.lower() for label in job["labels"]} <= {
            each["name"].lower() for each in runner["labels"]
        }:
            return False
        if "repository" in runner:
            return bool(runner["repository"] == repository.name)
        return (
            repository.private or self.groups[runner.get("runner_group_id", 1)]["allows_public_repositories"]
        )

    def rerun_failed_jobs(self, run: Run) -> None:
        """Every job of the new attempt has a new id. Those that succeeded are carried over as they were."""
        earlier, run.jobs = run.jobs, []
        run.attempt, run.cancelled = run.attempt + 1, False
        for old in earlier:
            new = self.add_job(run, old["labels"])
            new["name"] = old["name"]
            if old["conclusion"] == "success":
                new.update(old | {"id": new["id"], "run_attempt": run.attempt})

    def start(self, job: Json, runner: Json) -> None:
        job.update(status="in_progress", runner_id=runner["id"], runner_name=runner["name"])
        job["started_at"] = stamp(self.now())
        runner["busy"] = True

    def complete(self, job: Json, conclusion: str = "success") -> None:
        job.update(status="completed", conclusion=conclusion, completed_at=stamp(self.now()))
        if runner := self.runners.get(job["runner_id"]):
            runner["busy"] = False
            if runner["ephemeral"]:
                del self.runners[runner["id"]]

    async def answer(self, request: Any) -> web.Response:
        parts = request.path.removeprefix("/api/v3").strip("/").split("/")
        if (reply := await self.apps.answer(request, parts)) is not None:
            return reply
        if "Authorization" not in request.headers:
            return self._answer_visitor(request.method, [part.lower() for part in parts])
        token = self.tokens.get(request.headers["Authorization"].removeprefix("Bearer "))
        if token is None or self.now() >= token.expires_at:
            return error(401, "Bad credentials")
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

    def _answer_visitor(self, method: str, parts: list[str]) -> web.Response:
        owner = self.owner.login.lower()
        match method, parts:
            case "GET", ["users", login]:
                return web.json_response(vars(self.owner)) if login == owner else error(404, "Not Found")
            case "GET", ["repos", login, name]:
                repository = self.repositories.get(name) if login == owner else None
                if repository is None or repository.private:
                    return error(404, "Not Found")
                return web.json_response(self._repository(repository))
        return error(401, "Requires authentication")

    async def _route(self, request: Any, parts: list[str], token: Token) -> web.Response:
        owned = len(parts) > 1 and parts[1].lower() == self.owner.login.lower()
        if parts[0] == "orgs" and self.owner.type != "Organization":
            return error(404, "Not Found")
        if parts[0] == "repos" and token.installation and not token.installation.covers(parts[2].lower()):
            return error(404, "Not Found")
        match request.method, parts:
            case "GET", ["installation", "repositories"]:
                if not token.installation:
                    return error(403, "You must authenticate with an installation access token.")
                covered = [
                    each for name, each in self.repositories.items() if token.installation.covers(name)
                ]
                return self._page(request, "repositories", covered, self._repository)
            case "GET" | "POST", ["orgs", _, "actions", "runner-groups"] if owned:
                return await self._about_groups(request, token)
            case "GET", ["orgs", _, "repos"] if owned:
                return self._page(request, None, list(self.repositories.values()), self._repository)
            case _, ["orgs", _, "actions", "runners", *rest] if owned:
                return await self._about_runners(request, rest, token, None)
            case _, ["repos", _, name, *_] if owned and name.lower() in self.moved:
                return error(301, "Moved Permanently", Location="/repositories/1")
            case _, ["repos", _, name, "actions", *rest] if owned and name.lower() in self.repositories:
                repository = self.repositories[name.lower()]
                if repository.answers:
                    return error(repository.answers, "No")
                if rest[:1] == ["runners"]:
                    return await self._about_runners(request, rest[1:], token, repository)
                return self._about_runs(request, rest, token, repository)
        return error(404, "Not Found")

    async def _about_runners(
        self, request: Any, rest: list[str], token: Token, repository: Repository | None
    ) -> web.Response:
        permission = "administration" if repository else "organization_self_hosted_runners"
        if not token.may(permission, "read" if request.method == "GET" else "write"):
            return error(403, _NO_PERMISSION)
        match request.method, rest:
            case "GET", []:
                named = [r for r in self.runners.values() if request.query.get("name") in (None, r["name"])]
                return self._page(request, "runners", named, dict)
            case "POST", ["generate-jitconfig"]:
                return self._generate(await request.json(), repository)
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

    def _about_runs(
        self, request: Any, rest: list[str], token: Token, repository: Repository
    ) -> web.Response:
        if not token.may("actions", "read" if request.method == "GET" else "write"):
            return error(403, _NO_PERMISSION)
        match request.method, rest:
            case "GET", ["runs"]:
                runs = list(reversed(repository.runs.values()))
                if status := request.query.get("status"):
                    runs = [run for run in runs if run.status == status][:1000]
                return self._page(request, "workflow_runs", runs, partial(self._run, repository))
            case "GET", ["runs", run_id] if int(run_id) in repository.runs:
                return web.json_response(self._run(repository, repository.runs[int(run_id)]))
            case "POST", ["runs", run_id, "rerun-failed-jobs"] if int(run_id) in repository.runs:
                return self._rerun(repository.runs[int(run_id)])
            case "GET", ["runs", run_id, "jobs"] if int(run_id) in repository.runs:
                return self._page(request, "jobs", repository.runs[int(run_id)].jobs, self._job)
        return error(404, "Not Found")

    def _rerun(self, run: Run) -> web.Response:
        if run.status != "completed":
            return error(403, "This workflow is already running")
        if run.conclusion == "success" or run.attempt > 50 or self.now() > run.created_at + 30 * 86_400:
            return error(403, "This workflow run cannot be retried")
        self.rerun_failed_jobs(run)
        return web.json_response({}, status=201)

    def _repository(self, repository: Repository) -> Json:
        shown = {
            "name": repository.name,
            "owner": {"login": self.owner.login},
            "archived": repository.archived,
        }
        return shown | {"private": repository.private, "pushed_at": stamp(repository.pushed_at)}

    def _run(self, repository: Repository, run: Run) -> Json:
        updated_at = max((job["completed_at"] or job["created_at"] for job in run.jobs), default=None)
        return {
            "id": run.id,
            "status": run.status,
            "conclusion": run.conclusion,
            "run_attempt": run.attempt,
            "repository": {"name": repository.name, "private": repository.private},
            "created_at": stamp(run.created_at),
            "updated_at": updated_at,
        }

    def _job(self, job: Json) -> Json:
        return job | {"steps": [{"number": self.now() // STEP_SECONDS}] * (job["status"] == "in_progress")}

    async def _about_groups(self, request: Any, token: Token) -> web.Response:
        if not token.may("organization_self_hosted_runners", "read" if request.method == "GET" else "write"):
            return error(403, _NO_PERMISSION)
        if request.method == "GET":
            return self._page(request, "runner_groups", list(self.groups.values()), dict)
        body = await body_of(request)
        if not self.allows_more_groups:
            return error(403, "Your plan does not allow more runner groups.")
        if any(group["name"] == body["name"] for group in self.groups.values()):
            return error(409, "Already exists")
        group = self.groups[1] | {"allows_public_repositories": False} | body
        group |= {"id": len(self.groups) + 1, "default": False}
        self.groups[group["id"]] = group
        return web.json_response(group, status=201)

    def _generate(self, body: Json, repository: Repository | None) -> web.Response:
        if len(body["name"]) > 64 or not 1 <= len(body["labels"]) <= 100:
            return error(422, "Validation Failed")
        if body["runner_group_id"] not in self.groups:
            return error(404, "Not Found")
        if any(runner["name"] == body["name"] for runner in self.runners.values()):
            return error(409, "Already exists")
        runner = self.register(body["name"], body["labels"], "offline", one_job=True)
        runner |= (
            {"repository": repository.name} if repository else {"runner_group_id": body["runner_group_id"]}
        )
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
