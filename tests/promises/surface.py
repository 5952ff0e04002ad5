"""The public surface as a list of facts, one to a line. A release may add facts, and may take none away."""

import ast
import inspect
import json
import re
import textwrap
import typing
from pathlib import Path

import msgspec
import typer

from fleetkeeper import client
from fleetkeeper.api.table import ROUTES
from fleetkeeper.cli.main import app as cli
from fleetkeeper.core.config.schema import json_schema
from fleetkeeper.local import triggers
from fleetkeeper.local.bundle import ROOT
from fleetkeeper.simulator.scenario.files import built_in_names
from fleetkeeper.simulator.scenario.results import Result
from fleetkeeper.simulator.scenario.schema import Scenario
from tests.promises.samples import resolve
from tests.support.cli import run
from tests.support.names import DEPLOYED_SETTINGS, OPTIONAL_SETTINGS

FILE = Path(__file__).with_name("surface.txt")
_OPTIONS = ("fleetkeeper/agent/*.py", "fleetkeeper/adapters/*.py", "fleetkeeper/cli/client.py")
_DEPLOYMENT_OPTIONS = ("infra/main.parameters.json", "infra/hooks/options.py")


def kept():
    return set(FILE.read_text().splitlines()) if FILE.exists() else set()


def current():
    return {
        *(fact for route in triggers.load({}).routes for fact in _route(route)),
        *_command(typer.main.get_command(cli), "fleetkeeper"),
        *(
            f"command fleetkeeper agent {flag}"
            for flag in re.findall(r"--[\w-]+", run("agent", "--help").out)
        ),
        *shape("output of simulate --json", msgspec.json.schema(Result), sent_to_us=False),
        *shape("config", json_schema(), sent_to_us=True),
        *(f"scenario {name}" for name in built_in_names()),
        *(
            fact
            for fact in shape("scenario", Scenario.model_json_schema(), sent_to_us=True)
            if not fact.startswith(("scenario.config", "scenario.host defaults"))
        ),
        *_client(),
        *(f"setting {name}" for name in _settings()),
    }


def broken(kept_facts, facts):
    """Those that no longer hold. A section that needs fewer keys than it did still takes what it took."""
    needs = dict(fact.split(" needs ") for fact in facts if " needs " in fact)

    def is_eased(fact):
        path, _, keys = fact.partition(" needs ")
        return path in needs and set(needs[path].split(", ")) <= {*keys.split(", "), "no key"}

    return sorted(fact for fact in kept_facts - facts if not (" needs " in fact and is_eased(fact)))


def add():
    FILE.write_text("".join(f"{fact}\n" for fact in sorted(kept() | current())))


def _client():
    for name in client.__all__:
        yield f"python fleetkeeper.client.{name}"
        for member, method in inspect.getmembers(getattr(client, name), inspect.isfunction):
            if not member.startswith("_") or member == "__init__":
                parameters = list(inspect.signature(method).parameters)
                yield from (
                    f"python {name}.{member} parameter {n} is {each}" for n, each in enumerate(parameters)
                )


def _settings():
    files = [file for pattern in (*_OPTIONS, *_DEPLOYMENT_OPTIONS) for file in ROOT.glob(pattern)]
    named = re.findall(r"\bFLEETKEEPER_[A-Z_]*[A-Z]\b", "".join(file.read_text() for file in files))
    return {*named, *DEPLOYED_SETTINGS, *OPTIONAL_SETTINGS}


def _command(command, words):
    yield f"command {words}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, argument in enumerate(arguments, 1):
        yield f"command {words} argument {place}{'' if argument.required else ', optional'}"
    for option in (each for each in command.params if each not in arguments):
        yield from (f"command {words} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(inner, f"{words} {name}")


def _route(route):
    """Its body is the struct that its function names, and its reply what the use cases named there return."""
    path = re.sub(r"\{\w+\}", "{}", "/" + "/".join(route.segments))
    function = inspect.unwrap(route.function.code)
    source = textwrap.dedent(inspect.getsource(function))
    access = "no key" if route.anonymous else f"the key of function {route.function.name}"
    yield from (f"route {method} {path} takes {access}" for method in route.methods)
    name = f"route {path} ({route.function.name})"
    for declared in (each for each in ROUTES if each.function == route.function.name):
        yield from (f"{name} query {each.name}" for each in declared.parameters if each.place == "query")
        if _is_struct(declared.body):
            yield from _schema_of(f"{name} body", declared.body, sent_to_us=True)
        if _is_struct(declared.reply):
            yield from _schema_of(f"{name} reply", declared.reply, sent_to_us=False)
            yield from (f"{name} reply.{field}" for field in declared.reply.__struct_encode_fields__)
    for parameter in re.findall(r'(?:params\.get\(|http\.number\(req, )"(\w+)"', source):
        yield f"{name} query {parameter}"
    for node in ast.walk(ast.parse(source)):
        named = resolve(node, function.__globals__)
        if _is_struct(named):
            yield from _schema_of(f"{name} body", named, sent_to_us=True)
        elif inspect.iscoroutinefunction(named):
            if _is_struct(returned := typing.get_type_hints(named).get("return")):
                yield from _schema_of(f"{name} reply", returned, sent_to_us=False)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "http.reply":
            yield from (f"{name} reply.{key.value}" for key in getattr(node.args[0], "keys", ()))


def _is_struct(kind):
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _schema_of(name, kind, sent_to_us):
    return shape(name, msgspec.json.schema(kind), sent_to_us)


def shape(name, document, sent_to_us):
    """What we are sent may come to allow more. What we send may not change its type, even to allow null."""

    def options(schema):
        if "$ref" in schema:
            return options(document["$defs"][schema["$ref"].rpartition("/")[2]])
        choices = schema.get("anyOf") or schema.get("oneOf")
        return [each for choice in choices for each in options(choice)] if choices else [schema]

    def walk(path, schema):
        kinds = sorted({each.get("type", "choice") for each in options(schema)})
        yield from (f"{path}: {kind}" for kind in (kinds if sent_to_us else [" or ".join(kinds)]))
        if sent_to_us and schema.get("default") not in (None, [], {}):
            yield f"{path} defaults to {json.dumps(schema['default'])}"
        for each in options(schema):
            yield from (f"{path} may be {value}" for value in each.get("enum", ()))
            yield from parts(path, each)

    def parts(path, schema):
        fields = schema.get("properties", {})
        if tag := fields.get("type", {}).get("const"):
            path = f"{path}({tag})"
        if sent_to_us and fields:
            yield f"{path} needs {', '.join(sorted(schema.get('required', ()))) or 'no key'}"
        inner = {f".{key}": each for key, each in fields.items()}
        inner |= {f"[{index}]": each for index, each in enumerate(schema.get("prefixItems", ()))}
        for each in schema.get("patternProperties", {}).values():
            inner[".*"] = each
        for step, key in (("[]", "items"), (".*", "additionalProperties")):
            if isinstance(schema.get(key), dict):
                inner[step] = schema[key]
        for step, each in inner.items():
            yield from walk(path + step, each)

    return walk(name, document)
