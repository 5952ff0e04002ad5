"""What Table storage charges: time for each page and entity, and throttling past its targets."""

import math
from collections import defaultdict, deque
from collections.abc import Awaitable
from dataclasses import dataclass

from fleetkeeper.control.ports import RETRY_WAITS, StorageError
from fleetkeeper.simulator.clock import DONE, latency, now

_MINUTE = 60


@dataclass(frozen=True, kw_only=True)
class TableCosts:
    """Times are in seconds, and come on top of the latency of every storage call."""

    further_page: float = 0
    """Each page of a query after the first."""
    entity_read: float = 0
    entity_written: float = 0
    partition_limit: float = math.inf
    """Entities a second."""
    account_limit: float = math.inf
    burst: float = 5
    """How many seconds' worth of a limit may be used at once. Azure does not publish this."""


class Rate:
    """Counts the entities of one partition, or of the account."""

    __slots__ = ("_allowance", "_allowed_at", "_in_minute", "_peak", "_seconds", "entities", "throttled")

    def __init__(self) -> None:
        self.entities = 0
        self.throttled = 0
        """Requests that were refused, each repeat of a read included."""
        self._seconds: deque[list[int]] = deque()
        """Each second of the last minute that had entities, with their number."""
        self._in_minute = self._peak = 0
        self._allowance, self._allowed_at = 0.0, -math.inf

    @property
    def peak(self) -> float:
        """Entities a second, averaged over the busiest minute."""
        return self._peak / _MINUTE

    def allows(self, entities: int, limit: float, burst: float, at: float) -> bool:
        self._allowance = min(limit * burst, self._allowance + (at - self._allowed_at) * limit)
        self._allowed_at = at
        return self._allowance >= entities

    def add(self, entities: int, second: int) -> None:
        seconds = self._seconds
        if seconds and seconds[-1][0] == second:
            seconds[-1][1] += entities
        else:
            seconds.append([second, entities])
            while seconds[0][0] <= second - _MINUTE:
                self._in_minute -= seconds.popleft()[1]
        self.entities += entities
        self._allowance -= entities
        self._in_minute += entities
        if self._in_minute > self._peak:
            self._peak = self._in_minute


class TableLoad:
    """The load that all of the app's instances put on one storage account."""

    def __init__(self, costs: TableCosts) -> None:
        self.costs = costs
        self.reset()

    def reset(self) -> None:
        """Count afresh from now, so that a benchmark can leave out its setting up."""
        self.account = Rate()
        self.partitions: defaultdict[tuple[str, str], Rate] = defaultdict(Rate)
        """By table and partition."""

    @property
    def partition_peak(self) -> float:
        """The `peak` of the busiest partition."""
        return max((rate.peak for rate in self.partitions.values()), default=0)

    def read(self, table: str, partition: str, entities: int, further: bool = False) -> Awaitable[None]:
        """One page or row. Finding nothing costs as much as finding one entity."""
        entities = entities or 1
        seconds = self.costs.further_page * further + self.costs.entity_read * entities
        if not self._admit(table, partition, entities):
            return self._read_again(table, partition, entities, seconds)
        return latency(seconds) if seconds else DONE

    def write(self, table: str, partition: str, entities: int) -> Awaitable[None]:
        if not self._admit(table, partition, entities):
            raise _busy(table)
        return latency(self.costs.entity_written * entities) if self.costs.entity_written else DONE

    async def _read_again(self, table: str, partition: str, entities: int, seconds: float) -> None:
        """The table adapter, which memory stands in for, repeats a throttled read but never a write."""
        for wait in RETRY_WAITS:
            await latency(wait)
            if self._admit(table, partition, entities):
                return await latency(seconds)
        raise _busy(table)

    def _admit(self, table: str, partition: str, entities: int) -> bool:
        costs, rate, account, at = self.costs, self.partitions[table, partition], self.account, now()
        if (
            costs.partition_limit < math.inf
            and not rate.allows(entities, costs.partition_limit, costs.burst, at)
        ) or (
            costs.account_limit < math.inf
            and not account.allows(entities, costs.account_limit, costs.burst, at)
        ):
            rate.throttled += 1
            account.throttled += 1
            return False
        second = int(at)
        rate.add(entities, second)
        account.add(entities, second)
        return True


def _busy(table: str) -> StorageError:
    return StorageError(f"table {table}: 503 ServerBusy")
