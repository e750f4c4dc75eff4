"""The instruction table: one entry for each instruction, one module for each family."""

from ptoasm.isa.entry import TABLE
from ptoasm.isa.tiles import (
    broadcast,
    compare,
    convert,
    cube,
    division,
    elementwise,
    fill,
    gather,
    indexed,
    library,
    library_forms,
    microscaling,
    partial,
    philox,
    positions,
    quantise,
    reduce,
    scalar,
    shuffle,
    sort,
)
from ptoasm.isa.tiles.moves import global_memory, on_chip, rearrange

FAMILIES = (
    elementwise,
    division,
    partial,
    convert,
    fill,
    compare,
    reduce,
    positions,
    broadcast,
    cube,
    global_memory,
    on_chip,
    rearrange,
    scalar,
    shuffle,
    gather,
    indexed,
    sort,
    quantise,
    microscaling,
    philox,
    library,
    library_forms,
)

__all__ = ["FAMILIES", "TABLE"]
