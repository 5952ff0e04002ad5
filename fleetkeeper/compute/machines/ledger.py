"""What a pool's own machines offer, and which launches are open. Each VM's name says which launch made it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import get_args

import msgspec
from msgspec.structs import replace

from fleetkeeper.compute.arm.classify import classify
from fleetkeeper.compute.machines import stock
from fleetkeeper.compute.machines.failures import also_affected, with_addresses_as_a_quota
from fleetkeeper.compute.machines.leftovers import SETTLED_AFTER
from fleetkeeper.compute.machines.names import launch_id_of
from fleetkeeper.config import Pool
from fleetkeeper.core.backoff import scope_of
from fleetkeeper.core.cloud import Choice, FailureKind, Leftovers, Selection, Size, Vm
from fleetkeeper.core.intents import Intent, Kind, Launch, Notes, Trim
from fleetkeeper.core.ledger import Books, Estimate, Offering, Traits
from fleetkeeper.core.observe import writes
from fleetkeeper.core.observe.relisting import CLOSELY
from fleetkeeper.core.sets import SetState

LARGEST_BATCH = 50
SWEEP_EVERY = 60.0
"""The seconds between two looks for leftovers, while there may be any."""
_WATCHED_FOR = SETTLED_AFTER + 2 * SWEEP_EVERY
"""How long leftovers are looked for, after a launch or a change among the VMs."""
_BETWEEN_SWEEPS = 15.0
"""A part that has just been deleted may still be listed, and would be swept again without pause."""
_MOST_VMS = 25_000
"""Azure's limit on the VMs of one subscription in one region."""
_EVERY_KIND = frozenset[Kind](get_args(Kind))


