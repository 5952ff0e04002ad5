import logging

import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError
from azure.core.pipeline.transport import AsyncHttpTransport

from fleetkeeper.common.errors import Refused
from fleetkeeper.common.retry_after import LONGEST_WAIT
from fleetkeeper.compute.arm import client as arm_module
from fleetkeeper.compute.arm.classify import DEFAULT_THROTTLE_WAIT
from fleetkeeper.compute.arm.client import Arm
from fleetkeeper.compute.scale_set.reader import AzureCompute
from fleetkeeper.compute.scale_set.urls import API_VERSION
from fleetkeeper.control.ports import AzureError, Deferred
from fleetkeeper.core.cloud import Progress, Usage
from tests.support.canned_arm import REF, RecordingGate, canned_arm, listed_vm

WRITES = {
    "resize": lambda writer: writer.resize(REF, 3, '"7"'),
    "upgrade": lambda writer: writer.upgrade(REF, ["1"]),
    "reimage": lambda writer: writer.reimage(REF, ["1"]),
    "delete": lambda writer: writer.delete(REF, ["1"]),
    "deallocate": lambda writer: writer.deallocate(REF, ["1"]),
    "start": lambda writer: writer.start(REF, ["1"]),
}


@pytest.fixture
async def arm():
    async with canned_arm() as arm:
        yield arm


async def failure_of(call):
    with pytest.raises(AzureError) as raised:
        await call
    return raised.value.failure


class Credential:
    def __init__(self, error=None):
        self.scopes, self.error = [], error

    async def get_token(self, *scopes, **_):
        self.scopes += scopes
        if self.error:
            raise self.error
        return AccessToken("the-token", 2**40)


class DeadEnd(AsyncHttpTransport):
    """Notes each request, and sends none."""

    def __init__(self):
        self.requests = []

    async def send(self, request, **_):
        self.requests.append(request)
        raise ServiceRequestError(f"cannot reach {request.url}")

    async def open(self): ...
    async def close(self): ...
    async def __aexit__(self, *_): ...


async def test_a_resize_sends_the_capacity_alone_with_its_etag(arm):
    operation = f"{arm.url}/operations/1?s=signed"
    arm.answer({"sku": {"capacity": 3}}, headers={"Azure-AsyncOperation": operation, "Retry-After": "10"})
    assert await arm.compute.writer().resize(REF, 3, '"7"') == Progress("running", operation, 10)
    [seen] = arm.seen
    assert (seen.method, seen.path, seen.body) == ("PATCH", REF.id, {"sku": {"capacity": 3}})
    assert seen.headers["If-Match"] == '"7"'
    assert seen.query == {"api-version": API_VERSION}, "reads and the SDK's writes use one version"
    assert arm.gate.admitted == [(REF.subscription, "resize", REF.key)]


async def test_a_resize_to_zero_without_an_etag_may_finish_at_once(arm):
    arm.answer({})
    assert await arm.compute.writer().resize(REF, 0, None) == Progress("succeeded")
    assert arm.seen[0].body == {"sku": {"capacity": 0}}
    assert "If-Match" not in arm.seen[0].headers


@pytest.mark.parametrize(
    ("action", "verb"), [("upgrade", "manualupgrade"), ("reimage", "reimage"), ("delete", "delete")]
)
async def test_an_action_names_its_instances(arm, action, verb):
    arm.answer(status=202, headers={"Azure-AsyncOperation": f"{arm.url}/op"})
    progress = await getattr(arm.compute.writer(), action)(REF, ("4", "9"))
    assert progress == Progress("running", f"{arm.url}/op")
    [seen] = arm.seen
    assert (seen.method, seen.path, seen.body) == ("POST", f"{REF.id}/{verb}", {"instanceIds": ["4", "9"]})


@pytest.mark.parametrize("action", ["upgrade", "reimage", "delete", "deallocate", "start"])
@pytest.mark.parametrize("ids", [[], ["*"], ["1", ""], "12"])
async def test_an_action_that_could_mean_every_vm_is_never_sent(arm, action, ids):
    with pytest.raises(ValueError, match="name each"):
        await getattr(arm.compute.writer(), action)(REF, ids)
    assert arm.seen == arm.gate.admitted == []


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("status", [500, 503, 307, 429, 409])
async def test_a_write_is_sent_once_whatever_the_answer(arm, write, status):
    error = {"error": {"code": "MissingSubscriptionRegistration", "message": "Register 'Microsoft.Compute'."}}
    arm.answer(error, status, {"Retry-After": "1", "Location": f"{arm.url}/elsewhere"})
    assert (await failure_of(write(arm.compute.writer()))).status == status
    assert len(arm.seen) == 1


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_a_write_whose_connection_drops_is_transient_and_not_repeated(arm, write):
    arm.answer({"value": []})
    await arm.compute.vms(REF, False)
    arm.answer(status="drop")
    failure = await failure_of(write(arm.compute.writer()))
    assert (failure.kind, failure.status, len(arm.seen)) == ("transient", None, 2)


