"""Is it healthy, and what do I do? The verdict, the advice and the words that they are given in."""

import ast
import re
import shlex
from typing import get_args

import pytest
from typer.main import get_command

from fleetkeeper.cli.main import build_app
from fleetkeeper.common.durations import format_time, parse_past_time
from fleetkeeper.common.wording import money
from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import FailureKind
from fleetkeeper.core.condition import assessed
from fleetkeeper.core.nouns import NOUNS, quota_title
from fleetkeeper.core.status import Explanation, LastError, PoolStatus
from fleetkeeper.core.verdict import verdict_on
from fleetkeeper.core.why_codes import FAILURE_ADVICE, UNLISTED, WHY_CODES, unnumbered
from fleetkeeper.sources.kubernetes.amounts import as_resources
from tests.support import manual
from tests.support.canned_api import NOW, scale_set
from tests.support.cli import run
from tests.support.shared import ROOT
from tests.support.stories import Story
from tests.support.world import simulated

PACKAGE = ROOT / "fleetkeeper"
JARGON = re.compile(
    r"items? of work|item\[s\]|\bstale\b|old model|\b(a|the|no|first|last|next|each|every) pass\b"
    r"|push(ed)? demand|closed \(|held (by the|back|up)|soft quota",
    re.IGNORECASE,
)
SPEAK_TO_READERS = [
    "core/**/*.py",
    "sources/**/*.py",
    "control/binding/*.py",
    "control/operator/*.py",
    *(f"control/{name}.py" for name in ("status", "past", "interventions", "store/quotas")),
    *(f"cli/{name}.py" for name in ("status", "why", "warnings", "history", "quota", "nodes", "models")),
]


def status(*codes, spot=None, **fields):
    why = tuple(Explanation(code=code, text="The cause.", scale_set="spot") for code in codes)
    usual = {"mode": "manage", "demand": "push", "updated_at": format_time(NOW), "wanted": 10, "ready": 10}
    return assessed(
        PoolStatus(why=why, scale_sets={"spot": scale_set([], **spot or {})}, **usual | fields), NOW, "ci"
    )


def live_error(kind):
    return {"last_error": LastError(kind, "SomeCode", "Azure's words.", format_time(NOW))}


def test_one_pools_spares_do_not_cancel_anothers_shortfall():
    verdict = verdict_on(
        {
            "idle": status(wanted=3, ready=8, hourly_cost=1.5),
            "ci": status("max_nodes", ready=8, short=2, waiting=2, hourly_cost=1000),
            "aks": status("quota", ready=7, short=3, waiting=1, demand="kubernetes"),
        }
    )
    assert verdict.text == "2 of 3 pools need someone. Start with pool aks (3 nodes short): Out of quota."
    assert (verdict.severity, verdict.need_person, verdict.worst) == ("warning", ("aks", "ci"), "aks")
    assert verdict.totals.text == (
        "Nodes: 18 of 23 wanted are ready, 5 short, 5 spare. Waiting: 1 pod and 2 jobs. "
        "Cost: 1,001.50 USD an hour, not counting 1 pool with no price."
    )


@pytest.mark.parametrize(
    ("pools", "severity", "text"),
    [
        ([status()], "ok", "No pool needs anyone."),
        ([status(), status(paused=True)], "ok", "No pool needs anyone. 1 pool is paused."),
        ([status(mode="observe", short=4)], "passive", "No pool needs anyone. 1 pool is only observed."),
        (
            [status(), status(spot=live_error("capacity"))],
            "warning",
            "No pool needs anyone yet. 1 of 2 pools has a warning to watch. Pool p1: Azure is out of stock.",
        ),
        (
            [status(spot=live_error("capacity")), status("source")],
            "warning",
            "1 of 2 pools needs someone. Start with pool p1: Cannot see the queue. "
            "1 more has a warning to watch.",
        ),
        (
            [status("max_nodes", short=40), status("all_silent")],
            "critical",
            "2 of 2 pools need someone. Start with pool p1: All nodes silent.",
        ),
    ],
)
def test_the_verdict_counts_the_pools_that_need_someone_and_names_the_worst(pools, severity, text):
    verdict = verdict_on({f"p{number}": each for number, each in enumerate(pools)})
    assert (verdict.severity, verdict.text) == (severity, text)


@pytest.mark.parametrize(
    ("pool", "cause", "needs_person"),
    [
        (status(waiting=3, spot=live_error("auth")), "failed (SomeCode: Azure's words)", True),
        (status(waiting=3, spot=live_error("transient")), "failed (SomeCode: Azure's words)", False),
        (status(spot={"phases": {"lost": 1}}), "1 node has stopped reporting", False),
        (status(ready=2, spot={"phases": {"lost": 8}}), "8 nodes have stopped reporting", True),
        (status(spot={"halted": True}), "No VM of spot has come up", True),
        (status(updated_at=format_time(NOW - 600)), "has not checked this pool since", True),
        (status(paused=True, short=2), "gets none while it is paused", True),
        (status(short=2), "needs 2 nodes more", False),
        (status("source"), "The cause.", True),
        (status("never_heard_of_it"), "The cause.", True),
    ],
)
def test_every_warning_has_its_cause_whether_to_act_and_a_command(pool, cause, needs_person):
    (warning,) = pool.warnings
    assert cause in warning.text and warning.severity == pool.condition.severity
    assert warning.needs_person == pool.needs_person == needs_person
    assert warning.label and warning.help and warning.command.startswith("fleetkeeper ")


