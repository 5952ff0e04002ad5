"""Limits that the configuration, the API and the commands share."""

MAX_NODES = 100_000
