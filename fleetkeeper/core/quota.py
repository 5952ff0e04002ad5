"""The soft quota: what Azure is believed to allow in one subscription and region, and who is using it.

Every scale set of a pool that writes keeps a claim here, which counts what it has asked for as well as what
it has. A limit is learned from figures where Azure gives them. Otherwise it is a number of nodes, found by
halving and raised by doubling. Either way it is only a belief, and is probed while work waits.
"""

from collections import Counter
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.core.cloud import Usage, set_key_of

SPOT = "lowPriorityCores"
REGIONAL = "cores"
ADDRESSES = "PublicIPAddresses"
UNLIMITED = 10**9
_ADDRESSES_KEY = ADDRESSES.lower()
_GUESS_SUFFIX = "/nodes"
_ASKS_KEPT_SECONDS = 300.0
_LARGEST_PROBE_STEP = 1024


def key_of(name: str) -> str:
    """Return a quota's key. Azure spells the names of families with irregular case and spacing."""
    return name.lower().replace(" ", "")


def unit_of(name: str) -> str:
    """Return what Azure counts against the quota of this name."""
    return "addresses" if key_of(name) == key_of(ADDRESSES) else "vCPUs"


def place_key(subscription: str, region: str) -> str:
    return f"{subscription}|{region}".lower()


def region_of(place: str) -> str:
    """Return the region in a `place_key`."""
    return place.partition("|")[2]


def guess_key(name: str) -> str:
    """Return the key under which a quota's limit is guessed in nodes, where Azure gives no figures."""
    return key_of(name) + _GUESS_SUFFIX


