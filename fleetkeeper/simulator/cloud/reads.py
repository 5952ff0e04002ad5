"""Answers to GET: late where reads lag, in pages, and now and then incomplete."""

import random
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlencode

from msgspec.json import encode

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import bodies, errors
from fleetkeeper.simulator.cloud.catalogue import sku_row
from fleetkeeper.simulator.cloud.events import app_id
from fleetkeeper.simulator.cloud.resources import REGION, Json, ScaleSet, VmView
from fleetkeeper.simulator.cloud.wire import Call, Response

if TYPE_CHECKING:
    from fleetkeeper.simulator.cloud import Cloud

_MEMBERS_FILTER = re.compile(r"'virtualMachineScaleSet/id' eq '([^']+)'", re.IGNORECASE)
_REGION_FILTER = re.compile(r"location eq '([^']+)'", re.IGNORECASE)
_CURSOR_LIFETIME = 3600


class Asked(NamedTuple):
    """A request, taken apart."""

    call: Call
    origin: str
    path: str
    parts: dict[str, str]
    query: dict[str, str]

    @property
    def scale_set(self) -> ScaleSet:
        if self.call.scale_set is None:
            raise errors.no_such_set(self.parts.get("group", ""), self.parts.get("set", ""))
        return self.call.scale_set

    @property
    def expand(self) -> bool:
        return "instanceview" in self.query.get("$expand", "").lower()


def filtered_set_id(query: dict[str, str]) -> str | None:
    match = _MEMBERS_FILTER.fullmatch(query.get("$filter", ""))
    return match[1] if match else None


