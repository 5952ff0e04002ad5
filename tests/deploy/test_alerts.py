"""The alerts' queries, against the lines that the app and the Functions host log."""

import json
import logging
import re

from fleetkeeper.simulator.clock import run_virtual
from fleetkeeper.simulator.world import World
from tests.support.arm_template import Resource
from tests.support.deployed import alert_queries, provisioned
from tests.support.world import pool


def queries():
    return alert_queries(provisioned())


def test_each_condition_is_an_alert_of_its_own_whose_mail_names_it():
    [rule] = provisioned().of_type("scheduledQueryRules")
    dimensions = [each["name"] for each in rule["criteria"]["allOf"][0]["dimensions"]]
    assert {"condition", "pool", "advice", "silent_vms"} <= set(dimensions)
    assert len(dimensions) <= 6, "Azure allows a rule six dimensions."
    assert set(queries()) >= {"stalled", "poison", "models", "short", "halted", "unmatched", "stuck"}


def test_every_field_that_a_query_reads_is_logged(caplog):
    async def story():
        async with World() as world:
            await world.configure(linux=pool(world.add_set("linux")))
            await world.run_for(60)

    with caplog.at_level(logging.INFO, "fleetkeeper"):
        run_virtual(story())
    lines = [json.loads(text) for text in caplog.messages if text.startswith("{")]
    logged = {name for line in lines if line["event"] in ("pass", "tick") for name in line}
    assert {name for query in queries().values() for name in re.findall(r"line\.(\w+)", query)} <= logged


def test_the_poison_alert_matches_the_hosts_verdict_and_not_the_options_that_it_logs_at_each_start():
    operator, text = re.search(r'message (\w+) "(.*?)"', queries()["poison"]).groups()
    matches = {"has": str.__contains__, "startswith": str.startswith}[operator]
    assert matches("Message has reached MaxDequeueCount of 5. Moving message to queue 'events-poison'.", text)
    assert not matches('QueuesOptions\n{\n  "BatchSize": 16,\n  "MaxDequeueCount": 5\n}', text)


def test_an_upgrade_deletes_the_rules_of_earlier_releases_and_no_others(project, azure, no_processes):
    project.up()
    [rule] = azure.of_type("scheduledQueryRules")
    app = project.values["FLEETKEEPER_APP_NAME"]
    for name in (f"{app}-stalled", f"{app}-stuck", f"{app}-my-own"):
        azure.add(Resource(rule.subscription, rule.group, rule.body | {"name": name}))
    project.up()
    left = {each.body["name"] for each in azure.of_type("scheduledQueryRules")}
    assert left == {rule.body["name"], f"{app}-my-own"}