class MachinesLedger:
    def traits(self, state: SetState) -> Traits:
        return _traits(_selection(state).problem)

    def offerings(self, state: SetState) -> Sequence[Offering]:
        selection = _selection(state)

        def preference(choice: Choice) -> tuple[bool, ...]:
            """Order the choices. The sort is stable, so among equals the cheapest stays first."""
            return choice.withdrawn_at is not None, not choice.spot, stock.was_out_of_stock(state, choice)

        spot_is_scarce = stock.spot_is_scarce(state, selection.choices)
        offerings = [
            Offering(
                name=choice.name,
                sizes=[state.sizes.get(choice.size.lower()) or Size(choice.size)],
                spot=choice.spot,
                hourly_price=state.list_price(choice.size, choice.spot),
                takes_address=selection.takes_addresses,
                is_withdrawn=choice.withdrawn_at is not None,
                is_scarce=choice.spot and spot_is_scarce,
            )
            for choice in sorted(selection.choices, key=preference)
        ]
        if all(each.is_withdrawn for each in offerings):
            # The planner says why a set cannot launch only when it has an offering to ask for.
            return [Offering("", [Size()], spot=False, hourly_price=None), *offerings]
        return offerings

    def estimate(self, books: Books, pool: Pool, now: float) -> Estimate:
        pending, unlisted, open_launches = Counter[str](), Counter[str](), {}
        for launch, count in self._open_requests(books):
            # A VM that failed may exist until it is deleted, so it counts against the ceilings.
            unlisted[launch.offering] += count
            # The operation that was followed is one VM's, so a failure says only that this VM is not coming.
            open_launches[launch.id] = count - (launch.outcome == "failed")
            if launch.outcome != "failed":
                pending[launch.offering] += count
        deletable = books.state.spec.leftovers.deletable if books.state.spec else 0
        has_just_swept = now - float(books.state.notes.get("swept_at", 0)) < _BETWEEN_SWEEPS
        is_sweeping = has_just_swept or _has_a_sweep(books)
        return Estimate(
            pending=pending,
            unlisted=unlisted,
            open_launches=open_launches,
            leftovers=deletable,
            may_trim=deletable > 0 and not is_sweeping,
        )

    def _open_requests(self, books: Books) -> list[tuple[Launch, int]]:
        """Return each launch with how many of its VMs are not listed, and may exist or may yet come."""
        launches = writes.launches(books.writes)
        bound = Counter(node.origin for node in books.nodes) if launches else Counter[str | None]()
        counts = [(launch, _asked_of_azure(launch) - bound[launch.id]) for launch in launches]
        # One listing may leave VMs out, so the listing before it must have been late enough to show them too.
        earlier = replace(books.state, listed_at=float(books.state.notes.get("listed_before", 0)))
        return [
            (launch, count) for launch, count in counts if count > 0 and not self.reads_show(launch, earlier)
        ]

    def notes_for(self, write: Launch | Trim, books: Books) -> Notes:
        """A launch carries all that its request needs, so that sending it seldom takes a read."""
        if not isinstance(write, Launch):
            return {}
        selection = _selection(books.state)
        choice = next(
            (each for each in selection.choices if each.name == write.offering), selection.choices[0]
        )
        return {
            "choice": msgspec.json.encode(choice).decode(),
            "model": books.state.spec.profile_hash if books.state.spec else "",
            "listed_at": books.state.listed_at or 0,
            "region": selection.region,
            "takes_address": int(selection.takes_addresses),
        }

    def bind(self, new_vms: Sequence[Vm], books: Books) -> Mapping[str, Launch]:
        launches = {launch.id: launch for launch in writes.launches(books.writes)}
        return {
            vm.vm_id: launches[made_by] for vm in new_vms if (made_by := launch_id_of(vm.name)) in launches
        }

    def listing_is_complete(self, listed: Books, now: float) -> bool:
        """A resource group gives no count of its VMs to hold a listing against."""
        return False

    def after_listing(self, before: Books, after: Books, pool: Pool, now: float) -> Notes:
        """Remember the previous listing's time, and until when parts may be left behind.

        Only the set's own row is consulted, because a pass can die after storing that a node has gone.
        """
        notes = before.state.notes | {"listed_before": before.state.listed_at or 0}
        old, new = before.state.spec, after.state.spec
        vms_have_changed = old is not None and new is not None and old.etag != new.etag
        if vms_have_changed or writes.launches(after.writes):
            notes["watched_until"] = now + _WATCHED_FOR
        if _has_a_sweep(after):
            notes["swept_at"] = now
        return stock.note_grants(notes, after.nodes)

    def reads_show(self, write: Intent, state: SetState) -> bool:
        """A VM exists from the moment that its create is answered, however long the operation then runs."""
        return not write.unsent and writes.reads_cover(state, write.answered_at)

    def confirmed(self, ended: Sequence[Intent], books: Books) -> list[Intent]:
        still_open = {launch.id for launch, _ in self._open_requests(books)}
        return [write for write in ended if write.id not in still_open]

    def doubts_last(self, books: Books, pool: Pool) -> float | None:
        if any(not launch.unsent for launch, _ in self._open_requests(books)):
            return CLOSELY
        return SWEEP_EVERY if may_have_leftovers(books.state) else None

    def after_failure(self, write: Intent, state: SetState) -> SetState:
        if not isinstance(write, Launch) or write.failure is None:
            return state
        backoff = state.backoffs[scope_of("grow", write.offering)]
        alike = also_affected(write.failure, _selection(state).choices)
        return replace(
            state, backoffs=state.backoffs | {scope_of("grow", each.name): backoff for each in alike}
        )

    def bad_image_advice(self, state: SetState) -> str | None:
        return "Set a working image, or the last good one, under `machines` in the pool's configuration."

    def failure_kind(self, code: str) -> FailureKind:
        return with_addresses_as_a_quota(classify(None, {"code": code})).kind


def may_have_leftovers(state: SetState) -> bool:
    """Only a count that succeeds ends the doubt, however long Azure takes to allow one."""
    leftovers = state.spec.leftovers if state.spec else Leftovers()
    if leftovers.count or leftovers.refusal:
        return True
    return leftovers.counted_at < float(state.notes.get("watched_until", 0))


def _has_a_sweep(books: Books) -> bool:
    return any(write.kind == "trim" for write in books.writes)


def _asked_of_azure(launch: Launch) -> int:
    return launch.count if launch.state == "pending" else launch.sent_count


def _selection(state: SetState) -> Selection:
    return (state.spec.selection if state.spec else None) or Selection(region="")


@cache
def _traits(problem: str) -> Traits:
    return Traits(
        # A used VM is never reimaged or started again, because it would boot with a token that is spent.
        batch_sizes={"remove": LARGEST_BATCH},
        overlaps=dict.fromkeys(_EVERY_KIND, _EVERY_KIND),
        writes_are_independent=True,
        most_vms=_MOST_VMS,
        model_limit=None,
        # The gate paces the creates, since Azure limits them for the whole subscription.
        write_burst=1500,
        write_refill=0.12,
        cannot_launch=f"can get no VMs. {problem.removesuffix('.')}" if problem else None,
        cannot_park="each VM boots only once",
    )
