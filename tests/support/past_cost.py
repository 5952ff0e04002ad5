"""Days of cost in the archive, without playing them."""

from fleetkeeper.control.cost import archive
from fleetkeeper.cost.records import DAY, Tally, Used

HOUR = 3600


def used(hours, price=0.5):
    """A quarter of the hours are idle and half are spot. Each hour has four jobs, which waited 30 s each."""
    seconds, jobs = hours * HOUR, 4 * hours
    billed = {"unpriced": seconds} if price is None else {"priced": seconds, "cost": hours * price}
    work = {"jobs": jobs, "timed_jobs": jobs, "waited": 30 * jobs, "timed_wait": 30 * jobs}
    return Used(running=seconds, watched=seconds, busy=0.75 * seconds, spot=seconds / 2, **billed, **work)


async def add_day(app, pool, days_ago, amounts, currency="USD", repositories=None, **tags):
    tally = Tally(
        pool=pool,
        began_at=app.now() - days_ago * DAY,
        tags=tags,
        currency=currency,
        used=amounts,
        repositories=repositories or {},
    )
    await archive(app, tally)
