import subprocess
import sys

from fleetkeeper.local.bundle import ROOT


def test_what_few_invocations_need_is_not_imported_with_the_app():
    code = "import sys, function_app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"yaml", "jwt", "azure.eventgrid", "fleetkeeper.sources.github"} & set(loaded)
