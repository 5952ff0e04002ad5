"""How the driver names and tags what it creates. It touches nothing that lacks these tags."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from fleetkeeper.config.sets import MachinesSet

APP_TAG = "fleetkeeper-app"
POOL_TAG = "fleetkeeper-pool"
VM_TAG = "fleetkeeper-vm"
CREATED_TAG = "fleetkeeper-created"
MODEL_TAG = "fleetkeeper-model"

Tags = Mapping[str, str]


class Owner(NamedTuple):
    """One pool of one deployment. Several of either may share a resource group."""

    app: str
    pool: str

    def owns(self, tags: Tags) -> bool:
        return (tags.get(APP_TAG), tags.get(POOL_TAG)) == (self.app, self.pool) and VM_TAG in tags

    def tags(self, vm_name: str, now: float) -> dict[str, str]:
        """Return the tags of a VM, which its card, its address and its disk carry too."""
        return {APP_TAG: self.app, POOL_TAG: self.pool, VM_TAG: vm_name, CREATED_TAG: str(int(now))}


def vm_name(launch_id: str, number: int) -> str:
    """Each request of a launch has its own name, so a request that is sent twice still makes one VM."""
    return f"fk-{launch_id}-{number}"


def launch_id_of(name: str) -> str:
    return name.removeprefix("fk-").rpartition("-")[0]


def model_fields(entry: MachinesSet) -> dict[str, str]:
    """Return what makes a model, as `fleetkeeper models` shows it. A script may hold a secret."""
    machines = entry.machines
    fields = machines.model_dump(exclude={"resource_group", "setup", "sizes"}) | {
        "demand": entry.boots_for,
        "image": machines.image_to_use,
        "disk_gb": machines.disk_gb_to_use,
        "subnet": (machines.subnet or "").lower(),
        "sizes": ", ".join(sorted(machines.sizes or ())),
        "setup": machines.setup and f"a script with the digest {_digest(machines.setup)}",
    }
    return {key: str(value) for key, value in sorted(fields.items()) if value not in (None, "")}


def model_hash(entry: MachinesSet) -> str:
    return _digest(repr(model_fields(entry)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
