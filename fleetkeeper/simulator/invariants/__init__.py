"""The design's invariants, as far as they can be seen from the cloud, the workers and storage."""

from fleetkeeper.control.app import App
from fleetkeeper.simulator.guests import Guests
from fleetkeeper.simulator.host import Host
from fleetkeeper.simulator.instance import Surroundings
from fleetkeeper.simulator.invariants.base import Scene, Violation
from fleetkeeper.simulator.invariants.ceilings import CeilingCheck
from fleetkeeper.simulator.invariants.intents import IntentCheck
from fleetkeeper.simulator.invariants.machines import MachinesCheck
from fleetkeeper.simulator.invariants.policies import Policies
from fleetkeeper.simulator.invariants.rates import RateCheck
from fleetkeeper.simulator.invariants.records import RecordCheck
from fleetkeeper.simulator.invariants.safeguards import SafeguardCheck
from fleetkeeper.simulator.invariants.status import StatusCheck
from fleetkeeper.simulator.invariants.work import WorkCheck
from fleetkeeper.simulator.invariants.writes import WriteCheck

__all__ = ["Invariants", "Violation"]


class Invariants:
    def __init__(self, around: Surroundings, host: Host, guests: Guests) -> None:
        skews = [0, *(instance.skew for instance in host.instances)]
        self.policies = Policies(around)
        scene = Scene(around, guests, self.policies, max(skews) - min(skews))
        self.violations = scene.violations
        self._records, self._intents = RecordCheck(scene, host), IntentCheck(scene)
        # Ahead of the other watchers, so that a guest is seen as it was before it is stopped.
        checks = (
            WorkCheck(scene),
            WriteCheck(scene),
            MachinesCheck(scene),
            CeilingCheck(scene),
            RateCheck(scene),
        )
        around.cloud.watchers[:0] = (*checks, self._intents, StatusCheck(scene), SafeguardCheck(scene))

    async def check_history(self, app: App) -> None:
        await self._records.check_history(app)
        await self._intents.check_history(app)
