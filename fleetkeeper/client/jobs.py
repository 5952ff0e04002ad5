"""`Client.jobs`: submit batch jobs, follow them, and fetch what they leave.

Wherever a method takes `job`, an id or a name that only one job has will do.
"""

import hashlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fleetkeeper.agent import bundle
from fleetkeeper.client import logs, outputs
from fleetkeeper.client import workdir as workdirs
from fleetkeeper.client.connection import Connection, path
from fleetkeeper.client.errors import Unavailable
from fleetkeeper.client.outputs import Fetched, Progress
from fleetkeeper.common.errors import Refused
from fleetkeeper.jobs.rules.ids import is_job_id
from fleetkeeper.jobs.rules.parameters import PAGE_ROWS, Row, tabulate
from fleetkeeper.jobs.rules.views import JobList, JobView, Submitted, TaskFilter, TaskPage, TaskView

_PAUSES = (1, 3)
"""Seconds between the tries of a call that is safe to repeat."""
_PAGE = 500
"""A page of this many tasks fits in a reply, even if each has all the attempts and output that are kept."""
_FASTEST_POLL, _SLOWEST_POLL = 1.0, 5.0

T = TypeVar("T")
Folder = str | os.PathLike[str]


class Jobs:
    def __init__(self, http: Connection) -> None:
        self._http = http

    def submit(
        self,
        pool: str,
        command: Sequence[str],
        *,
        count: int | None = None,
        parameters: Iterable[Mapping[str, object]] | None = None,
        workdir: Folder | None = None,
        include: Folder | Sequence[Folder] = (),
        outputs: str | Sequence[str] = (),
        after: str | None = None,
        progress: Progress | None = None,
        notify: workdirs.Notify = workdirs.log.warning,
        reason: str | None = None,
        **options: Any,
    ) -> str:
        """Submit `count` tasks, or one for each mapping in `parameters`, and return the job's id.

        Each task starts in a copy of `workdir`, and the files that match the globs `outputs` are kept.
        Secret and ignored files are left out of the copy unless `include` names them;
        `notify` is told which, and logs a warning by default.
        `options` are the other fields of `POST /jobs`, such as `name`, `cpus`, `gpus` and `timeout`.
        """
        if isinstance(command, str):
            raise Refused('command is a list of arguments, like ["python3", "sweep.py"]; no shell reads it.')
        names, rows = tabulate((f"parameters[{n}]", record) for n, record in enumerate(parameters or ()))
        if parameters is not None and (count is not None or not rows):
            raise Refused("Give a count, or parameters with one row for each task.")
        included = [include] if isinstance(include, str | os.PathLike) else include
        if included and workdir is None:
            raise Refused("--include names paths in the workdir, so it needs --workdir.")
        body = {
            "pool": pool,
            "command": list(command),
            "count": len(rows) or (1 if count is None else count),
            "parameter_names": names or None,
            "parameters_digest": hashlib.sha256(_encoded(rows)).hexdigest(),
            "outputs": [outputs] if isinstance(outputs, str) else list(outputs),
            "after": after,
            **options,
        }
        if body.get("idempotency_key") is None:
            body["idempotency_key"] = uuid.uuid4().hex
        with tempfile.TemporaryFile() as packed:
            announced = None if workdir is None else workdirs.pack(Path(workdir), packed, included, notify)
            body["workdir"] = announced
            job_id: str = _insist(
                self._http.send, Submitted, "POST", "/jobs", _encoded(body), reason=reason
            ).id
            self._send_parameters(job_id, rows)
            packed.seek(0)
            for part in range(bundle.parts(announced.size) if announced else 0):
                route = path("jobs", job_id, "workdir", str(part))
                _insist(self._http.call, "PUT", route, packed.read(bundle.PART_BYTES))
                if progress and announced:
                    progress(packed.tell(), announced.size)
        return job_id

    def get(self, job: str) -> JobView:
        return self._http.read(JobView, self._route(job))

    def watch(self, job: str) -> Iterator[JobView | None]:
        """The job every few seconds, until it has finished. None stands for a moment without an answer."""
        view, began = self.get(job), time.monotonic()
        yield view
        while view.finished_at is None:
            time.sleep(min(_SLOWEST_POLL, _FASTEST_POLL + (time.monotonic() - began) / 60))
            try:
                yield (view := self.get(view.id))
            except Unavailable:
                yield None

    def wait(self, job: str, *, timeout: float | None = None) -> JobView:
        """The job once it has finished, in whatever state. Raises TimeoutError after `timeout` seconds."""
        began = time.monotonic()
        for view in self.watch(job):
            if view and view.finished_at:
                return view
            if timeout is not None and time.monotonic() - began > timeout:
                break
        raise TimeoutError(f"Job {job} has not finished after {timeout} seconds.")

    def tasks(self, job: str, *, state: TaskFilter | None = None) -> Iterator[TaskView]:
        """Every task with its attempts, or those in one state. `failing` ones have retries left."""
        route, start = f"{self._route(job)}/tasks", 0
        while True:
            page = _insist(self._http.read, TaskPage, route, start=start, limit=_PAGE, state=state)
            yield from page.tasks
            if page.next is None:
                return
            start = page.next

    def task(self, job: str, index: int) -> TaskView:
        return self._http.read(TaskView, self._route(job, index))

    def logs(
        self, job: str, index: int, *, attempt: int | None = None, follow: bool = False
    ) -> Iterator[bytes]:
        """A task's kept log in pieces. With `follow`, its output as it grows, until the task has ended."""
        return (logs.follow if follow else logs.whole)(self._http, self._route(job, index), attempt)

    def cancel(self, job: str, *, reason: str | None = None) -> JobView:
        return self._http.send(JobView, "POST", f"{self._route(job)}/cancel", reason=reason)

    def retry(self, job: str, index: int | None = None, *, reason: str | None = None) -> JobView:
        """Queue one failed task again, or all that failed or were cancelled."""
        return self._http.send(JobView, "POST", f"{self._route(job, index)}/retry", reason=reason)

    def fetch(self, job: str, folder: Folder, *, progress: Progress | None = None) -> Fetched:
        """Download each succeeded task's outputs to `folder/INDEX/`, but for those that are already there.

        A folder that holds another job's results is refused.
        """
        job_id = self.get(job).id
        kept = {task.index: task.outputs for task in self.tasks(job_id) if task.outputs}

        def read(index: int, part: int) -> bytes:
            return _insist(self._http.fetch, "GET", f"{self._route(job_id, index)}/outputs/{part}")

        return outputs.fetch(job_id, kept, read, Path(folder).expanduser(), progress)

    def _route(self, job: str, index: int | None = None) -> str:
        """A name is looked up first, because it may hold a slash, which no route can."""
        job_id = job if is_job_id(job) else JobList(self.list(name=job)).the_one(job).id
        return path("jobs", job_id) if index is None else path("jobs", job_id, "tasks", str(index))

    def _send_parameters(self, job_id: str, rows: Sequence[Row]) -> None:
        for page, start in enumerate(range(0, len(rows), PAGE_ROWS)):
            route = path("jobs", job_id, "parameters", str(page))
            _insist(self._http.call, "PUT", route, {"rows": rows[start : start + PAGE_ROWS]})

    def list(
        self, pool: str | None = None, *, name: str | None = None, search: str | None = None, limit: int = 100
    ) -> list[JobView]:
        """Unfinished jobs, then the newest. `search` keeps those whose name or id has each of its words."""
        return self._http.read(JobList, "/jobs", pool=pool, name=name, search=search, limit=limit).jobs


def _encoded(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (UnicodeError, OverflowError, TypeError) as error:
        raise Refused(f"An argument cannot be sent as it is: {error}.") from None


def _insist(request: Callable[..., T], *arguments: object, **query: object) -> T:
    for pause in _PAUSES:
        try:
            return request(*arguments, **query)
        except Unavailable:
            time.sleep(pause)
    return request(*arguments, **query)
