"""A clean Debian root, booted in namespaces by its own systemd and cloud-init. It shares our loopback."""

import asyncio
import contextlib
import os
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

from fleetkeeper.agent.cgroups import Cgroup, Cgroups, own_cgroup
from tests.support.shared import ROOT
from tests.support.waiting import eventually

CLEAN_ROOT = ROOT / "build" / "clean-root"
NAMESPACES = ["--mount", "--pid", "--ipc", "--uts", "--cgroup"]
FIND_TOKENS = "grep -rlsE 'fk[jn]_[A-Za-z0-9_-]{20}' /etc /opt /run /var /proc/[0-9]*/environ || true"
"""A script that prints each file in which its user can read a token."""
CLOUD_SETTINGS = """
datasource_list: [NoCloud]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
apt: {preserve_sources_list: true}
"""
"""cloud-init reads its data from the disk, and looks for no cloud."""
MASKED_UNITS = [
    "proc-sys-fs-binfmt_misc.automount",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-sysctl.service",
    "timers.target",
]
"""These look after the kernel and the disks, which belong to the host."""


class Machine:
    def __init__(self, init):
        self.disk, self._init = Path(f"/proc/{init}/root"), init

    async def run(self, script):
        """What the script prints when root runs it in the machine."""
        command = ["nsenter", f"--target={self._init}", *NAMESPACES, "sh", "-ec", script]
        environment = {"PATH": "/usr/sbin:/usr/bin"}
        printed = await asyncio.to_thread(
            subprocess.check_output, command, env=environment, stderr=subprocess.STDOUT, text=True
        )
        return printed.strip()

    def boot_log(self):
        file = self.disk / "var/log/cloud-init-output.log"
        return file.read_text() if file.exists() else ""


@contextlib.asynccontextmanager
async def booted(custom_data):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this with `make boot-check`"
    assert "169.254." not in custom_data, "the metadata service must be the stand-in"
    with tempfile.TemporaryDirectory(prefix="fleetkeeper-boot-") as folder, own_cgroup_tree() as cgroup:
        write_seed(Path(folder, "changes"), custom_data)
        enter_cgroup = ["sh", "-c", 'echo 0 > "$0" && exec "$@"', cgroup.members_file]
        # The machine ends with `unshare`, and `unshare` ends with the test, however that ends.
        unshare = ["setpriv", "--pdeathsig=KILL", "unshare", *NAMESPACES, "--kill-child"]
        command = [*enter_cgroup, *unshare, Path(__file__).with_name("start-machine.sh"), CLEAN_ROOT, folder]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
            try:
                machine = Machine(await eventually(lambda: systemd_under(process.pid), timeout=20))
                try:
                    yield machine
                finally:
                    print(machine.boot_log()[-3000:])
                    print(await machine.run("journalctl --unit fleetkeeper-agent --lines 50"))
            finally:
                process.kill()
                subprocess.run(["ip", "link", "delete", "docker0"], capture_output=True)


def systemd_under(parent):
    command = ["pgrep", "--parent", str(parent), "--exact", "systemd"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def write_seed(disk, custom_data):
    seed, settings = disk / "var/lib/cloud/seed/nocloud", disk / "etc/cloud/cloud.cfg.d"
    units = disk / "etc/systemd/system"
    for folder in (seed, settings, units):
        folder.mkdir(parents=True)
    seed.chmod(0o700)
    (seed / "meta-data").write_text("instance-id: test\n")
    (seed / "user-data").write_text(custom_data)
    (settings / "99-test.cfg").write_text(CLOUD_SETTINGS)
    for unit in MASKED_UNITS:
        (units / unit).symlink_to("/dev/null")


@contextlib.contextmanager
def own_cgroup_tree():
    cgroup = Cgroups(own_cgroup()).create(f"fleetkeeper-boot-{uuid.uuid4().hex}")
    try:
        yield cgroup
    finally:
        for folder, _, _ in os.walk(cgroup.path, topdown=False):
            Cgroup(Path(folder)).remove()
