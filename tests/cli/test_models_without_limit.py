"""`fleetkeeper models` for a pool's own machines, whose models Azure does not limit."""

from types import SimpleNamespace

import pytest

from fleetkeeper.cli import models
from fleetkeeper.core.status import ModelRange
from fleetkeeper.formats.views import Models, Refresh
from tests.support.cli import run

TWELVE_MODELS = Models(
    pool="ci",
    scale_set="machines",
    limit=None,
    in_use=ModelRange(12, 12),
    listed_at="2026-01-05T09:00:00Z",
    listed_epoch=2,
    halted=False,
    models=[],
)


@pytest.mark.parametrize(
    ("command", "said"),
    [("show", "models in use: 12"), ("check", "does not limit"), ("wait", "does not limit")],
)
def test_any_number_of_models_is_shown_and_passes_the_gates(monkeypatch, command, said):
    pool = SimpleNamespace(scale_sets={"machines": SimpleNamespace(id="id")})
    client = SimpleNamespace(
        status=lambda: SimpleNamespace(pools={"ci": pool}),
        refresh=lambda *_: Refresh(1),
        models=lambda *_: TWELVE_MODELS,
    )
    monkeypatch.setattr(models, "connect", lambda: client)
    result = run("models", command, "ci/machines")
    assert (said in result.out, result.err) == (True, "")
