"""One node, and the rules that concern it alone.

`node` has the node itself, `states` its states, and `lifecycle` the only moves between them. `handshake`
turns a check-in into such moves and into an answer. `blockers` says when an action may be done to the node.
"""
