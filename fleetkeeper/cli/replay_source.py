"""Where the jobs of `fleetkeeper replay` come from: a file, or GitHub."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fleetkeeper.cli.replay_github import fetch_jobs
from fleetkeeper.cli.replay_progress import Steps
from fleetkeeper.common.errors import Refused
from fleetkeeper.replay.github.fetch import parse_target
from fleetkeeper.replay.github.replies import jobs_of
from fleetkeeper.replay.github.starter import Starter, starter_for
from fleetkeeper.replay.job import Job, Remarks, sentences
from fleetkeeper.replay.sorted_jobs import SortedJobs, opened
from fleetkeeper.replay.trace import Dates, at_least_one, read_jobs

_REPEATED = "job[s] [was|were] listed again, and counted once."
_TAKEN_AS_PRIVATE = "A repository is taken to be private, unless --github found that it is public."


class Past(NamedTuple):
    jobs: SortedJobs
    starter: Starter | None
    notes: list[str]


@dataclass(frozen=True)
class Source:
    trace: Path | None
    dates: Dates
    github: str | None
    days: int | None
    save: Path | None

    def __post_init__(self) -> None:
        if (self.trace is None) == (self.github is None):
            raise Refused("Give either a file of past jobs or --github OWNER[/REPO].")
        if self.github is None and (self.days or self.save):
            raise Refused("--days and --save go with --github.")

    @property
    def name(self) -> str:
        return self.trace.name if self.trace else str(self.github)

    def read(self, progress: Steps, *, needs_starter: bool) -> Past:
        remarks = Remarks()
        if self.trace:
            with opened(self.trace) as stream:
                progress.begin(f"Reading {self.trace}", None)
                jobs = _counted(read_jobs(stream, str(self.trace), self.dates, remarks), progress)
                starter = starter_for(jobs, "OWNER", remarks) if needs_starter else None
                sorted_jobs = SortedJobs(starter.jobs if starter else jobs)
            notes = [_TAKEN_AS_PRIVATE] if sorted_jobs.github_charged else []
        else:
            owner, _ = parse_target(self.name)
            fetched = fetch_jobs(self.name, self.days, self.save, progress)
            jobs = at_least_one(jobs_of(fetched.jobs, remarks), self.name, remarks)
            starter = starter_for(jobs, owner, remarks) if needs_starter else None
            sorted_jobs = SortedJobs(starter.jobs if starter else jobs, fetched.period)
            notes = fetched.notes
        remarks[_REPEATED] += sorted_jobs.repeats
        return Past(sorted_jobs, starter, [*notes, *sentences(remarks)])


def _counted(jobs: Iterable[Job], progress: Steps) -> Iterator[Job]:
    for number, job in enumerate(jobs, 1):
        if number % 1000 == 0:
            progress.advance(1000)
        yield job
