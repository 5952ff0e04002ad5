"""What nobody has verified about standalone VMs."""

from dataclasses import dataclass
from typing import Literal

from fleetkeeper.simulator.cloud.settings import Drawn, either


@dataclass(frozen=True, kw_only=True)
class MachineSwitches(Drawn):
    """The product must work under every setting. `Switches.failed_vms` says if a failed VM stays."""

    if_none_match_honoured: bool = either(True, False)
    """A PUT with `If-None-Match: *` to a name that is taken gets 412. Otherwise the header is ignored."""
    part_names: Literal["suffixed", "as_asked"] = either("suffixed", "as_asked")
    """What an inline card and an inline address are called."""
    eviction_leaves: Literal["nothing", "parts", "vm"] = either("nothing", "parts", "vm")
    """A VM's parts are its card, address and managed disk. A VM that is left is deallocated."""
    failed_create_leaves_parts: bool = either(False, True)
    """The parts of a VM that failed to be allocated stay when the VM goes, whoever removes it."""
    inline_parts_count_as_writes: bool = either(False, True)
    """Making or deleting a VM's card and address uses up the network provider's rate limit."""
    stock_out_fails: Literal["in_operation", "at_once"] = either("in_operation", "at_once")
    address_limit_fails: Literal["in_operation", "at_once"] = either("in_operation", "at_once")
    stock_images_boot_on_nvme: bool = either(True, False)
    zone_restriction_blocks_all: bool = either(False, True)
    """A size that is restricted in every zone is also refused to a VM that names no zone."""
