"""Event Grid: what Azure announces, in either schema, and late, twice or never."""

import random
import uuid
from collections.abc import Callable
from email.utils import formatdate

import msgspec

from fleetkeeper.simulator.clock import later, now
from fleetkeeper.simulator.cloud.bodies import guid, timestamp
from fleetkeeper.simulator.cloud.resources import AZURE, Json, Operation, ScaleSet, Vm
from fleetkeeper.simulator.cloud.settings import Faults, Switches, Timings

LATEST_DELIVERY = 300.0
MAINTENANCE_FEATURES = frozenset(
    {"Microsoft.Compute/SendScheduledEventsPolicy", "Microsoft.Maintenance/ScheduledEventsActivity"}
)

_SETS = "Microsoft.Compute/virtualMachineScaleSets"
_NOTIFICATIONS = "Microsoft.ResourceNotifications"
_ACTIONS = {
    "delete": "delete",
    "upgrade": "manualUpgrade",
    "reimage": "reimage",
    "deallocate": "deallocate",
    "start": "start",
}
_OUTCOMES = {"Succeeded": "Success", "Failed": "Failure", "Canceled": "Cancel"}


def app_id(caller: str) -> str:
    """The id under which a caller appears in events."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, caller))


class Events:
    def __init__(self, rng: random.Random, switches: Switches, timings: Timings, faults: Faults) -> None:
        self._rng, self._switches, self._timings, self._faults = rng, switches, timings, faults
        self.features = set(MAINTENANCE_FEATURES)
        """The subscription's registered features. Notices of eviction need both of these."""
        self.subscribers: list[Callable[[bytes], object]] = []
        """Each gets one event's JSON at a time."""

    def operation_ended(self, operation: Operation) -> None:
        scale_set, action = operation.scale_set, _ACTIONS.get(operation.kind)
        if operation.alone and operation.kind in ("create", "update", "delete"):
            self._vm_events(operation)
            return
        if action and not self._switches.action_events:
            return
        if operation.alone and scale_set.flexible:
            for vm in operation.vms:
                name = f"Microsoft.Compute/virtualMachines/{action}/action"
                self._resource_event(vm.id, "Action", name, operation.status, operation.caller)
            return
        sort, name = ("Action", f"{_SETS}/{action}/action") if action else ("Write", f"{_SETS}/write")
        self._resource_event(scale_set.id, sort, name, operation.status, operation.caller)
        if (
            scale_set.flexible
            and self._switches.flexible_vm_events
            and operation.kind in ("resize", "delete")
        ):
            self._vm_events(operation)

    def _vm_events(self, operation: Operation) -> None:
        for vm in operation.vms:
            sort = "Delete" if vm.doomed and operation.kind != "create" else "Write"
            name = f"Microsoft.Compute/virtualMachines/{sort.lower()}"
            self._resource_event(vm.id, sort, name, operation.status, operation.caller)

    def set_deleted(self, scale_set: ScaleSet, caller: str) -> None:
        self._resource_event(scale_set.id, "Delete", f"{_SETS}/delete", "Succeeded", caller)

    def eviction_announced(self, vm: Vm) -> None:
        if not self._switches.preempt_events or MAINTENANCE_FEATURES - self.features:
            return
        event_id = guid(self._rng).upper()
        subject = f"{vm.top_level_id}/providers/microsoft.maintenance/scheduledevents/{event_id}"
        properties = {
            "EventId": event_id,
            "EventStatus": "Scheduled",
            "EventType": "Preempt",
            "ResourceType": "VirtualMachine",
            "Resources": [vm.name],
            "NotBefore": formatdate(now() + self._timings.eviction_notice, usegmt=True),
            "Description": "",
            "EventSource": "Platform",
            "DurationInSeconds": -1,
        }
        info = {"id": subject, "name": event_id, "type": "microsoft.maintenance/scheduledEvents"}
        kind = f"{_NOTIFICATIONS}.MaintenanceResources.ScheduledEventEmitted"
        self._publish(kind, subject, {"resourceInfo": info | {"properties": properties}}, self._timings.event)

    def evicted(self, vm: Vm) -> None:
        if self._switches.evict_action_events:
            resource_type = vm.top_level_id.rpartition("/providers/")[2].rpartition("/")[0]
            self._resource_event(
                vm.top_level_id, "Action", f"{resource_type}/evictSpotVM/action", "Succeeded", AZURE
            )
        if not self._switches.health_events:
            return
        member = "Microsoft.Compute" if vm.scale_set.flexible else _SETS
        info = {
            "id": f"{vm.id}/providers/Microsoft.ResourceHealth/resourceAnnotations/current",
            "name": "current",
            "type": "Microsoft.ResourceHealth/resourceAnnotations",
            "properties": {
                "targetResourceId": vm.id,
                "targetResourceType": f"{member}/virtualMachines",
                "occurredTime": timestamp(now()),
                "annotationName": "VirtualMachinePreempted",
                "context": "Platform Initiated",
                "category": "Unplanned",
                "impactType": "Informational",
            },
        }
        kind = f"{_NOTIFICATIONS}.HealthResources.ResourceAnnotated"
        self._publish(kind, vm.id, {"resourceInfo": info}, self._timings.health_event)

    def _resource_event(self, resource: str, sort: str, name: str, status: str, caller: str) -> None:
        resource = resource.replace("/resourceGroups/", "/resourcegroups/") if sort == "Write" else resource
        data = {
            "authorization": {"scope": resource, "action": name, "evidence": {"role": "Contributor"}},
            "claims": {"appid": app_id(caller), "ver": "1.0"},
            "correlationId": guid(self._rng),
            "resourceProvider": "Microsoft.Compute",
            "resourceUri": resource,
            "operationName": name,
            "status": status,
            "subscriptionId": resource.split("/")[2],
        }
        kind = f"Microsoft.Resources.Resource{sort}{_OUTCOMES[status]}"
        self._publish(kind, resource, data, self._timings.event)

    def _publish(self, kind: str, subject: str, data: Json, delay: float) -> None:
        rng, faults = self._rng, self._faults
        if not self.subscribers or rng.random() < faults.dropped_event:
            return
        topic, moment = "/".join(subject.split("/")[:3]), timestamp(now())
        event = {"id": guid(rng), "subject": subject, "data": data}
        if self._switches.event_schema == "cloudevents":
            event |= {"source": topic, "specversion": "1.0", "type": kind, "time": moment}
        else:
            event |= {"topic": topic, "eventType": kind, "eventTime": moment}
            event |= {"dataVersion": "2", "metadataVersion": "1"}
        for _ in range(2 if rng.random() < faults.doubled_event else 1):
            extra = rng.uniform(0, LATEST_DELIVERY) if rng.random() < faults.late_event else 0
            later(delay + extra, self._deliver, msgspec.json.encode(event))

    def _deliver(self, body: bytes) -> None:
        for subscriber in self.subscribers:
            subscriber(body)
