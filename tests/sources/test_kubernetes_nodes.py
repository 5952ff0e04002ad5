"""Cordons, evictions and rights, on the real control plane."""

import pytest
import pytest_asyncio
from msgspec.structs import replace

from fleetkeeper.control.ports import SourceError
from fleetkeeper.core.node.blockers import needs_no_confirmation
from fleetkeeper.core.node.handshake import with_load
from fleetkeeper.core.node.states import Closing, Gone
from fleetkeeper.sources.probe import probe
from tests.support.kubernetes import PODS, KubernetesRig, daemon_set, document, set_phase
from tests.support.rig import TOKEN
from tests.support.workers import disconnect

pytestmark = pytest.mark.asyncio(loop_scope="module")

AUTOSCALER = "cluster-autoscaler.kubernetes.io"


@pytest_asyncio.fixture(loop_scope="module")
async def rig(control_plane):
    async with KubernetesRig(control_plane).running() as rig:
        yield rig


async def closing(rig, node, reason):
    """The node as a pass leaves it, an hour after it was closed while busy."""
    load = (await rig.demand()).loads[node.id]
    node = with_load(replace(node, service=Closing("c", reason, rig.now())), load, rig.now())
    rig.skew += 3600
    return rig.update(node)


async def terminating(rig):
    pods = await rig.pods()
    return [pod["metadata"]["labels"]["app"] for pod in pods if "deletionTimestamp" in pod["metadata"]]


async def run_protected_and_plain_pods(rig):
    await rig.plane.create(daemon_set(cpu="10m"))
    pinned = {"annotations": {f"{AUTOSCALER}/safe-to-evict": "false"}}
    for app, metadata in (("plain", {}), ("budgeted", {}), ("pinned", pinned)):
        (pod,) = await rig.submit(1, cpu="10m", metadata={"labels": {"app": app}, **metadata})
        await set_phase(rig.plane, pod, "Running")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}}
    await rig.plane.create(document("PodDisruptionBudget", "policy/v1", budget))


async def test_a_pod_that_lands_after_the_cordon_saves_its_node(rig):
    node = await rig.worker()
    (late,) = await rig.submit(1, cpu="3")
    assert not await rig.scheduler().close(node)
    assert not await rig.is_open(node)
    rig.skew += 15
    assert not await rig.scheduler().close(node)
    binding = {"metadata": {"name": late["metadata"]["name"]}, "target": {"name": "linux000000"}}
    await rig.plane.call("POST", f"{PODS}/{late['metadata']['name']}/binding", binding)
    rig.skew += 15
    assert not await rig.scheduler().close(node)
    await rig.finish()
    assert await rig.scheduler().close(node)


async def test_the_wait_starts_again_if_someone_lifts_the_cordon(rig):
    node = await rig.worker()
    assert await rig.close(node)
    await rig.plane.call("PATCH", rig.route(node), {"spec": {"unschedulable": None}})
    assert not await rig.scheduler().close(node)
    assert not await rig.is_open(node)


async def test_an_operator_who_cordons_just_before_us_keeps_the_node(rig):
    node = await rig.worker()
    rig.front.before_write = lambda: rig.take_offline(node)
    assert not await rig.close(node)
    await rig.scheduler().reopen(node)
    assert not await rig.is_open(node)


async def test_an_eviction_notice_drains_what_budgets_and_annotations_allow(rig):
    node = await rig.worker()
    await run_protected_and_plain_pods(rig)
    await rig.scheduler().evict(node)
    assert await terminating(rig) == ["plain"]
    assert (await rig.demand()).loads[node.id].running == 3, "a budget's 429 is no rate limit"


@pytest.mark.parametrize(
    ("reason", "drain_timeout", "evicted"),
    [
        ("scale_in", "10m", []),
        ("stale_model", "never", []),
        ("stale_model", "2h", []),
        ("stale_model", "10m", ["plain"]),
    ],
)
async def test_pods_are_evicted_only_after_drain_timeout_and_never_to_shrink(
    rig, reason, drain_timeout, evicted
):
    rig.configure({"drain_timeout": drain_timeout})
    node = await rig.worker()
    await run_protected_and_plain_pods(rig)
    node = await closing(rig, node, reason)
    assert not await rig.close(node)
    assert await terminating(rig) == evicted
    assert not needs_no_confirmation(node, rig.pool, rig.now()), (
        "the VM is never taken from under the pods that are left"
    )


