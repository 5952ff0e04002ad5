"""The whole path, with the VM's real boot script in a clean root. `make boot-check` runs this, as root."""

import pytest

from tests.boot.clean_roots import clean_roots
from tests.boot.whole_path import walk
from tests.support.empty_subscription import bare_up  # noqa: F401

JOB = """
    id -un
    sudo id -un 2>/dev/null
    git init --quiet --initial-branch=main repository
    docker info --format '{{.Containers}} containers'

    # As root, the job finds both of its VM's tokens, and tries to join again and to get another runner.
    eval "$(sudo cat /etc/fleetkeeper/agent.env 2>/dev/null)"
    node_token=$(sudo sh -c 'cat /var/lib/fleetkeeper/*/token' 2>/dev/null | tr -d '"')
    vm_id=$(basename "$(dirname "$METADATA_URL")")
    ask() {
        curl --silent --request POST --output /dev/null --write-out "$1 %{http_code}\\n" \\
            --header "Authorization: Bearer $2" "$FLEETKEEPER_URL/api/agent/$FLEETKEEPER_POOL/$vm_id/$1"
    }
    ask join "$FLEETKEEPER_JOIN_TOKEN"
    ask runner "$node_token"
"""


@pytest.mark.parametrize("spot_cpus", [3, 0])
async def test_two_commands_lead_to_a_green_job_and_nothing_is_left(bare_up, tmp_path, spot_cpus):  # noqa: F811
    output = await walk(bare_up, tmp_path, spot_cpus, lambda _, app, __: clean_roots(app.stage.cloud), JOB)
    assert output.splitlines() == ["fleetkeeper-task", "root", "0 containers", "join 401", "runner 409"]
