"""Accounts for what pools have used, and for what that cost.

In each pass, `spells` works out when every VM was running or parked, and `meter` adds that time to the pool's
tallies. `records` has the types that are stored, `repositories` splits a tally by repository, and `report`
sums tallies up. Nothing here has I/O: `control.cost` and `control.reconcile.metering` read and write rows.
"""