@pytest.mark.parametrize("reason", ["scale_in", "dearer_set", "park", "lost"])
async def test_a_node_annotated_scale_down_disabled_is_kept_open_but_may_be_reimaged(rig, reason):
    node = await rig.worker()
    patch = {"metadata": {"annotations": {f"{AUTOSCALER}/scale-down-disabled": "true"}}}
    await rig.plane.call("PATCH", rig.route(node), patch)
    assert (await rig.demand()).loads[node.id].protected_from_scale_in
    assert not await rig.close(await closing(rig, node, reason))
    assert await rig.is_open(node)
    assert await rig.close(await closing(rig, node, "stale_model"))


async def test_a_node_is_heard_only_while_it_is_ready_and_past_its_start_up_taints(rig):
    taint = {"key": f"startup-taint.{AUTOSCALER}/drivers", "effect": "NoSchedule"}
    await rig.join(node := rig.vm(), taints=[taint])
    assert (await rig.demand()).loads == {}
    await rig.plane.call("PATCH", rig.route(node), {"spec": {"taints": None}})
    assert list((await rig.demand()).loads) == [node.id]
    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    await rig.plane.call("PATCH", f"{rig.route(node)}/status", silent)
    assert (await rig.demand()).loads == {}
    assert not await rig.close(node)


@pytest.mark.parametrize(
    ("silent", "seconds", "may_go"), [(True, 600, True), (True, 0, False), (False, 600, False)]
)
async def test_a_terminating_pod_keeps_a_silent_node_only_for_its_grace_period(rig, silent, seconds, may_go):
    node = await rig.worker()
    (pod,) = await rig.submit(1)
    await set_phase(rig.plane, pod, "Running")
    await rig.plane.call("DELETE", f"{PODS}/{pod['metadata']['name']}?gracePeriodSeconds=300")
    if silent:
        await disconnect(rig, node)
    rig.skew += seconds
    assert await rig.close(rig.update(replace(node, service=Closing("c", "lost", 0)))) == may_go


async def test_the_node_of_a_vm_that_has_gone_is_kept_for_a_successor_that_is_not_listed_yet(rig):
    old = await rig.worker()
    await rig.scheduler().evict(old)
    await rig.join(old)
    old, scheduler = rig.update(replace(old, presence=Gone(rig.now()))), rig.scheduler()
    await scheduler.demand(rig.nodes)
    await scheduler.forget(old)
    assert await rig.is_open(old)


async def test_a_credential_that_may_only_list_sizes_a_pool_and_doctor_names_what_it_lacks(rig):
    assert "may not" not in await probe(rig.pool, rig.settings)
    rbac, name = "rbac.authorization.k8s.io", {"name": "reader"}
    account = {"kind": "ServiceAccount", **name, "namespace": "default"}
    for each in (
        document("ServiceAccount", "v1", None, **name),
        {
            "kind": "ClusterRole",
            "rules": [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}],
        },
        {"kind": "ClusterRoleBinding", "roleRef": {"kind": "ClusterRole", **name}, "subjects": [account]},
    ):
        await rig.plane.create({"apiVersion": f"{rbac}/v1", "metadata": name, **each})
    issued = await rig.plane.call(
        "POST", "/api/v1/namespaces/default/serviceaccounts/reader/token", {"spec": {}}
    )
    rig.settings[TOKEN] = issued["status"]["token"]
    node = await rig.worker()
    await rig.submit(2)
    assert await rig.waiting() == 1
    lacking = "get nodes, patch nodes, delete nodes, create pods/eviction, list daemonsets.apps"
    assert f"the credential may not {lacking}" in await probe(rig.pool, rig.settings)
    with pytest.raises(SourceError, match="lacks a permission"):
        await rig.close(node)
    assert "linux_0 could not be closed" in (await rig.demand()).refusals[0]
