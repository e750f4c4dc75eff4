"""The instruction table: one entry for each instruction, one module for each family."""

from ptoasm.isa.table import TABLE

__all__ = ["TABLE"]
