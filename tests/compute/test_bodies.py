"""Replies from Compute: the recorded ones, and the cases that no recording shows."""

import json

import pytest

from fleetkeeper.compute.arm.classify import classify
from fleetkeeper.compute.scale_set import bodies
from fleetkeeper.compute.scale_set.profile import MAX_PROFILE, OVERFLOW
from fleetkeeper.compute.scale_set.skus import parse_skus
from fleetkeeper.compute.scale_set.vms import parse_uniform
from fleetkeeper.core.cloud import Failure, Progress, Size, Usage, Vm
from tests.support.canned_arm import REF, listed_vm
from tests.support.shared import shared


def sample(name):
    return shared("azure", "samples", "compute", f"{name}.json").read_bytes()


def scale_set(profile=None, properties=None, **fields):
    properties = properties or {"virtualMachineProfile": profile}
    body = {"id": REF.id, "location": "East US", "properties": properties, **fields}
    return bodies.parse_scale_set(json.dumps(body).encode())


def only_vm(vm):
    [parsed], _ = parse_uniform(json.dumps({"value": [vm]}).encode())
    return parsed


def extensions(*names, **properties):
    return {"extensionProfile": {"extensions": [{"name": n, "properties": properties} for n in names]}}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vmss_uniform", ("westus", 5, "Standard_DS1_v2", False, False, 100, None)),
        ("vmss_capacity_write_accepted", ("westus", 4, "Standard_DS1_v2", False, False, 100, None)),
        ("vmss_uniform_ephemeral", ("westus", 2, "Standard_DS1_v2", False, False, 100, None)),
        ("vmss_uniform_spot", ("westus", 2, "Standard_D3_v2", False, True, 1000, None)),
        ("vmss_flexible_no_profile", ("eastus", None, "", True, False, 1000, '"2"')),
    ],
)
def test_recorded_scale_sets(name, expected):
    s = bodies.parse_scale_set(sample(name))
    assert (s.region, s.capacity, s.size, s.flexible, s.spot, s.ceiling, s.etag) == expected
    assert (s.id, s.owner, s.profile_time) == (json.loads(sample(name))["id"], None, None)


def test_a_recorded_capacity_write_leaves_the_model_as_it_was():
    before, after = (
        bodies.parse_scale_set(sample(n)) for n in ("vmss_uniform", "vmss_capacity_write_accepted")
    )
    assert before.model_key == after.model_key
    assert after.profile["storageProfile.imageReference.sku"] == "2012-R2-Datacenter"


def test_a_recorded_flexible_profile_has_its_time_and_hides_its_key():
    flexible = scale_set(properties=json.loads(sample("vmss_flexible_properties")))
    assert flexible.flexible
    assert flexible.profile_time == pytest.approx(1724664396.377, abs=0.001)
    assert "ssh-rsa" not in str(flexible)


def test_recorded_vms():
    vms, link = parse_uniform(sample("vms_list_stale"))
    assert (link, [vm.instance_id for vm in vms]) == (None, ["1", "2"])
    assert vms[0] == Vm(
        vm_id="8da94fbb-0c7a-4b61-ad5c-821eb7b88dc7",
        instance_id="1",
        name="vmss1_1",
        computer_name="vmss11bde000001",
        size="Standard_DS1_v2",
        power="unknown",
        latest_model=False,
        image="18.04.202006101",
    )
    vm = only_vm(json.loads(sample("vm_protected_stale")))
    assert (vm.protected_from_scale_in, vm.protected_from_actions, vm.latest_model) == (True, True, False)


def test_the_recorded_listing_without_vm_ids_is_not_believed():
    with pytest.raises(ValueError, match="vmId"):
        parse_uniform(sample("vms_list_select_instance_view"))


@pytest.mark.parametrize(
    ("name", "power"), [("vm_instance_view_spot_evicted", "deallocated"), ("vmss_instance_view", "unknown")]
)
def test_recorded_instance_views(name, power):
    vm = only_vm(listed_vm(0, instanceView=json.loads(sample(name))))
    assert (vm.provisioning, vm.power) == ("succeeded", power)


def test_recorded_operations():
    assert bodies.parse_operation(sample("operation_in_progress"), 5) == Progress("running", retry_after=5)
    assert bodies.parse_operation(sample("operation_succeeded")) == Progress("succeeded")
    failure = Failure("transient", "InternalExecutionError", "An internal execution error occurred.")
    assert bodies.parse_operation(sample("operation_failed")) == Progress("failed", failure=failure)


@pytest.mark.parametrize(
    ("name", "kind", "code"),
    [
        ("error_404_vm_gone", "conflict", "NotFound"),
        ("error_409_not_spot", "config", "OperationNotAllowed"),
        ("error_412_etag", "conflict", "PreconditionFailed"),
        ("error_429_compute", "throttled", "OperationNotAllowed"),
    ],
)
def test_recorded_errors(name, kind, code):
    failure = classify(int(name.split("_")[1]), sample(name))
    assert (failure.kind, failure.code) == (kind, code)


