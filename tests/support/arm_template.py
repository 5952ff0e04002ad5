"""Works out which resources a compiled template would create, since Bicep only type-checks it.

This is a model of Resource Manager, and runs no provider's validation. Values that only Azure can know,
such as an identity's ids, are made up in `_runtime`.
"""

import json
import subprocess
from functools import cache
from typing import NamedTuple

from fleetkeeper.simulator.cloud import SUBSCRIPTION
from tests.support.arm_expressions import PURE, evaluate, parse
from tests.support.shared import ROOT, tool

WITHOUT_ZONES = {"westcentralus"}
_TYPES = {"string": str, "securestring": str, "int": int, "bool": bool, "array": list, "object": dict}
_ENVIRONMENT = {
    "resourceManager": "https://management.azure.com/",
    "authentication": {"loginEndpoint": "https://login.microsoftonline.com/"},
    "suffixes": {"storage": "core.windows.net", "keyvaultDns": ".vault.azure.net"},
}


@cache
def compiled(name):
    """infra/NAME.bicep as JSON. Bicep exits 0 on a misspelt property, so any warning is a failure."""
    command = [tool("bicep"), "build", ROOT / "infra" / f"{name}.bicep", "--stdout"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout)


class Resource(NamedTuple):
    subscription: str
    group: str | None
    body: dict

    @property
    def id(self):
        return _id(self.subscription, self.group, self.body["type"], *self.body["name"].split("/"))

    def __getitem__(self, name):
        return self.body["properties"][name]


class Deployment:
    def __init__(self, template, parameters, group=None, subscription=SUBSCRIPTION, name="test"):
        self._template, self._subscription, self._group = template, subscription, group
        self._name, self._given = name, parameters
        self._modules = {}
        self._functions = self._own_functions()
        self._check_parameters()
        self.resources = []
        declared = template["resources"]
        for symbol, body in declared.items() if isinstance(declared, dict) else enumerate(declared):
            for index in range(self._value(body["copy"]["count"]) if "copy" in body else 1):
                self._deploy(symbol, body, {"copyIndex": lambda index=index: index})
        self.outputs = {key: self._value(out["value"]) for key, out in template.get("outputs", {}).items()}

    def of_type(self, kind):
        """Resources whose type ends in `kind`."""
        return [resource for resource in self.resources if resource.body["type"].endswith(f"/{kind}")]

    def _check_parameters(self):
        assert set(self._given) <= set(self._template["parameters"])
        for name, rules in self._template["parameters"].items():
            value = self._parameter(name)
            size = len(value) if isinstance(value, str | list | dict) else value
            assert type(value) is _TYPES[rules["type"]], name
            assert value in rules.get("allowedValues", [value]), name
            assert rules.get("minLength", rules.get("minValue", size)) <= size, name
            assert size <= rules.get("maxLength", rules.get("maxValue", size)), name

    def _parameter(self, name):
        if name in self._given:
            return self._given[name]
        return self._value(self._template["parameters"][name]["defaultValue"])

    def _deploy(self, symbol, body, local):
        if body.get("existing") or not self._value(body.get("condition", True), local):
            return
        if body["type"] != "Microsoft.Resources/deployments":
            plain = {key: value for key, value in body.items() if key not in ("copy", "dependsOn")}
            self.resources.append(Resource(self._subscription, self._group, self._value(plain, local)))
            return
        name = self._value(body["name"], local)
        assert len(name) <= 64, name
        given = self._value(body["properties"]["parameters"], local)
        module = self._modules[symbol] = Deployment(
            body["properties"]["template"],
            {key: entry["value"] for key, entry in given.items()},
            self._value(body.get("resourceGroup", self._group), local),
            self._value(body.get("subscriptionId", self._subscription), local),
            name,
        )
        self.resources += module.resources

    def _value(self, node, local=None):
        local = local or {}
        if isinstance(node, str) and node.startswith("[") and node.endswith("]"):
            return evaluate(parse(node[1:-1]), self._functions | local)
        if isinstance(node, list):
            return [self._value(item, local) for item in node]
        if not isinstance(node, dict):
            return node
        value = {self._value(k, local): self._value(v, local) for k, v in node.items() if k != "copy"}
        return value | {loop["name"]: self._loop(loop, local) for loop in node.get("copy", [])}

    def _loop(self, loop, local):
        def item(index):
            def copy_index(name=None):
                return index if name == loop["name"] else local["copyIndex"]()

            return self._value(loop["input"], local | {"copyIndex": copy_index})

        return [item(index) for index in range(self._value(loop["count"], local))]

    def _own_functions(self):
        subscription, group = self._subscription, self._group
        declared = {
            f"{library['namespace']}.{name}": self._declared(function)
            for library in self._template.get("functions", [])
            for name, function in library["members"].items()
        }
        return declared | {
            "deployment": lambda: {"name": self._name},
            "environment": lambda: _ENVIRONMENT,
            "parameters": self._parameter,
            "pickZones": lambda _provider, _kind, region: [] if region in WITHOUT_ZONES else ["1"],
            "reference": self._reference,
            "resourceGroup": lambda: {"id": _scope(subscription, group), "location": "eastus"},
            "resourceId": lambda kind, *names: _id(subscription, group, kind, *names),
            "subscription": lambda: {"id": _scope(subscription, None), "subscriptionId": subscription},
            "subscriptionResourceId": lambda kind, *names: _id(subscription, None, kind, *names),
            "tenant": lambda: {"tenantId": PURE["guid"]("tenant")},
            "variables": cache(lambda name: self._value(self._template["variables"][name])),
        }

    def _declared(self, function):
        def call(*arguments):
            bound = {
                each["name"]: value for each, value in zip(function["parameters"], arguments, strict=True)
            }
            return self._value(function["output"]["value"], {"parameters": bound.__getitem__})

        return call

    def _reference(self, target, _version=None, full=None):
        if not target.startswith("/"):
            return {
                "outputs": {key: {"value": value} for key, value in self._modules[target].outputs.items()}
            }
        return {"identity": _runtime(target)} if full else _runtime(target)


def _scope(subscription, group):
    return f"/subscriptions/{subscription}" + (f"/resourceGroups/{group}" if group else "")


def _id(subscription, group, kind, *names):
    provider, *types = kind.split("/")
    path = "/".join(f"{each}/{name}" for each, name in zip(types, names, strict=True))
    return f"{_scope(subscription, group)}/providers/{provider}/{path}"


def principal_of(resource_id):
    return PURE["guid"](resource_id.lower(), "principal")


def _runtime(resource_id):
    name = resource_id.rsplit("/", 1)[1]
    return {
        "clientId": PURE["guid"](resource_id, "client"),
        "principalId": principal_of(resource_id),
        "ConnectionString": f"InstrumentationKey={PURE['guid'](resource_id)}",
        "defaultHostName": f"{name}.azurewebsites.net",
        "endpoint": f"https://{name}.eastus-1.eventgrid.azure.net/api/events",
        "vaultUri": f"https://{name}.vault.azure.net/",
        "ipPrefix": "198.51.100.0/31",
        "primaryEndpoints": {s: f"https://{name}.{s}.core.windows.net/" for s in ("blob", "queue", "table")},
    }
