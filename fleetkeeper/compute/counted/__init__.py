"""For drivers that can only count: they ask for VMs by raising a set's capacity, and cannot name them.

Three accounts of such a set can disagree: its capacity, the listing of its VMs, and our own log of writes.
Either read may trail a write by a minute, and a write may land although its reply is lost. All that doubt
stays in this package. `counts` compares the three accounts, `ledger` turns the result into open launches for
the core, `capacity` works out the number to write, and `last_look` checks that number against fresh reads.

For example, a launch of 4 VMs lands, and its reply is lost. After 30 s, reads still show no capacity and no
VMs. The ledger counts the 4 against the ceiling anyway, so the pool buys nothing elsewhere. After 60 s, reads
show them, and they are bound to the launch. Had the write not landed, a read begun after 65 s would still
show no capacity, and the pool would ask again.
"""
