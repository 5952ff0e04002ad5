"""A pool's condition and warnings, from its status alone. The dashboard and the CLI both show these."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from msgspec.structs import replace

from fleetkeeper.common.durations import epoch_seconds, readable_time
from fleetkeeper.common.wording import counted
from fleetkeeper.core.advice import as_note, as_warning, follows_from_halt
from fleetkeeper.core.nouns import NOUNS
from fleetkeeper.core.status import Condition, Explanation, PoolStatus, SetStatus, Severity
from fleetkeeper.core.why_codes import UNLISTED, WHY_CODES, row_of, unnumbered

OLD_AFTER = 180.0
"""Seconds without a pass after which a pool's figures are old. By default a pass is due every 30."""
_RETRY_SECONDS = 120.0
"""An error stays live this long past its retry time, or it would look over while each retry is under way."""

_SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class _Trouble(NamedTuple):
    condition: Condition
    causes: Sequence[Explanation]
    """There is always at least one, so that no warning goes unexplained."""


def assessed(pool: PoolStatus, now: float, name: str = "POOL") -> PoolStatus:
    """Return the status with its condition, its warnings and their advice. Commands name the pool `name`."""
    sets = {label: _with_error_judged(pool, label, entry) for label, entry in pool.scale_sets.items()}
    pool = replace(pool, scale_sets=sets)
    troubles = sorted(_troubles(pool, now), key=lambda trouble: _rank(trouble.condition))
    warnings: dict[Explanation, Explanation] = {}
    for condition, causes in troubles:
        for cause in causes:
            if condition.code == "halted" or not follows_from_halt(cause, pool):
                warnings.setdefault(cause, as_warning(cause, condition.severity, name, pool, now))
    worst = troubles[0].condition if troubles else _untroubled_condition(pool)
    return replace(
        pool,
        condition=replace(worst, text=_headline(pool)),
        why=tuple(warnings.get(entry) or as_note(entry, name, pool) for entry in pool.why),
        warnings=tuple(warnings.values()),
        needs_person=any(warning.needs_person for warning in warnings.values()),
        work_noun=NOUNS[pool.demand].work,
        serves=NOUNS[pool.demand].serves,
    )


def worst_first(pools: Mapping[str, PoolStatus]) -> dict[str, PoolStatus]:
    """Sort pools: those that need someone, then by severity, then by shortfall. Ties keep their order."""

    def urgency(name: str) -> tuple[bool, int, int]:
        pool = pools[name]
        return not pool.needs_person, _rank(pool.condition), -pool.short

    return {name: pools[name] for name in sorted(pools, key=urgency)}


def _rank(condition: Condition) -> int:
    return _SEVERITIES.index(condition.severity)


def _with_error_judged(pool: PoolStatus, label: str, entry: SetStatus) -> SetStatus:
    """Mark the set's last error as live or past at the last pass. Stopping the app does not end an error."""
    if entry.last_error is None or pool.updated_at is None:
        return entry
    recent = epoch_seconds(pool.updated_at) < epoch_seconds(entry.last_error.retry_at) + _RETRY_SECONDS
    halts_rollout = entry.halted and entry.last_error.kind == "provisioning"
    live = recent or halts_rollout or bool(_cited_errors(pool, label))
    return replace(entry, last_error=replace(entry.last_error, live=live))


def _troubles(pool: PoolStatus, now: float) -> Iterator[_Trouble]:
    """Yield everything that is wrong. Where two have one severity, the more telling one comes first."""
    if pool.updated_at is not None and now - epoch_seconds(pool.updated_at) > OLD_AFTER:
        since = readable_time(epoch_seconds(pool.updated_at))
        text = f"Fleetkeeper has not checked this pool since {since}, so these figures may be out of date."
        yield _Trouble(
            Condition("old_data", "critical", "Old data"), [Explanation(code="old_data", text=text)]
        )
    yield from _halted_rollouts(pool)
    yield from _lost_nodes(pool)
    for code in sorted(filter(WHY_CODES.__contains__, _codes(pool)), key=list(WHY_CODES).index):
        row = WHY_CODES[code]
        if row.severity:
            yield _Trouble(Condition(code, row.severity, row.label), _with_code(pool, code))
    if pool.short and pool.mode != "observe":
        yield _shortage(pool)
    yield from _live_errors(pool)
    for why in pool.why:
        if why.job:
            yield _Trouble(Condition(unnumbered(why.code), "warning", row_of(why.code).label), [why])
    for code in sorted(_codes(pool) - WHY_CODES.keys()):
        yield _Trouble(Condition(code, "warning", UNLISTED.label), _with_code(pool, code))