class Quota(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One limit as Fleetkeeper believes it to be. A probe is a launch that goes past the limit to test it."""

    name: str
    limit: int
    foreign: int = 0
    """How much of the quota is used by VMs that no claim covers."""
    learned_at: float
    probe_at: float
    step: int = 0
    """How far past the limit the next probe goes. Nonzero marks a guess, which counts nodes, not vCPUs."""
    refused: int | None = None
    """The smallest total that was refused. This is set only while a guess is being found by halving."""
    outgrown: bool = False
    """Azure has granted more than its last figures allowed, so `limit` is only what is known to fit."""

    @property
    def is_guess(self) -> bool:
        return self.outgrown or self.step > 0


class Claim(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What one scale set uses of the quotas that `keys` names."""

    pool: str
    priority: int = 0
    keys: tuple[str, ...]
    cpus: int
    """The vCPUs of each node, or zero if that is unknown."""
    nodes: int
    short: int = 0
    """How many nodes work is waiting for, and the quota denies."""
    asks: tuple[tuple[float, int], ...] = ()
    """The time and node count of each recent launch. Azure's figures from before that time leave it out."""
    other_sizes: dict[str, int] = {}
    """For each quota, how much more or less the set's VMs of other sizes use than `cpus` each."""

    def used(self, key: str) -> int:
        return self.nodes * self.weight(key) + self.other_sizes.get(key, 0)

    def weight(self, key: str) -> int:
        """Return how much of this quota one node uses."""
        if key not in self.keys:
            return 0
        return 1 if key.endswith(_GUESS_SUFFIX) or key == _ADDRESSES_KEY else self.cpus


class QuotaState(Struct, frozen=True, omit_defaults=True, dict=True):
    quotas: dict[str, Quota] = {}
    claims: dict[str, Claim] = {}
    """Each set's claim, by the set's key."""
    usage_read_at: float = 0

    def used(self, key: str) -> int:
        return self.quotas[key].foreign + self._claimed[key]

    @cached_property
    def _claimed(self) -> Counter[str]:
        """How much of each quota all claims use together."""
        claimed = Counter[str]()
        for claim in self.claims.values():
            if claim.nodes:
                claimed.update({key: claim.used(key) for key in {*claim.keys, *claim.other_sizes}})
        return claimed

    @cached_property
    def _denied(self) -> list[Claim]:
        return [claim for claim in self.claims.values() if claim.short]

    def without_idle_offerings(self) -> "QuotaState":
        """Leave out the empty claims of sets that have many offerings, as each pass makes its own anew."""
        kept = {
            key: claim
            for key, claim in self.claims.items()
            if claim.nodes or claim.short or key == set_key_of(key)
        }
        return self if len(kept) == len(self.claims) else replace(self, claims=kept)

    def rooms(self, set_key: str) -> dict[str, int]:
        """How many more nodes each known quota allows this set, after pools of higher priority."""
        claim = self.claims[set_key]
        return {
            key: max(0, quota.limit - self.used(key) - self._promised_to_higher_priority(key, claim))
            // claim.weight(key)
            for key, quota in self.quotas.items()
            if claim.weight(key)
        }

    def room(self, set_key: str) -> int:
        return min(self.rooms(set_key).values(), default=UNLIMITED)

    def room_with_probe(self, set_key: str, now: float) -> int:
        """Like `room`, but a quota that is due for a probe may be exceeded by its step."""
        claim = self.claims[set_key]
        most = UNLIMITED
        for key, room in self.rooms(set_key).items():
            quota = self.quotas[key]
            may_probe = now >= quota.probe_at and not self._promised_to_higher_priority(key, claim)
            probe_size = (quota.step or UNLIMITED) if may_probe else 0
            most = min(most, room + probe_size)
        return most

    def room_after_other_pools(self, set_key: str) -> int:
        """How many more nodes this set may have, once the work that other pools are denied has its quota.

        Below zero, that many of the set's nodes hold quota which such work waits for.
        """
        own = self.claims[set_key]
        denied = [each for each in self._denied if each.pool != own.pool]
        servable = [each for each in denied if self._could_hold_a_node(each)]
        rooms = [UNLIMITED]
        for key, quota in self.quotas.items():
            if own.weight(key):
                wanted = sum(each.short * each.weight(key) for each in servable)
                rooms.append((max(0, quota.limit - self.used(key)) - wanted) // own.weight(key))
        return min(rooms)

    def _could_hold_a_node(self, claim: Claim) -> bool:
        """Whether one node of this claim would fit if all pools gave up theirs."""
        drawn_on = ((claim.weight(key), quota) for key, quota in self.quotas.items() if claim.weight(key))
        return all(weight <= quota.limit - quota.foreign for weight, quota in drawn_on)

    def tightest(self, set_key: str) -> Quota | None:
        """Return the quota that leaves this set the least room."""
        rooms = self.rooms(set_key)
        return self.quotas[min(rooms, key=rooms.__getitem__)] if rooms else None

    def _promised_to_higher_priority(self, key: str, claim: Claim) -> int:
        ahead = (other for other in self._denied if other.priority > claim.priority)
        return sum(other.short * other.weight(key) for other in ahead)

    def _claimed_at(self, key: str, moment: float) -> int:
        """Return how much of this quota was claimed at that moment, which leaves out later launches."""
        total = 0
        for claim in self.claims.values():
            asked_since = sum(nodes for at, nodes in claim.asks if at > moment)
            total += max(0, claim.used(key) - asked_since * claim.weight(key))
        return total

    def with_quota(self, key: str, quota: Quota) -> "QuotaState":
        return replace(self, quotas={**self.quotas, key: quota})


def with_claim(state: QuotaState, set_key: str, claim: Claim | None) -> QuotaState:
    """Set or drop a claim. VMs that start or stop being claimed move out of or into `foreign`."""
    old = state.claims.get(set_key)
    if old == claim:
        return state
    quotas = dict(state.quotas)
    for key, quota in state.quotas.items():
        weight_before = old.weight(key) if old else 0
        weight_after = claim.weight(key) if claim else 0
        changed = old or claim
        if changed and weight_before != weight_after and not quota.step:
            unclaimed = changed.nodes * (weight_before - weight_after)
            unclaimed += _other_sizes(old, key) - _other_sizes(claim, key)
            quotas[key] = replace(quota, foreign=max(0, quota.foreign + unclaimed))
    claims = {key: other for key, other in state.claims.items() if key != set_key}
    if claim:
        claims[set_key] = claim
    return replace(state, quotas=quotas, claims=claims)


def _other_sizes(claim: Claim | None, key: str) -> int:
    return claim.other_sizes.get(key, 0) if claim else 0


def asking(state: QuotaState, set_key: str, count: int, now: float, retry_interval: float) -> QuotaState:
    """Reserve `count` more nodes. For each quota that they exceed, this launch counts as the probe."""
    for key, room in state.rooms(set_key).items():
        if count > room:
            state = state.with_quota(key, replace(state.quotas[key], probe_at=now + retry_interval))
    claim = state.claims[set_key]
    recent_asks = [(at, nodes) for at, nodes in claim.asks if now - at < _ASKS_KEPT_SECONDS]
    asks = (*recent_asks, (now, count))
    return with_claim(state, set_key, replace(claim, nodes=claim.nodes + count, asks=asks))


def with_figures(state: QuotaState, usage: Usage, at: float, probe_at: float) -> QuotaState:
    """Take in Azure's figures for one quota, which were true at the time `at`."""
    key = key_of(usage.name)
    foreign = max(0, usage.used - state._claimed_at(key, at))
    quota = Quota(name=usage.name, limit=usage.limit, foreign=foreign, learned_at=at, probe_at=probe_at)
    return state.with_quota(key, quota)


def foreign_usages(state: QuotaState, figures: list[Usage]) -> list[Usage]:
    """Return each quota that is learnt or is among Azure's new `figures`, with only what no claim uses."""
    learnt = {key: quota for key, quota in state.quotas.items() if not quota.step}
    usages = {key: Usage(quota.name, quota.limit, quota.foreign) for key, quota in learnt.items()}
    for usage in figures:
        key = key_of(usage.name)
        foreign = max(0, usage.used - state._claimed[key])
        if key in learnt:
            # Azure may still count VMs that a pool has just deleted.
            foreign = min(foreign, learnt[key].foreign)
        usages[key] = replace(usage, used=foreign)
    return list(usages.values())


def with_usage_api(state: QuotaState, usages: list[Usage], at: float, retry_interval: float) -> QuotaState:
    """Take in the Usage API's figures. They may lag, so a due probe is spared only if they hold no news."""
    drawn_on = {key for claim in state.claims.values() for key in claim.keys}
    for usage in usages:
        key = key_of(usage.name)
        if key not in drawn_on:
            continue
        known = state.quotas.get(key)
        probe_at = at + retry_interval
        if known and known.limit == usage.limit and usage.used != state.used(key):
            probe_at = known.probe_at
        state = with_figures(state, usage, at, probe_at)
    return replace(state, usage_read_at=at)


def with_bare_refusal(
    state: QuotaState, name: str, asked: int, at: float, retry_interval: float
) -> QuotaState:
    """Take in a refusal whose figures are missing or do not explain it. `at` is when the launch was sent.

    The limit is guessed to be the nodes that were claimed then. If several VMs were refused, half as many are
    tried at once. A single VM is tried again after `retry_interval`.
    """
    key = guess_key(name)
    limit = state._claimed_at(key, at)
    guess = Quota(name=name, limit=limit, learned_at=at, probe_at=at + retry_interval, step=1)
    if asked > 1:
        guess = replace(guess, probe_at=at, step=asked // 2, refused=limit + asked)
    return state.with_quota(key, guess)


def with_granted_probe(
    state: QuotaState, set_key: str, sent_at: float, now: float, retry_interval: float
) -> QuotaState:
    """Raise each limit that a granted probe exceeded, and probe again at once unless it is now known."""
    for key in state.rooms(set_key):
        quota, used = state.quotas[key], state.used(key)
        if quota.learned_at >= sent_at or used <= quota.limit:
            continue
        raised = replace(quota, limit=used, learned_at=max(now, sent_at), probe_at=now)
        if not quota.step:
            # Azure gives figures for this quota, so the next launch reads the true limit.
            state = replace(state, usage_read_at=0)
            raised = replace(raised, outgrown=True)
        elif quota.refused is None:
            # No total is known to be too much, so the step doubles.
            raised = replace(raised, step=min(2 * quota.step, _LARGEST_PROBE_STEP))
        elif quota.refused - used > 1:
            # The limit lies between what was granted and what was refused, so the next probe goes halfway.
            raised = replace(raised, step=(quota.refused - used) // 2)
        else:
            # The limit has been found.
            raised = replace(raised, step=1, refused=None, probe_at=now + retry_interval)
        state = state.with_quota(key, raised)
    return state
