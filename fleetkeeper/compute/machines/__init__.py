"""The driver for machines that Fleetkeeper owns. It creates each VM by name, and deletes it by name.

`names` says how a VM is named and tagged, which is how the driver knows what is its own. `request` is the
body of a create. `group` puts `reader`, `writer` and `leftovers` behind the `NodeGroup` port, and `ledger`
answers the planner.
"""
