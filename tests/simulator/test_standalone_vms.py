"""The simulated Azure makes, refuses and removes standalone VMs as Azure does."""

import asyncio
import functools
import json
from urllib.parse import urlencode

import pytest

from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.cloud import ENDPOINT, FLEETKEEPER, Cloud, Switches
from fleetkeeper.simulator.cloud.bodies import merged
from fleetkeeper.simulator.cloud.standalone import MachineSwitches
from fleetkeeper.simulator.cloud.standalone.examples import vm_request
from fleetkeeper.simulator.cloud.wire import Request

TAGS = {"fleetkeeper-pool": "p"}
VMS, DISKS = "Microsoft.Compute/virtualMachines", "Microsoft.Compute/disks"
CARDS, ADDRESSES = "Microsoft.Network/networkInterfaces", "Microsoft.Network/publicIPAddresses"


def in_virtual_time(test):
    @functools.wraps(test)
    def run(**arguments):
        run_virtual(test(**arguments))

    return run


class Azure:
    def __init__(self, general=None, **switches):
        self.cloud = Cloud(switches=general)
        self.cloud.standalone.switches = MachineSwitches(**switches)
        self.pool = self.cloud.standalone.add_pool("p")
        self.group = self.pool.resource_group

    def send(self, method, url, body=None, headers=None):
        content = json.dumps(body).encode() if body else b""
        reply = self.cloud.handle(Request(method, url, headers or {}, content, FLEETKEEPER))
        return reply, json.loads(reply.body or "{}")

    def call(self, method, path, body=None, headers=None):
        separator = "&" if "?" in path else "?"
        url = f"{ENDPOINT}{self.group.id}/providers/{path}{separator}api-version=2026-04-01"
        return self.send(method, url, body, headers)

    def put(self, name="a", changes=None, headers=None, **options):
        body = merged(vm_request(name, self.group.network, tags=TAGS, **options), {"properties": changes})
        return self.call("PUT", f"{VMS}/{name}", body, headers)

    def outcome(self, reply):
        """The error code of the refusal or of the operation, or else the operation's status."""
        response, body = reply
        if response.status < 400:
            _, body = self.send("GET", response.headers["Azure-AsyncOperation"])
        return body["error"]["code"] if "error" in body else body["status"]

    def kinds_left(self):
        return sorted(name.partition("/")[0] for name in self.group.contents())


@in_virtual_time
async def test_a_vm_is_made_with_tagged_parts_and_deleted_with_them():
    azure = Azure()
    created = azure.put(custom_data=b"secret")
    assert (created[0].status, azure.outcome(created)) == (201, "InProgress")
    await asyncio.sleep(121)
    assert (azure.outcome(created), azure.pool.running[0].custom_data) == ("Succeeded", b"secret")
    for kind in (VMS, CARDS, ADDRESSES, DISKS):
        assert [each["tags"] for each in azure.call("GET", kind)[1]["value"]] == [TAGS]
    listed = azure.call("GET", VMS)[1]["value"][0]["properties"]
    assert "instanceView" not in listed
    assert "customData" not in listed["osProfile"]
    view = azure.call("GET", f"{VMS}/a?$expand=instanceView")[1]["properties"]["instanceView"]
    assert view["statuses"][1]["code"] == "PowerState/running"
    deleted = azure.call("DELETE", f"{VMS}/a?forceDeletion=true")
    await asyncio.sleep(61)
    assert (azure.outcome(deleted), azure.group.contents()) == ("Succeeded", [])
    assert azure.call("DELETE", f"{VMS}/a")[0].status == 204
    assert azure.pool.cost == pytest.approx(0.096 * 182 / 3600, rel=0.02)


@pytest.mark.parametrize(("honoured", "status"), [(True, 412), (False, 200)])
@in_virtual_time
async def test_a_repeated_put_makes_no_second_vm_and_a_changed_one_is_refused(honoured, status):
    azure = Azure(if_none_match_honoured=honoured)
    azure.put()
    assert azure.put(headers={"if-none-match": "*"})[0].status == status
    assert azure.outcome(azure.put(custom_data=b"other")) == "PropertyChangeNotAllowed"
    assert len(azure.pool.created) == 1


def ephemeral(size_gb, placement="ResourceDisk"):
    disk = {"diffDiskSettings": {"option": "Local", "placement": placement}, "diskSizeGB": size_gb}
    return {"storageProfile": {"osDisk": disk}}


TRUSTED = {"securityProfile": {"securityType": "TrustedLaunch"}}


