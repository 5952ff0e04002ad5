"""The pools that `fleetkeeper github connect` would write, for a replay that was given no configuration."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from fleetkeeper.common.errors import Refused
from fleetkeeper.config import Config
from fleetkeeper.config.parse import parse_config
from fleetkeeper.config.runner_pools import RunnerSize, runner_pool
from fleetkeeper.replay.github.runners import STANDARD_LINUX, runner_of
from fleetkeeper.replay.job import Job, Remarks, sentences
from fleetkeeper.replay.results import as_yaml

_MOST_NODES = 1000
_SECRETS = {"token": "FLEETKEEPER_SECRET_GITHUB_TOKEN", "webhook_secret": "FLEETKEEPER_SECRET_GITHUB_WEBHOOK"}
_BEFORE_USE = (
    "# `fleetkeeper github connect` writes these pools, with an App and ceilings that fit your quotas.\n"
    "# Then give each job its pool's label in runs-on."
)
_NOT_LINUX = "job[s] on Windows or macOS [was|were] left out, since these pools run Linux."
_FREE = "job[s] of public repositories [was|were] left out, since GitHub runs [it|them] for nothing."
_UNPRICED = "job[s] on your own runners, or on runners of unknown size, [was|were] left out."
_PRESUMED_STANDARD = "job[s] on your own runners, or on runners of unknown size, [was|were] given 2 cores."


class Starter(NamedTuple):
    jobs: list[Job]
    """Each has the name of its pool as its label."""
    pools: dict[str, dict[str, Any]]
    """As in fleet.yaml."""
    was_billed: bool
    """False where GitHub charged for none of the jobs. Their prices are then what it would charge."""

    def configs(self) -> dict[str, Config]:
        """By the name that the figures give it."""
        return {"Fleetkeeper": parse_config(self.written())}

    def written(self, changes: Mapping[str, Mapping[str, str]] | None = None) -> str:
        """The fleet.yaml, with a search's settings in it if they are given."""
        pools = {name: {**pool, **(changes or {}).get(name, {})} for name, pool in self.pools.items()}
        return f"{_BEFORE_USE}\n{as_yaml(pools)}"


def starter_for(past: Iterable[Job], owner: str, remarks: Remarks) -> Starter:
    """Return one pool for each size of runner that the jobs ran on."""
    chosen, was_billed = _worth_moving(past, remarks)
    jobs_by_size: dict[RunnerSize, list[Job]] = {}
    for job in chosen:
        runner = runner_of(job.label) or STANDARD_LINUX
        size = RunnerSize(max(2, runner.cpus), runner.architecture)
        moved = job._replace(label=size.label, github_price=runner.price(job.seconds))
        jobs_by_size.setdefault(size, []).append(moved)
    pools = {
        size.label: runner_pool(size, _ceiling(jobs), {"owner": owner, **_SECRETS})
        for size, jobs in sorted(jobs_by_size.items())
    }
    return Starter([job for own in jobs_by_size.values() for job in own], pools, was_billed)


def _worth_moving(past: Iterable[Job], remarks: Remarks) -> tuple[list[Job], bool]:
    """The Linux jobs that GitHub charged for, and True. If there are none, every Linux job, and False."""
    linux = []
    for job in past:
        if job.waited is None:
            raise Refused("Give --config with a fleet.yaml. Only GitHub's jobs can be replayed without one.")
        if re.search(r"windows|macos|\b(win|mac|osx)\b", job.label.lower()):
            remarks[_NOT_LINUX] += 1
        else:
            linux.append(job)
    if not linux:
        raise Refused(" ".join(["No Linux job ran to its end.", *sentences(remarks)]))
    billed = [job for job in linux if job.github_price]
    unpriced = sum(job.github_price is None for job in linux)
    if billed:
        remarks.update({_UNPRICED: unpriced, _FREE: len(linux) - len(billed) - unpriced})
    else:
        remarks[_PRESUMED_STANDARD] += unpriced
    return billed or linux, bool(billed)


def _ceiling(jobs: Sequence[Job]) -> int:
    """Return a `max_nodes` that leaves room for spares, and for VMs that are being deleted."""
    return min(_MOST_NODES, math.ceil(2 * _most_at_once(jobs) / 10) * 10 or 10)


def _most_at_once(jobs: Sequence[Job]) -> int:
    starts = [(job.submitted_at, 1) for job in jobs]
    ends = [(job.submitted_at + job.seconds, -1) for job in jobs]
    return max(accumulate(change for _, change in sorted(starts + ends)))
