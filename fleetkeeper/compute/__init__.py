"""The compute drivers, which turn the core's launches and actions into calls to Azure.

Each configured set gets one `NodeGroup` (see `control.ports`), and each group has a `Ledger` (see
`core.ledger`) that answers the planner's questions without any I/O. `scale_set` is the driver for a
user's own scale sets, `aks` is the driver for node pools of AKS, and `machines` creates VMs by name.
`counted` holds what any driver needs that can only ask Azure for a number of VMs.
"""
