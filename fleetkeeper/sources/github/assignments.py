"""A node's assignment: the runner that it was last given, and whether it may have another.

GitHub cannot pause a runner, so closing deletes it. Closing and handing out a runner compete for this one
row, so no runner is handed out that a closing does not know of.
"""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.binding.port import Host, Incarnation
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.rows import of_sources
from fleetkeeper.sources.github.wire import Runner
from fleetkeeper.sources.last_run import LastRun

_PREFIX = "github-seat-"
"""Stored rows have this key, so it cannot follow the class's name."""


class Assignment(Struct, frozen=True, omit_defaults=True, kw_only=True):
    born_at: float
    """The VM's generation. A reimage starts a fresh assignment."""
    agent: bool = False
    """The node has asked for a runner, so it has only those that it was given."""
    runner_id: int | None = None
    labels: tuple[str, ...] = ()
    """What that runner was registered with."""
    issued_at: float = 0
    """When that runner was registered, so that an older listing is not expected to show it."""
    jobs: int = 0
    """Runners used up before that one."""

    failures: int = 0
    """How many runners in a row have exited while GitHub still listed them, so without finishing a job."""
    last_failure: LastRun | None = None
    retry_at: float | None = None
    """Set once the present runner has exited. Until then, the agent is refused without asking GitHub."""

    closed: bool = False
    withheld: bool = False
    """The node is open but gets no runner, because GitHub could give it a job that it must not run."""
    deregistered: bool = False
    """A runner that registered by itself was deleted by us."""
    deleted_runners: tuple[int, ...] = ()
    """The runners that a closing deleted. GitHub can accept that just after giving one of them a job."""
    deleted_at: float = 0
    removed_labels: dict[int, tuple[str, ...]] = {}
    """By runner id: the labels that were taken off a busy runner that registered by itself."""

    def incarnation(self, vm_id: str) -> Incarnation:
        return Incarnation.stored(vm_id, self.born_at)


class NodeAssignments:
    def __init__(self, app: App, pool_name: str) -> None:
        self._app, self._partition = app, of_sources(pool_name)

    async def read_all(self) -> dict[str, Assignment]:
        found = await self._app.tables.query(*self._partition, *storage.prefix(_PREFIX))
        return {row.key.removeprefix(_PREFIX): storage.decode(row.text, Assignment) for row in found}

    async def read(self, vm_id: str) -> Assignment | None:
        stored = await storage.load(self._app.tables, *self._partition, _PREFIX + vm_id, Assignment)
        return stored.value if stored else None

    async def change(self, owner: Incarnation, change: Callable[[Assignment], Assignment]) -> Assignment:
        def changed(old: Assignment | None) -> Assignment:
            return change(current(old, owner))

        app, address = self._app, (*self._partition, _PREFIX + owner.vm_id)
        return current(await storage.update(app.tables, app.random, address, Assignment, changed), owner)

    async def drop(self, vm_id: str) -> None:
        await self._app.tables.write(*self._partition, [Write(_PREFIX + vm_id, None, ANY)])


def current(assignment: Assignment | None, owner: Incarnation) -> Assignment:
    if assignment and assignment.incarnation(owner.vm_id) == owner:
        return assignment
    return Assignment(born_at=owner.generation)


def runner_name(host: Host) -> str:
    """Unique, since VM names are reused and other pools share the list. GitHub allows 64 characters."""
    return f"{host.vm.name[:50]}-{host.vm.vm_id.replace('-', '')[-12:]}"


def is_handed_out(name: str) -> bool:
    """Whether some pool made this name with `runner_name`, for a VM of a scale set or for a machine."""
    return re.fullmatch(r"(.+_[0-9a-z]+|fk-[0-9a-z]+-[0-9]+)-[0-9a-f]{12}", name) is not None


def released(assignment: Assignment, runner_id: int | None, used: bool) -> Assignment:
    """Without this runner, which counts as a job if it was `used`."""
    if runner_id is None or assignment.runner_id != runner_id:
        return assignment
    if used:
        assignment = replace(assignment, jobs=assignment.jobs + 1, failures=0, last_failure=None)
    return replace(assignment, runner_id=None, retry_at=None)


def spent(assignment: Assignment, pool: Pool) -> bool:
    """Only a managed pool reimages, so in any other a spent VM of a scale set would never work again.

    A machine is spent in every mode, because its job is root, and could ask for the next runner itself.
    """
    is_enforced = pool.mode == "manage" or pool.machines is not None
    return is_enforced and pool.max_jobs is not None and assignment.jobs >= pool.max_jobs


def taken_offline(runner: Runner, labels: Sequence[str]) -> bool:
    """Taking a label off is the only way for an operator to keep jobs from a runner."""
    return not {label.lower() for label in labels} <= {label.name.lower() for label in runner.labels}