@pytest.mark.parametrize(
    ("size", "changes", "code"),
    [
        ("Standard_D2ds_v5", ephemeral(75), "InProgress"),
        ("Standard_D2ds_v5", ephemeral(75) | TRUSTED, "NotSupported"),
        ("Standard_D2ds_v5", ephemeral(30, "NvmeDisk"), "NotSupported"),
        ("Standard_D2s_v5", ephemeral(30), "NotSupported"),
        ("Standard_D2s_v5", {"storageProfile": {"osDisk": {"diskSizeGB": 20}}}, "OperationNotAllowed"),
        ("Standard_D2s_v5", {"storageProfile": {"imageReference": {"sku": "x"}}}, "PlatformImageNotFound"),
        ("Standard_D2s_v5", {"evictionPolicy": "Delete"}, "InvalidParameter"),
        ("Standard_D2s_v5", {"unheardOf": 1}, "BadRequest"),
        ("Standard_D2s_v9", {}, "InvalidParameter"),
        ("Standard_D2ps_v5", {}, "BadRequest"),
        ("Standard_D4_v3", {}, "BadRequest"),
        ("Standard_DC4as_v5", {}, "BadRequest"),
        ("Standard_B2s", {"priority": "Spot"}, "AzureSpotIsNotSupportedForThisVMSize"),
        ("Standard_F2s_v2", {}, "SkuNotAvailable"),
    ],
)
@in_virtual_time
async def test_settings_that_do_not_go_together_are_refused(size, changes, code):
    azure = Azure()
    azure.cloud.restrictions["Standard_F2s_v2"] = "Location"
    assert azure.outcome(azure.put(size=size, changes=changes)) == code
    assert bool(azure.group.contents()) == (code == "InProgress")


@pytest.mark.parametrize("fails", ["at_once", "in_operation"])
@in_virtual_time
async def test_a_new_subscription_has_few_cpus_and_three_addresses(fails):
    azure = Azure(address_limit_fails=fails)
    azure.cloud.standalone.limit_like_a_new_subscription()
    assert "standardDSv5Family" in azure.put()[1]["error"]["message"]
    replies = [azure.put(name, size="Standard_D2s_v3", spot=name < "c") for name in "abcde"]
    assert (replies[-1][0].status == 201) == (fails == "in_operation")
    await asyncio.sleep(121)
    outcomes = ["Succeeded", "OperationNotAllowed", "Succeeded", "Succeeded", "PublicIPCountLimitReached"]
    assert list(map(azure.outcome, replies)) == outcomes


@in_virtual_time
async def test_a_stock_out_strikes_one_size_and_priority_and_can_leave_parts():
    azure = Azure(Switches(failed_vms="vanish"), failed_create_leaves_parts=True)
    azure.cloud.stock_out(size="Standard_D2s_v5", spot=True)
    replies = [azure.put("a", spot=True), azure.put("b"), azure.put("c", spot=True, size="Standard_F2s_v2")]
    await asyncio.sleep(121)
    assert list(map(azure.outcome, replies)) == ["AllocationFailed", "Succeeded", "Succeeded"]
    assert (len(azure.pool.vms), len(azure.group.parts)) == (2, 9)


@in_virtual_time
async def test_parts_that_an_eviction_left_can_be_deleted_only_in_time_and_in_order():
    azure = Azure(eviction_leaves="parts", part_names="as_asked")
    azure.put(spot=True)
    card, address, disk = f"{CARDS}/a-card", f"{ADDRESSES}/a-address", f"{DISKS}/a-disk"

    def delete_all():
        return [azure.outcome(azure.call("DELETE", path)) for path in (card, address, disk)]

    assert delete_all() == ["NicInUse", "PublicIPAddressCannotBeDeleted", "OperationNotAllowed"]
    azure.cloud.evict(azure.pool.vms[0], notice=False)
    assert delete_all() == ["NicReservedForAnotherVm", "PublicIPAddressCannotBeDeleted", "InProgress"]
    await asyncio.sleep(181)
    azure.call("DELETE", card)
    await asyncio.sleep(11)
    assert azure.kinds_left() == ["publicIPAddresses"]
    azure.call("DELETE", address)
    await asyncio.sleep(11)
    assert azure.kinds_left() == []


@in_virtual_time
async def test_a_put_needs_the_right_to_join_the_subnet():
    azure = Azure()
    azure.cloud.deny("*/subnets/join/action")
    assert azure.outcome(azure.put()) == "LinkedAuthorizationFailed"


@in_virtual_time
async def test_prices_come_in_pages_among_rows_that_are_not_linux_prices():
    azure = Azure()
    azure.cloud.prices.page_size = 4
    odata = "armSkuName eq 'Standard_D2as_v5' and priceType eq 'Consumption'"
    url, rows = f"{ENDPOINT}/api/retail/prices?{urlencode({'$filter': odata})}", []
    while url:
        page = azure.send("GET", url)[1]
        url, rows = page["NextPageLink"], rows + page["Items"]
    linux = {r["meterName"]: r["retailPrice"] for r in rows if r["productName"].endswith("Dasv5 Series")}
    assert (len(rows), round(linux["D2as v5"], 3), round(linux["D2as v5 Spot"], 3)) == (8, 0.086, 0.011)
    assert azure.send("GET", f"{ENDPOINT}/api/retail/prices?$filter=type eq 'x'")[0].status == 400
