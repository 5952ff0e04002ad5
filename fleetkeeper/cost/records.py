"""What accounting stores. Field names and defaults are a promise to rows that are kept for over a year."""

from datetime import UTC, date, datetime
from operator import add

from msgspec import Struct
from msgspec.structs import astuple

DAY = 86400


class Used(Struct, frozen=True, omit_defaults=True, gc=False):
    """Amounts that can be summed over days and pools. Times are in seconds."""

    running: float = 0
    spot: float = 0
    """A part of `running`, like `estimated` and `watched`."""
    estimated: float = 0
    """The set went unlisted for too long, so VMs may have come and gone unseen."""
    watched: float = 0
    """In pools whose nodes say what they run."""
    busy: float = 0
    parked: float = 0
    cost: float = 0
    priced: float = 0
    """Running or parked, at a known price."""
    unpriced: float = 0
    waited: float = 0
    """Summed over all items of work."""
    jobs: float = 0
    """Not always whole: those that started between two passes are shared among the days between them."""
    timed_jobs: float = 0
    """The part of `jobs`, and of `waited`, from pools that know both. Only these give a mean wait."""
    timed_wait: float = 0

    def __add__(self, other: "Used") -> "Used":
        return Used(*map(add, astuple(self), astuple(other)))


class RepositoryUse(Struct, frozen=True, array_like=True, gc=False):
    """What one repository's jobs amounted to. Times are in seconds."""

    busy: float = 0
    jobs: int = 0
    waited: float = 0


class Tally(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What one pool used in one day (UTC) under one set of tags, and in one currency.

    It holds totals and not increments, so storing it twice counts nothing twice.
    """

    pool: str
    began_at: float
    """With `pool`, its identity."""
    tags: dict[str, str] = {}
    currency: str = ""
    """This is empty if the user typed the prices and had named no currency."""
    used: Used = Used()
    repositories: dict[str, RepositoryUse] = {}
    version: int = 0
    """Of two copies, the higher is the later, whatever the clocks said."""

    @property
    def day(self) -> date:
        return day_of(self.began_at)


class Prices(Struct, frozen=True, omit_defaults=True):
    running: float | None = None
    parked: float | None = None
    spot: bool = False


class Meter(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A pool's open tally, and how things stood at its last pass, which holds until the next."""

    at: float
    open: Tally
    closed: tuple[Tally, ...] = ()
    """Those that have yet to be copied to the archive."""
    archived_at: float = 0
    prices: dict[str, Prices] = {}
    """By set key."""
    resync_interval: float = 0
    reports: bool = False
    waiting: int | None = None
    """None where the demand knows nothing of waiting work."""
    busy_seconds: float = 0
    """The sum of its nodes' own running totals, like `jobs_seen`."""
    jobs_seen: int = 0


def day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment, UTC).date()
