"""The cloud-init document of a VM that Fleetkeeper creates. `make boot-check` boots it."""

import base64
import ipaddress
import shlex

import pytest
import yaml

from fleetkeeper.boot import custom_data
from fleetkeeper.boot.example import example
from fleetkeeper.config import Pool
from fleetkeeper.config.machines import LONGEST_SETUP
from fleetkeeper.settings import BadSetting
from tests.support.shared import ROOT

ON_AZURE = {"WEBSITE_HOSTNAME": "app.example"}
GITHUB = {"type": "github", "owner": "org", "labels": ["linux"], "token": "FLEETKEEPER_SECRET_GITHUB"}


def document(settings=ON_AZURE, setup=None, **keys):
    pool = {"machines": {"setup": setup}, "demand": {"type": "jobs"}, "max_nodes": 1, **keys}
    return custom_data(
        settings=settings, pool_name="ci", pool=Pool.model_validate(pool), vm_name="ci-1", token="fkj_abc"
    )


def files(text):
    return {file["path"]: file for file in yaml.safe_load(text)["write_files"]}


def variables(text):
    return dict(
        word.split("=", 1) for word in shlex.split(files(text)["/etc/fleetkeeper/agent.env"]["content"])
    )


def test_the_example_for_scale_sets_is_the_same_boot_and_is_current():
    shipped = (ROOT / "examples/agent/cloud-init.yaml").read_text()
    assert shipped == example(), "run `python -m fleetkeeper.boot.example > examples/agent/cloud-init.yaml`"
    theirs, ours = files(shipped), files(document())
    assert [path for path in ours if ours[path] != theirs[path]] == ["/etc/fleetkeeper/agent.env"]
    assert all(f"\n      {name}=" in shipped for name in variables(document()))


@pytest.mark.parametrize(
    ("keys", "runner", "build_tools", "checks_in"),
    [
        ({"demand": {"type": "jobs"}}, "none", "no", "no"),
        ({"demand": GITHUB}, "latest", "yes", "no"),
        ({"demand": {"type": "push"}, "busy": "never"}, "none", "no", "no"),
        ({"demand": {"type": "push"}, "busy": "check-in"}, "none", "no", "yes"),
    ],
)
def test_the_demand_decides_what_the_vm_gets(keys, runner, build_tools, checks_in):
    found = variables(document(**keys))
    names = ("GITHUB_RUNNER", "BUILD_TOOLS", "WORKER_CHECKS_IN", "FIREWALL")
    assert [found[name] for name in names] == [runner, build_tools, checks_in, "yes"]


@pytest.mark.parametrize(("boot_timeout", "seconds"), [("15m", "720"), ("2m", "60")])
def test_the_script_gives_up_while_its_token_can_still_report_that(boot_timeout, seconds):
    assert variables(document(boot_timeout=boot_timeout))["BOOT_SECONDS"] == seconds


def test_the_apps_address_is_its_setting_or_else_its_host_name():
    assert variables(document())["FLEETKEEPER_URL"] == "https://app.example"
    named = {**ON_AZURE, "FLEETKEEPER_URL": "https://fleet.example/$(a);b/api/"}
    assert variables(document(named))["FLEETKEEPER_URL"] == "https://fleet.example/$(a);b"
    with pytest.raises(BadSetting, match="FLEETKEEPER_URL is not set"):
        document({})
    with pytest.raises(BadSetting, match="must use https"):
        document({"FLEETKEEPER_URL": "http://fleet.example"})


def test_a_vm_of_a_stand_in_for_azure_is_not_sent_to_the_real_metadata_service():
    text = document({**ON_AZURE, "FLEETKEEPER_ARM_ENDPOINT": "http://127.0.0.1:9"})
    assert "169.254." not in text
    assert variables(text)["METADATA_URL"] == "http://127.0.0.1:9/guests/ci-1"


def test_only_an_install_file_names_the_real_metadata_service():
    address = variables(document())["METADATA_URL"].removeprefix("http://")
    assert ipaddress.ip_address(address).is_link_local
    sources = [path for folder in ("fleetkeeper", "infra") for path in (ROOT / folder).rglob("*.py")]
    assert sources
    assert [path for path in sources if address in path.read_text()] == []


@pytest.mark.parametrize(
    ("written", "on_the_vm"),
    [
        ("\ufeff\r\n#!/bin/sh\r\necho a\r\n", "#!/bin/sh\necho a\n"),
        *(
            (script, script)
            for script in (
                "echo {{ a }} '\"\nruncmd: [reboot]\n---\nEOF\n\t\x1b\x00\x85\u2028 é",
                "FLEETKEEPER_JOIN_TOKEN=other",
            )
        ),
    ],
)
def test_the_users_script_stays_text(written, on_the_vm):
    text = document(setup=written)
    found = files(text)
    setup = found.pop("/etc/fleetkeeper/setup")
    assert (setup["encoding"], base64.b64decode(setup["content"]).decode()) == ("b64", on_the_vm)
    assert found == files(document())
    assert yaml.safe_load(text)["runcmd"] == ["/opt/fleetkeeper/boot.sh"]


@pytest.mark.parametrize("character", ["a", "語"])
def test_the_longest_script_fits_in_custom_data(character):
    longest = character * (LONGEST_SETUP // len(character.encode()))
    assert len(base64.b64encode(document(setup=longest).encode())) <= 65_535
