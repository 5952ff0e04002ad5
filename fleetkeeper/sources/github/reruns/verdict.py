"""Asks GitHub whether a run that an eviction hit is to be run again."""

from typing import Literal, NamedTuple

from fleetkeeper.sources.github.api import GitHubApi
from fleetkeeper.sources.github.reruns.records import Rerun, Victim
from fleetkeeper.sources.github.wire import WorkflowJob, seconds

_GIVE_UP_AFTER = 3 * 86_400.0
_CANCELLED_WITHIN = 90.0
"""Seconds from a notice in which its job ends, and with that the rest of a matrix that fails fast."""


class Outcome(NamedTuple):
    """How a run's record ends."""

    text: str
    """The end of a sentence about the run, for the history. It is empty if the eviction killed no job."""
    started: bool = False
    refused: bool = False


STARTED = Outcome("is being run again.", started=True)


async def judge(
    api: GitHubApi, run_id: int, record: Rerun, now: float
) -> Outcome | Literal["going_on", "due"]:
    if now > record.noted_at + _GIVE_UP_AFTER:
        return Outcome("was not run again, because it was not seen to end within 3 days.")
    run = await api.run(record.repository, run_id)
    if run.run_attempt > record.attempt:
        return STARTED if record.asked else Outcome("has been run again by someone else.")
    if run.status != "completed":
        return "going_on"
    if record.failed_at is not None:
        return "due"
    listed = (await api.jobs(record.repository, run_id, etag="")).items or []
    if run.conclusion == "cancelled" and not _only_evictions_cancelled(listed, record):
        return Outcome("was not run again, because the run was cancelled.")
    return "due" if any(_was_killed(job, record) for job in listed) else Outcome("")


def _was_killed(job: WorkflowJob, record: Rerun) -> bool:
    """A victim may have finished within the notice, or have failed by itself before its row showed that."""
    victim = record.victims.get(job.id)
    if victim is None:
        return False
    if job.conclusion == "cancelled":
        return _ended_with_notice(job, victim)
    return job.conclusion == "failure" and victim.was_running_until(seconds(job.completed_at))


def _only_evictions_cancelled(jobs: list[WorkflowJob], record: Rerun) -> bool:
    """GitHub can call a job cancelled, and its run too, when its runner is stopped at a notice.

    Only the time tells that from a cancellation by a person, or by a newer run.
    """
    cancelled = [job for job in jobs if job.conclusion == "cancelled"]
    victims = record.victims.values()
    return bool(cancelled) and all(
        any(_ended_with_notice(job, each) for each in victims) for job in cancelled
    )


def _ended_with_notice(job: WorkflowJob, victim: Victim) -> bool:
    ended_at = seconds(job.completed_at)
    if not victim.had_notice or not victim.was_running_until(ended_at):
        return False
    return ended_at <= victim.evicted_at + _CANCELLED_WITHIN
