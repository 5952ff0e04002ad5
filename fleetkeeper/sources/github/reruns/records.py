"""The workflow runs that evictions have hit.

GitHub re-runs a whole run's failed jobs at once, and those may be in several pools. So the pools of one owner
and credential share one row, with one record for each run.
"""

from collections.abc import Callable

from msgspec import Struct

from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.store import storage
from fleetkeeper.sources.github.organization import shared_partition

_ENDED_KEPT_FOR = 86_400.0
"""A record that has ended keeps its run from being noted again, and marks the re-run's jobs as such."""
_MAX_ROW = 400_000
_NOTICE_DELAY = 5.0
"""An agent stops its runner as it passes a notice on, so the job can end just before the notice is stored."""


class Victim(Struct, frozen=True):
    """A job whose VM was evicted under it. The job may still have finished in time."""

    pool: str
    job_name: str
    vm_name: str
    evicted_at: float
    """When the notice came or, without one, when the VM was found to be down."""
    had_notice: bool

    def was_running_until(self, ended_at: float) -> bool:
        """Whether a job that ended at that time was still running when the eviction came."""
        return ended_at >= self.evicted_at - _NOTICE_DELAY


class Rerun(Struct, frozen=True, omit_defaults=True, kw_only=True):
    repository: str
    attempt: int
    """The attempt of the run that was hit."""
    victims: dict[int, Victim]
    """By job id."""
    noted_at: float
    checked_at: float = 0
    """When a pass last took it on to ask GitHub about the run."""
    failed_at: float | None = None
    """When the run was found to have ended, with a victim among its failed jobs."""
    due_at: float | None = None
    """From this time the victims' pools keep their spot VMs from taking jobs, to make way for the re-run."""
    ready_pools: frozenset[str] = frozenset()
    """The pools that have done so."""
    asked: bool = False
    """GitHub may have been asked for the re-run. This is stored first, in case the reply is lost."""
    ended_at: float | None = None
    """When the re-run started, or was given up."""
    refusal: str = ""
    """A sentence for `why`, if GitHub would not start the re-run."""

    @property
    def pools(self) -> set[str]:
        return {victim.pool for victim in self.victims.values()}

    @property
    def is_being_prepared(self) -> bool:
        """Whether the run is to be run again, and its pools have yet to make way for that."""
        return self.failed_at is not None and self.due_at is None and self.ended_at is None

    def started(self, attempt: int) -> bool:
        """Whether this attempt of the run is the one that Fleetkeeper asked for."""
        return self.asked and attempt == self.attempt + 1


class RerunRow(Struct, frozen=True):
    runs: dict[int, Rerun] = {}
    """By run id."""


class RerunRecords:
    def __init__(self, app: App, config: GitHubDemand) -> None:
        self._app = app
        self._address = storage.SOURCES, shared_partition(config), "reruns"
        self.runs: dict[int, Rerun] = {}
        """As last read or written."""

    async def load(self) -> None:
        row = await storage.recall(self._app.tables, *self._address, RerunRow)
        self.runs = self._worth_keeping(row.runs) if row else {}

    async def change(self, run_id: int, change: Callable[[Rerun | None], Rerun | None]) -> bool:
        """Change or add a run's record, or with None remove it. Return whether the record differs now."""
        differs = False

        def changed(old: RerunRow | None) -> RerunRow | None:
            nonlocal differs
            runs = self._worth_keeping(old.runs) if old else {}
            new = change(runs.get(run_id))
            differs = new != runs.get(run_id)
            if not differs:
                return None
            others = {each: record for each, record in runs.items() if each != run_id}
            return _within_one_row(others | {run_id: new} if new else others)

        app = self._app
        row = await storage.update_or_replace(app.tables, app.random, self._address, RerunRow, changed)
        self.runs = self._worth_keeping(row.runs) if row else {}
        return differs

    def _worth_keeping(self, runs: dict[int, Rerun]) -> dict[int, Rerun]:
        oldest = self._app.now() - _ENDED_KEPT_FOR
        return {run_id: record for run_id, record in runs.items() if (record.ended_at or oldest) >= oldest}


def _within_one_row(runs: dict[int, Rerun]) -> RerunRow:
    """A row holds about a thousand runs. Beyond that the oldest give way, those that have ended first."""
    while len(storage.encode(RerunRow(runs))) > _MAX_ROW:
        del runs[min(runs, key=lambda run_id: (runs[run_id].ended_at is None, runs[run_id].noted_at))]
    return RerunRow(runs)
