"""The configuration that users write as `fleet.yaml`.

`pools` has the model of a pool. `sets` and `machines` say where its VMs come from, and `demand` and
`schedulers` where its size comes from. `permissions` works out what a pool's settings allow Fleetkeeper to
do. `parse` reads a configuration from text with the help of `document`, and `diff` says what a change to it
would alter.
"""

from fleetkeeper.config.pools import Config, Mode, Pool
from fleetkeeper.config.sets import SetConfig

__all__ = ["Config", "Mode", "Pool", "SetConfig"]
