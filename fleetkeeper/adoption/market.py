"""Which VMs a `machines` section can get, as the Azure CLI's login sees it. No deployment is needed."""

from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.set_ids import subscription_of
from fleetkeeper.core.market import Market


async def read_market(azure: AzureCompute, machines: Machines) -> Market:
    group_id, subnet_id = machines.place()
    subscription, subnet = subscription_of(group_id), await azure.subnet(subnet_id)
    takes_addresses = subnet.gives_addresses(machines.public_ip)
    skus = await azure.skus(subscription, subnet.region)
    usages = await azure.usages(subscription, subnet.region, with_addresses=takes_addresses)
    return Market(subnet.region, takes_addresses, skus, usages)
