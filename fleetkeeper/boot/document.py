"""Writes the cloud-init document that turns a stock Ubuntu VM into a node."""

import base64
import textwrap
from functools import cache
from importlib.resources import files

RUNNER_RELEASES = "https://github.com/actions/runner/releases"

_BOOT_SCRIPT = "/opt/fleetkeeper/boot.sh"
_FIXED_FILES = (
    ("boot.sh", _BOOT_SCRIPT, "0755"),
    ("fleetkeeper-agent.service", "/etc/systemd/system/fleetkeeper-agent.service", "0644"),
    ("needrestart.conf", "/etc/needrestart/conf.d/fleetkeeper.conf", "0644"),
    ("apt.conf", "/etc/apt/apt.conf.d/90fleetkeeper", "0644"),
    ("fleetkeeper-firewall.service", "/etc/systemd/system/fleetkeeper-firewall.service", "0644"),
    ("firewall.nft", "/etc/fleetkeeper/firewall.nft", "0644"),
)
"""The name in the folder `files`, the path on the VM, and the permissions."""


def document(environment: str, *, setup: str | None = None, heading: str = "") -> str:
    """`environment` is the text of agent.env, and `heading` is lines of comment to begin with."""
    entries = [_entry("/etc/fleetkeeper/agent.env", "0600", environment), _fixed_entries()]
    if setup:
        # In base64, nothing that the script holds can mean anything to YAML or to cloud-init.
        script = setup.removeprefix("\ufeff").replace("\r\n", "\n").lstrip()
        encoded = base64.b64encode(script.encode()).decode()
        entries.append(_entry("/etc/fleetkeeper/setup", "0700", f"{encoded}\n") + "    encoding: b64\n")
    return "\n".join([f"#cloud-config\n{heading}write_files:", *entries, f"runcmd:\n  - {_BOOT_SCRIPT}\n"])


def azure_metadata_line() -> str:
    """Return the line of agent.env that tells a VM on Azure where its metadata service is."""
    return _install_file("azure-metadata.conf")


@cache
def _install_file(name: str) -> str:
    return (files("fleetkeeper.boot") / "files" / name).read_text(encoding="utf-8")


@cache
def _fixed_entries() -> str:
    return "\n".join(
        _entry(path, permissions, _install_file(name)) for name, path, permissions in _FIXED_FILES
    )


def _entry(path: str, permissions: str, content: str) -> str:
    indented = textwrap.indent(content, " " * 6)
    return f'  - path: {path}\n    permissions: "{permissions}"\n    content: |\n{indented}'
