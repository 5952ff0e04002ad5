"""Everything that a use case may touch, gathered once per process."""

import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.control.ports import (
    Blobs,
    Clusters,
    NodeGroup,
    Prices,
    Queues,
    Row,
    Scheduler,
    Source,
    SourceError,
    Subscriptions,
    Tables,
    Telemetry,
)

if TYPE_CHECKING:
    from fleetkeeper.control.reconcile.at_rest import Rest
    from fleetkeeper.control.store.fleet import FleetStore
    from fleetkeeper.control.store.lease import Lease

Identity = Callable[[str], Awaitable[str]]
"""Gives an Entra ID token of the app's own for a scope, or raises `SourceError`."""


@dataclass
class FleetSize:
    nodes: int | None = None
    read_at: float = 0


@dataclass(frozen=True)
class KeptRows:
    """A large pool's node rows, as the pass that held this lease read them."""

    lease: "Lease"
    nodes: dict[str, Row]
    read_at: float
    """When all the node rows were last read at once."""


@dataclass(frozen=True, kw_only=True)
class App:
    tables: Tables
    queues: Queues
    blobs: Blobs
    compute: Subscriptions
    clusters: Clusters
    prices: Prices | None = None
    """This is None where no price is to be asked for."""
    group: Callable[[SetConfig], NodeGroup]
    """This function gives a configured set its compute driver."""
    fleet: "FleetStore"
    telemetry: Telemetry
    now: Callable[[], float]
    """This function gives the time in epoch seconds. Instances' clocks may differ a little."""
    random: random.Random
    sources: Mapping[str, Callable[["App", str, Pool], Source]] = field(default_factory=dict)
    """For each type of demand, what makes its source from the app, the pool's name and the pool."""
    schedulers: Mapping[str, Callable[["App", str, Pool], Scheduler]] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    """App settings, which hold the secrets that a configuration refers to."""
    identity: Identity | None = None
    heartbeats_written: dict[str, float] = field(default_factory=dict, repr=False)
    """When this process last stored each node's heartbeat, by vmId."""
    kept_rows: dict[str, KeptRows] = field(default_factory=dict, repr=False)
    """The node rows of each large pool, by the pool's partition."""
    rests: dict[str, "Rest"] = field(default_factory=dict, repr=False)
    """The empty pools that this process has found at rest, by name."""
    vault_reads: dict[str, tuple[float, str | SourceError]] = field(default_factory=dict, repr=False)
    """For each secret that this process has asked the vault for: when to ask again, and the outcome."""
    seldom_offerings: dict[str, tuple[float, tuple[str, ...]]] = field(default_factory=dict, repr=False)
    """For each pool: when this process read the `seldom_offerings` in its memory, and what they were."""
    fleet_size: FleetSize = field(default_factory=FleetSize, repr=False)

    def new_id(self) -> str:
        return f"{self.random.getrandbits(64):016x}"
