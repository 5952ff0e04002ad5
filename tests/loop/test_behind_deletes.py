"""Work whose set is deleting a VM goes to another set, sooner the less that costs."""

import math

import pytest

from benchmarks.behind_deletes import wait_of_a_job
from tests.support.world import play


def outcome(price_ratio, stuck_for):
    """How long the job waited, and whether the second set had to make a VM."""

    async def story(world):
        wait = await wait_of_a_job(world, price_ratio, stuck_for)
        world.cloud.release_stuck()
        return wait, "second" if world.cloud.sets[1].created else "first"

    return play(story)


@pytest.mark.parametrize(
    ("price_ratio", "stuck_for", "most_added", "bought_from"),
    [
        (1, 0, 1, "second"),
        (1, math.inf, 1, "second"),
        (1.25, 0, 30, "second"),
        (4, 0, 90, "first"),
        (4, math.inf, 90, "second"),
    ],
)
def test_a_wait_behind_a_delete_is_weighed_against_the_price(price_ratio, stuck_for, most_added, bought_from):
    usual_wait, _ = outcome(1, None)
    wait, chosen = outcome(price_ratio, stuck_for)
    assert wait - usual_wait <= most_added
    assert chosen == bought_from
