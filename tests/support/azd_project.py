"""`azd up` and `azd down` on this project, as azd 1.31 runs them and shows their hooks' output.

The facts come from Azure/azure-dev, under cli/azd: cmd/up.go, internal/cmd/up_graph.go,
pkg/ext/hooks_runner.go and pkg/infra/provisioning/bicep/bicep_provider.go.
"""

import io
import json
import os
import threading
import zipfile
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler, HTTPServer

import yaml

from fleetkeeper import __version__
from fleetkeeper.common.durations import format_time
from fleetkeeper.common.errors import Refused
from fleetkeeper.simulator.cloud import SUBSCRIPTION
from infra.hooks.__main__ import HOOKS
from tests.support.azd_usage import parse_azd
from tests.support.deployed import provisioned
from tests.support.fake_azure import RETIRED_VAULT_API
from tests.support.fake_azure_tools import CommandFailed
from tests.support.shared import ROOT

MANIFEST = yaml.safe_load((ROOT / "azure.yaml").read_text())
DECLARED = MANIFEST["services"]["app"].get("hooks", {}) | MANIFEST["hooks"]
UP_STEPS = [step["azd"] for step in MANIFEST.get("workflows", {}).get("up", {}).get("steps", [])]


class Project:
    def __init__(self, tools, azure):
        self.azure, self.url, self.ran, self._provisioned = azure, None, [], None
        self.values = {
            "AZURE_ENV_NAME": "ci",
            "AZURE_LOCATION": "eastus",
            "AZURE_SUBSCRIPTION_ID": SUBSCRIPTION,
        }
        self._groups = []
        """The groups of the last deployment, until `azd down` has deleted them all."""
        self.deletes_app_first = True
        """azd deletes its groups one by one, in the random order of a Go map."""
        tools.answer("azd env set", lambda call: self.values.update([parse_azd(call.words[1:])[1]]))
        tools.answer("azd env get-values", lambda _: self.values)
        tools.answer("azd down", self._down_with_retired_vault_api)

    @property
    def machines_group(self):
        return self.values["FLEETKEEPER_MACHINES_GROUP"].rpartition("/")[2]

    def hook(self, name):
        """As azd does, this hands the hook the environment as it is at its start."""
        self.ran.append(name)
        declared = DECLARED[name]["posix"]
        # azd shows the standard error of a hook that is not interactive only if the hook fails.
        with nullcontext() if declared.get("interactive") else redirect_stderr(io.StringIO()):
            HOOKS[declared["run"].split()[-1]]({**os.environ, **self.values})

    def provision(self, **options):
        self.values |= {f"FLEETKEEPER_{name}": value for name, value in options.items()}
        self.hook("preprovision")
        self._provisioned = provisioned(**self.values)
        self._groups = [group.body["name"] for group in self._provisioned.of_type("resourceGroups")]
        self.azure.deploy(self._provisioned)
        # The hooks call the app at this address, which must be on loopback.
        self.values |= self._provisioned.outputs | {"FLEETKEEPER_URL": self.url}
        self.hook("postprovision")

    def deployed(self):
        """What follows the upload of the code, which then runs at `url`."""
        self.values["FLEETKEEPER_URL"] = self.url
        self.hook("postdeploy")

    def up(self, **options):
        """Leaves out packaging, which takes seconds and shares nothing with the other steps."""
        self.provision(**options)
        if UP_STEPS:
            return self.deployed()
        # Without a workflow, azd keeps drawing its progress table over what the last hook prints.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            return self.deployed()

    def _down_with_retired_vault_api(self, call):
        """azd reads each vault before it deletes anything."""
        if "--force" not in call.words:
            raise CommandFailed("azd cannot ask for confirmation without a terminal.")
        if self.azure.of_type("vaults"):
            raise CommandFailed(f"getting key vaults to purge: {RETIRED_VAULT_API}")
        self.down(purge="--purge" in call.words)

    def down(self, purge=True):
        """An azd that can read the vault deletes its deployment's groups, and forgets the outputs."""
        self.hook("predown")
        if not all(map(self.azure.has_group, self._groups)):
            raise Refused("getting resources to delete: ResourceGroupNotFound")
        for group in sorted(self._groups, reverse=not self.deletes_app_first):
            self.azure.delete_group(group, purge)
        self._groups = []
        self.values = {
            name: value for name, value in self.values.items() if name not in self._provisioned.outputs
        }
        self.hook("postdown")


@contextmanager
def canned_app(clock):
    """An app that answers `/status` and `/removal` alone. Replace its `reply` to make it ill."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = server.removal if self.path.endswith("/removal") else server.reply()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    def healthy(**changes):
        now = format_time(clock.now)
        return 200, {"now": now, "last_tick_at": now, "version": __version__} | changes

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.healthy, server.reply = f"http://127.0.0.1:{server.server_port}", healthy, healthy
        server.removal = 200, {"ready": True, "obstacles": []}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def write_wheel(folder, name, version, tag="py3-none-any"):
    """A wheel whose one module says which wheel it came from."""
    name = name.replace("-", "_")
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}.py", f"TAG = {tag!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
