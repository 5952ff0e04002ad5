"""Boots the VMs of `machines` pools against the real app. `make boot-check` runs this, as root."""

import contextlib

import pytest

from fleetkeeper.demo.fleet import TIMINGS
from fleetkeeper.simulator.cloud import Cloud, Switches
from tests.boot.clean_roots import clean_roots
from tests.boot.guest import machines_pool
from tests.boot.machine import FIND_TOKENS
from tests.support.batch import finished
from tests.support.served import in_process
from tests.support.waiting import eventually

TRY_PORTS = """
    unshare --net sh -ec '
        ip link set lo name eth0 && ip link set eth0 up
        nft --file /etc/fleetkeeper/firewall.nft
        for port in 22 4646; do
            timeout 20 python3 -m http.server --bind 127.0.0.1 $port >/dev/null 2>&1 &
            until ss --listening --numeric --tcp | grep -q :$port; do sleep 0.1; done
            curl --silent --connect-timeout 2 --output /dev/null http://127.0.0.1:$port/ && echo $port
        done || true'
"""
"""Prints the ports that answer, in a network whose loopback has the name of a VM's card."""


@contextlib.asynccontextmanager
async def pool_of(setup, **keys):
    cloud = Cloud(switches=Switches(poll_retry_after=1), timings=TIMINGS)
    machines = cloud.standalone.add_pool("ci")
    place = {"resource_group": machines.group_id, "subnet": machines.subnet_id}
    section = machines_pool(machines={"setup": setup, **place}, min_nodes=1, max_nodes=1, **keys)
    async with in_process(cloud) as (_, api), clean_roots(cloud) as roots:
        await api.call("PUT", "/config", {"pools": {"ci": section}})
        yield api, roots


async def status(api):
    return (await api.call("GET", "/status"))["pools"]["ci"]


async def test_a_task_runs_after_the_setup_script_without_root_behind_the_firewall():
    setup = """\ufeffecho "$FLEETKEEPER_POOL$FLEETKEEPER_JOIN_TOKEN {{ é }}" > /etc/greeting\r
echo 'tcp dport 4646 accept' > /etc/fleetkeeper/firewall.d/nomad.nft\r
"""
    task = f"""
        set -x; [ "$(cat /etc/greeting)" = "ci {{{{ é }}}}" ]; [ "$(id -Gn)" = fleetkeeper-task ]
        [ ! -e /etc/sudoers.d/fleetkeeper ]; [ -z "$({FIND_TOKENS})" ]"""
    async with pool_of(setup) as (api, roots):
        job = await api.call("POST", "/jobs", {"pool": "ci", "count": 1, "command": ["sh", "-ec", task]})
        machine = await roots.machine()
        assert (await finished(api, job["id"]))["state"] == "succeeded"
        assert "tcp dport 4646 accept" in await machine.run("nft list table inet fleetkeeper")
        assert await machine.run(TRY_PORTS) == "4646"
        units = "systemctl is-enabled ssh.socket ssh.service fleetkeeper-firewall"
        assert (await machine.run(units)).split() == ["masked", "masked", "enabled"]


async def test_the_agent_checks_in_for_the_worker_that_the_setup_script_installs():
    setup = """#!/usr/bin/python3
from pathlib import Path
Path("/etc/fleetkeeper/worker").mkdir()
for name, command in {"busy": "false", "close": "rm -f /run/open", "open": "touch /run/open"}.items():
    program = Path("/etc/fleetkeeper/worker", name)
    program.write_text(f"#!/bin/sh\\n{command}\\n")
    program.chmod(0o755)
"""
    async with pool_of(setup, demand={"type": "target", "nodes": 1}, busy="check-in") as (api, roots):
        await eventually(((await roots.machine()).disk / "run/open").exists, timeout=120)

        async def is_ready():
            return (await status(api))["ready"] == 1

        await eventually(is_ready)


@pytest.mark.parametrize(
    ("setup", "keys", "told"),
    [
        (
            "grep TOKEN /etc/fleetkeeper/agent.env; printf '\\033[31mNo licence.\\033[0m' >&2; exit 3",
            {},
            "setup failed with exit code 3. Its last output: FLEETKEEPER_JOIN_TOKEN=*** | No licence.",
        ),
        (
            "echo Waiting for the share; sleep 600",
            {"boot_timeout": "60s"},
            "setup did not end in time. Its last output: Waiting for the share",
        ),
        (
            "true",
            {"demand": {"type": "target", "nodes": 1}, "busy": "check-in"},
            "setup must make the program /etc/fleetkeeper/worker/busy.",
        ),
        (
            "echo 'raise SystemExit(\"No agent today.\")' > /opt/fleetkeeper/fleetkeeper-agent.pyz",
            {"boot_timeout": "60s"},
            "No agent today.",
        ),
    ],
    ids=["fails", "hangs", "makes no worker", "breaks the agent"],
)
async def test_a_boot_that_fails_is_removed_and_explained(setup, keys, told):
    async with pool_of(setup, **keys) as (api, roots):
        await eventually(lambda: roots.vm and roots.vm.gone, timeout=120)
        assert told in " ".join(reason["text"] for reason in (await status(api))["why"])
