"""The pool key `machines`: VMs that Fleetkeeper creates by name, in place of a user's scale sets."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.config.fields import Amount, Section, Whole
from fleetkeeper.config.set_ids import GROUP_ID

LONGEST_SETUP = 16_000
"""In bytes. Azure takes 64 KB of custom data, which holds the script in base64 beside Fleetkeeper's own."""
STOCK_IMAGES = {
    "x64": "canonical:ubuntu-24_04-lts:server:latest",
    "arm64": "canonical:ubuntu-24_04-lts:server-arm64:latest",
}

_OTHER_SPELLINGS = {"amd64": "x64", "x86_64": "x64", "aarch64": "arm64"}
_NAME = r"\w[\w.-]{0,79}"
_SUBNET_ID = rf"{GROUP_ID}/providers/Microsoft\.Network/virtualNetworks/{_NAME}/subnets/{_NAME}"
_VERSION = rf"images/{_NAME}(/versions/{_NAME})?"
_IMAGE = (
    rf"{_NAME}:{_NAME}:{_NAME}:{_NAME}"
    rf"|{GROUP_ID}/providers/Microsoft\.Compute/(galleries/{_NAME}/{_VERSION}|images/{_NAME})"
    rf"|/(Community|Shared)Galleries/{_NAME}/{_VERSION}"
)


def _like(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        value = value.strip().rstrip("/")
        if not re.fullmatch(pattern, value, re.IGNORECASE | re.ASCII):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


def _short_enough(script: str) -> str:
    if len(script.encode()) > LONGEST_SETUP:
        raise ValueError(
            f"a script may have {LONGEST_SETUP:,} bytes; have it download the rest, or use an image"
        )
    return script


GroupId = Annotated[str, _like(GROUP_ID, "a resource group's id, as /subscriptions/ID/resourceGroups/GROUP")]
SubnetId = Annotated[
    str,
    _like(
        _SUBNET_ID,
        "a subnet's id, as /subscriptions/ID/resourceGroups/GROUP"
        "/providers/Microsoft.Network/virtualNetworks/NETWORK/subnets/SUBNET",
    ),
]
Image = Annotated[str, _like(_IMAGE, "PUBLISHER:OFFER:SKU:VERSION, or the id of an image in a gallery")]
SizeName = Annotated[str, _like(r"Standard_[\w-]{1,60}", "a size's full name, such as Standard_D4as_v5")]


class Machines(Section):
    cpus: Annotated[Whole, Field(ge=1, le=4096)] = Field(2, description="The fewest vCPUs of each VM.")
    memory_gb: Amount | None = Field(None, description="The least memory of each VM.")
    architecture: Literal["x64", "arm64"] = "x64"
    spot: Literal["prefer", "only", "never"] = "prefer"
    sizes: Annotated[tuple[SizeName, ...], Field(min_length=1, max_length=50)] | None = Field(
        None, description="The only sizes to choose from. By default, the plain D, E and F sizes."
    )
    image: Image | None = Field(None, description="By default, stock Ubuntu 24.04.")
    disk_gb: Annotated[Whole, Field(ge=30, le=4095)] | None = Field(
        None, description="By default, 64 for the stock image, and any other image's own size."
    )
    setup: Annotated[str, AfterValidator(_short_enough)] | None = Field(
        None, description="A script that each new VM runs as root, before it takes work."
    )
    resource_group: GroupId | None = Field(None, description="By default, the one that the deployment made.")
    subnet: SubnetId | None = Field(None, description="By default, the one that the deployment made.")
    public_ip: bool | None = Field(
        None, description="By default, each VM has an address unless its subnet has another way out."
    )

    @field_validator("architecture", "spot", mode="before")
    @classmethod
    def _in_any_spelling(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        word = value.strip().lower()
        return _OTHER_SPELLINGS.get(word, word)

    @property
    def image_to_use(self) -> str:
        return self.image or STOCK_IMAGES[self.architecture]

    @property
    def disk_gb_to_use(self) -> int | None:
        """None leaves the size to an image of the user's, which may need more than the stock one."""
        return self.disk_gb or (None if self.image else 64)

    @property
    def priorities(self) -> tuple[bool, ...]:
        """Whether a VM may be spot, for each kind of VM that the pool may use, the preferred one first."""
        return {"prefer": (True, False), "only": (True,), "never": (False,)}[self.spot]

    def with_defaults(self, resource_group: str | None, subnet: str | None) -> "Machines":
        """Return the section with the deployment's group and subnet wherever the user named none."""
        given = {"resource_group": self.resource_group or resource_group, "subnet": self.subnet or subnet}
        return self.model_copy(update=given)

    def place(self, key: str = "machines") -> tuple[str, str]:
        """Return the ids of the resource group and the subnet, or refuse. `key` names the section."""
        if self.resource_group is None or self.subnet is None:
            raise StateConflict(
                f"{key}: this deployment has no resource group and network for machines. Deploy it with "
                "FLEETKEEPER_MACHINES set to true, or give the pool's own resource_group and subnet."
            )
        return self.resource_group, self.subnet
