"""What Resource Manager does with our deployments and stacks, behind the stand-in for `az`.

It keeps what each deployment made, and refuses what Azure is documented or reported to refuse.

No test can show the following, which rest on Microsoft's pages, azd's source and public reports:

- That azd runs the hooks as assumed, above all on Windows.
- That Azure accepts each resource and deployment stack, and gives the error codes that the hooks retry.
- That the roles suffice, and that Event Grid needs its role on the whole storage account.
- That the alert query runs, Key Vault references resolve, and an alert address reads as verified.
- That a service endpoint admits the machines' subnet to a Flex app.
- That `defaultOutboundAccess` can change on an existing subnet.
- That an AKS node resource group which is locked down takes the role and the event topic.
"""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

from fleetkeeper.simulator.cloud import SUBSCRIPTION
from tests.support.arm_template import Deployment, Resource, compiled, principal_of
from tests.support.fake_azure_tools import CommandFailed

_MESSAGE_SENDER = "c6a89b2d-59bc-44d0-9896-0f6e12d7b80a"
_BLOB_CONTRIBUTOR = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
_DEPLOYMENT_SECONDS = 60
_STUCK_REMOVAL_SECONDS = 3 * 3600
VAULT_API = "2026-02-01"
"""Key Vault serves no earlier API version from 27 February 2027, and this stand-in lives after that day."""
RETIRED_VAULT_API = "(InvalidApiVersionParameter) Key Vault's API version is retired."


