import pytest

from fleetkeeper.simulator.cloud import SUBSCRIPTION, Cloud, Timings
from tests.support.fake_azure_tools import FakeTools
from tests.support.threaded_cloud import threaded_cloud


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """A stand-in for `az`, signed in to the simulator's subscription."""
    tools = FakeTools(tmp_path / "bin")
    tools.answer("az account show", {"id": SUBSCRIPTION})
    monkeypatch.setenv("PATH", str(tools.folder))
    return tools


@pytest.fixture
def cloud(request, tmp_path, monkeypatch, tools):
    """A fast simulated Azure, which commands run from an empty folder will reach."""
    cloud = Cloud(switches=getattr(request, "param", None), timings=Timings().scaled(0.0005))
    cloud.guards.rate_limits = False
    monkeypatch.chdir(tmp_path)
    with threaded_cloud(cloud) as url:
        monkeypatch.setenv("FLEETKEEPER_ARM_ENDPOINT", url)
        yield cloud


@pytest.fixture
def machines(cloud, monkeypatch):
    """A group and a network for machines, which commands will take as the deployment's."""
    pool = cloud.standalone.add_pool("any")
    monkeypatch.setenv("FLEETKEEPER_MACHINES_GROUP", pool.group_id)
    monkeypatch.setenv("FLEETKEEPER_MACHINES_SUBNET", pool.subnet_id)
    return pool
