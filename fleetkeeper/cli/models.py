"""`fleetkeeper models`: a set's live models, and the gates that keep a pipeline inside Azure's limit."""

import time
from typing import Annotated, Any

import typer
from rich.text import Text
from typer.core import TyperGroup

from fleetkeeper.cli.client import Client, Unavailable, connect
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.output import AsJson, bar, counted, emit_json, note, say, styled
from fleetkeeper.cli.status import model_count
from fleetkeeper.cli.watch import Watch, present
from fleetkeeper.common.durations import parse_duration
from fleetkeeper.common.errors import NotFound, Refused, StateConflict
from fleetkeeper.formats.views import Holder, Models, ModelView

POLL_INTERVAL = 1.0
WAIT_INTERVAL = 15.0
"""Between the listings that a gate asks for, which count against Azure's rate limits."""
_SHOWN = 8


class _ShowByDefault(TyperGroup):
    """`models SET` is `models show SET`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["show", *args])


app = typer.Typer(
    cls=_ShowByDefault,
    help="Show the versions of an image and its settings in use. Azure calls these models, and allows ten.",
    no_args_is_help=True,
)

SetName = Annotated[str, typer.Argument(metavar="SET", help="A scale set's name or id, or POOL/SET.")]
Changes = Annotated[int, typer.Option(min=1, max=8, help="How many model changes the pipeline will make.")]
IsRollback = Annotated[
    bool, typer.Option("--rollback", help="This change is the rollback, so it may use the last free slot.")
]
Timeout = Annotated[str, typer.Option(metavar="DURATION", help="Give up after this long, such as 90s or 5m.")]


@app.command()
def show(scale_set: SetName, as_json: AsJson = False, watch: Watch = False) -> None:
    """Show each model in use: what changed, who changed it, and which nodes still run it."""
    client = connect()
    found = _find(client, scale_set)
    present(lambda: client.models(*found), _render, as_json, watch)


@app.command()
def check(
    scale_set: SetName,
    changes: Changes = 1,
    rollback: IsRollback = False,
    timeout: Timeout = "2m",
    as_json: AsJson = False,
) -> None:
    """Fail unless Azure's limit of ten leaves room for a model change and its rollback."""
    deadline, client = deadline_after(timeout), connect()
    models = _fresh(client, _find(client, scale_set), deadline)
    _conclude(models, changes + (not rollback), as_json)


@app.command()
def wait(
    scale_set: SetName,
    changes: Changes = 1,
    rollback: IsRollback = False,
    timeout: Timeout = "1h",
    as_json: AsJson = False,
) -> None:
    """Wait until there is room for a model change and its rollback."""
    deadline, client = deadline_after(timeout), connect()
    found, needed, said = _find(client, scale_set), changes + (not rollback), ""
    models = _fresh(client, found, deadline)
    while not _has_room(models, needed) and time.monotonic() + WAIT_INTERVAL < deadline:
        if said != (said := f"Waiting: {_summary(models, needed)}"):
            note(said)
        time.sleep(WAIT_INTERVAL)
        models = _fresh(client, found, deadline)
    _conclude(models, needed, as_json)


def _find(client: Client, name: str) -> tuple[str, str]:
    """The pool and the configured name of a scale set."""
    wanted = name.strip().rstrip("/").lower()
    sets = {
        (pool, label): entry.id
        for pool, status in client.status().pools.items()
        for label, entry in status.scale_sets.items()
    }
    found = [
        key for key, id_ in sets.items() if wanted in (key[1].lower(), "/".join(key).lower(), id_.lower())
    ]
    if not found:
        known = ", ".join(label for _, label in sets) or "none"
        raise NotFound(f"There is no scale set {name[:200]!r}; the configuration has {known}.")
    if len(found) > 1:
        raise StateConflict(
            f"Several pools have such a scale set; write {' or '.join(map('/'.join, found))}."
        )
    return found[0]


def deadline_after(timeout: str) -> float:
    try:
        return time.monotonic() + parse_duration(timeout)
    except ValueError as error:
        raise Refused(f"--timeout: {error}.") from None


