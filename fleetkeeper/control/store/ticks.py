"""When the timer last ran to its end. `azd up` waits for this, to prove that a deployed app is alive."""

from msgspec import Struct

from fleetkeeper.common.durations import format_time
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY
from fleetkeeper.control.store import storage

_ADDRESS = (storage.FLEET, "timer", "tick")
_SIZE_AGE = 60.0


class LastTick(Struct, frozen=True):
    at: float
    nodes: int | None = None
    """How many nodes all pools have together."""


async def record_tick(app: App, nodes: int) -> None:
    await storage.save(app.tables, *_ADDRESS, LastTick(app.now(), nodes), ANY)


async def last_tick(app: App) -> str | None:
    last = await storage.recall(app.tables, *_ADDRESS, LastTick)
    return format_time(last.at) if last else None


async def fleet_size(app: App) -> int | None:
    """Return how many nodes a recent tick counted, or None if no tick has counted them."""
    known = app.fleet_size
    if known.nodes is None or abs(app.now() - known.read_at) >= _SIZE_AGE:
        known.read_at = app.now()
        last = await storage.recall(app.tables, *_ADDRESS, LastTick)
        known.nodes = last.nodes if last else None
    return known.nodes