def _halted_rollouts(pool: PoolStatus) -> Iterator[_Trouble]:
    for label, entry in pool.scale_sets.items():
        if entry.halted:
            # The most telling explanation is the warning, and the others stay as notes.
            most_telling_first = ("boot_script", "boot_failure", "halted")
            explained = (why for code in most_telling_first for why in _with_code(pool, code))
            text = f"No VM of {label} has come up on its new image, so the rollout is halted."
            unexplained = Explanation(code="halted", text=text, scale_set=label)
            cause = next((why for why in explained if why.scale_set == label), unexplained)
            yield _Trouble(Condition("halted", "critical", "Rollout halted"), [cause])


def _lost_nodes(pool: PoolStatus) -> Iterator[_Trouble]:
    lost = _count_in_phase(pool, "lost")
    if lost:
        severity: Severity = "critical" if lost >= pool.ready else "warning"
        unexplained = Explanation(code="lost", text=counted(lost, "node[s] [has|have] stopped reporting."))
        causes = _with_code(pool, "lost") or [unexplained]
        yield _Trouble(Condition("lost", severity, counted(lost, "node[s] lost")), causes)


def _shortage(pool: PoolStatus) -> _Trouble:
    nodes = counted(pool.short, "node[s]")
    if pool.paused:
        undo = next((each.undo for each in pool.in_force if each.kind == "pause"), None)
        text = f"The pool needs {nodes} more, and gets none while it is paused."
        cause = Explanation(code="paused", text=text, command=undo)
        return _Trouble(Condition("paused", "warning", "Paused"), [cause])
    causes = [why for why in pool.why if row_of(why.code).explains != "other"]
    unexplained = Explanation(code="short", text=f"The pool needs {nodes} more.")
    return _Trouble(Condition("short", "warning", f"{pool.short:,} short"), causes or [unexplained])


def _live_errors(pool: PoolStatus) -> Iterator[_Trouble]:
    for label, entry in pool.scale_sets.items():
        error = entry.last_error
        if error is None or not error.live:
            continue
        causes = _cited_errors(pool, label)
        if error.kind == "quota":
            causes += [why for why in _with_code(pool, "quota") if why.scale_set == label]
        text = f"The last request to Azure for {label} failed ({error.code}: {error.message.rstrip('.')})."
        uncited = Explanation(code="azure_error", text=text, scale_set=label, failure=error.kind)
        yield _Trouble(Condition("azure_error", "warning", "Azure error"), causes or [uncited])


def _untroubled_condition(pool: PoolStatus) -> Condition:
    if pool.updated_at is None:
        return Condition("starting", "passive", "Starting")
    if pool.paused:
        return Condition("paused", "passive", "Paused")
    if pool.mode == "observe":
        return Condition("observing", "passive", "Observing")
    if pool.ready < pool.wanted and pool.upcoming > _count_in_phase(pool, "reimaging"):
        return Condition("growing", "changing", "Growing")
    if any(entry.stale for entry in pool.scale_sets.values()):
        return Condition("old_models", "changing", "Old image")
    if pool.waiting:
        return Condition("waiting", "changing", "Work waiting")
    return Condition("steady", "ok", "Steady")


def _headline(pool: PoolStatus) -> str:
    """Return the pool's reason without the explanations, which are shown on their own."""
    text = pool.reason
    for why in pool.why:
        text = text.replace(why.text, "")
    return " ".join(text.split())


def _codes(pool: PoolStatus) -> set[str]:
    return {unnumbered(why.code) for why in pool.why}


def _with_code(pool: PoolStatus, code: str) -> list[Explanation]:
    return [why for why in pool.why if unnumbered(why.code) == code]


def _cited_errors(pool: PoolStatus, label: str) -> list[Explanation]:
    return [why for why in pool.why if why.scale_set == label and row_of(why.code).cause == "azure_error"]


def _count_in_phase(pool: PoolStatus, phase: str) -> int:
    return sum(entry.phases.get(phase, 0) for entry in pool.scale_sets.values())
