"""The part of a `Ledger` that all counting drivers share."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fleetkeeper.common.durations import CLOCK_SKEW
from fleetkeeper.compute.counted.capacity import CapacityWrite, capacity_shows, expected_capacity
from fleetkeeper.compute.counted.counts import Counts
from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.intents import ActOnVms, Intent, Launch, Notes, Trim
from fleetkeeper.core.ledger import Books, Estimate
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.observe import writes
from fleetkeeper.core.observe.relisting import CLOSELY, LOOSELY
from fleetkeeper.core.sets import SetState

_GAP_SINCE = "gap_since"
"""Since when, with no write in flight, the same VMs have been listed under a larger capacity."""
_SHRINKING = ("remove", "trim")
_ONLY_OFFERING = ""


class CountedLedger:
    def estimate(self, books: Books, pool: Pool, now: float) -> Estimate:
        counts, state = Counts(books), books.state
        # A delete or a trim stays in the log until reads show it.
        is_shrinking = any(
            write.kind in _SHRINKING and not writes.is_overdue(write, pool, now) for write in books.writes
        )
        last_launch_failed = bool(counts.launches) and counts.launches[-1].outcome == "failed"
        gap_is_empty = not counts.awaited and (_gap_is_stable(state) or last_launch_failed)
        abandoned = counts.gap if gap_is_empty else 0
        pending = counts.awaited if gap_is_empty or is_shrinking else max(counts.awaited, counts.gap)
        waits_for_delete = is_shrinking or _has_unsettled_deletes(counts)
        return Estimate(
            pending={_ONLY_OFFERING: pending},
            unlisted={_ONLY_OFFERING: max(counts.unlisted, counts.gap)},
            open_launches={
                launch.id: counts.unlisted_of(launch)
                for launch in counts.launches
                if launch.outcome != "failed"
            },
            abandoned=abandoned,
            may_trim=bool(abandoned) and _may_lower_capacity(state, counts),
            launch_waits_for=_launch_waits_for(books, waits_for_delete, abandoned),
            waits_for_delete=waits_for_delete,
        )

    def notes_for(self, write: Launch | Trim, books: Books) -> Notes:
        if isinstance(write, Trim):
            return CapacityWrite(capacity=len(write.nodes)).notes
        counts = Counts(books)
        capacity = max(counts.capacity, counts.staying + counts.awaited)
        surely_there = len([node for node in counts.live if node.surely_exists])
        return CapacityWrite(capacity=capacity + write.count, floor=surely_there).notes

    def bind(self, new_vms: Sequence[Vm], books: Books) -> Mapping[str, Launch]:
        """Azure does not say who asked for a VM, so each goes to the launch that fits its time best."""
        launches, bound = writes.launches(books.writes), {}
        filled = Counter(node.origin for node in books.nodes)
        for vm in new_vms:
            sent_then = [launch for launch in launches if _was_made_as_sent(vm, launch)]
            still_open = [each for each in launches if filled[each.id] < each.count and _is_after(vm, each)]
            # A launch that reads as unsent may have been sent since its row was read.
            likely = [launch for launch in still_open if launch in sent_then or launch.sent_at is None]
            if candidates := likely or sent_then or still_open:
                bound[vm.vm_id] = candidates[0]
                filled[candidates[0].id] += 1
        return bound

    def listing_is_complete(self, listed: Books, now: float) -> bool:
        spec = listed.state.spec
        if spec is None or spec.capacity is None:
            return False
        surely_counted = sum(_is_in_both_reads(node, now) for node in listed.nodes)
        return surely_counted == expected_capacity(listed.state, listed.writes)

    def after_listing(self, before: Books, after: Books, pool: Pool, now: float) -> Notes:
        if not Counts(after).gap:
            return {}
        gap_since = _gap_since(before.state)
        if gap_since is None or not _is_undisturbed_since(gap_since, before, after, pool, now):
            gap_since = now
        return {_GAP_SINCE: gap_since}

    def reads_show(self, write: Intent, state: SetState) -> bool:
        if isinstance(write, ActOnVms):
            return writes.reads_cover(state, write.answered_at)
        return capacity_shows(write, state)

    def confirmed(self, ended: Sequence[Intent], books: Books) -> list[Intent]:
        counts, state = Counts(books), books.state

        def is_confirmed(write: Intent) -> bool:
            if isinstance(write, Launch):
                # While there is a gap, VMs of this launch may yet be listed, and must be known as ours.
                gap_is_explained = not counts.gap or _gap_is_stable(state)
                return gap_is_explained and capacity_shows(write, state) and not counts.unlisted_of(write)
            if isinstance(write, Trim):
                return capacity_shows(write, state)
            if write.kind == "remove" and counts.gap:
                return writes.reads_cover(state, write.ended_at)
            return True

        return [write for write in ended if is_confirmed(write)]

    def doubts_last(self, books: Books, pool: Pool) -> float | None:
        state = books.state
        sent = [launch for launch in writes.launches(books.intents) if launch.sent_at]
        if sent and any(map(Counts(books).unlisted_of, sent)):
            return CLOSELY
        gap_since = _gap_since(state)
        if gap_since is None:
            return None
        until_stable = gap_since + writes.READ_LAG - (state.listed_at or 0)
        if until_stable <= 0:
            return LOOSELY if "trim" in pool.permissions.writes else None
        launch_failed = any(launch.outcome == "failed" for launch in writes.launches(state.log))
        return min(until_stable, LOOSELY if launch_failed else CLOSELY)


def _gap_since(state: SetState) -> float | None:
    return float(state.notes[_GAP_SINCE]) if _GAP_SINCE in state.notes else None


def _gap_is_stable(state: SetState) -> bool:
    """Whether the gap has lasted for longer than reads can lag, so that no VM is behind it."""
    return writes.reads_cover(state, _gap_since(state))


def _is_undisturbed_since(since: float, before: Books, after: Books, pool: Pool, now: float) -> bool:
    """Whether a new listing shows the same set as the last, with no write that could yet close the gap."""
    old, new = before.state.spec, after.state.spec
    if old is None or new is None or old.capacity != new.capacity:
        return False
    was_gone = {node.id: node.gone for node in before.nodes}
    if any(node.id not in was_gone or node.gone > was_gone[node.id] for node in after.nodes):
        return False
    if any(write.kind in _SHRINKING or writes.in_flight(write, pool, now) for write in before.writes):
        return False
    # The listing that first showed the gap may have been made while a write was still running.
    return not any((write.ended_at or 0) > since and not write.changed_nothing for write in before.state.log)


def _may_lower_capacity(state: SetState, counts: Counts) -> bool:
    if state.spec is None or state.spec.updating or not _gap_is_stable(state):
        return False
    # A capacity that counts a VM which has gone, or is being deleted, makes Azure create another.
    return all(node.listed and node.phase != "deleting" for node in counts.live)


def _has_unsettled_deletes(counts: Counts) -> bool:
    # While the capacity still counts VMs that are being deleted, writing it would bring them back.
    counts_deleted_vms = counts.being_deleted and not counts.unlisted and counts.capacity > counts.staying
    # A delete that Azure has queued shows on no VM, so nobody can say how many VMs a capacity would add.
    delete_is_queued = any(n.phase == "deleting" and n.vm.provisioning != "deleting" for n in counts.live)
    return bool(counts_deleted_vms or delete_is_queued)


def _launch_waits_for(books: Books, waits_for_delete: bool, abandoned: int) -> str | None:
    if waits_for_delete:
        return "a delete has finished"
    if abandoned:
        return "capacity without VMs behind it has been cleared"
    if books.state.relist or any(launch.unsent for launch in writes.launches(books.intents)):
        return "its last request has been answered"
    return None


def _was_made_as_sent(vm: Vm, launch: Launch) -> bool:
    if launch.sent_at is None or vm.created_at is None:
        return False
    answered_at = launch.answered_at or launch.sent_at
    return launch.sent_at - CLOCK_SKEW <= vm.created_at <= answered_at + CLOCK_SKEW


def _is_after(vm: Vm, launch: Launch) -> bool:
    return vm.created_at is None or vm.created_at >= launch.created_at - CLOCK_SKEW


def _is_in_both_reads(node: Node, now: float) -> bool:
    """Whether a listed VM is surely counted in the capacity too. Counting others could hide an omission."""
    if node.phase == "deleting" or node.vm.provisioning == "deleting":
        return False
    # A lagging capacity lacks a VM that someone else has just made.
    if node.origin is None and now - node.created_at < writes.READ_LAG:
        return False
    # A lagging listing still has a VM that Azure has just taken.
    return node.stopped or node.taken_at is None or now < node.taken_at
