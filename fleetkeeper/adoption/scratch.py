"""A scratch scale set on loan to the self-test: changing it, waiting for it, and handing it back empty."""

from collections.abc import Awaitable
from typing import Any, NamedTuple

from fleetkeeper.adoption.steps import Unexpected
from fleetkeeper.adoption.survey import Survey, first_sight
from fleetkeeper.adoption.waiting import Pace, Waiting
from fleetkeeper.common.errors import Refused
from fleetkeeper.compute.scale_set.terminal import TerminalCompute
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Progress, ScaleSet
from fleetkeeper.core.node.node import Node

MOST_VMS = 2
TAG = "fleetkeeper-selftest"

_BOOT_DIAGNOSTICS = "diagnosticsProfile.bootDiagnostics.enabled"


class Sight(NamedTuple):
    spec: ScaleSet
    nodes: dict[str, Node]
    """By instance id."""

    def running(self, count: int) -> bool:
        up = [n for n in self.nodes.values() if (n.vm.provisioning, n.vm.power) == ("succeeded", "running")]
        return len(up) == len(self.nodes) == self.spec.capacity == count

    def is_current(self, instance_id: str) -> bool:
        return instance_id in self.nodes and not self.nodes[instance_id].stale


def check_is_scratch(survey: Survey) -> None:
    """Refuse a set that holds anything, or that something else might use or disturb."""
    spec, policies = survey.spec, survey.policies
    objections = {
        f"it is not empty (capacity {spec.capacity}, VMs {len(survey.nodes)})": spec.capacity or survey.nodes,
        "its VMs cannot be listed": "VMs" in survey.gaps,
        "it has no VM profile to grow from": spec.capacity is None,
        "it is a node pool of AKS": survey.ref.cluster,
        f"{spec.owner} runs it": spec.owner,
        "Azure autoscale sizes it": survey.autoscale,
        f"its upgrade policy is {policies.upgrade_mode}, not Manual": policies.upgrade_mode != "Manual",
        "Try & Restore is on": policies.try_and_restore,
        "it overprovisions": policies.overprovision,
    }
    if reasons := [reason for reason, holds in objections.items() if holds]:
        raise Refused(
            f"{survey.ref.name} cannot be the scratch set: {'; '.join(reasons)}. Nothing was changed."
        )


class Scratch(Waiting[Sight]):
    def __init__(self, azure: TerminalCompute, survey: Survey, pace: Pace) -> None:
        super().__init__(azure, survey.ref.subscription, pace)
        self.writer, self.survey, self.ref = azure.writer(), survey, survey.ref
        self.seen: dict[str, bool | str] = {}
        """What the steps have found out, under the names of the simulator's switches."""
        self._diagnostics_on = survey.spec.profile.get(_BOOT_DIAGNOSTICS) == "true"
        self._protected: set[str] = set()
        self._grown = False
        self._ours: set[str] = set()
        self._undo: dict[str, Any] = {}
        """A PATCH that puts back what was changed."""

    async def look(self) -> Sight:
        sight = await self._read()
        if _is_shared(sight):
            raise Unexpected(f"Something else has grown the set to {sight.spec.capacity}.")
        return sight

    async def grow(self, spec: ScaleSet) -> Progress:
        was_grown, self._grown = self._grown, True
        try:
            return await self.writer.resize(self.ref, MOST_VMS, spec.etag)
        except AzureError as error:
            self._grown = was_grown or (error.failure.status or 500) >= 500
            raise

    async def change_model(self) -> None:
        """Boot diagnostics are harmless and, unlike custom data, can be read and so put back."""

        def boot_diagnostics(enabled: bool) -> dict[str, Any]:
            profile = {"diagnosticsProfile": {"bootDiagnostics": {"enabled": enabled}}}
            return {"properties": {"virtualMachineProfile": profile}}

        was_on = self.survey.spec.profile.get(_BOOT_DIAGNOSTICS) == "true"
        self._undo |= boot_diagnostics(was_on)
        self._diagnostics_on = not self._diagnostics_on
        await self.complete(self.azure.patch(self.ref, boot_diagnostics(self._diagnostics_on)))

    async def protect(self, instance_id: str) -> None:
        self._protected.add(instance_id)
        await self.complete(self.azure.protect_from_scale_in(self.ref, instance_id))

    async def add_tag(self) -> None:
        tags = {name: value for name, value in self.survey.policies.tags.items() if name != TAG}
        self._undo["tags"] = tags
        await self.complete(self.azure.patch(self.ref, {"tags": tags | {TAG: "running"}}))

    async def hand_back(self) -> None:
        """Undo everything, however far the test got. Raises `Unexpected` to say what is left."""
        problems = []
        for needed, step in ((self._grown, self._empty), (self._undo, self._restore)):
            try:
                if needed:
                    await self._insist(step)
            except Unexpected as error:
                problems.append(str(error))
        if problems:
            raise Unexpected(" ".join(problems))

    async def _empty(self) -> None:
        sight = await self._read()
        if _is_shared(sight):
            if ours := sorted(self._ours & sight.nodes.keys()):
                await self.complete(self.writer.delete(self.ref, ours))
            raise Unexpected("VMs that the test may not have created were left running.")
        if protected := sorted(self._protected & sight.nodes.keys()):
            await self.complete(self.writer.delete(self.ref, protected))
            sight = await self._read()
        # Lowering the capacity also takes VMs that no listing shows yet.
        await self.complete(self.writer.resize(self.ref, 0, sight.spec.etag))
        await self.until("the set to be empty", lambda sight: sight.running(0))

    async def _restore(self) -> None:
        await self.complete(self.azure.patch(self.ref, self._undo))

    async def _read(self) -> Sight:
        vms = await self.azure.vms(self.ref, self.survey.spec.flexible)
        spec = await self.azure.scale_set(self.ref)
        sight = Sight(spec, {node.vm.instance_id: node for node in first_sight(self.ref, spec, vms)[0]})
        if not _is_shared(sight):
            self._ours = set(sight.nodes)
        return sight


def _is_shared(sight: Sight) -> bool:
    return (sight.spec.capacity or 0) > MOST_VMS


async def unless_conflict(write: Awaitable[Progress]) -> Progress | None:
    """None if Azure turns the write down as a conflict, which is an answer and no failure."""
    try:
        return await write
    except AzureError as error:
        if error.failure.kind == "conflict":
            return None
        raise
