"""A first `fleet.yaml`: one pool per scale set, in observe mode, with the next steps as comments."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence

import yaml

from fleetkeeper.adoption.node_pools import autoscaler_range, handover
from fleetkeeper.adoption.survey import Survey
from fleetkeeper.config.parse import parse_config
from fleetkeeper.core.cloud import ScaleSet

_HEADER = """\
# Written by `fleetkeeper init`. Every pool starts in observe mode, which never writes to Azure.
#
#   fleetkeeper doctor fleet.yaml          what would fight Fleetkeeper, and the fixes
#   fleetkeeper config apply fleet.yaml    put it in force
#   fleetkeeper history                    what Fleetkeeper would have done
#
# Sets whose workers are interchangeable belong in one pool, in order of preference: spot first.
version: 1
pools:
"""

_POOL = """\
  # {summary}
  {name}:
    mode: observe  # Then grow (never reimages or deletes), then manage.
    scale_sets:
      - {set_id}
{sizing}
    # always: running VMs are never disturbed, so stale ones stay. check-in: they say when they are idle.
    busy: always
    max_unavailable: 10%  # How many may be out for a reimage at once.
"""

_NODE_POOL = """\
  # {summary}
{handover}  {name}:
    mode: observe  # Then grow (never deletes), then manage.
    scale_sets:
      - {set_id}
    demand: {{type: kubernetes}}
    min_nodes: {least}
    max_nodes: {most}  # Its autoscaler's, or else today's size and a tenth more.
"""

_OWN_SIZE = """\
    # Today's size. Other types follow the work: push, queue, jobs, nomad, jenkins, github.
    demand: {{type: target, nodes: {nodes}}}
    max_nodes: {most}  # A tenth more, so that a replacement can start before an evicted VM has gone."""

_OTHERS_SIZE = """\
    # {reason}, so Fleetkeeper leaves the size alone.
    demand: {{type: external}}"""

NO_SCALE_SET_NEEDED = (
    "You need none: a pool with `machines` has Fleetkeeper create its own VMs. "
    "For GitHub Actions, run `azd up` and then `fleetkeeper github connect OWNER`."
)

MACHINES_STARTER = """\
# Written by `fleetkeeper init`, which found no scale set. This pool has Fleetkeeper create its own VMs.
# It has none, and costs nothing, until you submit a job.
#
#   azd up                                 deploy the app, with a group and a network for machines
#   fleetkeeper doctor fleet.yaml          which VMs your quotas allow
#   fleetkeeper config apply fleet.yaml    put it in force
#
# For GitHub Actions, `fleetkeeper github connect OWNER` writes the pools for you.
version: 1
pools:
  batch:
    mode: manage
    machines: {cpus: 2}  # Fleetkeeper picks the size, and prefers spot.
    demand: {type: jobs}
    max_nodes: 4
"""


def starter_config(surveys: Sequence[Survey]) -> str:
    """Raises `Refused` if the sets do not fit one configuration."""
    names = _pool_names(surveys)
    text = _HEADER + "\n".join(_pool(name, survey) for name, survey in zip(names, surveys, strict=True))
    parse_config(text)
    return text


def _pool(name: str, survey: Survey) -> str:
    spec = survey.spec
    facts = [
        survey.kind,
        "spot" if spec.spot else "regular",
        survey.size_label,
        spec.region,
    ]
    if "VMs" not in survey.gaps:
        facts.append(f"VMs: {len(survey.nodes)}, stale: {sum(node.stale for node in survey.nodes)}")
    summary = re.sub(r"[^ -~]", "?", ", ".join(filter(None, facts)))
    if survey.cluster:
        least, most = autoscaler_range(survey) or (0, _roomy_ceiling(spec))
        comments = "".join(f"  # {line}\n" for line in handover(survey))
        return _NODE_POOL.format(
            summary=summary,
            handover=comments,
            name=_scalar(name),
            set_id=survey.ref.id,
            least=least,
            most=most,
        )
    return _POOL.format(summary=summary, name=_scalar(name), set_id=survey.ref.id, sizing=_sizing(survey))


def _sizing(survey: Survey) -> str:
    spec = survey.spec
    if spec.capacity is None:
        return _OTHERS_SIZE.format(reason="The set has no VM profile to grow from")
    if spec.owner or survey.autoscale:
        return _OTHERS_SIZE.format(reason=f"{spec.owner or 'Azure autoscale'} sizes this set")
    return _OWN_SIZE.format(nodes=spec.capacity, most=_roomy_ceiling(spec))


def _roomy_ceiling(spec: ScaleSet) -> int:
    """Today's size and a tenth more, within what Azure allows."""
    capacity = spec.capacity or 0
    return max(capacity, min(spec.ceiling, capacity + max(1, math.ceil(capacity / 10))))


def _pool_names(surveys: Sequence[Survey]) -> list[str]:
    """Each set's own name, with its cluster or group in front where two sets share one."""
    uses = Counter(survey.ref.name.lower() for survey in surveys)
    names: dict[str, str] = {}
    for ref in (survey.ref for survey in surveys):
        wanted = ref.name if uses[ref.name.lower()] == 1 else f"{ref.cluster or ref.group}-{ref.name}"
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", wanted).lstrip("_.-")[:64]
        if not name or name.lower() in names:
            name = f"{name[:50] or 'pool'}-{ref.key[:8]}"
        names[name.lower()] = name
    return list(names.values())


def _scalar(name: str) -> str:
    """Quoted where YAML would read a number, a date or a flag."""
    return name if name[0].isalpha() and yaml.safe_load(name) == name else json.dumps(name)
