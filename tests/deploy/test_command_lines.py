"""Every `azd` command line that we show, print or run is one that azd has. `make az-check` does `az`."""

from tests.support.azd_usage import UsageError, parse_azd
from tests.support.command_lines import command_lines, lines_in, strings_in

SOURCE = '''
def start(verb, name):
    """Not this one: `az vmss`."""
    return shlex.join(["az", "vmss", verb, "-n", name])

def fixes(name, spot):
    option = "--spot" if spot else "--regular"
    yield Finding(f"Run: {start('update', name)} {option}")
    ask("azd", *("env", "set"), "NAME", name)
'''


def test_a_command_line_is_found_however_the_code_puts_it_together():
    assert {" ".join(words) for text in strings_in({"file": SOURCE})["file"] for words in lines_in(text)} == {
        "az vmss update -n UNKNOWN --spot",
        "az vmss update -n UNKNOWN --regular",
        "azd env set NAME UNKNOWN",
    }


def test_azd_has_every_command_and_flag_that_we_name():
    lines, refused = command_lines("azd"), []
    assert {("azd", "up"), ("azd", "hooks", "run", "postdeploy")} <= set(lines)
    for words, place in lines.items():
        try:
            parse_azd(list(words[1:]))
        except UsageError as error:
            refused.append(f"{place}: {error}")
    assert not refused
