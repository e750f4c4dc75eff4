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
    library,
    library_forms,
    microscaling,
    padding,
    partial,
    philox,
    positions,
    quantise,
    reduce,
    scalar,
)
from ptoasm.isa.tiles.moves import global_memory, on_chip, rearrange
from ptoasm.isa.tiles.reorder import gather, indexed, merge, scatter, shuffle, sort

FAMILIES = (
    elementwise,
    division,
    partial,
    convert,
    fill,
    padding,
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
    scatter,
    indexed,
    sort,
    merge,
    quantise,
    microscaling,
    philox,
    library,
    library_forms,
)

__all__ = ["FAMILIES", "TABLE"]
