import re

import pytest

from fleetkeeper.common.errors import Refused
from fleetkeeper.config import Config
from fleetkeeper.config.parse import parse_config
from tests.support.shared import ROOT


def example(kind):
    """The last configuration on the scheduler's page, which is the one that a user writes by hand."""
    page = "github-reference" if kind == "github" else kind
    return re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)[-1]


@pytest.mark.parametrize("kind", ["nomad", "jenkins", "github", "kubernetes", "azure-pipelines"])
def test_the_manuals_configuration_is_valid_and_survives_being_stored(kind):
    config = parse_config(example(kind))
    assert [pool.demand.type for pool in config.pools.values()] == [kind]
    assert Config.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "message"),
    [
        ("nomad", "https://nomad", "https://me:hunter2@nomad", "no user, password"),
        ("nomad", ":4646", ":4646/?token=hunter2", "no user, password"),
        ("nomad", "https://nomad", "nomad", "expected a URL"),
        ("nomad", ":4646", ":99999", "expected a URL"),
        ("nomad", "FLEETKEEPER_SECRET_NOMAD", "hunter2", "token"),
        ("nomad", "FLEETKEEPER_SECRET_NOMAD", "AzureWebJobsStorage", "token"),
        ("jenkins", "user: fleetkeeper", "", "user and token go together"),
        ("jenkins", "user: fleetkeeper", "user: me:hunter2", "without a colon"),
        ("github", "owner: octo-org", "owner: ..", "owner"),
        ("github", "[app, docs]", "[octo-org/app]", "repositories"),
        ("github", "webhook_secret", "token", "either token or app"),
        ("github", "type: github", "type: github\n      scope: repository", "exactly one repository"),
        ("kubernetes", "ci=true:NoSchedule", "ci=true", "a taint like key=value:NoSchedule"),
        ("kubernetes", "{pool: ci}", "{pool: a b}", "at most 63 letters"),
        ("kubernetes", "{pool: ci}", "{pool=ci: x}", "a Kubernetes name"),
        ("kubernetes", "1Gi", "1GB", "a quantity like"),
        ("kubernetes", "100m", "-1", "a quantity like"),
        ("kubernetes", "ci-spot: {", "ci-sopt: {", "no scale set called ci-sopt"),
        ("azure-pipelines", "/contoso", "", "ORGANIZATION"),
        ("azure-pipelines", "/contoso", "/contoso/app", "without a project"),
        ("azure-pipelines", "https://dev", "http://dev", "token: required"),
        ("azure-pipelines", "dev.azure.com", "dev.azure.com.example.com", "token: required"),
    ],
)
def test_a_mistake_is_named_without_repeating_a_secret(kind, right, wrong, message):
    with pytest.raises(Refused, match=message) as caught:
        parse_config(example(kind).replace(right, wrong))
    assert "hunter2" not in str(caught.value)


def test_labels_and_amounts_that_yaml_could_take_for_other_things_stay_as_typed():
    text = example("kubernetes").replace("{pool: ci}", "{gpu: true, cuda: 12.10}").replace("100m", "1")
    demand = parse_config(text).pools["ci"].demand
    assert (demand.labels, demand.reserved["cpu"]) == ({"gpu": "true", "cuda": "12.10"}, "1")
