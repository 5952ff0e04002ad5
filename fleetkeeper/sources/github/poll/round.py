"""One round of the poll: the repositories that are due, then the runs that are due, longest waiting first."""

from collections.abc import Awaitable, Mapping
from functools import partial

from fleetkeeper.common.durations import format_time
from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import SourceError
from fleetkeeper.sources.github.api import RepositoryUnreadable
from fleetkeeper.sources.github.organization import Organization, folded
from fleetkeeper.sources.github.poll import repositories as listing
from fleetkeeper.sources.github.poll.budget import LONGEST_LAP, Budget, lap_seconds, round_interval
from fleetkeeper.sources.github.poll.client import PollClient
from fleetkeeper.sources.github.poll.runs import RunKey, RunReader
from fleetkeeper.sources.github.poll.state import PollStatus, RepositoryState, RunState
from fleetkeeper.sources.github.runners import RunnerListing
from fleetkeeper.sources.http import RateLimited

DORMANT_LAPS = 15
"""A repository with no activity for a day is checked in one lap of so many."""
EARLY = 0.1
"""A share of the time between rounds, so that a tick that comes a little early does not skip a round."""
_MAX_FAILURES = 10
_MAX_REMARKS = 5
_BEHIND_AFTER = 300.0


class Round:
    """Changes `status` and `repositories` in place, so that what was done survives an error."""

    def __init__(
        self,
        app: App,
        organization: Organization,
        pools: Mapping[str, GitHubDemand],
        status: PollStatus,
        repositories: dict[str, RepositoryState],
        client: PollClient,
        budget: Budget,
    ) -> None:
        self._organization, self._pools, self._status = organization, pools, status
        self._repositories, self._client, self._budget, self._now = repositories, client, budget, app.now()
        self._interval = min(config.poll_interval for config in pools.values())
        self._lap = self._interval
        self._named = {name for config in pools.values() for name in folded(config.repositories or ())}
        self._whole_owner = any(config.repositories is None for config in pools.values())
        self._failures: list[str] = []
        self._successes = 0
        self.reader = RunReader(app, organization, pools)

    async def run(self, runners: RunnerListing) -> None:
        await self.reader.load()
        self._follow_configuration()
        await self._discover()
        checks = sum(self._is_active(name) + len(state.runs) for name, state in self._repositories.items())
        self._lap = lap_seconds(checks, self._interval)
        due = sorted((self._repository_due(name), name) for name in self._repositories)
        await self._budget.spend(
            2 / 3, (partial(self._check_repository, name) for at, name in due if self._is_due(at))
        )
        await self._follow_jobs(runners)
        runs = sorted((self._run_due(key, run), key) for key, run in self._runs().items())
        await self._budget.spend(1, (partial(self._check_run, key) for at, key in runs if self._is_due(at)))
        self._report()

    def _follow_configuration(self) -> None:
        for name in sorted(self._named):
            self._repositories.setdefault(name, RepositoryState())
        if not self._whole_owner:
            for name in set(self._repositories) - self._named:
                del self._repositories[name]
        if self._status.rules != (rules := self._organization.fingerprint()):
            self._status.rules, self._status.discovered_at = rules, 0
            for state in self._repositories.values():
                state.runs = {run_id: RunState() for run_id in state.runs}

    async def _discover(self) -> None:
        status = self._status
        status.discovery_error = ""
        try:
            while self._whole_owner and self._now - status.discovered_at >= listing.DISCOVER_EVERY:
                if not self._budget.allows(1 / 3):
                    return
                await listing.discover(self._client, status, self._repositories, self._now)
        except RateLimited:
            raise
        except SourceError as error:
            status.discovery_error = str(error)

    async def _follow_jobs(self, runners: RunnerListing) -> None:
        """Track the runs that webhooks have named, and skip those that cannot have queued a new job.

        A run queues a job only when another ends or is released. While every job that was unfinished at the
        last reading is still on its runner, neither has happened.
        """
        for (name, run_id), rows in self.reader.unfinished.items():
            runs = self._repositories.setdefault(name, RepositoryState(active_at=self._now)).runs
            runs.setdefault(run_id, RunState(min(job.created_at for _, job in rows)))
        running = await self.reader.still_running(runners)
        for run in self._runs().values():
            if run.unfinished and running.issuperset(run.unfinished):
                run.checked_at = max(run.checked_at, runners.at)

    def _runs(self) -> dict[RunKey, RunState]:
        return {(name, id_): run for name, r in self._repositories.items() for id_, run in r.runs.items()}

    def _is_active(self, name: str) -> bool:
        state = self._repositories[name]
        return name in self._named or bool(state.runs) or self._now - state.active_at < listing.ACTIVE_FOR

    def _repository_due(self, name: str) -> float:
        return self._repositories[name].checked_at + self._lap * (
            1 if self._is_active(name) else DORMANT_LAPS
        )

    def _run_due(self, key: RunKey, run: RunState) -> float:
        unconfirmed = any(job.unconfirmed for _, job in self.reader.unfinished.get(key, ()))
        return min(run.checked_at + self._lap, self._now) if unconfirmed else run.checked_at + self._lap

    def _is_due(self, at: float) -> bool:
        return at <= self._now + round_interval(self._interval) * EARLY

    async def _check_repository(self, name: str) -> None:
        state = self._repositories[name]
        try:
            await self._count_failures(listing.list_runs(self._client, name, state, self._now))
        except RateLimited:
            raise
        except RepositoryUnreadable as error:
            state.checked_at = self._now - max(0, self._lap - LONGEST_LAP)
            state.error, state.gone = str(error), error.gone
            if error.gone and name not in self._named:
                del self._repositories[name]
            if error.moved:
                self._status.discovered_at = 0
        except SourceError as error:
            state.checked_at = self._retry_from()
            state.error, state.gone = str(error), False
        else:
            state.checked_at, state.error, state.gone = self._now, "", False

    async def _check_run(self, key: RunKey) -> None:
        name, run_id = key
        state = self._repositories[name]
        try:
            await self._count_failures(self._read_or_forget(key, state))
        except RateLimited:
            raise
        except SourceError as error:
            state.runs[run_id] = RunState(self._retry_from())
            state.error = state.error or str(error)

    async def _read_or_forget(self, key: RunKey, state: RepositoryState) -> None:
        if not await self.reader.read(self._client, key, state.runs[key[1]], state.public):
            del state.runs[key[1]]

    def _retry_from(self) -> float:
        """The `checked_at` that makes a failed check due in the next round, behind those already overdue."""
        return self._now - self._lap + round_interval(self._interval)

    async def _count_failures(self, check: Awaitable[None]) -> None:
        """Ends the round once GitHub keeps failing, so that an outage is not met with hundreds of calls."""
        try:
            await check
        except RepositoryUnreadable:
            raise
        except SourceError as error:
            self._failures.append(str(error))
            self._budget.stopped |= isinstance(error, RateLimited) or len(self._failures) >= _MAX_FAILURES
            raise
        self._successes += 1

    def _report(self) -> None:
        status = self._status
        status.remarks, status.problems = {}, {}
        for pool, config in self._pools.items():
            own = [r for name, r in self._repositories.items() if self._organization.covers(pool, name)]
            errors = [state.error for state in own if state.error]
            undiscovered = (
                [status.discovery_error] if status.discovery_error and not config.repositories else []
            )
            if self._budget.stopped and not self._successes:
                status.problems[pool.lower()] = self._failures[0]
            elif (errors or undiscovered) and all(state.error and not state.gone for state in own):
                status.problems[pool.lower()] = [*undiscovered, *errors][0]
            if remarks := [*self._remarks_on_lateness(), *undiscovered, *dict.fromkeys(errors)][
                :_MAX_REMARKS
            ]:
                status.remarks[pool.lower()] = remarks

    def _remarks_on_lateness(self) -> list[str]:
        if self._now < (until := self._client.yields_until):
            return [
                f"Polling has stopped until {format_time(until)}, to leave GitHub's rate limit to runners."
            ]
        checked = [r.checked_at for name, r in self._repositories.items() if self._is_active(name)]
        checked += [run.checked_at for run in self._runs().values()]
        late = sum(self._now - at > max(_BEHIND_AFTER, 2 * self._lap) for at in checked)
        if not late or self._budget.allows(1):
            return []
        return [
            f"Polling has yet to check {late:,} repositories and runs, within a poll_budget of "
            f"{self._budget.hourly:,} calls an hour. A job whose webhook is lost is found late."
        ]
