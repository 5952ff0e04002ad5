"""Holds every instance to Azure's rate limits, through one row per subscription."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from fleetkeeper.compute.arm.rates import Allowance, available, spend
from fleetkeeper.control.ports import CallKind, Deferred, Tables, Telemetry, acting
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.fleet import FleetStore
from fleetkeeper.core.cloud import Failure

_WORTH_WAITING = 2.0
"""A call waits this long for its tokens in place. Any longer, and its message comes back later."""
_RETRY_SPACING, _LONGEST_RETRY_DELAY = 0.25, 45.0
"""Calls that a crowd has kept out come back this far apart, or they would all collide again."""
_DEFAULT_RETRY_AFTER = 30.0
_CLOCK_MARGIN = 2.0
"""Added to a Retry-After, because the instance that obeys it may have a faster clock."""


@dataclass
class _WaitQueue:
    """Calls of one sort from this process. Only the first waits for tokens, so a crowd adds no reads."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waited: float = 0
    """For tokens, by all who were ever first."""
    last_retry_at: float = 0
    """When the last call that was turned away will come back."""


class StoredGate:
    def __init__(
        self,
        tables: Tables,
        fleet: FleetStore,
        telemetry: Telemetry,
        now: Callable[[], float],
        rng: random.Random,
    ) -> None:
        self._tables, self._fleet, self._telemetry, self._now, self._rng = tables, fleet, telemetry, now, rng
        # Calls from one process queue here, so that only other instances contend for the row.
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._queues: defaultdict[tuple[str, CallKind, bool], _WaitQueue] = defaultdict(_WaitQueue)

    async def admit(
        self, subscription: str, kind: CallKind, set_key: str | None = None, calls: int = 1
    ) -> None:
        share = await self._share()
        queue = self._queues[subscription, kind, acting.get()]
        gives_up_at = queue.waited + _WORTH_WAITING
        async with queue.lock:
            while True:
                if queue.waited > gives_up_at - _RETRY_SPACING:
                    now = self._now()
                    queue.last_retry_at = min(
                        max(queue.last_retry_at, now) + _RETRY_SPACING, now + _LONGEST_RETRY_DELAY
                    )
                    raise Deferred(queue.last_retry_at)
                if not (wait := await self._take(subscription, kind, set_key, share, calls)):
                    break
                if wait > _WORTH_WAITING:
                    raise Deferred(self._now() + wait)
                await asyncio.sleep(wait)
                queue.waited += wait
        self._count(kind, calls)

    async def admit_up_to(self, subscription: str, kind: CallKind, calls: int) -> int:
        share, admitted = await self._share(), 0

        def take(allowance: Allowance, now: float) -> Allowance:
            nonlocal admitted
            admitted = min(calls, available(allowance, kind, share, now, acting.get()))
            return spend(allowance, kind, None, share, now, acting.get(), admitted)[0]

        await self._change(subscription, take)
        self._count(kind, admitted)
        return admitted

    async def throttled(self, subscription: str, failure: Failure) -> None:
        until = self._now() + (failure.retry_after or _DEFAULT_RETRY_AFTER) + _CLOCK_MARGIN

        def block(old: Allowance | None) -> Allowance | None:
            old = old or Allowance()
            return old.blocked(until, failure) if until > old.blocked_until else None

        # Not behind the lock: the calls that queue there must see it.
        await storage.update_or_replace(self._tables, self._rng, _address(subscription), Allowance, block)

    async def _share(self) -> float:
        return 1 - (await self._fleet.read(max_age=30)).config.rate_limit_reserve

    def _count(self, kind: CallKind, calls: int) -> None:
        for _ in range(calls):
            self._telemetry.called_azure(kind)

    async def _take(
        self, subscription: str, kind: CallKind, set_key: str | None, share: float, calls: int
    ) -> float:
        wait = 0.0

        def take(allowance: Allowance, now: float) -> Allowance:
            nonlocal wait
            allowance, wait = spend(allowance, kind, set_key, share, now, acting.get(), calls)
            return allowance

        await self._change(subscription, take)
        return wait

    async def _change(self, subscription: str, take: Callable[[Allowance, float], Allowance]) -> None:
        """Take tokens from the stored allowance, unless Azure has said to wait."""

        def change(old: Allowance | None) -> Allowance:
            allowance, now = old or Allowance(), self._now()
            if now < allowance.blocked_until:
                raise Deferred(allowance.blocked_until, allowance.blocked_by)
            return take(allowance, now)

        async with self._locks[subscription]:
            await storage.update_or_replace(
                self._tables, self._rng, _address(subscription), Allowance, change
            )


def _address(subscription: str) -> tuple[str, str, str]:
    return storage.FLEET, "rates", subscription.lower()
