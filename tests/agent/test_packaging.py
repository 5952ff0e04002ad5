"""The zipapp, its command line, and the files that install it."""

import ast
import asyncio
import getpass
import io
import os
import re
import shlex
import subprocess
import sys
import zipfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fleetkeeper.agent.archive import archive
from fleetkeeper.agent.options import parse
from fleetkeeper.simulator.batch.metadata import MetadataService
from tests.support import cli
from tests.support.batch import POOL, finished, served_pool
from tests.support.shared import ROOT
from tests.support.waiting import eventually

EXAMPLES = ROOT / "examples" / "agent"
USUAL = ["--url", "http://127.0.0.1:9", "--pool", "batch", "--imds", "http://127.0.0.1:9"]
GUARD = ROOT / "tests" / "support" / "guard"
BARE = f"""
import runpy, sys
runpy.run_path({str(GUARD / "loopback_guard.py")!r})["install"]()
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


async def test_the_downloaded_zipapp_runs_a_job_on_python_with_no_packages(tmp_path):
    metadata, zipapp, log = MetadataService(), tmp_path / "agent.pyz", tmp_path / "log"
    async with served_pool() as (api, workers, token, stage), metadata.served():
        async with stage.session.get(f"{api.url}/api/agent/fleetkeeper-agent.pyz") as reply:
            zipapp.write_bytes(await reply.read())
        vm = workers.vms[0]
        command = [sys.executable, "-I", "-S", "-c", BARE, zipapp, "--state-dir", tmp_path]
        command += ["--user", getpass.getuser()]
        command += ["--url", api.url, "--pool", POOL, "--imds", metadata.base(vm.vm_id, vm.name)]

        def start(token):
            with log.open("wb") as output:
                environment = {"FLEETKEEPER_JOIN_TOKEN": token, "PATH": os.defpath}
                return subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=output)

        async def refusal(token):
            return await asyncio.to_thread(start(token).wait, 60), log.read_text()

        status, text = await refusal("")
        assert status == 2 and "Set FLEETKEEPER_JOIN_TOKEN" in text
        with start("wrong") as agent:
            try:
                await eventually(lambda: "401" in log.read_text() and "not valid" in log.read_text())
            finally:
                agent.kill()
        with start(token) as agent:
            try:
                job = await api.call("POST", "/jobs", {"pool": POOL, "count": 3, "command": ["true"]})
                assert (await finished(api, job["id"]))["tasks"]["succeeded"] == 3
                status, text = await refusal(token)
                assert status == 2 and "already running" in text
            finally:
                agent.kill()


def test_the_zipapp_is_written_for_the_python_of_ubuntu_22_04():
    with zipfile.ZipFile(io.BytesIO(archive())) as zipped:
        trees = [ast.parse(zipped.read(name), feature_version=(3, 10)) for name in zipped.namelist()]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    others = {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names}
    assert others and all(f"{name}.".startswith("fleetkeeper.agent.") for name in others)


def boot_files():
    """By name, the files that cloud-init writes. `make boot-check` runs them."""
    document = yaml.safe_load((EXAMPLES / "cloud-init.yaml").read_text())
    return {file["path"].rpartition("/")[2]: file for file in document["write_files"]}


def test_cloud_init_installs_the_unit_whose_command_line_the_agent_accepts():
    files = boot_files()
    script = files["boot.sh"]["content"]
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    start = re.search("ExecStart=(.*)", files["fleetkeeper-agent.service"]["content"])[1]
    start = re.sub(r"\$\{\w+_URL\}", "http://127.0.0.1:9", start)
    start = start.replace("$AGENT_OPTIONS", re.search(r"AGENT_OPTIONS=(\S+)", script)[1])
    options = parse(shlex.split(start)[2:])
    assert f"nologin {options.user}" in script
    assert f"chown -R {options.user}: {options.runner_command[0].removesuffix('/run.sh')}" in script
    assert files["agent.env"]["permissions"] == "0600"


def test_needrestart_is_told_to_leave_the_agent_alone():
    files = boot_files()
    pattern = re.search(r"\{override_rc\}\{qr\((.*)\)\} = 0;", files["fleetkeeper.conf"]["content"])[1]
    assert [name for name in files if re.search(pattern, name)] == ["fleetkeeper-agent.service"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (USUAL[:4], "required: --imds"),
        ([*USUAL, "--url", "http://app.example"], "must use https"),
        ([*USUAL, "--imds", "127.0.0.1"], "expected an http"),
        ([*USUAL, "--grace", "3601"], "from 0 to 3600"),
        ([*USUAL, "--busy-command", "true"], "go together"),
        ([*USUAL, "--runner-command", "run.sh"], "full path"),
    ],
)
def test_wrong_usage_is_named(arguments, message):
    result = cli.run("agent", *arguments)
    assert result.code == 2 and message in result.err


@given(
    st.sampled_from(["--url", "--imds", "--grace", "--runner-command"]),
    st.sampled_from(["", "https://", "http://[", "/"]),
    st.text(max_size=12),
)
def test_any_option_value_is_taken_or_refused(option, start, text):
    try:
        options = parse([*USUAL, f"{option}={start}{text}"])
    except SystemExit as refusal:
        assert refusal.code == 2
    else:
        assert options.url.startswith(("https://", "http://127.0.0.1")) and 0 <= options.grace <= 3600
