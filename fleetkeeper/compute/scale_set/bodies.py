"""Reads Compute's replies about scale sets, operations and quotas.

Every parser raises `ValueError` for a body that cannot be trusted.
"""

from functools import lru_cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from fleetkeeper.adapters.moments import parse_moment
from fleetkeeper.compute.arm.classify import classify
from fleetkeeper.compute.scale_set.profile import describe_model
from fleetkeeper.config.set_ids import parse_set_id
from fleetkeeper.core.cloud import Failure, Progress, ScaleSet, Usage

T = TypeVar("T")

_OWNER_TAGS = {"aks-managed-": "AKS", "aksengineversion": "AKS", "__azuredevopselasticpool": "Azure DevOps"}
"""By the start of a tag's name, in lower case."""


class Wire(msgspec.Struct, rename="camel"):
    """Part of a reply. Fields that are not named are skipped."""


class Listing(Wire, Generic[T]):
    value: list[T]
    next_link: str | None = None


class _Sku(Wire):
    name: str | None = None
    capacity: Annotated[int, msgspec.Meta(ge=0, le=10**6)] | None = None


class _SkuProfile(Wire):
    vm_sizes: list[_Sku] | None = None


class _SetProperties(Wire):
    sku_profile: _SkuProfile | None = None
    provisioning_state: str | None = None
    orchestration_mode: str | None = None
    single_placement_group: bool | None = None
    virtual_machine_profile: msgspec.Raw = msgspec.Raw(b"null")


class _Set(Wire):
    id: str
    location: str
    properties: _SetProperties
    etag: str | None = None
    sku: _Sku | None = None
    zones: list[str] | None = None
    tags: dict[str, Any] | None = None


class _Operation(Wire):
    status: str
    error: Any = None


class _UsageName(Wire):
    value: str | None = None


class UsageRow(Wire):
    name: _UsageName
    limit: int
    current_value: int


def parse_scale_set(body: bytes) -> ScaleSet:
    return _scale_set(msgspec.json.decode(body, type=_Set))


def parse_scale_sets(body: bytes) -> tuple[list[ScaleSet], str | None]:
    page = msgspec.json.decode(body, type=Listing[_Set])
    return [_scale_set(item) for item in page.value], page.next_link


def _scale_set(wire: _Set) -> ScaleSet:
    sku = wire.sku or _Sku()
    zones = tuple(sorted(wire.zones or ()))
    mixed = (wire.properties.sku_profile or _SkuProfile()).vm_sizes or ()
    mix = tuple(size.name for size in mixed if size.name)
    profile = bytes(wire.properties.virtual_machine_profile)
    profile_hash, fields, profile_time = _model(profile, sku.name or "", zones)
    tags = [name.lower() for name in wire.tags or ()]
    legacy_image = "/microsoft.compute/images/" in fields.get("storageProfile.imageReference.id", "")
    flexible = (wire.properties.orchestration_mode or "").lower() == "flexible"
    if wire.properties.single_placement_group:
        ceiling = 200 if flexible else 100
    else:
        ceiling = 600 if legacy_image else 1000
    return ScaleSet(
        id=parse_set_id(wire.id).id,
        region=wire.location.replace(" ", "").lower(),
        capacity=sku.capacity,
        etag=wire.etag,
        size=sku.name or "",
        mix=mix,
        updating=(wire.properties.provisioning_state or "").lower() == "updating",
        flexible=flexible,
        spot=fields.get("priority", "").lower() in ("spot", "low"),
        ephemeral="storageProfile.osDisk.diffDiskSettings.option" in fields,
        zones=zones,
        ceiling=ceiling,
        owner=next(
            (owner for start, owner in _OWNER_TAGS.items() for t in tags if t.startswith(start)), None
        ),
        profile_hash=profile_hash,
        profile_time=profile_time,
        profile=dict(fields),
    )


@lru_cache(maxsize=256)
def _model(body: bytes, size: str, zones: tuple[str, ...]) -> tuple[str, dict[str, str], float | None]:
    """Cached, because a profile is read at every pass and seldom changes."""
    profile = msgspec.json.decode(body, type=dict[str, Any] | None) or {}
    return *describe_model(profile, size, zones), parse_moment(str(profile.get("timeCreated", ""))[:40])


def parse_operation(body: bytes, retry_after: float | None = None) -> Progress:
    operation = msgspec.json.decode(body, type=_Operation)
    match operation.status.lower():
        case "succeeded":
            return Progress("succeeded")
        case "failed":
            return Progress("failed", failure=classify(None, operation.error))
        case "canceled" | "cancelled":
            unexplained = Failure("conflict", "Canceled", "Azure canceled the operation.")
            return Progress(
                "canceled", failure=classify(None, operation.error) if operation.error else unexplained
            )
        case _:
            return Progress("running", retry_after=retry_after)


def parse_usages(body: bytes) -> tuple[list[Usage], str | None]:
    """Only the quotas that count vCPUs."""
    page = msgspec.json.decode(body, type=Listing[UsageRow], strict=False)
    shared = {name.lower(): name for name in ("cores", "lowPriorityCores")}
    usages = [
        Usage(shared.get(name.lower(), name), row.limit, row.current_value)
        for row in page.value
        if (name := row.name.value) and (name.lower() in shared or "family" in name.lower())
    ]
    return usages, page.next_link
