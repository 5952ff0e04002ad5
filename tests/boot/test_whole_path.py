"""The whole path, with the real agent as a process. `make boot-check` also runs the real boot script."""

from fleetkeeper.demo.deployment import runners_on
from tests.boot.whole_path import walk
from tests.support.empty_subscription import bare_up  # noqa: F401


async def test_two_commands_lead_to_a_green_job_and_nothing_is_left(bare_up, tmp_path):  # noqa: F811
    """The subscription has no spot quota here. The demo's first chapter has some."""
    assert await walk(bare_up, tmp_path, 0, runners_on, "echo Hello") == "Hello\n"
