"""A bare `azd up` in an empty subscription: the real hooks and templates, against the strict stand-ins.

from tests.support.empty_subscription import bare_up  # noqa: F401

def test_something(bare_up):
    bare_up.settings["FLEETKEEPER_MACHINES_SUBNET"]
"""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass

import pytest

from infra.hooks import retries
from tests.support.azd_project import Project, canned_app
from tests.support.deployed import app_settings, granted
from tests.support.fake_azure import FakeAzure
from tests.support.fake_azure_tools import FakeTools


@dataclass
class Deployed:
    project: Project
    azure: FakeAzure
    printed: str
    """What the hooks printed on standard output."""

    @property
    def settings(self):
        """The function app's settings."""
        return app_settings(self.azure)

    @property
    def outputs(self):
        """The azd environment, which `azd env get-values` on the PATH prints."""
        return self.project.values

    @property
    def group_actions(self):
        """What the app may do in the machines' group."""
        return granted(self.azure, self.project.machines_group)

    @property
    def subscription_actions(self):
        """What the app may do anywhere in the subscription."""
        return granted(self.azure, None)

    def use_app(self, url, key):
        """Make the hooks and the CLI find a real app, in place of the canned one that `azd up` proved."""
        self.project.url = self.outputs["FLEETKEEPER_URL"] = url
        self.azure.key = key


def add_deployed_pool(azure, cloud, name):
    """Give the simulated cloud the deployed group and network, and return the pool's VMs there."""
    [network] = azure.of_type("virtualNetworks")
    group = cloud.standalone.add_group(network.group, group=network.group)
    group.network.name = network.body["name"]
    return cloud.standalone.add_pool(name, group=network.group)


@pytest.fixture
def bare_up(tmp_path, monkeypatch):
    tools = FakeTools(tmp_path / "azure-tools")
    monkeypatch.setenv("PATH", str(tools.folder), prepend=":")
    azure = FakeAzure(tools)
    azure.role_delay = 0
    monkeypatch.setattr(retries, "time", azure.clock)
    project = Project(tools, azure)
    with canned_app(azure.clock) as app:
        project.url = app.url
        with redirect_stdout(io.StringIO()) as printed:
            project.up()
        yield Deployed(project, azure, printed.getvalue())