def test_recorded_usages_keep_only_vcpu_quotas():
    assert bodies.parse_usages(sample("usages"))[0] == [
        Usage("cores", 100, 4),
        Usage("lowPriorityCores", 100, 0),
        Usage("standardDSv2Family", 100, 2),
        Usage("standardDSv3Family", 100, 0),
        Usage("standardFSv2Family", 100, 0),
        Usage("standardNCSv3Family", 0, 0),
    ]


def test_recorded_sizes():
    assert [sku.size for sku in parse_skus(sample("resource_skus"))[0]] == [
        Size("Standard_D2_v2", 2, 7, "standardDv2Family", "x64"),
        Size("Standard_D13_v2_Promo", 8, 56, "standardDv2PromoFamily", ""),
    ]


@pytest.mark.parametrize(
    ("state", "statuses", "expected"),
    [
        (
            "Creating",
            ["ProvisioningState/creating/osDone", "PowerState/running"],
            ("creating", "running", ""),
        ),
        ("Failed", ["ProvisioningState/failed/AllocationFailed"], ("failed", "unknown", "AllocationFailed")),
        (None, ["provisioningstate/Deleting", "POWERSTATE/Stopped"], ("deleting", "stopped", "")),
        ("Migrating", ["PowerState/hibernating", None], ("updating", "unknown", "")),
    ],
)
def test_a_vms_states(state, statuses, expected):
    vm = only_vm(listed_vm(0, *statuses, provisioningState=state))
    assert (vm.provisioning, vm.power, vm.failure_code) == expected


def test_a_vm_that_says_nothing_of_its_model_is_current():
    assert only_vm(listed_vm(0)).latest_model
    assert only_vm(listed_vm(0, latestModelApplied=None)).latest_model


def test_a_vms_time_is_read_or_left_unknown():
    assert only_vm(listed_vm(0, timeCreated="2026-01-05T11:00:00.0000000+01:00")).created_at == 1767607200
    assert only_vm(listed_vm(0, timeCreated="0001-01-01T00:00:00Z")).created_at is None
    assert only_vm(listed_vm(0, timeCreated="soon")).created_at is None


@pytest.mark.parametrize(
    ("tag", "owner"),
    [("aks-managed-poolName", "AKS"), ("__AzureDevOpsElasticPool", "Azure DevOps"), ("team", None)],
)
def test_tags_show_who_owns_a_set(tag, owner):
    assert scale_set(tags={tag: "x"}).owner == owner


@pytest.mark.parametrize(
    "profile",
    [
        lambda secret: {"osProfile": {"customData": secret}},
        lambda secret: {"osProfile": {"adminPassword": secret}},
        lambda secret: {"userData": secret},
        lambda secret: extensions("a", settings={"commandToExecute": secret}),
        lambda secret: extensions("a", protectedSettings={secret: 1}),
        lambda secret: {"diagnosticsProfile": {"storageUri": f"https://a.test/?sig={secret}"}},
        lambda secret: {"osProfile": {"ssh": {"publicKeys": [{"keyData": secret}]}}},
    ],
)
def test_a_secret_shows_as_a_change_and_never_as_itself(profile):
    old, new = scale_set(profile("hunter2")), scale_set(profile("hunter3"))
    assert "hunter" not in str(new)
    assert old.profile_hash != new.profile_hash
    assert old.profile.keys() == new.profile.keys()
    assert old.profile != new.profile


def test_only_what_makes_a_model_changes_the_hash():
    base = scale_set(
        extensions("a", "b", type="x") | {"subnet": REF.id}, zones=["1", "2"], sku={"name": "D2"}
    )
    profile = extensions("b", "a", type="x", provisioningState="Updating", settings={})
    profile |= {"subnet": REF.id.upper(), "timeCreated": "2026-01-05T10:00:00Z", "secrets": []}
    same = {"zones": ["2", "1"], "sku": {"name": "D2", "capacity": 9}, "tags": {"a": "b"}, "etag": "9"}
    assert scale_set(profile, **same).profile_hash == base.profile_hash
    for change in ({"zones": ["1"]}, {"sku": {"name": "D4"}}):
        assert scale_set(profile, **same | change).profile_hash != base.profile_hash


def test_a_huge_profile_is_bounded_and_still_shows_any_change():
    def huge(tag):
        many = extensions(*(f"e{n}" for n in range(500)), publisher="p" * 5000)
        return scale_set(many | {"licenseType": "A", "z": {"z": {"z": {"z": {"z": tag}}}}})

    old, new = huge("1"), huge("2")
    assert len(json.dumps(new.profile, separators=(",", ":"), ensure_ascii=False).encode()) < MAX_PROFILE + 50
    assert new.profile["licenseType"] == "A"
    assert [path for path in new.profile if new.profile[path] != old.profile[path]] == [OVERFLOW]