def _fresh(client: Client, found: tuple[str, str], deadline: float) -> Models:
    """The models by a listing made after this call. A gate never passes on older data."""
    since: float | None = None
    ask_at, cause = 0.0, "`fleetkeeper why` says what stops it"
    while True:
        try:
            if time.monotonic() >= ask_at:
                asked = client.refresh(*found).asked_epoch
                since, ask_at = since or asked, time.monotonic() + WAIT_INTERVAL
            models = client.models(*found)
            if since is not None and models.listed_epoch is not None and models.listed_epoch >= since:
                return models
        except Unavailable as error:
            cause = str(error).rstrip(".")
        if time.monotonic() >= deadline:
            raise Failed(f"The set was not listed in time, so its models cannot be counted; {cause}.")
        time.sleep(POLL_INTERVAL)


def _free(models: Models) -> int | None:
    """None if there is no limit."""
    return None if models.limit is None else max(0, models.limit - models.in_use.at_most)


def _has_room(models: Models, needed: int) -> bool:
    free = _free(models)
    return free is None or free >= needed


def _summary(models: Models, needed: int) -> str:
    free = _free(models)
    if free is None:
        return f"Azure does not limit the models of {models.pool}/{models.scale_set}."
    return (
        f"{models.scale_set} uses {model_count(models.in_use)} of {models.limit} models; "
        f"{counted(free, 'slot')} surely free, {needed} needed."
    )


def _conclude(models: Models, needed: int, as_json: bool) -> None:
    passed = _has_room(models, needed)
    if as_json:
        emit_json({"ok": passed, "free": _free(models), "needed": needed, "in_use": models.in_use})
    if not passed:
        holders = f"`fleetkeeper models {models.pool}/{models.scale_set}` shows which nodes use them."
        raise Failed(f"No room: {_summary(models, needed)} {holders}")
    if not as_json:
        say(styled("OK: ", "green"), _summary(models, needed))
    if models.halted:
        note("The rollout of the new image has halted. The next change should fix or undo it.", "yellow")


def _render(models: Models) -> None:
    if models.listed_at is None:
        return say(f"{models.scale_set} has not been listed yet; see `fleetkeeper why {models.pool}`.")
    count = model_count(models.in_use)
    in_use: list[Text | str] = [f"models in use: {count}"]
    if models.limit is not None:
        in_use = [bar(models.in_use.at_most, models.limit), f"  {count} of {models.limit} models in use"]
    say(
        styled(f"{models.pool}/{models.scale_set}  ", "bold"),
        *in_use,
        styled(f"  listed {models.listed_at}", "dim"),
    )
    if models.halted:
        say(
            "The rollout has halted, because no VM has come up on the latest model. A newer one resumes it.",
            style="red",
        )
    for model in models.models:
        say()
        _render_model(model)
    return None


def _render_model(model: ModelView) -> None:
    title = "Already on an old image when first seen" if model.id is None else f"Model {model.id}"
    marks = {
        "latest": model.latest,
        "bad": model.bad,
        "unproven": model.latest and not (model.proven or model.bad),
    }
    tags = ", ".join(mark for mark, applies in marks.items() if applies)
    origin = (f", since {model.at}" if model.at else "") + (f", by {model.caller}" if model.caller else "")
    say(
        styled(title, "bold"),
        styled(f" ({tags})" if tags else "", "red" if model.bad else "cyan"),
        f": {counted(model.nodes, 'node')}{origin}",
    )
    for change in model.changes:
        say("  ~ ", change, style="yellow")
    if not model.latest:
        for holder in model.holders[:_SHOWN]:
            say(f"  {holder.name}  ", styled(_work(holder), "dim"))
        if model.nodes > _SHOWN:
            say(f"  and {model.nodes - _SHOWN:,} more", style="dim")


def _work(holder: Holder) -> str:
    if holder.running is None:
        return f"{holder.phase}, work unknown"
    doing = f"running {holder.job or counted(holder.running, 'job')}" if holder.running else "idle"
    return f"{holder.phase}, {doing}"
