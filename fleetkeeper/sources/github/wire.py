"""The parts of GitHub's replies and deliveries that are read."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Moment = Annotated[datetime, Meta(tz=True)]
REPOSITORY_NAME = r"(?!\.\.?\Z)[A-Za-z0-9_.-]{1,100}\Z"


def seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0


class Label(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str = "custom"
    """GitHub gives a runner `read-only` labels of its own, such as `linux`, which cannot be taken off."""


class Runner(Struct, frozen=True):
    id: Id
    name: str
    status: str
    busy: bool
    labels: tuple[Label, ...] = ()


class WorkflowJob(Struct, frozen=True):
    id: Id
    run_id: Id
    status: str
    labels: list[str]
    name: str | None = None
    run_attempt: Id = 1
    conclusion: str | None = None
    created_at: Moment | None = None
    started_at: Moment | None = None
    completed_at: Moment | None = None
    runner_id: Id | None = None
    runner_name: str | None = None


class Visibility(Struct, frozen=True):
    private: bool = True


class Run(Struct, frozen=True):
    id: Id
    status: str | None = None
    conclusion: str | None = None
    run_attempt: Id = 1
    repository: Visibility = Visibility()
    created_at: Moment | None = None


class Account(Struct, frozen=True):
    login: str


class Repository(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=f"^{REPOSITORY_NAME}")]
    owner: Account
    archived: bool = False
    pushed_at: Moment | None = None


class Registration(Struct, frozen=True):
    runner: Runner
    encoded_jit_config: Annotated[str, Meta(pattern=r"^[!-~]+\Z", max_length=100_000)]


class Runners(Struct):
    runners: list[Runner]


class Runs(Struct):
    workflow_runs: list[Run]


class Jobs(Struct):
    jobs: list[WorkflowJob]


class Repositories(Struct):
    repositories: list[Repository]


class Token(Struct):
    token: Annotated[str, Meta(pattern=r"^[!-~]+\Z", max_length=10_000)]
