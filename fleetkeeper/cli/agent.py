"""`fleetkeeper agent`."""

import typer

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
"""The `agent` command's context settings: the agent reads its own options, as it does in the zipapp."""


def agent(context: typer.Context) -> None:
    """Run the node agent: tasks, check-in and eviction notices."""
    from fleetkeeper.agent.main import main

    raise typer.Exit(main(context.args))
