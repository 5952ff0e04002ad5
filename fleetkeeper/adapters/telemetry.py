"""Metrics through OpenTelemetry's API, and events for people through an optional topic.

Only the API is imported. The Functions worker installs an exporter when told to, and until then
every instrument does nothing.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, get_args

from opentelemetry.metrics import MeterProvider, get_meter

from fleetkeeper.adapters.topic import Topic, find_topic
from fleetkeeper.control.ports import CallKind, Telemetry
from fleetkeeper.core.node.node import Phase
from fleetkeeper.core.status import Decision, PoolStatus, QuotaStatus, SetStatus

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential

_PHASES = [phase for phase in get_args(Phase) if phase != "gone"]


def create(
    settings: Mapping[str, str],
    credential: "AsyncTokenCredential | None",
    meters: MeterProvider | None = None,
) -> Telemetry:
    """Telemetry for these app settings. `meters` defaults to the process's own provider."""
    return _Telemetry(meters, find_topic(settings, credential))


class _Telemetry:
    def __init__(self, meters: MeterProvider | None, topic: Topic | None) -> None:
        self._topic = topic
        meter = get_meter("fleetkeeper", meter_provider=meters)
        gauge, counter = meter.create_gauge, meter.create_counter
        self._waiting = gauge("fleetkeeper.work.waiting", "{item}", "Work that has not started")
        self._wait_time = gauge("fleetkeeper.work.wait_time", "s", "Age of the oldest waiting work")
        self._wanted = gauge("fleetkeeper.nodes.wanted", "{node}", "Nodes that would serve all demand")
        self._busy = gauge("fleetkeeper.nodes.busy", "{node}", "Nodes that run work")
        self._short = gauge("fleetkeeper.nodes.short", "{node}", "Wanted, and neither there nor coming")
        self._nodes = gauge("fleetkeeper.nodes", "{node}", "Nodes by state")
        self._stale = gauge("fleetkeeper.nodes.stale", "{node}", "Nodes on an old model")
        self._models = gauge("fleetkeeper.models", "{model}", "Models in use, at most")
        self._cost = gauge("fleetkeeper.hourly_cost", "1", "By the configured prices")
        self._headroom = gauge("fleetkeeper.quota.headroom", "1", "A soft quota's limit less its use")
        self._evictions = counter("fleetkeeper.evictions", "{node}", "Spot nodes evicted")
        self._decisions = counter("fleetkeeper.decisions", "{decision}", "Decisions recorded")
        self._calls = counter("fleetkeeper.azure.calls", "{request}", "Requests to Resource Manager")

    async def decided(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            where = {"pool": decision.pool, "scale_set": decision.scale_set or ""}
            self._decisions.add(1, {**where, "action": decision.action, "dry_run": decision.dry_run})
            if decision.action == "evicted":
                self._evictions.add(max(1, decision.count), where)
        if self._topic:
            await self._topic.publish(decisions)

    def passed(self, pool: str, status: PoolStatus, quotas: Sequence[QuotaStatus]) -> None:
        where = {"pool": pool}
        self._waiting.set(status.waiting, where)
        self._wait_time.set(_wait_time(status), where)
        self._wanted.set(status.wanted, where)
        self._busy.set(status.busy, where)
        self._short.set(status.short, where)
        for name, scale_set in status.scale_sets.items():
            self._measure_set(scale_set, {**where, "scale_set": name})
        for quota in quotas:
            which = {"subscription": quota.subscription, "region": quota.region, "name": quota.name}
            self._headroom.set(quota.limit - quota.used, {**which, "unit": quota.unit})

    def called_azure(self, kind: CallKind) -> None:
        self._calls.add(1, {"kind": kind})

    def _measure_set(self, status: SetStatus, where: dict[str, str]) -> None:
        # Zeros are sent too: a state that has emptied would otherwise keep its last value.
        for phase in _PHASES:
            self._nodes.set(status.phases.get(phase, 0), {**where, "state": phase})
        self._stale.set(status.stale, where)
        self._models.set(status.models.at_most, where)
        if status.hourly_cost is not None:
            self._cost.set(status.hourly_cost, where)


def _wait_time(status: PoolStatus) -> float:
    if not (status.waiting and status.waiting_since and status.updated_at):
        return 0
    waited = datetime.fromisoformat(status.updated_at) - datetime.fromisoformat(status.waiting_since)
    return max(0, waited.total_seconds())
