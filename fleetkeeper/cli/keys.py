"""`fleetkeeper keys`, `join-token` and `whoami`: making credentials, and what the one in use may do."""

from typing import Annotated

import typer

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.commands import Reason, show
from fleetkeeper.cli.output import AsJson, emit_json, note, say, styled, table
from fleetkeeper.common.errors import Refused
from fleetkeeper.formats.access import DEFAULT_KEY_LIFE, ROLES, Keys, KeyView

app = typer.Typer(help="Make, list and revoke named keys.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Letters, digits, dots, dashes and underscores.")]


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_keys(as_json)


@app.command()
def create(
    name: Name,
    role: Annotated[
        str, typer.Option(help=f"{', '.join(ROLES)}. Each role can do all that the earlier ones can.")
    ],
    pools: Annotated[
        list[str] | None, typer.Option("--pool", help="Limit the key to this pool. Repeat for more pools.")
    ] = None,
    expires_in: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the key works, such as 30d, or never.")
    ] = DEFAULT_KEY_LIFE,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    chosen = next((known for known in ROLES if known == role.strip().lower()), None)
    if chosen is None:
        raise Refused(f"There is no role {role[:40]!r}; the roles are {', '.join(ROLES)}.")
    made = connect().create_key(name, chosen, expires_in=expires_in, pools=pools or None, reason=reason)
    if as_json:
        return emit_json(made)
    print(made.key)
    end = f"expires at {made.expires_at}" if made.expires_at else "never expires"
    return note(f"It is shown only once, and {end}. Its holder sets FLEETKEEPER_TOKEN to it.")


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys, with their roles and expiry."""
    keys = connect().keys()
    if as_json:
        return emit_json(Keys(keys))
    if not keys:
        return say("There are no named keys. Make one with `fleetkeeper keys create NAME --role reader`.")
    return table(["key", "role", "pools", "expires", "made by"], map(_row, keys))


@app.command()
def revoke(name: Name, reason: Reason = None, as_json: AsJson = False) -> None:
    """Revoke a key."""
    show(connect().revoke_key(name, reason=reason), as_json)


def join_token(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="The pool that the agents will join.")],
    overlap: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the earlier tokens keep working.")
    ] = "0s",
    reason: Reason = None,
) -> None:
    """Make the token that agents use to join a pool. It replaces any earlier token."""
    print(connect().join_token(pool, overlap=overlap, reason=reason))
    earlier = "no longer work" if overlap == "0s" else f"stay good for {overlap}"
    note(f"It is shown only once. Earlier join tokens {earlier}, so put this one where new VMs get theirs.")


def whoami(as_json: AsJson = False) -> None:
    """Show which key or user you are signed in as, and your role."""
    caller = connect().whoami()
    if as_json:
        return emit_json(caller)
    return say(f"{caller.name}: {caller.role} of {', '.join(caller.pools or ['every pool'])}")


def _row(key: KeyView) -> tuple[object, ...]:
    expires = styled(f"expired {key.expires_at}", "red") if key.expired else key.expires_at or "never"
    return key.name, key.role, ", ".join(key.pools or ["all"]), expires, key.created_by
