"""Queueing reimages for stale nodes: those whose VM is not on its scale set's latest model."""

import azure.functions as func

from fleetkeeper import wiring
from fleetkeeper.control.reconcile.tick import tick
from fleetkeeper.settings import SCHEDULE

blueprint = func.Blueprint()


@blueprint.function_name("tick")
@blueprint.timer_trigger(arg_name="timer", schedule=f"%{SCHEDULE}%")
async def queue_reimages(timer: func.TimerRequest) -> None:
    """The timer has fired, which by default it does every 30 seconds.

    The function asks Azure which scale sets have changed, and runs a pass over every pool. The pass's
    `refresh_stale` step (core/plan/rollout.py) closes stale nodes to new work, a few at a time. Once a
    closed node has confirmed that it is idle, the pass stores an upgrade for it as an intent row, and
    `queue_actions` puts that on the `actions` queue. The reimage follows in the same way.

    These passes also read each pool's demand, and make up for any event or message that was lost. A pool
    that has no nodes and wants none goes without its pass for as long as nothing changes.
    """
    await tick(await wiring.current())
