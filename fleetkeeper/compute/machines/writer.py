"""Creates and deletes VMs, with one call for each."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress

import msgspec
from azure.core.rest import HttpRequest
from msgspec.structs import replace

from fleetkeeper.compute.arm.client import Arm, no_answer
from fleetkeeper.compute.machines.failures import with_addresses_as_a_quota
from fleetkeeper.compute.machines.ledger import LARGEST_BATCH
from fleetkeeper.compute.machines.leftovers import Leftover
from fleetkeeper.compute.machines.names import Owner, model_hash, vm_name
from fleetkeeper.compute.machines.request import Json, Order, vm_body
from fleetkeeper.compute.scale_set.urls import arm_url, plain_vms
from fleetkeeper.compute.scale_set.writer import LINK_SEPARATOR, named, started
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import AzureError, CallKind, Deferred, StorageError
from fleetkeeper.core.cloud import Choice, Progress
from fleetkeeper.core.intents import Call, Launch, Trim

_LARGEST_LAUNCH = 200
_TRIES = 3
"""How often a call is made while it gets no answer. Each call names its resource, so a repeat is safe."""
_UNKNOWN = Progress("unknown")

BootDocuments = Callable[[Sequence[str]], Awaitable[Mapping[str, str]]]
"""Gives the custom data for the VMs of these names, each with a new token of its own."""


class MachinesWriter:
    def __init__(
        self,
        *,
        arm: Arm,
        entry: MachinesSet,
        owner: Owner,
        boot_documents: BootDocuments,
        leftovers: Sequence[Leftover],
        now: Callable[[], float],
        deadline: float | None,
    ) -> None:
        """`leftovers` are what a trim deletes. `deadline` is by the event loop's clock."""
        self._arm, self._entry, self._ref, self._owner = arm, entry, entry.ref, owner
        self._boot_documents, self._leftovers = boot_documents, leftovers
        self._now, self._deadline = now, deadline

    async def launch(self, launch: Launch) -> Progress:
        """Create the first VM alone, so that a refusal costs one call, and then the rest side by side.

        Whatever the rate limit, the deadline or a refusal leaves out, the next pass asks for again.
        """
        clock = asyncio.get_running_loop().time
        names = [vm_name(launch.id, number) for number in range(min(launch.count, _LARGEST_LAUNCH))]
        began = clock()
        sent = [await self._create_first(launch, names[0])]

        time_for_the_rest = 2 * (clock() - began)
        has_time_for_more = self._deadline is None or clock() + time_for_the_rest < self._deadline
        if len(names) > 1 and has_time_for_more:
            with suppress(StorageError, Deferred):
                sent += await self._create_side_by_side(launch, names[1:])
        # Stock runs out for the last VMs first, so the last operation tells most. Listings show the others.
        followed = next((progress for progress in reversed(sent) if progress.url), sent[0])
        return replace(followed, sent_count=len(sent))

    async def _create_first(self, launch: Launch, name: str) -> Progress:
        await self._arm.gate.admit(self._ref.subscription, "create_machine")
        try:
            bodies = await self._bodies(launch, [name])
        except StorageError:
            # The VM's token could not be stored. Nothing has been sent, so the launch can simply wait.
            raise Deferred(self._now() + 1) from None
        return await self._create(name, bodies[name])

    async def _create_side_by_side(self, launch: Launch, names: Sequence[str]) -> list[Progress]:
        """Return the progress of each create that Azure did not refuse."""
        allowed = await self._arm.gate.admit_up_to(self._ref.subscription, "create_machine", len(names))

        async def create(name: str, body: Json) -> Progress | None:
            with suppress(AzureError):
                return await self._create(name, body)
            return None

        bodies = await self._bodies(launch, names[:allowed])
        return [progress for progress in await together(create(*each) for each in bodies.items()) if progress]

    async def _bodies(self, launch: Launch, names: Sequence[str]) -> dict[str, Json]:
        order = Order(
            machines=self._entry.machines,
            model=model_hash(self._entry),
            choice=msgspec.json.decode(str(launch.notes["choice"]), type=Choice),
            region=str(launch.notes["region"]),
            takes_address=bool(launch.notes["takes_address"]),
        )
        documents = await self._boot_documents(names) if names else {}
        return {
            name: vm_body(order, name, self._owner.tags(name, self._now()), documents[name]) for name in names
        }

    async def _create(self, name: str, body: Json) -> Progress:
        url = arm_url(f"{plain_vms(self._ref)}/{name}")
        return await self._send(
            "create_machine", lambda: HttpRequest("PUT", url, json=body, headers={"If-None-Match": "*"})
        )

    async def act(self, call: Call, instance_ids: Sequence[str]) -> Progress:
        """Delete the VMs without a shutdown, as they hold no work. Their parts go with them."""
        assert call == "remove"
        urls = [
            arm_url(f"{plain_vms(self._ref)}/{name}") + "&forceDeletion=true" for name in named(instance_ids)
        ]
        sent = await self._delete(urls)
        if _UNKNOWN in sent:
            raise no_answer("PartlySent", "Azure took the deletes of some VMs only.")
        running = [progress for progress in sent if progress.url]
        if not running:
            return Progress("succeeded")
        return replace(running[0], url=LINK_SEPARATOR.join(progress.url or "" for progress in running))

    async def trim(self, trim: Trim) -> Progress:
        """Delete leftovers. The next look for them shows whether they have gone."""
        await self._delete([each.url for each in self._leftovers if each.can_go_now][:LARGEST_BATCH])
        return Progress("succeeded")

    async def _delete(self, urls: Sequence[str]) -> list[Progress]:
        """Delete the resources side by side. A refusal is raised only if Azure refused them all."""
        await self._arm.gate.admit(self._ref.subscription, "delete_machine", calls=len(urls))
        refusals = []

        async def delete(url: str) -> Progress:
            try:
                return await self._send("delete_machine", lambda: HttpRequest("DELETE", url))
            except AzureError as refusal:
                if refusal.failure.status == 404:
                    return Progress("succeeded")
                refusals.append(refusal)
                return _UNKNOWN

        sent = await together(map(delete, urls))
        if refusals and len(refusals) == len(urls):
            raise refusals[0]
        return sent

    async def _send(self, kind: CallKind, request: Callable[[], HttpRequest]) -> Progress:
        """Make a call that the gate has admitted. Only a call that surely changed nothing raises."""
        subscription = self._ref.subscription
        for attempt in range(_TRIES):
            is_repeat = attempt > 0
            try:
                if is_repeat:
                    await self._arm.gate.admit(subscription, kind)
                reply = await self._arm.call_admitted(
                    subscription, lambda client: client.send_request(request())
                )
                return started(self._arm, reply)
            except (Deferred, StorageError):
                break
            except AzureError as error:
                if not error.failure.is_refusal:
                    continue
                if is_repeat:
                    # An earlier try may have landed, and be the very reason for this refusal.
                    break
                raise AzureError(with_addresses_as_a_quota(error.failure)) from None
        return _UNKNOWN
