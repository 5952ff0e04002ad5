"""What a machine learns from its custom data."""

import hashlib
import re

from fleetkeeper.simulator.cloud import Vm
from fleetkeeper.simulator.cloud.standalone import StandaloneVm

_SETTING = re.compile(rb"^ *(FLEETKEEPER_\w+)=(.*)$", re.MULTILINE)
_AGENT_ENV = re.compile(rb"agent\.env\n.*?(?=\n  - path:|\Z)", re.DOTALL)


def boot_settings(vm: Vm) -> dict[str, str]:
    """Return the variables of the VM's agent.env. A VM of a scale set has none."""
    found = _AGENT_ENV.search(vm.custom_data) if isinstance(vm, StandaloneVm) else None
    return {name.decode(): value.decode() for name, value in _SETTING.findall(found[0] if found else b"")}


def own_join_token(vm: Vm) -> str | None:
    return boot_settings(vm).get("FLEETKEEPER_JOIN_TOKEN")


def proposed_node_token(vm: Vm) -> str:
    """Return the token that the VM's agent makes for itself, and sends each time that it tries to join."""
    return f"fkn_{hashlib.sha256(vm.vm_id.encode()).hexdigest()[:43]}"
