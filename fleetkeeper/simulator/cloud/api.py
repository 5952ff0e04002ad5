"""Resource Manager's front door: one request in, one reply out, and a record of both."""

import random
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import msgspec
from msgspec.json import encode

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import bodies, errors, prices
from fleetkeeper.simulator.cloud.reads import Asked, Reads, filtered_set_id
from fleetkeeper.simulator.cloud.resources import Action, Json, Operation, ScaleSet, SetView, Vm
from fleetkeeper.simulator.cloud.routes import (
    AKS_READS,
    ALSO_STANDALONE,
    ONLY_STANDALONE,
    READS,
    Route,
    find_route,
)
from fleetkeeper.simulator.cloud.standalone.api import StandaloneApi
from fleetkeeper.simulator.cloud.wire import Call, Request, Response

if TYPE_CHECKING:
    from fleetkeeper.simulator.cloud import Cloud

_JSON = {"Content-Type": "application/json; charset=utf-8"}
_NOT_IN_THE_MODEL = ("timeCreated", "priority", "evictionPolicy", "billingProfile")


class _Body(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Azure refuses keys that it does not know."""


class _Sku(_Body):
    name: str | None = None
    tier: str | None = None
    capacity: int | None = None


class _Update(_Body):
    sku: _Sku = msgspec.field(default_factory=_Sku)
    properties: Json = {}
    tags: dict[str, str] | None = None
    location: Any = None
    zones: Any = None
    identity: Any = None
    plan: Any = None
    id: Any = None
    name: Any = None
    type: Any = None
    etag: Any = None


class _Instances(_Body):
    instance_ids: list[str] | None = None
    temp_disk: bool = False
    exact_version: str = ""
    force_update: bool = msgspec.field(default=False, name="forceUpdateOSDiskForEphemeral")


class _Protection(_Body):
    protect_from_scale_in: bool = False
    protect_from_scale_set_actions: bool = False


class _MemberProperties(_Body):
    protection_policy: _Protection


class _Member(_Body):
    """The simulator changes nothing else about one VM."""

    properties: _MemberProperties


class Api:
    def __init__(self, cloud: "Cloud", rng: random.Random) -> None:
        self._cloud, self._rng = cloud, rng
        self._reads = Reads(cloud, rng)
        self._standalone = StandaloneApi(cloud, self._reads)

    def handle(self, request: Request) -> Response | None:
        if request.method == "GET" and urlsplit(request.url).path == prices.PATH:
            return self._cloud.prices.handle(request)
        try:
            asked = self._take_apart(request)
        except errors.ArmError as error:
            return _refusal(error)
        call, cloud = asked.call, self._cloud
        cloud.calls.append(call)
        for watcher in cloud.watchers:
            watcher.call_arrived(call)
        try:
            response = self._answer(asked, request)
        except errors.ArmError as error:
            call.error, response = error.with_traceback(None), _refusal(error)
        call.status, call.reply_lost = response.status, self._rng.random() < cloud.faults.lost_reply
        for watcher in cloud.watchers:
            watcher.call_answered(call)
        return None if call.reply_lost else response

    def _take_apart(self, request: Request) -> Asked:
        url, route, query = _split(request.method, request.url)
        if "api-version" not in query:
            raise errors.ArmError(400, "MissingApiVersionParameter", "The api-version parameter is required.")
        call = Call(now(), request.caller, route.kind, route.action, route.parts["subscription"], None)
        call.vm, call.path = route.parts.get("vm"), url.path
        if route.kind not in READS:
            call.is_write, call.if_match = True, request.headers.get("if-match")
            call.if_none_match = request.headers.get("if-none-match")
            with suppress(msgspec.DecodeError):
                call.body = msgspec.json.decode(request.body)
            if call.kind == "update" and call.capacity is not None:
                call.kind = "resize"
        call.scale_set = self._subject(call, route, query)
        return Asked(call, f"{url.scheme}://{url.netloc}", url.path, route.parts, query)

    def _subject(self, call: Call, route: Route, query: dict[str, str]) -> ScaleSet | None:
        parts, cloud = route.parts, self._cloud
        if "set" in parts:
            group = f"/subscriptions/{parts['subscription']}/resourcegroups/{parts['group']}"
            return cloud.find(f"{group}/providers/microsoft.compute/virtualmachinescalesets/{parts['set']}")
        if "pool" in parts:
            cluster = cloud.aks.cluster_at(parts)
            return cloud.find(f"{cluster.id}/agentPools/{parts['pool']}") if cluster else None
        if group_of_vms := cloud.standalone.group_at(parts):
            return cloud.standalone.pool_addressed(group_of_vms, parts, call.body, call.caller)
        if "vm" in parts:
            return next((s for s in cloud.sets if s.flexible and parts["vm"] in s.members), None)
        return cloud.find(filtered_set_id(query) or "")

    def _answer(self, asked: Asked, request: Request) -> Response:
        call, parts = asked.call, asked.parts
        resource = "/".join(
            parts.get(part, "") for part in ("group", "cluster", "pool", "set", "vm", "operation")
        )
        limits = self._cloud.guards.admit(call, resource)
        if self._rng.random() < self._cloud.faults.server_error:
            raise errors.known(self._rng.choice(("InternalExecutionError", "ServerTimeout")))
        try:
            response = self._serve(asked, request)
        except msgspec.DecodeError as error:
            raise errors.bad_request(f"The request content was invalid: {error}") from None
        response.headers.update(limits | _JSON if response.body else limits)
        return response

    def _serve(self, asked: Asked, request: Request) -> Response:
        call, cloud = asked.call, self._cloud
        in_group_of_vms = "set" not in asked.parts and cloud.standalone.group_at(asked.parts) is not None
        if call.kind in ONLY_STANDALONE or (call.kind in ALSO_STANDALONE and in_group_of_vms):
            response: Response = getattr(self._standalone, call.kind)(asked, request)
            if call.operation:
                response.headers.update(self._where_to_poll(asked, call.operation, response.status))
            return response
        if not call.is_write:
            reader = cloud.aks if call.kind in AKS_READS else self._reads
            return cast(Response, getattr(reader, call.kind)(asked))
        if call.kind == "evict":
            return self._evict(asked)
        handlers = {"resize": self._update, "update": self._update, "protect": self._protect}
        handler = self._write_node_pool if call.is_to_aks else handlers.get(call.kind, self._act)
        return handler(asked, request.body)

    def _update(self, asked: Asked, body: bytes) -> Response:
        call, scale_set, cloud = asked.call, asked.scale_set, self._cloud
        update = msgspec.json.decode(body, type=_Update)
        if call.if_match not in (None, "*", scale_set.etag):
            message = f"Etag provided in if-match header {call.if_match} does not match etag {scale_set.etag}"
            raise errors.ArmError(412, "PreconditionFailed", f"{message} of resource.")
        if (update.sku.capacity or 0) < 0 or update.sku.name not in (None, *cloud.sizes):
            raise errors.ArmError(400, "InvalidParameter", "The value of parameter sku is invalid.")
        profile = msgspec.convert(update.properties.get("virtualMachineProfile") or {}, Json)
        operation = call.operation = cloud.writes.update(
            scale_set,
            call.caller,
            capacity=update.sku.capacity,
            profile={key: value for key, value in profile.items() if key not in _NOT_IN_THE_MODEL},
            size=cloud.sizes.get(update.sku.name or ""),
            tags=update.tags,
        )
        running = operation.ended_at is None
        view = SetView(
            scale_set.capacity, scale_set.etag, "Updating" if running else "Succeeded", scale_set.model
        )
        headers = self._where_to_poll(asked, operation) if running else {}
        return Response(200, headers, encode(bodies.scale_set_body(scale_set, view, cloud.switches)))

    def _write_node_pool(self, asked: Asked, body: bytes) -> Response:
        call, aks = asked.call, self._cloud.aks
        if call.kind == "delete":
            call.operation = aks.delete_machines(asked, body)
            return Response(202, self._where_to_poll(asked, call.operation))
        call.operation, reply = aks.put(asked, body)
        return Response(200, self._where_to_poll(asked, call.operation), reply)

    def _act(self, asked: Asked, body: bytes) -> Response:
        call = asked.call
        kind, ids = cast(Action, call.kind), msgspec.json.decode(body or b"{}", type=_Instances).instance_ids
        if ids is None and kind in ("delete", "upgrade"):
            raise errors.ArmError(
                400, "InvalidParameter", "Required parameter 'instanceIds' is missing (null)."
            )
        if call.vm:
            call.operation = self._cloud.writes.act_on_vm(kind, _addressed(call), call.caller)
        else:
            call.operation = self._cloud.writes.act(kind, asked.scale_set, ids, call.caller)
        return Response(202, self._where_to_poll(asked, call.operation, 202))

    def _protect(self, asked: Asked, body: bytes) -> Response:
        vm, policy = (
            _addressed(asked.call),
            msgspec.json.decode(body, type=_Member).properties.protection_policy,
        )
        if vm.scale_set.flexible and not self._cloud.switches.flexible_protection:
            raise errors.no_flexible_member(
                self._cloud.switches.flexible_member_refusal, "PUT", vm.scale_set.name
            )
        if policy.protect_from_scale_set_actions:
            self._cloud.protect(vm, "actions")
        else:
            self._cloud.protect(vm, "scale_in" if policy.protect_from_scale_in else None)
        return Response(200, {}, encode(bodies.whole_member_body(vm)))

    def _evict(self, asked: Asked) -> Response:
        vm = _addressed(asked.call)
        if not vm.scale_set.spot:
            raise errors.eviction_needs_spot()
        self._cloud.evict(vm)
        return Response(204, {})

    def _where_to_poll(self, asked: Asked, operation: Operation, status: int = 200) -> dict[str, str]:
        scale_set, wait = operation.scale_set, self._cloud.switches.poll_retry_after
        provider = asked.call.action.partition("/")[0]
        url = (
            f"{asked.origin}/subscriptions/{scale_set.subscription}/providers/{provider}/locations/"
            f"{scale_set.region}/operations/{operation.id}?api-version={asked.query['api-version']}"
            f"&s=signature{self._rng.getrandbits(128):032x}"
        )
        location = {"Location": f"{url}&monitor=true"} if status == 202 else {}
        return {"Azure-AsyncOperation": url} | location | ({"Retry-After": str(wait)} if wait else {})


@lru_cache(maxsize=1024)
def _split(method: str, url: str) -> tuple[SplitResult, Route, dict[str, str]]:
    parts = urlsplit(url)
    return parts, find_route(method, unquote(parts.path)), dict(parse_qsl(parts.query))


def _addressed(call: Call) -> Vm:
    vm = call.scale_set.members.get(call.vm or "") if call.scale_set else None
    if vm is None:
        raise errors.known("NotFound")
    return vm


def _refusal(error: errors.ArmError) -> Response:
    wait = {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    return Response(error.status, _JSON | wait, encode({"error": error.body}))