async def test_a_call_with_no_reply_times_out(arm, monkeypatch):
    monkeypatch.setattr(arm_module, "CALL_TIMEOUT", 0.05)
    arm.answer(status="hang")
    failure = await failure_of(arm.compute.writer().delete(REF, ["1"]))
    assert (failure.kind, failure.status, failure.code) == ("transient", None, "NoReply")


async def test_an_accepted_write_that_cannot_be_followed_is_not_called_done(arm):
    arm.answer(status=202)
    failure = await failure_of(arm.compute.writer().reimage(REF, ["1"]))
    assert (failure.kind, failure.status) == ("transient", None)


async def test_a_refused_resize_carries_its_quota_figures(arm):
    message = "exceeding approved LowPriorityCores quota. Current Limit: 10, Current Usage: 8"
    arm.answer({"error": {"code": "OperationNotAllowed", "message": message}}, 409)
    failure = await failure_of(arm.compute.writer().resize(REF, 9, None))
    assert (failure.kind, failure.status, failure.usage) == ("quota", 409, Usage("lowPriorityCores", 10, 8))


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "1200"}, 1200),
        ({"Retry-After": "Mon, 05 Jan 2026 10:01:30 GMT", "Date": "Mon, 05 Jan 2026 10:00:00 GMT"}, 90),
        ({"Retry-After": "9" * 30}, LONGEST_WAIT),
        ({"Retry-After": "nan"}, DEFAULT_THROTTLE_WAIT),
        ({}, DEFAULT_THROTTLE_WAIT),
    ],
)
async def test_a_429_is_told_to_the_gate_and_raised(arm, headers, wait):
    arm.answer(status=429, headers=headers)
    failure = await failure_of(arm.compute.scale_set(REF))
    assert (failure.kind, failure.retry_after) == ("throttled", wait)
    assert arm.gate.throttles == [(REF.subscription, failure)]


async def test_a_call_that_the_gate_defers_is_not_sent(arm):
    arm.gate.refusal = Deferred(100)
    with pytest.raises(Deferred):
        await arm.compute.writer().resize(REF, 1, None)
    assert arm.seen == []


async def test_each_page_passes_the_gate_and_a_repeated_vm_counts_once(arm):
    arm.answer({"value": [listed_vm(0), listed_vm(1)], "nextLink": f"{arm.url}/more?t=a%2Bb{{c}}"})
    arm.answer({"value": [], "nextLink": f"{arm.url}/last"})
    arm.answer({"value": [listed_vm(1, "PowerState/running"), listed_vm(2)], "nextLink": None})
    vms = await arm.compute.vms(REF, False)
    assert [(vm.vm_id, vm.power) for vm in vms] == [
        ("vm-0", "unknown"),
        ("vm-1", "running"),
        ("vm-2", "unknown"),
    ]
    assert arm.gate.admitted == [(REF.subscription, "list_vms", REF.key)] * 3
    assert arm.seen[0].query == {"api-version": API_VERSION, "$expand": "instanceView"}
    assert arm.seen[1].query == {"t": "a+b{c}"}


@pytest.mark.parametrize(
    "page",
    [
        {"value": [listed_vm(1, vmId=None)]},
        {"value": [listed_vm(1, vmId="vm-0")]},
        {"value": [listed_vm(0, vmId="another")]},
        {},
        b"<html>",
        b'{"value": [',
        b"",
    ],
)
async def test_one_bad_page_fails_the_whole_listing(arm, page):
    arm.answer({"value": [listed_vm(0)], "nextLink": f"{arm.url}/more"})
    arm.answer(page)
    assert (await failure_of(arm.compute.vms(REF, False))).code == "UnreadableReply"


@pytest.mark.parametrize("links", [["a", "a"], ["a", "b", "c"]], ids=["circular", "too long"])
async def test_a_listing_that_never_ends_is_given_up(arm, monkeypatch, links):
    monkeypatch.setattr(arm_module, "MAX_PAGES", 3)
    for link in links:
        arm.answer({"value": [], "nextLink": f"{arm.url}/{link}"})
    assert (await failure_of(arm.compute.vms(REF, False))).code == "EndlessListing"
    assert len(arm.seen) == len(links)


