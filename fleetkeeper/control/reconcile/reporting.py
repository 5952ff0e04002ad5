"""What a pass leaves for others to read: the pool's status and samples, its metrics, and a log line."""

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.status import SAMPLE_EVERY, sample_write
from fleetkeeper.control.store import quotas, rows, storage
from fleetkeeper.control.store.history import log_line
from fleetkeeper.core.plan import Plan
from fleetkeeper.core.plan.silent_vms import SILENT_VM
from fleetkeeper.core.sets import PoolState
from fleetkeeper.core.status import PoolStatus
from fleetkeeper.core.why_codes import row_of


async def status_writes(
    app: App, name: str, status: PoolStatus, memory: PoolState
) -> tuple[list[Write], PoolState]:
    """Return the writes of the status and of a sample if one is due, and the memory to store with them."""
    writes = [Write(rows.STATUS, storage.encode(status), ANY)]
    if memory.passed_at - memory.sampled_at >= SAMPLE_EVERY:
        memory = replace(memory, sampled_at=memory.passed_at)
        writes.append(await sample_write(app, name, memory.passed_at, status))
    return writes, memory


def report_pass(app: App, name: str, decided: Plan, now: float) -> None:
    """Send the pass's metrics, and write the log line that the alerts read."""
    status, sets = decided.status, decided.status.scale_sets.values()
    app.telemetry.passed(name, status, quotas.describe(decided.quotas))
    silent_vms = [
        f"{why.text} To delete it: {why.command}" if why.command else why.text
        for why in status.why
        if why.code.startswith(SILENT_VM)
    ]
    log_line(
        "pass",
        pool=name,
        mode=status.mode,
        wanted=status.wanted,
        ready=status.ready,
        short=status.short,
        unmatched=status.unmatched,
        short_seconds=round(now - (decided.memory.short_since or now)),
        models=max(entry.models.at_most for entry in sets),
        halted=any(entry.halted for entry in sets),
        stuck=any(row_of(why.code).alerts for why in status.why),
        silent_vms=" | ".join(silent_vms),
    )
