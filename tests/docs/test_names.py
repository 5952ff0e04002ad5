"""The product has every name that the user docs show, both today's and those of the latest release.

Each reader below finds one kind of name in a page, and yields those that the product lacks.
"""

import ast
import inspect
import re
from functools import cache

import msgspec
import pytest
import yaml
from typer.main import get_command

from fleetkeeper import client
from fleetkeeper.api.table import AGENT_ROUTES, ROUTES
from fleetkeeper.cli.main import build_app
from fleetkeeper.common.errors import Refused
from fleetkeeper.config.parse import parse_config
from fleetkeeper.config.schema import json_schema
from fleetkeeper.local import triggers
from tests.support import manual
from tests.support.cli import run
from tests.support.shared import ROOT

FOR_DEVELOPERS = {"architecture.md", "benchmarks.md", "compatibility.md"}
"""These pages describe the code, whose names are not promised."""
NOT_IN_THE_PRODUCT = {
    "--once": "a flag of the Azure Pipelines agent",
    "--replace": "a flag of the Azure Pipelines agent",
    "--ephemeral": "a flag of GitHub's runner",
    "--purge": "a flag of azd",
    "--memory": "a flag of Docker",
    "--node-labels": "a flag of the kubelet",
    "data_dir": "a setting of Nomad",
    "drain_on_shutdown": "a setting of Nomad",
    "end_time": "one spelling of a column, which replay matches without the underscore",
    "cores_per_task": "an example of a column that replay does not know",
    "FLEETKEEPER_TRACES": "a setting of the benchmarks",
}
REMOVED_SINCE_THE_RELEASE = {"FLEETKEEPER_SAMPLE_SIZE"}
"""Each of these needs an upgrade step in the changelog."""

ROUTE = re.compile(r"(GET|PUT|POST|DELETE) (/[^?\s]*)(\?\S*)?")
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")


@cache
def flags_of(command):
    if command.name == "agent":
        return set(FLAG.findall(run("agent", "--help").out))
    return {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}


def flags_under(command):
    return flags_of(command).union(*map(flags_under, getattr(command, "commands", {}).values()))


def missing_commands(page):
    for code in (*(block.text for block in manual.blocks_in(page)), *manual.spans_in(page)):
        for shown in manual.commands_in(code):
            command, rest = manual.find_command(shown.arguments)
            own_words = rest[: rest.index("--")] if "--" in rest else rest
            if hasattr(command, "commands") and own_words and not own_words[0].startswith("-"):
                yield f"fleetkeeper {shown}"
            yield from {word.split("=")[0] for word in own_words if FLAG.match(word)} - flags_of(command)


def missing_flags(page):
    """A flag that stands alone in a span may be any command's."""
    shown = {match[0] for span in manual.spans_in(page) if (match := FLAG.match(span))}
    return shown - flags_under(get_command(build_app()))


@cache
def words_in_code():
    """The words of the product's strings and its fields' names. Python's comments do not count."""
    other_code = ("infra/main.parameters.json", "infra/main.bicep", "examples/agent/*.*")
    texts = [file.read_text(encoding="utf-8") for pattern in other_code for file in ROOT.glob(pattern)]
    for folder in ("fleetkeeper", "functions", "infra"):
        for file in (ROOT / folder).rglob("*.py"):
            texts += names_and_strings(ast.parse(file.read_text(encoding="utf-8")))
    return set(re.findall(r"\w+", " ".join(texts)))


def names_and_strings(module):
    docstrings = {node.value for node in ast.walk(module) if isinstance(node, ast.Expr)}
    for node in ast.walk(module):
        match node:
            case ast.Constant(value=str(text)) if node not in docstrings:
                yield text
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.keyword(arg=str(name)):
                yield name
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield name


def missing_settings(page):
    """App settings, deployment options and tasks' variables. Users end some of these names themselves."""
    shown = set(re.findall(r"\bFLEETKEEPER_\w+", page))
    return {re.sub(r"^(FLEETKEEPER_(SECRET|PARAM)_).*", r"\1", name) for name in shown} - words_in_code()


def missing_words(page):
    """Any other name of several words, such as a column, a measure, a reason or a field of a log line."""
    shown = {span for span in manual.spans_in(page) if re.fullmatch(r"[a-z]+(_[a-z0-9]+)+", span)}
    return shown - words_in_code()


def fields_in(schema):
    """The names of a JSON Schema's properties, at any depth."""
    if isinstance(schema, list):
        return set().union(*map(fields_in, schema))
    if not isinstance(schema, dict):
        return set()
    return set(schema.get("properties", ())) | fields_in(list(schema.values()))


def is_wrong_key_or_value(problem):
    """An excerpt of a configuration may leave out required keys, and shorten a scale set's id."""
    return bool(re.search(r"line \d+", problem)) and not re.search("required|not a scale set id", problem)


def missing_configuration_keys(page):
    for block in manual.blocks_in(page):
        if block.language == "yaml" and "pools" in yaml.safe_load(block.text):
            try:
                parse_config(block.text)
            except Refused as refusal:
                yield from (line for line in str(refusal).splitlines() if is_wrong_key_or_value(line))
    if page.startswith("# Configuration"):
        yield from set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) - fields_in(json_schema())


def shape_of(path):
    """A path without the names of its parameters, which are the docs' to choose."""
    return re.sub(r"\{\w+\}", "{}", path)


