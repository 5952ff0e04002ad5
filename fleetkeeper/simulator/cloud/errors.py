"""Azure's refusals and failures, in Azure's own words."""

import json
from typing import Any


class ArmError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        details: list[dict[str, str]] | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(f"{code}: {message}")
        self.status, self.code, self.message = status, code, message
        self.details, self.retry_after = details, retry_after

    @property
    def body(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message} | (
            {"details": self.details} if self.details else {}
        )

    @property
    def is_model_limit(self) -> bool:
        return "limit of 10 models" in self.message

    @property
    def is_quota(self) -> bool:
        return self.status in (400, 409) and "quota" in self.message


_NO_HARDWARE = (
    "Allocation failed. We do not have sufficient capacity for the requested VM size in this region."
)
_TOO_RESTRICTIVE = (
    "Allocation failed. VM(s) with the following constraints cannot be allocated, because the condition is "
    "too restrictive. Please remove some constraints and try again. Constraints applied are:\n"
    " - Low Priority VMs\n - VM Size\n"
)
_KNOWN = {
    "AllocationFailed": (409, _NO_HARDWARE),
    "ZonalAllocationFailed": (409, _NO_HARDWARE.replace("region", "zone")),
    "OverconstrainedAllocationRequest": (409, _TOO_RESTRICTIVE),
    "OverconstrainedZonalAllocationRequest": (409, _TOO_RESTRICTIVE),
    "SkuNotAvailable": (
        409,
        "The requested VM size is currently not available in location. Please try another size or deploy "
        "to a different location or different zone. See https://aka.ms/azureskunotavailable for details.",
    ),
    "SpotPriceGreaterThanProvidedMaxPrice": (
        409,
        "Unable to perform operation 'Update Virtual Machine Scale Set' since the provided max price "
        "'0.001 USD' is lower than the current spot price '0.02 USD' for Azure Spot Virtual Machine size.",
    ),
    "SubnetIsFull": (
        400,
        "Subnet workers with address prefix 10.0.0.0/24 does not have enough capacity for 1 IP addresses.",
    ),
    "VMExtensionProvisioningError": (
        409,
        "VM has reported a failure when processing extension 'worker'. Error message: \"Enable failed: "
        'disk quota exceeded: command terminated with exit status=1".',
    ),
    "GalleryImageNotFound": (404, "The gallery image is not available in this region."),
    "ScopeLocked": (409, "The scope cannot perform write operation because following scope(s) are locked."),
    "RequestDisallowedByPolicy": (
        403,
        "Resource was disallowed by policy. Policy identifiers: 'Limit sizes'.",
    ),
    "InternalExecutionError": (500, "An internal execution error occurred."),
    "ServerTimeout": (503, "The request timed out."),
    "Conflict": (
        409,
        "The request failed due to conflict with a concurrent request. To resolve it, please retry.",
    ),
    "OperationPreempted": (409, "Operation execution has been preempted by a more recent operation."),
    "NotFound": (404, "The entity was not found in this Azure location."),
}
CODES = tuple(_KNOWN)


def known(code: str) -> ArmError:
    """The error that Azure gives under one of `CODES`."""
    status, message = _KNOWN[code]
    return ArmError(status, code, message)


def bad_request(message: str) -> ArmError:
    return ArmError(400, "BadRequest", message)


def not_allowed(message: str) -> ArmError:
    return ArmError(409, "OperationNotAllowed", message)


def expand_needs_filter() -> ArmError:
    return bad_request("The request URL is not valid: $expand needs a valid $filter.")


def eviction_needs_spot() -> ArmError:
    return not_allowed("Operation 'simulateEviction' is allowed only for Spot Virtual Machines")


def wrong_state(operation: str, name: str, state: str) -> ArmError:
    return not_allowed(f"Operation '{operation}' is not allowed on VM '{name}' since the VM is {state}.")


def not_on_flexible(operation: str, name: str) -> ArmError:
    return bad_request(
        f"Operation 'VirtualMachineScaleSets.{operation}' is not allowed on Virtual Machine Scale Set "
        f"'{name}'."
    )


def no_flexible_member(style: str, method: str, name: str) -> ArmError:
    """The refusal of a Flexible set that does not serve its members under its own path."""
    if style == "not_a_number":
        return ArmError(400, "InvalidParameter", "Virtual Machine Scale Set VM instanceId must be a number.")
    return not_on_flexible(f"virtualMachines.{method}", name)


def reimage_needs_custom_data() -> ArmError:
    return bad_request(
        "Reimage requires the custom data provided should be same as the custom data provided while "
        "creating the Virtual Machine."
    )


def model_limit(code: str, name: str) -> ArmError:
    return ArmError(
        400,
        code,
        f"Virtual Machine Scale Set '{name}' has reached its limit of 10 models that may be referenced by "
        "one or more VMs belonging to the Virtual Machine Scale Set. Upgrade the VMs to the latest "
        "model of the Virtual Machine Scale Set before trying again.",
    )


def inactive_instance(instance_id: str) -> ArmError:
    message = (
        f"The provided instanceId {instance_id} is not an active Virtual Machine Scale Set VM instanceId."
    )
    return ArmError(400, "InvalidParameter", message)


def no_such_set(group: str, name: str) -> ArmError:
    resource = f"Microsoft.Compute/virtualMachineScaleSets/{name}"
    message = f"The Resource '{resource}' under resource group '{group}' was not found."
    return ArmError(404, "ResourceNotFound", message)


def no_parent_set(set_id: str) -> ArmError:
    return ArmError(
        404,
        "ParentResourceNotFound",
        "Failed to perform 'read' on resource(s) of type 'virtualMachineScaleSets/virtualMachines', because "
        f"the parent resource '{set_id}' could not be found.",
    )


def unauthorized(client: str, action: str, scope: str) -> ArmError:
    return ArmError(
        403,
        "AuthorizationFailed",
        f"The client '{client}' with object id '{client}' does not have authorization to perform action "
        f"'{action}' over scope '{scope}' or the scope is invalid.",
    )


def linked_unauthorized(action: str, linked_action: str, linked_scope: str) -> ArmError:
    return ArmError(
        403,
        "LinkedAuthorizationFailed",
        f"The client has permission to perform action '{action}'; however, it does not have permission to "
        f"perform action(s) '{linked_action}' on the linked scope(s) '{linked_scope}'.",
    )


def network_throttled(subscription: str, retry_after: int) -> ArmError:
    return ArmError(
        429,
        "RetryableError",
        "A retryable error occurred.",
        details=[
            {
                "code": "RetryableErrorDueToTooManyCalls",
                "message": f"Subscription {subscription} was used to perform too many calls within last 5 "
                "minutes. The number of calls exceeds Microsoft.Network throttling limit.",
            }
        ],
        retry_after=retry_after,
    )


def compute_throttled(group: str, retry_after: int) -> ArmError:
    return ArmError(
        429,
        "OperationNotAllowed",
        "The server rejected the request because too many requests have been received for this subscription.",
        details=[
            {"code": "TooManyRequests", "target": group, "message": json.dumps({"operationGroup": group})}
        ],
        retry_after=retry_after,
    )


def arm_throttled(sort: str, subscription: str, retry_after: int) -> ArmError:
    return ArmError(
        429,
        "SubscriptionRequestsThrottled",
        f"Number of '{sort}' requests for subscription '{subscription}' exceeded. Please try again after "
        f"'{retry_after}' seconds after additional tokens are available.",
        retry_after=retry_after,
    )
