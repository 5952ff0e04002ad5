"""A `machines` section as people really type it."""

import pytest

from fleetkeeper.common.errors import Refused
from fleetkeeper.config.parse import parse_config


def parsed(machines, top=""):
    return parse_config(
        f"{top}\npools:\n p:\n  max_nodes: 1\n  demand: {{type: jobs}}\n  machines: {machines}"
    )


@pytest.mark.parametrize(("typed", "meant"), [("amd64", "x64"), ("X86_64", "x64"), ("aarch64", "arm64")])
def test_an_architecture_may_have_the_name_that_docker_or_uname_gives_it(typed, meant):
    assert parsed(f"{{architecture: {typed}}}").pools["p"].machines.architecture == meant


def test_a_section_with_nothing_in_it_is_told_how_to_take_the_defaults():
    with pytest.raises(Refused, match=r"machines: \{\}"):
        parsed("")


@pytest.mark.parametrize("busy", ["", "busy: always"])
def test_machines_that_could_never_be_deleted_are_refused(busy):
    with pytest.raises(Refused, match="busy: Fleetkeeper must know when it may delete"):
        parse_config(
            f"pools:\n p:\n  max_nodes: 1\n  demand: {{type: target, nodes: 1}}\n  machines: {{}}\n  {busy}"
        )


def test_a_currency_may_be_in_any_letter_case_and_a_symbol_is_told_what_to_be():
    assert parsed("{}", top="currency: eur").currency == "EUR"
    with pytest.raises(Refused, match="such as USD"):
        parsed("{}", top="currency: €")
