"""`fleetkeeper cost`, through the client and the route."""

import csv
import io
from datetime import timedelta

import pytest
from msgspec.structs import replace

from fleetkeeper.client import Forbidden
from fleetkeeper.common.errors import Refused
from fleetkeeper.config.parse import parse_config
from fleetkeeper.cost.records import day_of
from tests.support.past_cost import HOUR, add_day, used
from tests.support.terminal import Terminal

FORMULA = '=HYPERLINK("x"),\x1b[2J'


@pytest.fixture
async def terminal(team, tmp_path, monkeypatch):
    """Past days only, of the pool `ci` and of two that have been removed. Gives commands up to yesterday."""
    await add_day(team.app, "ci", 2, used(100), team="web")
    await add_day(team.app, "ci", 3, replace(used(60), estimated=5 * HOUR), Team=FORMULA)
    await add_day(team.app, "gpu", 3, used(40, price=None), team="web")
    await add_day(team.app, "ancient", 400, used(8))
    terminal = Terminal(team.stage, team.api, tmp_path, monkeypatch)
    terminal.cost = f"cost --to {day_of(team.app.now()) - timedelta(1)}"
    return terminal


async def test_a_table_csv_and_json_give_the_same_figures(terminal):
    lines = [" ".join(line.split()) for line in (await terminal.out(terminal.cost)).splitlines()]
    assert lines[:4] == [
        "POOL VM-HOURS PARKED COST IDLE SPOT JOBS MEAN WAIT",
        "ci ~160.0 - 80.00 USD 25% 50% 640 30s",
        "gpu 40.0 - - 25% 50% 160 30s",
        "total ~200.0 - >80.00 USD 25% 50% 800 30s",
    ]
    assert lines[-2].startswith("~ 5.0 VM-hours are estimated")
    assert lines[-1].startswith("> The cost leaves out 40.0 hours")

    text = await terminal.out(f"{terminal.cost} --by ' Pool, tags' --by day --csv")
    assert [(r["pool"], r["tag:team"], r["cost"]) for r in csv.DictReader(io.StringIO(text))] == [
        ("ci", '\'=HYPERLINK("x"),\\x1b[2J', "30.0"),
        ("ci", "web", "50.0"),
        ("gpu", "web", ""),
    ]
    by_team = await terminal.json(f"{terminal.cost} --days 420 --by tag:TEAM")
    assert [(row["group"]["tag:team"], row["vm_hours"]) for row in by_team["rows"]] == [
        (FORMULA, 60),
        ("web", 140),
        (None, 8),
    ]
    assert (await terminal.json(f"{terminal.cost} --tag team=web GPU"))["total"]["vm_hours"] == 40
    assert "Nothing is recorded" in await terminal.out("cost --from 0001-01-01 --to 0001-01-02")


async def test_no_sum_mixes_two_currencies(team, terminal):
    await add_day(team.app, "paris", 3, used(10), currency="EUR")
    lines = [" ".join(line.split()) for line in (await terminal.out(terminal.cost)).splitlines()]
    assert lines[3].startswith("paris 10.0 - 5.00 EUR")
    assert lines[4].startswith("total ~210.0 - >5.00 EUR + 80.00 USD")

    by_day = await terminal.json(f"{terminal.cost} --by day")
    rows = [(row["cost"], row["currency"]) for row in by_day["rows"]]
    assert rows == [(5, "EUR"), (30, "USD"), (50, "USD")]
    assert sum(row["vm_hours"] for row in by_day["rows"]) == by_day["total"]["vm_hours"]
    assert (by_day["total"]["cost"], by_day["costs"]) == (None, {"EUR": 5, "USD": 80})

    ungrouped = await terminal.out(f"{terminal.cost} --by ,")
    assert ("5.00 EUR" in ungrouped, "80.00 USD" in ungrouped, "total" in ungrouped) == (True, True, False)


async def test_typed_prices_are_summed_with_others_only_once_their_currency_is_named(team, terminal):
    await add_day(team.app, "typed", 3, used(10), currency="")
    assert (await terminal.json(terminal.cost))["costs"] == {"": 5, "USD": 80}
    assert "Set `currency`" in await terminal.out(terminal.cost)
    await team.api.call("PUT", "/config", await team.api.call("GET", "/config") | {"currency": "USD"})
    assert (await terminal.json(terminal.cost))["costs"] == {"USD": 85}


async def test_no_caveat_is_about_zero_hours(team, terminal):
    await add_day(team.app, "new", 2, replace(used(10), unpriced=60, estimated=60))
    output = await terminal.out(f"{terminal.cost} new")
    assert ("5.00 USD" in output, ">" in output, "~" in output) == (True, False, False)


async def test_small_costs_are_not_rounded_to_nothing(team, terminal):
    await add_day(team.app, "tiny", 2, used(0.008))
    assert "0.004 USD" in await terminal.out(f"{terminal.cost} tiny")


async def test_a_wrong_question_is_refused_with_its_cause(terminal):
    for options, cause in {
        "--by team": "write tag:team",
        "--by week": "day, month, pool",
        "--by tag:taem": "the tags are team",
        "--tag team": "NAME=VALUE",
        "nobody": "There is no pool 'nobody'",
        "--from 2026-02-02 --to 2026-02-01": "comes after",
        "--from 2026-02-02 --days 3": "not both",
        "--from 2026-02-30": "2026-02-30",
        "--csv --json": "not both",
    }.items():
        result = await terminal.run(f"cost {options}")
        assert (result.code, cause in result.err) == (2, True), options


async def test_a_key_for_one_pool_learns_nothing_of_the_others(team, terminal):
    await team.add_key("batch-only", "reader", pools=["batch"])
    report = await team.client("batch-only", lambda client: client.cost(days=430, by=["pool", "tags"]))
    assert ({row.group["pool"] for row in report.rows} - {"batch"}, report.tags) == (set(), ())
    with pytest.raises(Forbidden):
        await team.client("batch-only", lambda client: client.cost("gpu"))


def test_tags_are_read_as_they_were_typed():
    def tags(text):
        scale_set = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/a"
        file = f"pools:\n  ci: {{scale_sets: [{scale_set}], demand: {{type: external}}, tags: {{{text}}}}}"
        return parse_config(file).pools["ci"].tags

    assert tags("centre: 0470, prod: no, v: 1.10, team: ' Cafe\u0301 '") == {
        "centre": "0470",
        "prod": "no",
        "v": "1.10",
        "team": "Caf\u00e9",
    }
    for wrong in ("team: a, Team: b", "'a,b': c", "team: [a]", ", ".join(f"t{n}: x" for n in range(21))):
        with pytest.raises(Refused, match="tags"):
            tags(wrong)
