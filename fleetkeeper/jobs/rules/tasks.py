"""A task's attempts, and what follows when one ends. Lost and failed attempts have separate budgets."""

import zlib
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from fleetkeeper.agent import bundle
from fleetkeeper.jobs.rules.spec import Policy

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]

TRANSITIONS: dict[State, dict[State, str]] = {
    "queued": {"running": "handed to a node", "cancelled": "jobs cancel"},
    "running": {
        "succeeded": "exit status 0",
        "queued": "lost or failed, with retries left",
        "failed": "no retries left, or keeps taking nodes down",
        "cancelled": "jobs cancel",
    },
    "succeeded": {},
    "failed": {"queued": "jobs retry"},
    "cancelled": {"queued": "jobs retry"},
}

Ending = Literal[
    "exited",
    "timeout",
    "not_started",
    "evicted",
    "agent_stopped",
    "agent_restarted",
    "stopped",
    "maintenance",
    "node_fault",
    "out_of_memory",
    "outputs_refused",
]
"""How an attempt ended, in the agent's words."""
Cause = Literal[Ending, "node_down", "silent", "removed", "undelivered", "cancelled"]
Outcome = Literal["running", "succeeded", "failed", "lost", "cancelled", "returned"]

CAUSES: dict[Cause, tuple[Outcome, str]] = {
    "exited": ("failed", "the command exited"),
    "timeout": ("failed", "it ran past its timeout"),
    "not_started": ("failed", "the command could not be started"),
    "out_of_memory": ("failed", "it used more memory than it asked for"),
    "outputs_refused": ("failed", "its outputs could not be kept"),
    "node_fault": ("lost", "its node could not make a folder for it"),
    "evicted": ("lost", "its node was evicted"),
    "maintenance": ("lost", "Azure rebooted or redeployed its node"),
    "agent_stopped": ("lost", "the agent was shut down"),
    "agent_restarted": ("lost", "the agent or its node crashed and came back"),
    "stopped": ("lost", "the agent was told to stop it"),
    "node_down": ("lost", "its node stopped answering, and was not evicted"),
    "silent": ("lost", "its node stopped answering"),
    "removed": ("lost", "its node was removed or reimaged"),
    "undelivered": ("returned", "it never reached its node"),
    "cancelled": ("cancelled", "the job was cancelled"),
}
_NODE_FAILURES: frozenset[Cause] = frozenset({"node_down", "agent_restarted"})

SUSPECT_AFTER = 2
"""After this many node failures a task is kept apart from others like it, so that blame finds the culprit."""
AVOIDED_NODES = 3
"""A retry keeps away from the last so many nodes on which its task failed."""
KEPT_ATTEMPTS = 100
KEPT_OUTPUTS = 10


class AttemptId(NamedTuple):
    """The fencing token: an attempt's number never repeats within its task."""

    job: str
    task: int
    number: int

    def __str__(self) -> str:
        return f"{self.job}.{self.task}.{self.number}"

    @classmethod
    def parse(cls, text: str) -> "AttemptId":
        job, task, number = text.rsplit(".", 2)
        return cls(job, int(task), int(number))


def job_of(attempt: str) -> str:
    return attempt.rsplit(".", 2)[0]


class Outputs(Struct, frozen=True, gc=False):
    """The files that an attempt left, as a gzipped tar file in Blob storage."""

    size: Annotated[int, Meta(ge=1, le=bundle.MAX_PACKED_BYTES)]
    """Bytes in the tar file."""
    files: Annotated[int, Meta(ge=1, le=bundle.MAX_FILES)]
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
    """A hash of the files' names and contents, by which a folder that already has them is recognised."""


class Attempt(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    number: int
    node: str
    vm_id: str
    started_at: float
    ended_at: float | None = None
    cause: Cause | None = None
    reported: Ending | None = None
    """The ending that the node reported. It counted only if it is also the `cause`, and was not `late`."""
    late: bool = False
    exit_code: int | None = None
    output: str = ""
    log_parts: int = 0
    log_bytes: int = 0
    outputs: Outputs | None = None

    @property
    def outcome(self) -> Outcome:
        if self.cause is None:
            return "running"
        return "succeeded" if self.cause == "exited" and self.exit_code == 0 else CAUSES[self.cause][0]

    @property
    def went_wrong(self) -> bool:
        """Whether the attempt ended in a way that a sick node could explain."""
        return self.outcome == "failed" or self.cause == "node_fault"


def node_mark(vm_id: str) -> int:
    """A short stand-in for a vmId, because a shard's row may name a thousand."""
    return zlib.crc32(vm_id.encode())


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A task that has been tried. The counts are since the job was last retried."""

    attempts: tuple[Attempt, ...] = ()
    failures: int = 0
    losses: int = 0
    evictions: int = 0
    node_failures: int = 0

    @property
    def next_number(self) -> int:
        return self.attempts[-1].number + 1 if self.attempts else 1

    @property
    def outputs(self) -> Outputs | None:
        """The outputs of the attempt that succeeded, which is always the last."""
        return (
            self.attempts[-1].outputs if self.attempts and self.attempts[-1].outcome == "succeeded" else None
        )

    def find(self, number: int) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.number == number), None)

    def with_attempt(self, attempt: Attempt) -> "Task":
        """Add or replace an attempt. The oldest are dropped, so that the row stays small."""
        by_number = {known.number: known for known in (*self.attempts, attempt)}
        kept = list(by_number.values())[-KEPT_ATTEMPTS:]
        bare = (replace(old, output="") for old in kept[:-KEPT_OUTPUTS])
        return replace(self, attempts=(*bare, *kept[-KEPT_OUTPUTS:]))


class NextStep(NamedTuple):
    """What becomes of a task whose attempt has ended."""

    state: Literal["queued", "succeeded", "failed"]
    delay: float = 0
    regular: bool = False
    suspect: bool = False
    takes_nodes_down: bool = False
    avoid: tuple[int, ...] = ()
    """The `node_mark` of each node on which the task failed."""
    failures: int = 0
    """How often a task that is queued again has failed, counting the nodes that it may have taken down."""


def end(task: Task, attempt: Attempt, policy: Policy) -> tuple[Task, NextStep]:
    """Record the current attempt, which has ended."""
    outcome = attempt.outcome
    task = replace(
        task.with_attempt(attempt),
        failures=task.failures + (outcome == "failed"),
        losses=task.losses + (outcome == "lost"),
        evictions=task.evictions + (attempt.cause == "evicted"),
        node_failures=task.node_failures + (attempt.cause in _NODE_FAILURES),
    )
    if outcome == "succeeded":
        return task, NextStep("succeeded")
    if _reached(task.node_failures, policy.max_node_failures):
        return task, NextStep("failed", takes_nodes_down=True)
    failed_too_often = _reached(task.failures - 1, policy.failed_retries)
    lost_too_often = _reached(task.losses - 1, policy.lost_retries)
    if failed_too_often or lost_too_often:
        return task, NextStep("failed")
    delay = {"failed": policy.failed_delay, "lost": policy.lost_delay}.get(outcome, 0)
    regular = _reached(task.evictions, policy.regular_after)
    failed_on = dict.fromkeys(node_mark(each.vm_id) for each in reversed(task.attempts) if each.went_wrong)
    suspect = task.node_failures >= SUSPECT_AFTER
    avoid = tuple(failed_on)[:AVOIDED_NODES]
    failures = task.failures + (task.node_failures if suspect else 0)
    return task, NextStep("queued", delay, regular, suspect, avoid=avoid, failures=failures)


def _reached(count: int, limit: int | None) -> bool:
    return limit is not None and count >= limit
