"""What every check shares: its view of the world, and how it reports."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from fleetkeeper.config import Pool
from fleetkeeper.control.store import storage
from fleetkeeper.simulator.clock import EPOCH, now
from fleetkeeper.simulator.cloud import ScaleSet, Watcher
from fleetkeeper.simulator.guests import Guests
from fleetkeeper.simulator.instance import Surroundings
from fleetkeeper.simulator.invariants.policies import Policies

T = TypeVar("T")

NAMES = {
    1: "work is never interrupted",
    2: "capacity writes only grow a set",
    3: "converge on the wanted size",
    4: "actions are stored first",
    5: "one write in flight per set",
    6: "ceilings hold",
    7: "a fault stays in its scale set",
    8: "rate limits are respected",
    9: "Fleetkeeper's own outage harms nothing",
    10: "a mode's limits hold",
    11: "a node is its vmId",
    12: "every decision is recorded once",
    13: "every wait has a deadline",
    14: "status is true",
    15: "a change of configuration drops no safeguard",
    18: "machines are tagged, and nothing else is touched",
}


class Violation(NamedTuple):
    invariant: int
    at: float
    """Seconds since the start."""
    text: str

    def __str__(self) -> str:
        return f"Invariant {self.invariant} ({NAMES[self.invariant]}) broke at {self.at:.1f} s: {self.text}"


@dataclass
class Scene:
    around: Surroundings
    guests: Guests
    policies: Policies
    skew: float
    """The most by which two clocks differ."""
    violations: list[Violation] = field(default_factory=list)

    def stored(self, prefix: str, kind: type[T], partition: str | None = None) -> Iterator[tuple[str, T]]:
        """The readable rows of one kind, in one pool's partition or in all, each with its partition."""
        for (own, _), text in self.around.tables.dump(storage.POOLS, *storage.prefix(prefix)).items():
            if partition in (None, own):
                try:
                    yield own, storage.decode(text, kind)
                except storage.UnreadableData:
                    continue


class Check(Watcher):
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.cloud = scene.around.cloud

    def broke(self, invariant: int, text: str) -> None:
        self.scene.violations.append(Violation(invariant, now() - EPOCH, text))

    def pools(self, scale_set: ScaleSet) -> list[Pool]:
        return [pool for _, pool in self.scene.policies.of(scale_set)]
