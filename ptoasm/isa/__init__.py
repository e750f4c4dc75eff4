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
    microscaling,
    move,
    partial,
    philox,
    quantise,
    reduce,
    scalar,
    shuffle,
    sort,
)

FAMILIES = (
    elementwise,
    division,
    partial,
    convert,
    fill,
    compare,
    reduce,
    broadcast,
    cube,
    move,
    scalar,
    shuffle,
    gather,
    indexed,
    sort,
    quantise,
    microscaling,
    philox,
    library,
)

__all__ = ["FAMILIES", "TABLE"]
