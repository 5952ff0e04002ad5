"""The rules by which Azure refuses a VM whose settings do not go together."""

from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.errors import ArmError
from fleetkeeper.simulator.cloud.sizes import VmSize
from fleetkeeper.simulator.cloud.standalone.put_body import PutBody
from fleetkeeper.simulator.cloud.standalone.resources import Image

_RESERVED_USER_NAMES = ("admin", "administrator", "root", "guest", "test", "user", "owner", "support", "sys")
_TRUSTED_LAUNCH_GB = 1


def invalid(message: str) -> ArmError:
    return ArmError(400, "InvalidParameter", message)


def cannot_boot_on_controller(size: VmSize) -> ArmError:
    return invalid(
        f"The VM size '{size.name}' cannot boot with OS image or disk. Please check that disk controller "
        "types supported by the OS image or disk is one of the supported disk controller types for the VM "
        f"size '{size.name}'."
    )


def check_settings(put: PutBody, size: VmSize, image: Image) -> None:
    _check_sign_in(put)
    _check_size(put, size, image)
    _check_priority(put, size)
    _check_disk(put, size, image)
    _check_address(put)


def _check_sign_in(put: PutBody) -> None:
    system = put.properties.os_profile
    linux, user = system.linux_configuration, system.admin_username
    if user.lower() in _RESERVED_USER_NAMES:
        raise invalid("The Admin Username specified is not allowed.")
    if linux.disable_password_authentication and not linux.ssh.public_keys:
        raise invalid(
            "Authentication using either SSH or by user name and password must be enabled in Linux profile."
        )
    if not linux.disable_password_authentication and not system.admin_password:
        raise invalid("Required parameter 'adminPassword' is missing (null).")
    path = f"/home/{user}/.ssh/authorized_keys"
    if any(key.path != path for key in linux.ssh.public_keys):
        raise invalid(f"Destination path for SSH public keys is currently limited to its default {path}.")


def _check_size(put: PutBody, size: VmSize, image: Image) -> None:
    security = put.properties.security_profile.security_type
    if size.architecture != image.architecture:
        raise errors.bad_request(
            f"Cannot create a VM of size '{size.name}' because this VM size only supports a CPU Architecture "
            f"of '{size.architecture}', but an image or disk with CPU Architecture '{image.architecture}' "
            "was given."
        )
    if "V2" not in size.generations:
        raise errors.bad_request(f"The selected VM size '{size.name}' cannot boot Hypervisor Generation '2'.")
    lacks_trusted_launch = security == "TrustedLaunch" and not size.trusted_launch
    if lacks_trusted_launch or size.confidential != (security == "ConfidentialVM"):
        raise errors.bad_request(
            f"The VM size '{size.name}' is not supported for creation of VMs and Virtual Machine Scale Set "
            f"with '{security}' security type."
        )
    if size.nvme_only and put.properties.storage_profile.disk_controller_type == "SCSI":
        raise cannot_boot_on_controller(size)


def _check_priority(put: PutBody, size: VmSize) -> None:
    properties = put.properties
    if not put.spot and (properties.eviction_policy or properties.billing_profile):
        raise invalid("Eviction policy and max price can be set only on Azure Spot Virtual Machines.")
    if put.spot and size.spot_share is None:
        message = f"The VM size '{size.name}' is not supported for Azure Spot Virtual Machines."
        raise ArmError(400, "AzureSpotIsNotSupportedForThisVMSize", message)
    max_price = properties.billing_profile.max_price if properties.billing_profile else -1
    if max_price != -1 and max_price < size.hourly_price(spot=True):
        raise errors.known("SpotPriceGreaterThanProvidedMaxPrice")


def _check_disk(put: PutBody, size: VmSize, image: Image) -> None:
    disk = put.os_disk
    size_gb = disk.size_gb or image.size_gb
    if size_gb < image.size_gb:
        raise errors.not_allowed(
            f"The specified disk size {size_gb} GB is smaller than the size of the corresponding disk in the "
            f"VM image: {image.size_gb} GB. This is not allowed."
        )
    if disk.managed_disk.storage_account_type.startswith("Premium") and not size.premium_storage:
        raise invalid(f"Storage account type Premium_LRS is not supported for VM size {size.name}.")
    if disk.diff_disk_settings is None:
        return
    if size.local_disk is None or disk.diff_disk_settings.placement not in (None, size.local_disk):
        message = f"Ephemeral OS disk with this placement is not supported for VM size {size.name}."
        raise ArmError(400, "NotSupported", message)
    is_trusted = put.properties.security_profile.security_type == "TrustedLaunch"
    room = size.local_gb - (_TRUSTED_LAUNCH_GB if is_trusted else 0)
    if size_gb > room:
        raise ArmError(
            400,
            "NotSupported",
            f"OS disk of Ephemeral VM with size greater than {room:g} GB is not allowed for VM size "
            f"{size.name} when the DiffDiskPlacement is {size.local_disk}.",
        )
    if disk.caching not in (None, "ReadOnly"):
        raise invalid("Ephemeral OS disks support only ReadOnly caching.")
    if disk.delete_option == "Detach":
        raise invalid("Ephemeral OS disks support only the delete option 'Delete'.")
    if put.spot and put.properties.eviction_policy != "Delete":
        raise invalid("Spot Virtual Machines with Ephemeral OS disks need the eviction policy 'Delete'.")


def _check_address(put: PutBody) -> None:
    address = put.address
    if address is None:
        return
    if address.sku is None or address.sku.name == "Basic":
        message = (
            "Cannot create more than 0 IPv4 Basic SKU public IP addresses for this subscription in this "
            "region."
        )
        raise ArmError(400, "IPv4BasicSkuPublicIpCountLimitReached", message)
    if address.properties.allocation != "Static":
        message = f"Standard sku publicIp {address.name} must have AllocationMethod set to Static."
        raise ArmError(400, "StandardAndStaticAllocationMethodRequired", message)
