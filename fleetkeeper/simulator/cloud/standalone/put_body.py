"""The body of a VM's PUT. Azure refuses keys that it does not know, and values outside their range."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

DeleteOption = Literal["Delete", "Detach"]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9]([\w.-]{0,78}\w)?$")]
Tags = Annotated[
    dict[Annotated[str, Meta(pattern=r"^[^<>%&\\?/]{1,512}$")], Annotated[str, Meta(max_length=256)]],
    Meta(max_length=50),
]


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Reference(_Strict):
    id: str


class HardwareProfile(_Strict):
    vm_size: str


class ImageReference(_Strict):
    id: str = ""
    community_gallery_image_id: str = ""
    shared_gallery_image_id: str = ""
    publisher: str = ""
    offer: str = ""
    sku: str = ""
    version: str = ""

    @property
    def gallery_id(self) -> str:
        return self.id or self.community_gallery_image_id or self.shared_gallery_image_id


class DiffDiskSettings(_Strict):
    option: Literal["Local"]
    placement: Literal["CacheDisk", "ResourceDisk", "NvmeDisk"] | None = None


class ManagedDisk(_Strict):
    storage_account_type: Literal[
        "Standard_LRS", "StandardSSD_LRS", "StandardSSD_ZRS", "Premium_LRS", "Premium_ZRS"
    ] = "Standard_LRS"


class OsDisk(_Strict):
    create_option: Literal["FromImage"]
    name: Name | None = None
    os_type: Literal["Linux"] = "Linux"
    caching: Literal["None", "ReadOnly", "ReadWrite"] | None = None
    delete_option: DeleteOption | None = None
    size_gb: Annotated[int, Meta(ge=1, le=4095)] | None = msgspec.field(default=None, name="diskSizeGB")
    diff_disk_settings: DiffDiskSettings | None = None
    managed_disk: ManagedDisk = msgspec.field(default_factory=ManagedDisk)


class StorageProfile(_Strict):
    image_reference: ImageReference
    os_disk: OsDisk
    disk_controller_type: Literal["SCSI", "NVMe"] | None = None


class PublicKey(_Strict):
    path: str
    key_data: Annotated[str, Meta(pattern=r"^ssh-(rsa|ed25519) AAAA[A-Za-z0-9+/]{60,}=*( .*)?\s*$")]


class Ssh(_Strict):
    public_keys: list[PublicKey] = []


class LinuxConfiguration(_Strict):
    disable_password_authentication: bool = False
    ssh: Ssh = msgspec.field(default_factory=Ssh)
    provision_vm_agent: bool = msgspec.field(default=True, name="provisionVMAgent")
    patch_settings: Any = None


class OsProfile(_Strict):
    computer_name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]([A-Za-z0-9.-]{0,62}[A-Za-z0-9])?$")]
    admin_username: Annotated[str, Meta(min_length=1, max_length=64)]
    admin_password: str | None = None
    custom_data: Annotated[bytes, Meta(max_length=65535)] = b""
    linux_configuration: LinuxConfiguration = msgspec.field(default_factory=LinuxConfiguration)
    allow_extension_operations: bool = True


class AddressSku(_Strict):
    name: Literal["Basic", "Standard"]
    tier: Literal["Regional"] = "Regional"


class AddressProperties(_Strict):
    delete_option: DeleteOption = "Detach"
    allocation: Literal["Dynamic", "Static"] = msgspec.field(
        default="Dynamic", name="publicIPAllocationMethod"
    )
    version: Literal["IPv4"] = msgspec.field(default="IPv4", name="publicIPAddressVersion")
    idle_timeout_in_minutes: Annotated[int, Meta(ge=4, le=30)] = 4


class AddressConfiguration(_Strict):
    name: Name
    sku: AddressSku | None = None
    tags: Tags = {}
    properties: AddressProperties = msgspec.field(default_factory=AddressProperties)


class IpProperties(_Strict):
    subnet: Reference
    primary: bool = True
    address: AddressConfiguration | None = msgspec.field(default=None, name="publicIPAddressConfiguration")


class IpConfiguration(_Strict):
    name: Name
    properties: IpProperties


class CardProperties(_Strict):
    ip_configurations: tuple[IpConfiguration]
    primary: bool = True
    delete_option: DeleteOption = "Detach"
    enable_accelerated_networking: bool = False
    network_security_group: Reference | None = None


class CardConfiguration(_Strict):
    name: Name
    properties: CardProperties
    tags: Tags = {}


class NetworkProfile(_Strict):
    """The simulator serves one inline card, and no card that was made beforehand."""

    network_api_version: Literal["2020-11-01", "2022-11-01"]
    network_interface_configurations: tuple[CardConfiguration]


class SecurityProfile(_Strict):
    security_type: Literal["TrustedLaunch", "ConfidentialVM", "Standard"] = "Standard"
    uefi_settings: dict[Literal["secureBootEnabled", "vTpmEnabled"], bool] = {}


class BillingProfile(_Strict):
    max_price: float


class VmProperties(_Strict):
    hardware_profile: HardwareProfile
    storage_profile: StorageProfile
    os_profile: OsProfile
    network_profile: NetworkProfile
    security_profile: SecurityProfile = msgspec.field(default_factory=SecurityProfile)
    priority: Literal["Regular", "Spot"] = "Regular"
    eviction_policy: Literal["Delete", "Deallocate"] | None = None
    billing_profile: BillingProfile | None = None
    diagnostics_profile: Any = None
    scheduled_events_policy: Any = None
    user_data: bytes = b""


class PutBody(_Strict):
    location: str
    properties: VmProperties
    tags: Tags = {}
    zones: list[Literal["1", "2", "3"]] = []
    identity: Any = None

    @property
    def spot(self) -> bool:
        return self.properties.priority == "Spot"

    @property
    def os_disk(self) -> OsDisk:
        return self.properties.storage_profile.os_disk

    @property
    def card(self) -> CardConfiguration:
        return self.properties.network_profile.network_interface_configurations[0]

    @property
    def subnet_id(self) -> str:
        return self.card.properties.ip_configurations[0].properties.subnet.id

    @property
    def address(self) -> AddressConfiguration | None:
        return self.card.properties.ip_configurations[0].properties.address
