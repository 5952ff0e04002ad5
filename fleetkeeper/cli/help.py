"""Makes `--help` show what to type after an option, and not the option's Python type."""

from typing import Any

from typer.core import TyperGroup

_PLACEHOLDERS = {"int": "N", "float": "NUMBER", "str": "TEXT", "path": "FILE"}
"""What to show in place of each type that Typer names, for an option that has no `metavar`."""


class PlainHelpGroup(TyperGroup):
    """The root command. It rewrites the help of every command under it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_types(self, ctx)
        return super().parse_args(ctx, args)


def _hide_types(command: Any, ctx: Any) -> None:
    for parameter in command.get_params(ctx):
        shown = _placeholder(parameter, ctx)
        # Typer has no setting for this column of the help, and asks each parameter through this method.
        parameter.display_type_rich = lambda ctx, shown=shown: shown
    for subcommand in getattr(command, "commands", {}).values():
        _hide_types(subcommand, ctx)


def _placeholder(parameter: Any, ctx: Any) -> str | None:
    """An argument's name is its placeholder already, and a flag takes no value."""
    if parameter.param_type_name == "argument" or parameter.is_flag:
        return None
    if parameter.metavar:
        return str(parameter.metavar)
    type_name: str = parameter.display_type(ctx).strip("<>").removesuffix(" range")
    type_name = type_name.removeprefix("list[").removesuffix("]")
    return _PLACEHOLDERS.get(type_name.lower(), type_name)