class Clock:
    """Stands in for the `time` module."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@dataclass
class Stack:
    location: str
    resources: set = field(default_factory=set)
    busy_until: float = 0
    out_of_sync: bool = False


class FakeAzure:
    def __init__(self, tools):
        self.clock = Clock()
        self.resources, self._created_at, self.stacks, self.deleted_vaults = {}, {}, {}, []
        self.role_delay = 300
        """Seconds until a new role assignment applies."""
        self.features = set()
        self.providers = set()
        """The providers that no template of ours registers, and that someone has registered."""
        self.verified_emails = set()
        self.trips_over_deleted_roles = False
        """Whether removing a stack fails if one of its role assignments has gone, as it once did."""
        self.creating_until = {}
        """By group, when Azure will have finished creating the VMs in it."""
        self.key = "the-key"
        self.on_change = lambda: None
        self.commands = {
            "az account show": {"id": SUBSCRIPTION},
            "az eventgrid system-topic list": self._lister("systemTopics"),
            "az feature show": self._show_feature,
            "az functionapp keys list": lambda _: {"functionKeys": {"default": self.key}},
            "az group create": lambda call: self.add_group(call["--name"], call["--subscription"]),
            "az group delete": lambda call: self.delete_group(call["--name"]),
            "az group list": self._lister("resourceGroups"),
            "az network vnet list": self._lister("virtualNetworks"),
            "az provider register": self._register_provider,
            "az provider show": self._show_provider,
            "az resource delete": self._delete_resource,
            "az rest": self._rest,
            "az stack sub create": self._apply_stack,
            "az stack sub delete": self._delete_stack,
            "az stack sub list": self._list_stacks,
            "az storage account list": self._lister("storageAccounts"),
            "az vm list": self._lister("virtualMachines"),
        }
        for start, answer in self.commands.items():
            tools.answer(start, answer)
        tools.answer("az keyvault list-deleted", f"ERROR: {RETIRED_VAULT_API}")  # As az before 2.90 does.

    def of_type(self, kind):
        return [each for each in self.resources.values() if each.body["type"].endswith(f"/{kind}")]

    def add(self, resource):
        """Without any check, as something that was there before."""
        self.resources[resource.id.lower()] = resource
        self._created_at.setdefault(resource.id.lower(), self.clock.now)

    def add_group(self, name, subscription=SUBSCRIPTION):
        body = {"type": "Microsoft.Resources/resourceGroups", "name": name, "location": "eastus"}
        self.add(Resource(subscription, None, body))

    def has_group(self, name):
        return any(each.body["name"] == name for each in self.of_type("resourceGroups"))

    def add_vm(self, group, name, creating_for=0):
        self.add(Resource(SUBSCRIPTION, group, {"type": "Microsoft.Compute/virtualMachines", "name": name}))
        self.creating_until[group] = self.clock.now + creating_for

    def delete_group(self, name, purge=True):
        if not self.has_group(name):
            raise CommandFailed(f"ERROR: (ResourceGroupNotFound) {name}")
        if self.creating_until.get(name, 0) > self.clock.now:
            self.clock.sleep(_DEPLOYMENT_SECONDS)
            raise CommandFailed("ERROR: (ResourceGroupDeletionBlocked) InUseSubnetCannotBeDeleted")
        for resource in list(self.resources.values()):
            if (resource.group or resource.body["name"]) == name:
                self._delete(resource.id.lower())
                if resource.body["type"] == "Microsoft.KeyVault/vaults" and not purge:
                    self.deleted_vaults.append(resource)

    def deploy(self, deployment):
        """One resource that fails does not stop the others, and nothing is rolled back."""
        errors = []
        for resource in deployment.resources:
            if error := self._objection(resource):
                errors.append(error)
            else:
                self.add(resource)
                self.deleted_vaults = [each for each in self.deleted_vaults if each.id != resource.id]
        self.clock.sleep(_DEPLOYMENT_SECONDS)
        self.on_change()
        if errors:
            raise CommandFailed(f"ERROR: (DeploymentFailed) {' '.join(errors)}")

    def _objection(self, new):
        groups = {(each.subscription, each.body["name"].lower()) for each in self.of_type("resourceGroups")}
        if new.group and (new.subscription, new.group.lower()) not in groups:
            return f"(ResourceGroupNotFound) {new.group}"
        old = self.resources.get(new.id.lower())
        match new.body["type"].rsplit("/", 1)[1]:
            case "systemTopics" if not old and _feed(new) in map(_feed, self.of_type("systemTopics")):
                return "(InvalidRequest) Only one system topic is allowed per source."
            case "roleAssignments" if not old and _grant(new) in map(_grant, self.of_type("roleAssignments")):
                return "(RoleAssignmentExists) The role assignment already exists."
            case "eventSubscriptions":
                return self._objection_to_delivery(new)
            case "storageAccounts" if old and ("Z" in old.body["sku"]["name"]) != (
                "Z" in new.body["sku"]["name"]
            ):
                return "(StorageAccountTypeConversionNotAllowed)"
            case "virtualNetworks" if (
                "Microsoft.App/" in str(new.body) and "Microsoft.App" not in self.providers
            ):
                return (
                    "(MissingSubscriptionRegistration) The subscription is not registered for Microsoft.App."
                )
            case "vaults":
                deleted = any(each.id == new.id for each in self.deleted_vaults)
                if not old and deleted != (new.body["properties"].get("createMode") == "recover"):
                    return (
                        "(ConflictError) Soft-deleted vault." if deleted else "(SoftDeletedVaultDoesNotExist)"
                    )
        return None

    def _objection_to_delivery(self, subscription):
        topic = self.resources.get(subscription.id.lower().split("/eventsubscriptions/")[0])
        if not topic:
            return "(ParentResourceNotFound)"
        account = subscription["deliveryWithResourceIdentity"]["destination"]["properties"]["resourceId"]
        held = {
            each["roleDefinitionId"].rsplit("/", 1)[1]
            for each in self.of_type("roleAssignments")
            if each["principalId"] == principal_of(topic.id)
            and account.endswith(each.body.get("scope", "?"))
            and self._created_at[each.id.lower()] + self.role_delay <= self.clock.now
        }
        keeps_dead_letters = "deadLetterWithResourceIdentity" in subscription.body["properties"]
        if not held >= {_MESSAGE_SENDER, *[_BLOB_CONTRIBUTOR] * keeps_dead_letters}:
            return "(Managed Identity Authorization Error) The identity cannot deliver to the endpoint."
        return None

    def _delete(self, resource_id):
        for key in [key for key in self.resources if f"{key}/".startswith(f"{resource_id}/")]:
            del self.resources[key], self._created_at[key]

    def _lister(self, kind):
        def listed(call):
            group = call["--resource-group"] if "--resource-group" in call.words else None
            return [
                {"provisioningState": "Succeeded"}
                | each.body
                | each.body.get("properties", {})
                | {"id": each.id}
                for each in self.of_type(kind)
                if each.subscription == call["--subscription"] and group in (None, each.group)
            ]

        return listed

    def _show_feature(self, call):
        registered = (call["--namespace"], call["--name"]) in self.features
        return {"properties": {"state": "Registered" if registered else "NotRegistered"}}

    def _show_provider(self, call):
        return {
            "registrationState": "Registered" if call["--namespace"] in self.providers else "NotRegistered"
        }

    def _register_provider(self, call):
        if "--wait" in call.words:  # Without it, the provider is still registering when the template runs.
            self.providers.add(call["--namespace"])

    def _rest(self, call):
        path, method = call["--url"].lower(), call["--method"]
        query = dict(word.split("=", 1) for word in call.words if "=" in word)
        if any("&" in word for word in call.words):
            raise CommandFailed("On Windows, az is a batch file, and & ends its command line.")
        if "/microsoft.keyvault/" in path and query["api-version"] < VAULT_API:
            raise CommandFailed(f"ERROR: {RETIRED_VAULT_API}")
        if method == "get" and path.endswith("/deletedvaults"):
            return self._page_of_deleted_vaults(path, query)
        if method == "post" and path.endswith("/purge"):
            [vault] = [each for each in self.deleted_vaults if f"{_deleted_id(each)}/purge".lower() == path]
            return self.deleted_vaults.remove(vault)
        if method == "get" and path.endswith("/scheduledqueryrules"):
            rules = [each for key, each in self.resources.items() if key.startswith(f"{path}/")]
            return {"value": [{"id": each.id, "name": each.body["name"]} for each in rules]}
        if path not in self.resources:
            raise CommandFailed('ERROR: Not Found({"error":{"code":"ResourceNotFound"}})')
        if method == "delete" and "/scheduledqueryrules/" in path:
            return self._delete(path)
        if method == "delete" and "/vaults/" in path:
            self.deleted_vaults.append(self.resources[path])
            return self._delete(path)
        assert method == "get", call.words
        if "/actiongroups/" not in path:
            return self.resources[path].body
        return {"properties": {"emailReceivers": self._email_receivers(self.resources[path], query)}}

    def _page_of_deleted_vaults(self, path, query):
        """The first page is empty, as Resource Manager's often are."""
        if "$skiptoken" not in query:
            return {
                "value": [],
                "nextLink": f"https://arm.example{path}?{urlencode(query | {'$skiptoken': 'a+b='})}",
            }
        assert query["$skiptoken"] == "a+b="
        vaults = [
            {
                "id": _deleted_id(each),
                "name": each.body["name"],
                "properties": {"vaultId": each.id, "location": each.body["location"]},
            }
            for each in self.deleted_vaults
        ]
        return {"value": vaults}

    def _email_receivers(self, action_group, query):
        """Every address reads as enabled. Only the preview of 2026 shows whether it is verified."""
        receivers = [each | {"status": "Enabled"} for each in action_group["emailReceivers"]]
        for each in receivers if query["api-version"] >= "2026-03-01" else ():
            verified = each["emailAddress"] in self.verified_emails
            each["verificationStatus"] = "Verified" if verified else "VerificationPending"
        return receivers

    def _delete_resource(self, call):
        resource_id = call["--ids"]
        if any(resource_id in str(each.body) for each in self.resources.values()):
            raise CommandFailed("ERROR: Some resources failed to be deleted. The resource is in use.")
        self._delete(resource_id.lower())

    def _list_stacks(self, call):
        return [
            {"name": name, "location": stack.location, "resources": [{"id": id_} for id_ in stack.resources]}
            for (subscription, name), stack in self.stacks.items()
            if subscription == call["--subscription"]
        ]

    def _idle_stack(self, call):
        assert call["--action-on-unmanage"] == "deleteResources", "a stack must never delete a group"
        stack = self.stacks[call["--subscription"], call["--name"]]
        if stack.busy_until > self.clock.now:
            self.clock.sleep(_DEPLOYMENT_SECONDS)
            raise CommandFailed("ERROR: (DeploymentStackInNonTerminalState) The stack is Deploying.")
        if stack.out_of_sync and "--bypass-stack-out-of-sync-error" not in call.words:
            raise CommandFailed(
                "ERROR: The deployment stack might not have an accurate list of managed resources. "
                "To bypass this warning, specify the 'BypassStackOutOfSyncError' flag."
            )
        return stack

    def _apply_stack(self, call):
        self.stacks.setdefault((call["--subscription"], call["--name"]), Stack(call["--location"]))
        stack, deployment = self._idle_stack(call), _deployment(call)
        if stack.location != call["--location"]:
            raise CommandFailed("ERROR: (InvalidDeploymentLocation) The stack is in another location.")
        wanted = {resource.id.lower() for resource in deployment.resources}
        try:
            self.deploy(deployment)
        finally:
            stack.resources |= wanted & set(self.resources)
        self._release(stack, keep=wanted)

    def _delete_stack(self, call):
        stack = self._idle_stack(call)
        gone = stack.resources - set(self.resources)
        if self.trips_over_deleted_roles and any("/roleassignments/" in each for each in gone):
            self.clock.sleep(_STUCK_REMOVAL_SECONDS)
            raise CommandFailed("ERROR: (DeploymentStackDeleteResourcesFailed)")
        self._release(stack, keep=set())
        del self.stacks[call["--subscription"], call["--name"]]

    def _release(self, stack, keep):
        for resource_id in stack.resources - keep:
            self._delete(resource_id)
        stack.resources = keep
        self.on_change()


def _deleted_id(vault):
    place = (
        f"/subscriptions/{vault.subscription}/providers/Microsoft.KeyVault/locations/{vault.body['location']}"
    )
    return f"{place}/deletedVaults/{vault.body['name']}"


def _feed(topic):
    return topic["source"].lower(), topic["topicType"].lower()


def _grant(assignment):
    scope = f"{assignment.subscription}/{assignment.group}/{assignment.body.get('scope')}".lower()
    return scope, assignment["principalId"], assignment["roleDefinitionId"]


def _deployment(call):
    template = compiled(Path(call["--template-file"]).stem)
    return Deployment(template, call.parameters, subscription=call["--subscription"])