class Reads:
    """Has one method for each kind of read."""

    def __init__(self, cloud: "Cloud", rng: random.Random) -> None:
        self._cloud, self._rng, self._switches = cloud, rng, cloud.switches
        self._cursors: dict[str, tuple[float, list[bytes]]] = {}

    def get_set(self, asked: Asked) -> Response:
        return Response(200, {"ETag": asked.scale_set.shown().etag}, encode(self._set_body(asked.scale_set)))

    def list_sets(self, asked: Asked) -> Response:
        return self.objects(asked, map(self._set_body, self._in_scope(asked)))

    def list_vms(self, asked: Asked) -> Response:
        if asked.call.scale_set is None:
            raise errors.no_parent_set(asked.path.rpartition("/")[0])
        scale_set, expand = asked.scale_set, asked.expand
        if scale_set.flexible and expand:
            raise errors.not_on_flexible("virtualMachines.GET", scale_set.name)
        if scale_set.flexible or "$select" in asked.query:
            body = bodies.member_body if scale_set.flexible else bodies.selected_body
            return self.objects(asked, (body(view.state) for view in self.listed([scale_set])))
        stale_only = "latestmodelapplied eq false" in asked.query.get("$filter", "").lower()
        return self.page(
            asked,
            lambda: [bodies.vm_bytes(v, expand) for v in self.listed([scale_set]) if v.stale >= stale_only],
        )

    def list_flexible_vms(self, asked: Asked) -> Response:
        filtered = filtered_set_id(asked.query) is not None
        if not filtered and ("$filter" in asked.query or asked.expand):
            raise errors.expand_needs_filter()
        sets = [
            s for s in self._in_scope(asked) if s.flexible and (s is asked.call.scale_set or not filtered)
        ]
        expand = asked.expand
        return self.page(asked, lambda: [bodies.vm_bytes(view, expand) for view in self.listed(sets)])

    def get_vm(self, asked: Asked) -> Response:
        views = asked.call.scale_set.shown_vms() if asked.call.scale_set else []
        view = next((v for v in views if v.state.instance_id.lower() == asked.parts["vm"]), None)
        switches, under_set = self._switches, "set" in asked.parts
        if view is None:
            if under_set and asked.call.scale_set and switches.missing_vm_reply == "not_active":
                raise errors.inactive_instance(asked.parts["vm"])
            raise errors.known("NotFound")
        if under_set and asked.scale_set.flexible:
            if "view" in asked.parts or asked.expand or not switches.flexible_protection:
                raise errors.no_flexible_member(switches.flexible_member_refusal, "GET", asked.scale_set.name)
            bare = switches.flexible_member_reply == "bare" and not view.state.protection
            body = bodies.member_body if bare else bodies.whole_member_body
            return Response(200, {}, encode(body(view.state)))
        if "view" in asked.parts:
            return Response(200, {}, encode(bodies.instance_view(view.state)))
        return Response(200, {}, bodies.vm_bytes(view, asked.expand))

    def poll(self, asked: Asked) -> Response:
        operation = asked.call.operation = self._cloud.operations.find(asked.parts["operation"])
        wait = self._switches.poll_retry_after if operation.ended_at is None else None
        headers = {"Retry-After": str(wait)} if wait else {}
        if "monitor" in asked.query and not (operation.ended_at and operation.error):
            return Response(200 if operation.ended_at else 202, headers)
        return Response(200, headers, encode(bodies.operation_body(operation)))

    def usages(self, asked: Asked) -> Response:
        self.check_subscription_read(asked.call)
        return self.objects(asked, self._cloud.quotas.usages(asked.call.subscription, asked.parts["region"]))

    def skus(self, asked: Asked) -> Response:
        self.check_subscription_read(asked.call)
        match = _REGION_FILTER.fullmatch(asked.query.get("$filter", ""))
        region, restrictions = match[1] if match else REGION, self._cloud.restrictions
        rows = [encode({"resourceType": "disks", "name": "Premium_LRS"})]
        rows += [sku_row(size, region, restrictions.get(name)) for name, size in self._cloud.sizes.items()]
        return Response(200, {}, b'{"value":[%b]}' % b",".join(rows))

    def autoscale(self, asked: Asked) -> Response:
        return self.objects(asked, (bodies.autoscale_body(s) for s in self._in_scope(asked) if s.autoscale))

    def standby_pools(self, asked: Asked) -> Response:
        attached = (s for s in self._in_scope(asked) if s.standby is not None)
        return self.objects(asked, map(bodies.standby_pool_body, attached))

    def standby_view(self, asked: Asked) -> Response:
        for scale_set in self._in_scope(asked):
            if scale_set.standby is not None and asked.parts["pool"] == f"{scale_set.name.lower()}-standby":
                return Response(200, {}, encode(bodies.standby_view_body(scale_set)))
        raise errors.known("NotFound")

    def feature(self, asked: Asked) -> Response:
        self.check_subscription_read(asked.call)
        name = f"{asked.parts['namespace']}/{asked.parts['name']}"
        state = "Registered" if name in map(str.lower, self._cloud.events.features) else "NotRegistered"
        return Response(200, {}, encode({"id": asked.path, "name": name, "properties": {"state": state}}))

    def permissions(self, asked: Asked) -> Response:
        denied = self._cloud.guards.denied(asked.call.scale_set)
        return self.objects(asked, [{"actions": ["*"], "notActions": denied}])

    def _set_body(self, scale_set: ScaleSet) -> Json:
        view = scale_set.shown()
        if scale_set.misreads:
            view = view._replace(capacity=scale_set.misreads.pop(0))
        return bodies.scale_set_body(scale_set, view, self._switches)

    def check_subscription_read(self, call: Call) -> None:
        if not self._switches.subscription_reads:
            raise errors.unauthorized(app_id(call.caller), call.action, f"/subscriptions/{call.subscription}")

    def _in_scope(self, asked: Asked) -> list[ScaleSet]:
        group = asked.parts.get("group")
        return [
            s
            for s in self._cloud.sets
            if s.subscription == asked.call.subscription and group in (None, s.group.lower())
        ]

    def listed(self, sets: Sequence[ScaleSet]) -> list[VmView]:
        views = [view for scale_set in sets for view in scale_set.shown_vms()]
        if self._rng.random() < self._cloud.faults.partial_list:
            return [view for view in views if self._rng.random() < 0.7]
        return views

    def objects(self, asked: Asked, objects: Iterable[Json]) -> Response:
        return self.page(asked, lambda: [encode(item) for item in objects])

    def page(self, asked: Asked, everything: Callable[[], list[bytes]]) -> Response:
        """Later pages continue the list as it stood at the first."""
        token = asked.query.get("$skiptoken")
        if token is not None and token not in self._cursors:
            raise errors.bad_request("The skip token is not valid.")
        items = everything() if token is None else self._cursors[token][1]
        empty = self._switches.empty_pages and self._rng.random() < 0.25
        size = 0 if empty else self._switches.page_size
        link = b""
        if empty or len(items) > size:
            query = urlencode(asked.query | {"$skiptoken": self._remember(items[size:])})
            link = b',"nextLink":' + encode(f"{asked.origin}{asked.path}?{query}")
        return Response(200, {}, b'{"value":[%b]%b}' % (b",".join(items[:size]), link))

    def _remember(self, items: list[bytes]) -> str:
        while self._cursors and self._cursors[oldest := next(iter(self._cursors))][0] < now():
            del self._cursors[oldest]
        token = bodies.guid(self._rng)
        self._cursors[token] = (now() + _CURSOR_LIFETIME, items)
        return token
