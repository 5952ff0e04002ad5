"""What the operator has allowed, over time. A call decided on just before a change may land after it."""

from collections.abc import Iterator

from fleetkeeper.config import Config, Pool
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.fleet import ADDRESS, Fleet, FleetRecord
from fleetkeeper.settings import machine_defaults
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import ScaleSet
from fleetkeeper.simulator.instance import Surroundings
from fleetkeeper.simulator.storage import Call


class Policies:
    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._history: list[tuple[float, FleetRecord, Config]] = []
        around.on_written.append(self._written)

    def pools(self) -> dict[str, Pool]:
        return next((fleet.pools for fleet in self._fleets(0)), {})

    def of(self, scale_set: ScaleSet) -> list[tuple[str, Pool]]:
        """The set's pool as it is configured now, then as it was when a call still under way could begin."""
        set_id = scale_set.entry_id.lower()
        return [
            (name, pool)
            for fleet in self._fleets(self._around.reaction_time())
            for name, pool in fleet.pools.items()
            if any(entry.id.lower() == set_id for entry in pool.scale_sets)
        ]

    def _fleets(self, seconds: float) -> Iterator[Fleet]:
        for at, record, config in reversed(self._history):
            yield Fleet(record, config, now())
            if record.overrides:
                yield Fleet(record, config, now() - seconds)
            if at <= now() - seconds:
                return

    def _written(self, call: Call) -> None:
        table, partition, key = ADDRESS
        if (call.name, call.partition) == (table, partition):
            text = self._around.tables.dump(table).get((partition, key))
            record = storage.decode(text, FleetRecord) if text else FleetRecord()
            config = Config.model_validate_json(record.config)
            deployed = config.with_machine_defaults(*machine_defaults(self._around.settings))
            self._history.append((now(), record, deployed))
