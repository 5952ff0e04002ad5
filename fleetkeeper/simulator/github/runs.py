"""The stand-in GitHub's repositories, and their workflow runs."""

from dataclasses import dataclass, field

from fleetkeeper.simulator.github.replies import Json


@dataclass
class Run:
    id: int
    created_at: float
    jobs: list[Json] = field(default_factory=list)
    """Those of the latest attempt."""
    attempt: int = 1
    cancelled: bool = False

    @property
    def status(self) -> str:
        statuses: set[str] = {job["status"] for job in self.jobs}
        if "waiting" in statuses:
            return "waiting"
        return statuses.pop() if len(statuses) == 1 else "in_progress"

    @property
    def conclusion(self) -> str | None:
        if self.status != "completed":
            return None
        if self.cancelled:
            return "cancelled"
        conclusions = {job["conclusion"] for job in self.jobs}
        return next((each for each in ("failure", "cancelled") if each in conclusions), "success")


@dataclass
class Repository:
    name: str
    pushed_at: float
    runs: dict[int, Run] = field(default_factory=dict)
    """By id, oldest first."""
    private: bool = True
    archived: bool = False
    answers: int | None = None
    """A status that every call about it gets."""
