"""The jobs of public repositories, in a pool that was not asked to serve them.

Anyone can start such a job with a pull request, and so run code on the pool's VMs. No VM is bought for one.
GitHub itself keeps them from an organization's idle runners, by the runner group's setting. A repository's
runners have no such setting, so they are withheld.
"""

from collections.abc import Sequence

from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.binding.port import Host
from fleetkeeper.core.demand import Unmatched
from fleetkeeper.sources.github.assignments import runner_name
from fleetkeeper.sources.github.jobs import Job, Stage
from fleetkeeper.sources.github.organization import Organization
from fleetkeeper.sources.github.waiting import takes

_REPOSITORIES_NAMED = 3


def refused_jobs(pool_name: str, organization: Organization, jobs: Sequence[Job]) -> tuple[Unmatched, ...]:
    """Return the queued jobs that wait only because their repository is public. One pool counts each."""
    refused = []
    for job in (job for job in jobs if job.public and job.stage == Stage.QUEUED):
        fitting = [pool for pool in organization.pools if organization.runs(pool, job.repository, job.labels)]
        if pool_name == min(fitting, default=None) and not any(takes(p, organization, job) for p in fitting):
            refused.append(job)
    if not refused:
        return ()
    config = organization.pools[pool_name]
    waits = "1 job waits" if len(refused) == 1 else f"{len(refused):,} jobs wait"
    target = f"{config.owner}/{refused[0].repository}" if config.scope == "repository" else config.owner
    text = (
        f"{waits} in a public repository ({_repositories(refused)}), and this pool serves only private ones, "
        "because anyone's pull request could run code on its VMs. To serve them, run "
        f"`fleetkeeper github connect {target} --public-repositories`, or set demand.public_repositories."
    )
    return (Unmatched(len(refused), text),)


def warnings(config: GitHubDemand, hosts: Sequence[Host], jobs: Sequence[Job]) -> list[str]:
    """Say so if GitHub has given one of the pool's runners a job that the pool refuses."""
    if config.public_repositories or config.scope == "repository":
        return []
    ours = {runner_name(host) for host in hosts}
    let_in = [job for job in jobs if job.public and job.runner_name in ours]
    if not let_in:
        return []
    return [
        f"GitHub gave this pool a job of a public repository ({_repositories(let_in)}). In the settings of "
        f'runner group {config.runner_group_id}, turn off "Allow public repositories".'
    ]


def only_repository_is_refused(config: GitHubDemand, jobs: Sequence[Job]) -> bool:
    """Whether the runners belong to one repository, which has become public."""
    if config.public_repositories or config.scope != "repository" or not jobs:
        return False
    return max(jobs, key=lambda job: job.created_at).public


def _repositories(jobs: Sequence[Job]) -> str:
    return ", ".join(sorted({job.repository for job in jobs})[:_REPOSITORIES_NAMED])
