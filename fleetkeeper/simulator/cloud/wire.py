"""Requests and replies, the record kept of each, and the hooks through which others watch the cloud."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fleetkeeper.simulator.cloud.errors import ArmError
from fleetkeeper.simulator.cloud.resources import Operation, ScaleSet, Vm

StopCause = Literal["delete", "scale_in", "upgrade", "reimage", "eviction", "stop", "deallocate"]


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes
    caller: str


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""


@dataclass(slots=True, eq=False)
class Call:
    at: float
    caller: str
    kind: str
    """One of `READS` or `WRITES`."""
    action: str
    """The right that it needs."""
    subscription: str
    scale_set: ScaleSet | None
    is_write: bool = False
    body: Any = None
    if_match: str | None = None
    status: int = 0
    error: ArmError | None = None
    operation: Operation | None = None
    reply_lost: bool = False
    vm: str | None = None
    """The instance id in its path, if it goes to a single VM."""
    path: str = ""
    if_none_match: str | None = None

    @property
    def is_to_network(self) -> bool:
        return self.action.startswith("Microsoft.Network/")

    @property
    def is_to_aks(self) -> bool:
        return self.action.startswith("Microsoft.ContainerService/")

    @property
    def capacity(self) -> int | None:
        if self.is_to_aks:
            properties = self.body.get("properties") if isinstance(self.body, dict) else None
            return properties.get("count") if isinstance(properties, dict) else None
        sku = self.body.get("sku") if isinstance(self.body, dict) else None
        return sku.get("capacity") if isinstance(sku, dict) else None

    @property
    def instance_ids(self) -> list[str] | None:
        if self.vm:
            return [self.vm]
        key = "machineNames" if self.is_to_aks else "instanceIds"
        return self.body.get(key) if isinstance(self.body, dict) else None


class Watcher:
    """Override what you need, and add the instance to `Cloud.watchers`."""

    def call_arrived(self, call: Call) -> None:
        """Before it has any effect."""

    def call_answered(self, call: Call) -> None:
        """Its `status` and `error` are set."""

    def write_accepted(self, operation: Operation) -> None:
        """Before it preempts or joins the set's other operations, and before any VM is touched."""

    def vm_started(self, vm: Vm) -> None:
        """The guest has booted: on a fresh disk, unless `vm.resumed`."""

    def vm_noticed(self, vm: Vm) -> None:
        """The guest has been told of its eviction."""

    def vm_withdrawn(self, vm: Vm) -> None:
        """Azure could not create it, and has removed it."""

    def vm_removed(self, vm: Vm) -> None:
        """It has ceased to exist, for whatever reason."""

    def vm_stopped(self, vm: Vm, cause: StopCause, caller: str) -> None:
        """The guest has been switched off, with whatever it was doing."""
