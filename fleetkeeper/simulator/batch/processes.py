"""Real agents in real time: each VM of some simulated scale sets runs the zipapp as a process."""

import getpass
import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fleetkeeper.agent.archive import archive
from fleetkeeper.agent.options import JOIN_TOKEN
from fleetkeeper.agent.processes import Family
from fleetkeeper.simulator.batch.metadata import MetadataService
from fleetkeeper.simulator.boot_settings import own_join_token
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import Cloud, ScaleSet, Vm, Watcher
from fleetkeeper.simulator.cloud.wire import StopCause

_LAUNCHER = """
import os, signal, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os.kill(os.getpid(), signal.SIGTERM)), daemon=True).start()
_, zipapp, boot_id, *arguments = sys.argv
sys.path.insert(0, zipapp)
from fleetkeeper.agent import main
main.boot_id = lambda: boot_id
sys.exit(main.main(arguments))
"""
"""Runs the zipapp's agent with its VM's boot id, because all simulated VMs share this machine's kernel.

The agent's standard input closes when we end, even by SIGKILL, so no agent is left behind.
"""


class AgentProcesses(Watcher):
    """An agent starts when its VM boots, hears of its eviction, and dies with its tasks when the VM stops."""

    def __init__(
        self,
        cloud: Cloud,
        sets: Sequence[ScaleSet],
        folder: Path,
        arguments: Sequence[str],
        join_token: str,
    ) -> None:
        self.metadata = MetadataService()
        self.processes: dict[Vm, subprocess.Popen[bytes]] = {}
        self._boots: dict[Vm, str] = {}
        self._cloud, self._sets, self._folder = cloud, sets, folder
        self._arguments, self._join_token = arguments, join_token
        self._zipapp = folder / "fleetkeeper-agent.pyz"
        self._zipapp.write_bytes(archive())

    def start(self, vm: Vm) -> None:
        """Start the VM's agent, on whatever an earlier one left on its disk."""
        disk = self._folder / vm.vm_id
        disk.mkdir(exist_ok=True)
        imds = self.metadata.base(vm.vm_id, vm.name)
        launcher = [
            sys.executable,
            "-c",
            _LAUNCHER,
            str(self._zipapp),
            self._boots.setdefault(vm, str(uuid.uuid4())),
        ]
        join_token = own_join_token(vm) or self._join_token
        with (disk / "log").open("ab") as log:
            self.processes[vm] = subprocess.Popen(
                [*launcher, "--imds", imds, "--state-dir", disk, *self._arguments],
                env={**os.environ, JOIN_TOKEN: join_token, "TMPDIR": str(disk)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def kill(self, vm: Vm) -> None:
        """As when the VM loses power: the agent and its tasks end without a word."""
        self._boots.pop(vm, None)
        if process := self.processes.pop(vm, None):
            process.kill()
            process.communicate()
            for file in (self._folder / vm.vm_id).glob("*/attempts/*"):
                with suppress(KeyError, OSError):
                    saved = json.loads(file.read_bytes())
                    Family.recalled(saved).kill()

    def log(self, vm: Vm) -> str:
        return (self._folder / vm.vm_id / "log").read_text(errors="replace")

    def vm_started(self, vm: Vm) -> None:
        if vm.scale_set in self._sets and not vm.disk.broken:
            self.start(vm)

    def vm_noticed(self, vm: Vm) -> None:
        self.metadata.announce("Preempt", now() + self._cloud.timings.eviction_notice, vm.name)

    def vm_stopped(self, vm: Vm, cause: StopCause, caller: str) -> None:
        self.kill(vm)
        self.metadata.forget(vm.name)


@asynccontextmanager
async def real_agents(
    cloud: Cloud,
    sets: Sequence[ScaleSet],
    url: str,
    pool: str,
    join_token: str,
    *options: str,
) -> AsyncIterator[AgentProcesses]:
    """Put agents on the VMs that run now or boot later. Tasks run as us, unless `options` differ."""
    arguments = ["--url", url, "--pool", pool, "--user", getpass.getuser(), *options]
    with tempfile.TemporaryDirectory(prefix="fleetkeeper-agents-", ignore_cleanup_errors=True) as folder:
        agents = AgentProcesses(cloud, sets, Path(folder), arguments, join_token)
        async with agents.metadata.served():
            cloud.watchers.append(agents)
            try:
                for vm in (vm for scale_set in sets for vm in scale_set.running):
                    agents.vm_started(vm)
                yield agents
            finally:
                cloud.watchers.remove(agents)
                for vm in list(agents.processes):
                    agents.kill(vm)