@cache
def declared_routes():
    return {(route.method, shape_of(f"/{route.path}")): route for route in (*ROUTES, *AGENT_ROUTES)}


@cache
def served_routes():
    functions = triggers.load({"FLEETKEEPER_SCHEDULE": "* * * * * *"}).routes
    return declared_routes().keys() | {
        (method, shape_of("/" + "/".join(function.segments[1:])))
        for function in functions
        for method in function.methods
    }


def fields_of(routes):
    kinds = [kind for route in routes for kind in (route.body, route.reply) if kind is not None]
    return fields_in([msgspec.json.schema(kind) for kind in kinds])


def missing_routes(page):
    """A table's row shows a route's query parameters and JSON fields beside it."""
    for line in page.splitlines():
        spans = manual.spans_in(line)
        shown = {(match[1], shape_of(match[2])) for span in spans if (match := ROUTE.fullmatch(span))}
        yield from (" ".join(route) for route in shown - served_routes())
        routes = [declared_routes()[route] for route in shown if route in declared_routes()]
        if not (routes and line.startswith("|")):
            continue
        parameters = {parameter.name for route in routes for parameter in route.parameters}
        yield from set(re.findall(r"[?&](\w+)=", line)) - parameters
        objects = " ".join(span for span in spans if span.startswith("{"))
        yield from set(re.findall(r'[{,] ?"?([a-z_]+)', objects)) - fields_of(routes) - parameters


def missing_json_fields(page):
    for block in manual.blocks_in(page):
        if block.language == "json":
            # A key whose value is an object may be a name that the user chose, such as a pool's.
            yield from set(re.findall(r'"(\w+)": (?!\{)', block.text)) - fields_of(ROUTES)


def missing_client_names(page):
    fleet = client.Client("http://127.0.0.1:9", key="unused")
    objects = {"fleet": fleet, "jobs": fleet.jobs}
    for block in manual.blocks_in(page):
        if block.language == "python":
            yield from missing_in_python(ast.parse(block.text), objects)
    if page.startswith("# Python client"):
        rows = "\n".join(line for line in page.splitlines() if line.startswith("|"))
        shown = {span for span in manual.spans_in(rows) if span.isidentifier()}
        yield from shown - {*dir(fleet), *client.__all__}
    for sentence in re.findall(r"`Client\(\)\.jobs` has (.*?)\.\s", page, re.DOTALL):
        yield from set(manual.spans_in(sentence)) - set(dir(fleet.jobs))


def missing_in_python(module, objects):
    for node in ast.walk(module):
        match node:
            case ast.ImportFrom(module="fleetkeeper.client", names=names):
                yield from {each.name for each in names} - set(client.__all__)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=method)) if owner in objects:
                try:
                    signature = inspect.signature(getattr(objects[owner], method))
                    signature.bind(*node.args, **{each.arg: each.value for each in node.keywords})
                except (AttributeError, TypeError):
                    yield ast.unparse(node)


READERS = (
    missing_commands,
    missing_flags,
    missing_settings,
    missing_words,
    missing_configuration_keys,
    missing_routes,
    missing_json_fields,
    missing_client_names,
)


def missing_names(pages):
    """Each name that the product lacks, with a page that shows it."""
    return {
        name: title
        for title, page in pages.items()
        if title not in FOR_DEVELOPERS
        for reader in READERS
        for name in reader(page)
        if name not in NOT_IN_THE_PRODUCT
    }


def test_the_product_has_every_name_in_the_docs():
    assert missing_names(manual.current_pages()) == {}


def test_the_product_keeps_every_name_in_the_released_docs():
    assert missing_names(manual.released_pages()).keys() == REMOVED_SINCE_THE_RELEASE
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert REMOVED_SINCE_THE_RELEASE.issubset(manual.spans_in(changelog))


def test_the_functions_whose_keys_workers_hold_keep_their_names():
    served = {route.function.name for route in triggers.load({"FLEETKEEPER_SCHEDULE": "* * * * * *"}).routes}
    assert {"check_in", "put_demand"} <= served & set(manual.spans_in(manual.current_pages()["api.md"]))


@pytest.mark.parametrize(
    ("page", "wrong"),
    [
        ("`fleetkeeper node freeze NODE`", "fleetkeeper node freeze NODE"),
        ("```sh\nmake && fleetkeeper status --limit 3\n```", "--limit"),
        ("`fleetkeeper agent --colour red`", "--colour"),
        ("Give `--colour NAME`.", "--colour"),
        ("Set FLEETKEEPER_COLOUR.", "FLEETKEEPER_COLOUR"),
        ("The column `paint_colour`.", "paint_colour"),
        ("# Configuration\n| `colour` | red |", "colour"),
        ("```yaml\npools: {}\ncolour: red\n```", "colour"),
        ("`PUT /status`", "PUT /status"),
        ("| `GET /history` | Takes `?colour=`. |", "colour"),
        ("| `GET /history` | `{decisions, tasks}` |", "tasks"),
        ('```json\n{"colour": 1}\n```', "colour"),
        ("# Python client\n| `status`, `paint` |", "paint"),
        ('```python\nfleet.pause("ci", colour=1)\n```', "colour"),
    ],
)
def test_a_wrong_name_of_each_kind_is_found(page, wrong):
    [found] = missing_names({"page.md": page})
    assert wrong in found
