"""The table of routes. The Azure functions, their authorisation and the OpenAPI document come from here."""

from fleetkeeper.api import (
    agents,
    backups,
    config,
    cost,
    jobs,
    keys,
    looking,
    machines,
    marks,
    paths,
    removal,
    steering,
    tokens,
    workers,
)
from fleetkeeper.api.route import Route
from fleetkeeper.common.errors import NotFound, Refused

_SUBJECTS = (looking, marks, cost, config, machines, steering, workers, keys, backups, tokens, jobs, removal)

ROUTES: tuple[Route, ...] = tuple(route for subject in _SUBJECTS for route in subject.routes)
"""The routes for callers who have a role. Each is served under /api and under /api/v1."""

AGENT_ROUTES: tuple[Route, ...] = tuple(agents.routes)
"""The routes that agents call. They are served under /api alone, and take no function key."""


class WrongMethod(Refused):
    status = 405

    def __init__(self, method: str, allowed: list[str]) -> None:
        self.allowed = ", ".join(allowed)
        super().__init__(f"This route takes {self.allowed}, not {method[:40]}.")


def find_route(method: str, path: str) -> tuple[Route, dict[str, str]]:
    """The one of `ROUTES` that takes a request, and the parameters in its path, given without the prefix."""
    segments = path.removesuffix("/").split("/")
    other_methods: list[str] = []
    for route in ROUTES:
        parameters = paths.match(route.path.split("/"), segments)
        if parameters is None:
            continue
        if route.method == method:
            return route, parameters
        other_methods.append(route.method)
    if other_methods:
        raise WrongMethod(method, other_methods)
    raise NotFound(f"There is no route {'/' + path[:200]!r}; /api/v1/openapi.json lists them.")
