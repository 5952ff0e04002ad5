"""An intent: one write to one scale set, stored before it is sent.

A pass creates it, and `act` moves it along. Once it has ended, a pass moves it to its set's write log, where
it stays until reads confirm it or it can no longer land.
"""

from typing import Literal

from msgspec import Struct

from fleetkeeper.core.model.cloud import Failure

Kind = Literal["grow", "reimage", "remove", "trim", "park", "start"]
State = Literal["pending", "sending", "running", "ended"]
Outcome = Literal["succeeded", "refused", "failed", "preempted", "unknown", "dropped"]
"""`refused` and `dropped` mean that the last call changed nothing. After `unknown`, it may have."""


class Intent(Struct, frozen=True, kw_only=True):
    id: str
    set_key: str
    subscription: str
    kind: Kind
    created_at: float
    count: int = 0
    """Grow: how many more VMs. Trim: by how much the capacity is lowered."""
    capacity: int = 0
    """The capacity to write. A growth may write less, and then stores what it wrote."""
    floor: int = 0
    """Grow: the VMs known to exist. Nothing lower is written."""
    probe: bool = False
    """Grow: it asks for more than the soft quota allows."""
    nodes: tuple[str, ...] = ()
    """vmIds. Grow: the VMs that it replaces and that may leave by themselves. Trim: all that the set has."""
    upgrade: tuple[str, ...] = ()
    """Reimage: the instance ids that get the latest model first."""
    planned_under: str = ""
    """Grow and start: the pool's `size_settings`. If they change before it is sent, it is planned again."""

    state: State = "pending"
    due_at: float = 0
    """When `act` should look next. While `sending`, when the sender can no longer be running."""
    committed: tuple[str, ...] = ()
    """The instance ids of those nodes that were still safe at the first call."""
    instances: tuple[str, ...] = ()
    """Those that the last call was for."""
    upgrading: bool = False
    """The call under way is the upgrade, and the reimage is still to come."""
    upgraded: bool = False
    model_key: str = ""
    """The set's model when the upgrade was sent."""
    etag: str | None = None
    """The set's version that a capacity write was conditional on."""
    raised_by: int = 0
    """How far the write raised the capacity. A trim's is negative."""
    unanswered: bool = False
    """Grow: its first call got no answer, and may have landed."""
    sent_at: float | None = None
    answered_at: float | None = None
    """By when the last call had reached Azure, if it ever did."""
    url: str | None = None
    outcome: Outcome | None = None
    failure: Failure | None = None
    ended_at: float | None = None
    """When a pass learnt that its operation was over. After `unknown`, only reads can tell."""

    @property
    def changed_nothing(self) -> bool:
        return self.outcome in ("refused", "dropped") and not self.upgraded

    @property
    def adds_nodes(self) -> bool:
        """Work waits on it, so it may overtake other writes."""
        return self.kind in ("grow", "start")

    @property
    def resizes(self) -> bool:
        """It writes the set's capacity, and names no VM to Azure."""
        return self.kind in ("grow", "trim")

    @property
    def accepted(self) -> bool:
        return self.state == "running" or self.outcome in ("succeeded", "failed", "preempted")