async def test_a_flexible_set_lists_only_its_own_members(arm):
    def member(name, set_id):
        link = {"virtualMachineScaleSet": {"id": set_id}} if set_id else {}
        tags = {"VirtualMachineProfileTimeCreated": "4/3/2025 7:34:39 PM +00:00"}
        return {"name": name, "tags": tags, "zones": ["2"], "properties": {"vmId": name, **link}}

    arm.answer(
        {"value": [member("ours", REF.id.upper()), member("theirs", f"{REF.id}0"), member("lone", None)]}
    )
    [vm] = await arm.compute.vms(REF, True)
    assert (vm.instance_id, vm.zone, vm.profile_time, vm.latest_model) == ("ours", "2", 1743708879, True)
    assert arm.seen[0].query["$filter"] == f"'virtualMachineScaleSet/id' eq '{REF.id}'"
    assert arm.gate.admitted[0][1] == "list_flexible_vms"


@pytest.mark.parametrize(
    ("body", "status", "state"),
    [
        ({"status": "InProgress"}, 200, "running"),
        ({"status": "SomethingNew"}, 200, "running"),
        (b"", 202, "running"),
        ({"status": "Succeeded"}, 200, "succeeded"),
        ({"status": "Failed"}, 200, "failed"),
        ({"status": "Canceled"}, 200, "canceled"),
        (b"", 404, "unknown"),
    ],
)
async def test_a_poll_reports_how_the_operation_stands(arm, body, status, state):
    arm.answer(body, status)
    progress = await arm.compute.operation(REF.subscription, f"{arm.url}/op")
    assert progress.state == state
    assert (progress.failure is not None) == (state in ("failed", "canceled"))


async def test_an_empty_poll_means_success_only_on_a_location_link(arm):
    arm.answer()
    arm.answer()
    assert (await arm.compute.operation("s", f"{arm.url}/op?monitor=true")).state == "succeeded"
    assert (await failure_of(arm.compute.operation("s", f"{arm.url}/op"))).code == "UnreadableReply"


async def test_links_to_another_server_are_not_followed(arm):
    async with canned_arm() as other:
        arm.answer({"value": [], "nextLink": f"{other.url}/more"})
        arm.answer(status=202, headers={"Azure-AsyncOperation": f"{other.url}/op"})
        for call in (
            arm.compute.vms(REF, False),
            arm.compute.writer().delete(REF, ["1"]),
            arm.compute.operation("s", f"{other.url}/op"),
        ):
            assert (await failure_of(call)).code == "ForeignLink"
        assert other.seen == []


def test_only_the_endpoints_own_origin_is_its_own():
    arm = Arm("https://arm.test/", None, RecordingGate(), DeadEnd())
    for own in ("https://arm.test/a", "https://ARM.test:443/a"):
        assert arm.own_link(own) == own
    for link in (
        "http://arm.test/",
        "https://arm.test.x/",
        "https://arm.test@x/",
        "https://arm.test:4/",
        "//x",
    ):
        with pytest.raises(AzureError):
            arm.own_link(link)


async def test_a_signed_link_reaches_no_log_and_no_error(arm, caplog):
    caplog.set_level(logging.DEBUG)
    arm.answer(status=202, headers={"Azure-AsyncOperation": f"{arm.url}/op?s=SIGNATURE"})
    arm.answer({"status": "Succeeded"})
    await arm.compute.operation("s", (await arm.compute.writer().delete(REF, ["1"])).url)
    assert not [r for r in caplog.records if "SIGNATURE" in r.getMessage() and r.name != "aiohttp.access"]
    unreachable = AzureCompute("https://arm.test", None, RecordingGate(), DeadEnd())
    assert "SIGNATURE" not in str(
        await failure_of(unreachable.operation("s", "https://arm.test/op?s=SIGNATURE"))
    )


async def test_plain_http_carries_no_credential():
    credential = Credential()
    async with canned_arm(credential) as arm:
        arm.answer({"value": []})
        await arm.compute.usages("s", "eastus")
    assert "Authorization" not in arm.seen[0].headers
    assert credential.scopes == []


def test_plain_http_is_for_loopback_only():
    with pytest.raises(Refused, match="loopback"):
        AzureCompute("http://arm.test", None, RecordingGate(), DeadEnd())


async def test_subscriptions_share_one_transport_and_one_token_for_the_endpoint():
    credential, transport = Credential(), DeadEnd()
    compute = AzureCompute("https://arm.test", credential, RecordingGate(), transport)
    for subscription in ("a", "b"):
        await failure_of(compute.skus(subscription, "eastus"))
    assert [request.headers["Authorization"] for request in transport.requests] == ["Bearer the-token"] * 2
    assert credential.scopes == ["https://arm.test/.default"]


async def test_a_missing_login_is_an_auth_failure_that_says_what_to_do():
    credential = Credential(ClientAuthenticationError("Please run 'az login' to set up an account"))
    compute = AzureCompute("https://arm.test", credential, RecordingGate(), DeadEnd())
    failure = await failure_of(compute.scale_set(REF))
    assert failure.kind == "auth"
    assert "az login" in failure.message
