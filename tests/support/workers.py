"""Things that happen to a worker, on any scheduler's rig."""

import json

from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.store import storage
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation
from tests.support.github import GitHubRig
from tests.support.jenkins import JenkinsRig
from tests.support.kubernetes import KubernetesRig
from tests.support.nomad import NomadRig
from tests.support.pipelines import PipelinesRig


async def add_worker(rig, name):
    """A worker with the pool's labels registers itself under this name."""
    machine = Node(
        vm=Vm(vm_id=name, instance_id="0", name=name, computer_name=name),
        set_key="",
        incarnation=Incarnation(0),
    )
    rig.machines.append(machine)
    if isinstance(rig, GitHubRig):
        rig.register(name)
        rig.dispatch()
    else:
        await rig.join(machine)
    return machine


async def disconnect(rig, node):
    """The node's worker stops, and its scheduler notices."""
    await rig.power_off(node)
    match rig:
        case JenkinsRig():
            rig.computer(node).connected = False
        case PipelinesRig():
            rig.set_status(rig.named(node.vm.computer_name), "offline")
        case KubernetesRig():
            silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
            await rig.plane.call("PATCH", f"{rig.route(node)}/status", silent)


async def close_as_format_2(rig, node):
    """Leave the scheduler and the storage as a closing in format 2 did."""

    async def store(prefix, data):
        write = Write(prefix + node.id, json.dumps({"v": 2, "data": data | {"born_at": node.born_at}}), ANY)
        await rig.app.tables.write(storage.SOURCES, "ci", [write])

    match rig:
        case JenkinsRig():
            rig.computer(node).cause = f"Closed by Fleetkeeper for VM {node.id} born {node.born_at:.0f}."
        case GitHubRig():
            del rig.runners[rig.agents[node.id]]
            await store("github-seat-", {"agent": True, "closed": True})
        case PipelinesRig():
            await rig.take_offline(node)
            agent = rig.named(node.vm.computer_name)
            session = f"{agent.changed_on} {agent.key[:32]}"
            await store("pipelines-closed-", {"vm_id": node.id, "agent_id": agent.id, "session": session})
        case NomadRig():
            await rig.take_offline(node)
            client = await rig.client(node)
            closure = {"client_id": client["ID"], "create_index": client["CreateIndex"], "drained_at": ""}
            await store("nomad-closed-", closure)
        case KubernetesRig():
            boot = (await rig.node(node))["status"]["nodeInfo"]["bootID"]
            mark = json.dumps({"vm": node.id, "born_at": node.born_at, "boot": boot, "at": rig.now()})
            patch = {
                "metadata": {"annotations": {"fleetkeeper/closed": mark}},
                "spec": {"unschedulable": True},
            }
            await rig.plane.call("PATCH", rig.route(node), patch)
