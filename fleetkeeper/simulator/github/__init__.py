"""Stand-ins for GitHub, and for the vault in which `fleetkeeper github connect` keeps its secrets."""
