"""The instruction table: one entry for each instruction, one module for each family."""

from ptoasm.isa import broadcast, convert, cube, elementwise, fill, gather, move, quantise, reduce, scalar, sort
from ptoasm.isa.table import TABLE

FAMILIES = (elementwise, convert, fill, reduce, broadcast, cube, move, scalar, gather, sort, quantise)

__all__ = ["FAMILIES", "TABLE"]
