"""Which VMs a `machines` section can get, as the Azure CLI's login sees it. No deployment is needed."""

from typing import NamedTuple

from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.set_ids import subscription_of
from fleetkeeper.core.cloud import Choice, Sku, Usage
from fleetkeeper.core.quota import key_of
from fleetkeeper.core.size_choice import Headroom, choose, headroom


class Market(NamedTuple):
    region: str
    takes_addresses: bool
    skus: list[Sku]
    usages: list[Usage]

    def choices(self, machines: Machines) -> list[Choice]:
        """Return the kinds of VM to ask for, ranked without prices, or raise `NoSizeFits`."""
        return choose(machines, self.skus, {key_of(usage.name): usage.limit for usage in self.usages}, {})

    def room_for(self, choices: list[Choice]) -> Headroom:
        by_name = {sku.size.name: sku for sku in self.skus}
        kinds = [(choice, by_name[choice.size]) for choice in choices]
        return headroom(kinds, self.usages, self.takes_addresses)


async def read_market(azure: AzureCompute, machines: Machines) -> Market:
    group_id, subnet_id = machines.place()
    subscription, subnet = subscription_of(group_id), await azure.subnet(subnet_id)
    takes_addresses = subnet.gives_addresses(machines.public_ip)
    skus = await azure.skus(subscription, subnet.region)
    usages = await azure.usages(subscription, subnet.region, with_addresses=takes_addresses)
    return Market(subnet.region, takes_addresses, skus, usages)
