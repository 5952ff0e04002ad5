"""What one subscription can have in the region of one subnet."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetkeeper.config.machines import Machines
from fleetkeeper.core.cloud import Choice, Sku, Usage
from fleetkeeper.core.quota import key_of
from fleetkeeper.core.size_choice import Headroom, Prices, choose, headroom


class Market(NamedTuple):
    region: str
    takes_addresses: bool
    skus: list[Sku]
    usages: list[Usage]
    """The quotas that are known."""

    def choices(self, machines: Machines, prices: Prices | None = None) -> list[Choice]:
        """Return the kinds of VM to ask for, best first, or raise `NoSizeFits`."""
        limits = {key_of(usage.name): usage.limit for usage in self.usages}
        return choose(machines, self.skus, limits, prices or {})

    def with_skus(self, choices: Sequence[Choice]) -> list[tuple[Choice, Sku]]:
        by_name = {sku.size.name: sku for sku in self.skus}
        return [(choice, by_name[choice.size]) for choice in choices]

    def room_for(self, choices: Sequence[Choice]) -> Headroom:
        return headroom(self.with_skus(choices), self.usages, self.takes_addresses)
