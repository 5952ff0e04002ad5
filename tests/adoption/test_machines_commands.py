"""`doctor` and `init` on a group with no scale set, and on pools of machines."""

from pathlib import Path

from fleetkeeper.config.parse import parse_config
from tests.support.cli import run


def test_on_an_empty_group_doctor_points_to_machines(cloud):
    result = run("doctor", "empty")
    assert (result.code, result.out) == (0, "")
    assert "`machines`" in result.err
    assert run("doctor", "empty", "--json").json()["scale_sets"] == []


def test_on_an_empty_group_init_writes_a_pool_of_machines_that_doctor_accepts(cloud):
    result = run("init", "empty")
    assert (result.code, "github connect" in result.err) == (0, True)
    assert parse_config(Path("fleet.yaml").read_bytes()).pools["batch"].machines.cpus == 2
    examined = run("doctor")
    assert (examined.code, "Run `azd up`" in examined.out) == (0, True)


def test_doctor_says_how_many_machines_fit_and_which_quota_leaves_no_room(cloud, machines):
    cloud.standalone.limit_like_a_new_subscription(spot_cpus=0)
    run("init", "empty")
    [report] = run("doctor", "--json").json()["machines"]
    assert report["answer"].endswith("room for 3 more at once.")
    cloud.quotas.set("cores", 0)
    result = run("doctor")
    assert (result.code, "raise the quota cores in eastus" in result.out) == (1, True)
    assert not [call for call in cloud.calls if call.is_write]
