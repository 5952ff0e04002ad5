"""Prints examples/agent/cloud-init.yaml, the same boot for the VMs of a user's own scale sets."""

from fleetkeeper.boot.document import RUNNER_RELEASES, azure_metadata_line, document

_HEADING = """\
# Turns a stock Ubuntu VM (22.04 or later) into a Fleetkeeper node, for batch jobs or for GitHub Actions.
# Fill in agent.env below, and pass a copy of this file as the scale set's custom data.
# Do not pass it as user data: every process on a VM can read that, join token included.
# `python -m fleetkeeper.boot.example` prints this file.
"""
_ENVIRONMENT = f"""\
FLEETKEEPER_URL=__FLEETKEEPER_URL__
FLEETKEEPER_POOL=__FLEETKEEPER_POOL__
FLEETKEEPER_JOIN_TOKEN=__FLEETKEEPER_JOIN_TOKEN__
# In a GitHub pool, change `none` to `latest`, or to a release of the runner such as 2.336.0.
GITHUB_RUNNER=none
GITHUB_RUNNER_RELEASES={RUNNER_RELEASES}
# `yes` gives jobs Git, Docker and sudo. A job can then read the join token above.
BUILD_TOOLS=no
# `yes` stops SSH, and drops all inbound traffic that firewall.nft does not let in.
FIREWALL=no
# `yes` checks in for a worker, with the programs busy, close and open in /etc/fleetkeeper/worker.
WORKER_CHECKS_IN=no
# The boot fails after this many seconds. Keep it about three minutes below the pool's boot_timeout.
BOOT_SECONDS=720
"""


def example() -> str:
    return document(_ENVIRONMENT + azure_metadata_line(), heading=_HEADING)


if __name__ == "__main__":
    print(example(), end="")
