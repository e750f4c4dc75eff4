"""The instruction table: one entry for each instruction, one module for each family."""

from ptoasm.isa import (
    broadcast,
    convert,
    cube,
    elementwise,
    fill,
    gather,
    indexed,
    microscaling,
    move,
    quantise,
    reduce,
    scalar,
    sort,
)
from ptoasm.isa.table import TABLE

FAMILIES = (
    elementwise,
    convert,
    fill,
    reduce,
    broadcast,
    cube,
    move,
    scalar,
    gather,
    indexed,
    sort,
    quantise,
    microscaling,
)

__all__ = ["FAMILIES", "TABLE"]
