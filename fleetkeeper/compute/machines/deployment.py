"""What the driver needs from the rest of the app."""

import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.core.cloud import Selection


@dataclass(frozen=True, kw_only=True)
class Deployment:
    name: str
    """This goes into a tag, and tells this deployment's VMs from another's."""
    compute: AzureCompute
    now: Callable[[], float]
    random: random.Random
    select: Callable[[Machines], Awaitable[Selection]]
    has_prices: Callable[[str], Awaitable[bool]]
    """Says whether a region's prices are stored."""
    all_sets: Callable[[], Awaitable[list[MachinesSet]]]
    """Gives the machines of every pool."""
    boot_documents: Callable[[str, Sequence[str]], Awaitable[Mapping[str, str]]]
    """Gives, for a pool's name and the names of new VMs, each VM's custom data."""
