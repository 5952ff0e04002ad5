"""Finds the jobs that evictions have killed, and adds them to their runs' records."""

from collections.abc import Collection, Mapping
from functools import partial

from msgspec.structs import replace

from fleetkeeper.control.binding.port import Host
from fleetkeeper.core.observe.listing import was_shut_down
from fleetkeeper.sources.github.jobs import Job, Stage
from fleetkeeper.sources.github.reruns.records import Rerun, RerunRecords, Victim


def may_be_evicted(host: Host) -> bool:
    """Only a spot VM is evicted. A job that is root can have any VM give notice."""
    if host.eviction_notice_at is not None:
        return True
    return host.went_down_unasked and not was_shut_down(host.vm)


async def note_victims(
    records: RerunRecords, pool: str, hosts_of_jobs: Mapping[Job, Host], spot: Collection[str], now: float
) -> None:
    """`spot` has the vmIds of the spot VMs among those hosts."""
    for job, host in hosts_of_jobs.items():
        if host.vm.vm_id in spot and may_be_evicted(host):
            notice_at = host.eviction_notice_at
            victim = Victim(pool, job.name, host.vm.name, notice_at or now, had_notice=notice_at is not None)
            change = partial(_with_victim, job, victim, now)
        elif job.stage == Stage.RUNNING and host.vm.power == "running" and not host.went_down_unasked:
            change = partial(_without_victim, job)
        else:
            continue
        known = records.runs.get(job.run_id)
        if change(known) != known:
            await records.change(job.run_id, change)


def _with_victim(job: Job, victim: Victim, now: float, record: Rerun | None) -> Rerun | None:
    if job.stage == Stage.DONE and not victim.was_running_until(job.completed_at or job.noted_at):
        return record
    if record is None or (job.attempt > record.attempt and not record.started(job.attempt)):
        return Rerun(repository=job.repository, attempt=job.attempt, victims={job.id: victim}, noted_at=now)
    if job.attempt == record.attempt and record.ended_at is None:
        return replace(record, victims={job.id: victim} | record.victims)
    return record


def _without_victim(job: Job, record: Rerun | None) -> Rerun | None:
    """A notice can lapse. If the job then fails, it fails by itself."""
    if record is None or job.id not in record.victims:
        return record
    others = {job_id: victim for job_id, victim in record.victims.items() if job_id != job.id}
    return replace(record, victims=others) if others else None
