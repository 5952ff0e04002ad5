"""What is deployed: the files that .funcignore lets through, and the pins in requirements.txt."""

import ast
import re
import sys
import tomllib
from importlib.metadata import files

import pytest
from packaging.requirements import Requirement

from fleetkeeper.common.errors import Refused
from infra.hooks import package
from tests.support.azd_project import MANIFEST, write_wheel
from tests.support.deployed import provisioned
from tests.support.package import IGNORED, packaged
from tests.support.shared import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LINES = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
METRICS_LINES = (ROOT / "infra/requirements-metrics.txt").read_text().splitlines()[2:]
STALE = "run .ci/pin-requirements"


def imported():
    """Every name that the package imports, inside functions too, as a path."""
    for name in packaged():
        for node in ast.walk(ast.parse((ROOT / name).read_text())) if name.endswith(".py") else ():
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (f"{start}{alias.name}".replace(".", "/") for alias in node.names)


def is_used(distribution, imports):
    folders = {str(file.parent) for file in files(distribution) if file.name == "__init__.py"} - {"azure"}
    return any(f"{name}/".startswith(f"{folder}/") for folder in folders for name in imports)


def test_the_package_holds_the_app_and_nothing_else():
    names = set(packaged())
    assert {name.split("/")[0] for name in names} == {
        *("function_app.py", "host.json", "requirements.txt", "LICENSE", "functions", "fleetkeeper")
    }
    left_out = tuple(
        f"fleetkeeper/{name}"
        for name in ("adoption", "cli", "client", "demo", "github_connect", "local", "replay", "simulator")
    )
    assert any(name.endswith("fleetkeeper/boot/files/boot.sh") for name in names)
    assert any(name.endswith("fleetkeeper/boot/files/azure-metadata.conf") for name in names)
    assert not [name for name in (*names, *imported()) if name.startswith(left_out)]


@pytest.mark.parametrize(
    "name",
    [
        ".env",
        ".azure/ci/.env",
        "local.settings.json",
        "fleet.yaml",
        "venv/x.py",
        "functions/__pycache__/x.pyc",
    ],
)
def test_what_a_user_keeps_in_the_checkout_is_not_deployed(name):
    assert IGNORED.match_file(name)


def test_the_hook_packs_the_app_with_wheels_for_azures_python_whichever_python_runs_it(wheels):
    [plain] = wheels.glob("msgspec-*")
    plain.unlink()
    for python in ("cp311-cp311", "cp312-cp312", "cp313-cp313", "cp314-cp314"):
        for platform in ("manylinux_2_17_x86_64", "manylinux_2_34_x86_64", "win_amd64", "macosx_11_0_arm64"):
            write_wheel(wheels, "msgspec", plain.name.split("-")[1], f"{python}-{platform}")
    package.build({})
    installed = package.OUTPUT / package.SITE_PACKAGES
    assert "cp313-cp313-manylinux_2_17_x86_64" in (installed / "msgspec.py").read_text()
    assert len(list(installed.glob("*.dist-info"))) == len(LINES)
    built = {
        path.relative_to(package.OUTPUT).as_posix() for path in package.OUTPUT.rglob("*") if path.is_file()
    }
    assert {name for name in built if name[0] != "." and "__pycache__" not in name} == set(packaged())


def test_azd_deploys_what_the_hook_built_and_azure_builds_nothing():
    service = MANIFEST["services"]["app"]
    assert (service["remoteBuild"], ROOT / service["dist"]) == (False, package.OUTPUT)
    assert provisioned().of_type("sites")[0]["functionAppConfig"]["runtime"]["version"] == package.PYTHON


def test_a_file_of_the_users_at_the_root_stays_out_of_the_package():
    assert package.ignored(str(ROOT), ["token.txt", "host.json"]) == {"token.txt"}


def test_the_metrics_exporter_is_asked_for_only_with_its_option_and_a_missing_wheel_is_named(wheels):
    extra = next(line for line in METRICS_LINES if line not in LINES)
    with pytest.raises(Refused, match=f"pip could not install.*{extra}"):
        package.build({"FLEETKEEPER_METRICS": "true"})


def test_every_requirement_is_an_exact_pin_from_the_default_registry():
    assert LINES and all(re.fullmatch(r"[a-z0-9-]+==[\w.]+", line) for line in LINES)


def test_the_pins_are_the_projects_dependencies_that_the_app_uses():
    versions = dict(line.split("==") for line in LINES)
    imports = {name for name in imported() if name.split("/")[0] not in sys.stdlib_module_names}
    imports.add("tzdata")  # zoneinfo loads it.
    for dependency in map(Requirement, PROJECT["dependencies"]):
        assert (dependency.name in versions) == is_used(dependency.name, imports), f"{dependency}: {STALE}"
    assert set(LINES) < set(METRICS_LINES), STALE
    versions = dict(line.split("==") for line in METRICS_LINES)
    for dependency in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["metrics"]):
        if dependency.name in versions:
            assert versions[dependency.name] in dependency.specifier, f"{dependency}: {STALE}"
