"""`fleetkeeper github connect`: from a deployed app to runner pools for a GitHub account.

`steps.connect` is the whole of it. Each step first looks at what an earlier run left, in the vault, on GitHub
and in the configuration, so the command can be run again after an interruption at any point.
"""