def test_a_bad_image_is_one_warning_however_many_effects_it_has():
    halted = {"halted": True, "phases": {"lost": 1}} | live_error("provisioning")
    pool = status("lost", "bad_model", "halted", "boot_failure", spot=halted, short=2)
    assert [(each.code, each.needs_person) for each in pool.warnings] == [("boot_failure", True)]
    assert [each.code for each in pool.why if each.command] == ["boot_failure"]


def test_every_row_has_a_label_advice_and_a_command_that_parses():
    rows = [*WHY_CODES.values(), UNLISTED]
    assert all(row.label for row in rows) and set(FAILURE_ADVICE) == set(get_args(FailureKind))
    advice = {*(row.advice for row in rows), *FAILURE_ADVICE.values()}
    assert all(each.text.endswith(".") and isinstance(each.needs_person, bool) for each in advice)
    for line in {each.command for each in advice}:
        program, *arguments = shlex.split(line.format(pool="ci", set="spot", enough=5))
        command, rest = manual.find_command(arguments)
        assert program == "fleetkeeper" and command.name
        command.make_context(command.name, rest)


def test_every_code_that_the_product_gives_has_a_row():
    source = "".join(
        path.read_text() for part in ("core", "compute") for path in (PACKAGE / part).rglob("*.py")
    )
    codes = set(re.findall(r'(?:Why|HandsOff)\(\s*"(\w+)"', source))
    assert len(codes) > 30 and set(map(unnumbered, codes)) <= WHY_CODES.keys()


def test_every_type_of_demand_has_its_words():
    schema = Pool.model_json_schema()["properties"]["demand"]
    assert set(schema["discriminator"]["mapping"]) == set(NOUNS)


def sentences_in(path):
    """Yield each piece of text that is no docstring. A piece with no space is a code or a key."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value
        if is_text and node not in docstrings:
            yield node.value


def test_no_text_for_readers_uses_the_projects_own_words():
    paths = [path for pattern in SPEAK_TO_READERS for path in PACKAGE.glob(pattern)]
    texts = [(path.name, text) for path in paths for text in sentences_in(path)]
    assert len(texts) > 500 and [each for each in texts if JARGON.search(each[1])] == []


def commands_under(command, words=()):
    yield words, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands_under(subcommand, (*words, name))


def test_help_is_in_sentences_and_shows_no_python_type():
    for words, command in commands_under(get_command(build_app())):
        for text in (command.help, *(parameter.help for parameter in command.params)):
            assert text and text.strip().endswith(".") and not JARGON.search(text), (words, text)
    for words in (["--help"], ["replay", "--help"], ["jobs", "submit", "--help"], ["config", "diff", "-h"]):
        shown = run(*words).out
        assert "Usage" in shown and not re.search(r"<(bool|str|int|float|path|list)", shown)


def test_what_a_pod_asks_for_is_said_without_the_planners_shares():
    asked = {
        "cpu": 64,
        "memory": 2**31,
        "pods": 1,
        "port:80/TCP": 1,
        "anti-affinity:ab12": 1,
        "example.com/x": 2,
    }
    assert as_resources(asked).in_words() == [
        "64 CPUs",
        "2 GB of memory",
        "2 of example.com/x",
        "port 80/TCP",
    ]


def test_money_and_quotas_are_named_as_their_readers_know_them():
    assert [money(amount, "EUR") for amount in (0, 0.08, 0.0125, 1250)] == [
        "0.00 EUR",
        "0.08 EUR",
        "0.0125 EUR",
        "1,250.00 EUR",
    ]
    assert quota_title("cores") == "Total Regional vCPUs (cores)"
    assert quota_title("standardDSv5Family") == "Standard DSv5 Family vCPUs (standardDSv5Family)"


@pytest.mark.parametrize(
    "text",
    [
        "3h",
        " 3H ago",
        "2026-01-05T07:00:00Z",
        "2026-01-05t07:00z",
        "2026-01-05 07:00 UTC",
        "2026-01-05T09:00+02:00",
    ],
)
def test_a_time_is_iso_8601_or_a_duration_ago(text):
    ten_o_clock = 1767607200
    assert format_time(parse_past_time(text, ten_o_clock)) == "2026-01-05T07:00:00Z"


@simulated
async def test_an_old_image_is_named_with_what_changed(world):
    scale_set = world.add_set("linux", 1)
    story = await Story(world, scale_set, demand="target", busy="always").begin(1)
    world.cloud.change_model(scale_set)
    await world.run_for(60)
    now = await story.status()
    assert (now.condition.label, now.scale_sets["linux"].latest_change) == (
        "Old image",
        "image 1.0.1 -> 1.0.2",
    )
    assert "on an old image (latest change: image 1.0.1 -> 1.0.2)" in now.why[0].text


@simulated
async def test_a_missing_role_needs_a_person_and_says_so(world):
    scale_set = world.add_set("linux")
    world.cloud.deny("Microsoft.Compute/virtualMachineScaleSets/write", scale_set)
    (warning,) = (await (await Story(world, scale_set, demand="target").begin(1)).status()).warnings
    assert (warning.label, warning.needs_person) == ("Permission denied", True) and "role" in warning.help


@simulated
async def test_history_does_not_say_that_a_broken_vm_is_needed_again(world):
    scale_set = world.add_set("linux", 2)
    story = await Story(world, scale_set, demand="target").begin(2)
    broken = scale_set.vms[0]
    await story.order(broken, "hold")
    story.ci.workers[broken].cut_off = True
    await world.run_for(400)
    await story.order(broken, None)
    await world.run_for(60)
    (reopened,) = [each.reason for each in story.decisions("reopen") if broken.name in each.nodes]
    assert reopened == "It is no longer closed, but it is not reporting, so it takes no work."
