"""A machine in virtual time whose every call to the agent's routes the test makes by hand."""

import json
import secrets

from fleetkeeper.api.dispatch import Request, dispatch_agent
from fleetkeeper.api.table import AGENT_ROUTES
from fleetkeeper.jobs.rules.protocol import PROTOCOL
from fleetkeeper.simulator.boot_settings import boot_settings

ROUTES = {route.name.removeprefix("agent_"): route for route in AGENT_ROUTES}


def new_node_token():
    return f"fkn_{secrets.token_urlsafe(32)}"


def machines_pool(**keys):
    return {"mode": "manage", "machines": {}, "demand": {"type": "jobs"}, "max_nodes": 5, **keys}


class Guest:
    busy_since = heard_at = None
    open = True

    def __init__(self, world, vm):
        self.world, self.vm, self.sequence = world, vm, 0
        settings = boot_settings(vm)
        self.pool, self.join_token = settings["FLEETKEEPER_POOL"], settings["FLEETKEEPER_JOIN_TOKEN"]
        self.token = new_node_token()

    def notice(self):
        """No VM is evicted here."""

    def stop(self, cause):
        """The guest runs no process that could be ended."""

    async def call(self, route, token, body=None, query=None, **path):
        """`path` may name another pool or VM than this one."""
        path = {"pool": self.pool, "vm_id": self.vm.vm_id, **path}
        data = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
        request = Request(path, query or {}, {"authorization": f"Bearer {token}"}, data)
        return await dispatch_agent(self.world.app, ROUTES[route], request)

    async def join(self):
        return (await self.call("join", self.join_token, {"token": self.token})).token

    def heartbeat(self, **fields):
        self.sequence += 1
        return {"session": "first", "sequence": self.sequence, "protocol": PROTOCOL, **fields}

    async def beat(self, **fields):
        return await self.call("heartbeat", self.token, self.heartbeat(**fields))

    async def fail(self, output=b"No such package.\n", **query):
        query = {"step": "setup", "exit_status": "3", **query}
        await self.call("boot_failure", self.join_token, output, query)


async def guests(world, machines, count, besides=()):
    """Wait until this many VMs run, besides those of the guests given, and the app has listed them."""

    def vms():
        return [vm for vm in machines.running if vm not in [guest.vm for guest in besides]]

    await world.wait_for(lambda: len(vms()) >= count, by=world.time + 600)
    await world.run_for(5)
    return [Guest(world, vm) for vm in vms()]
