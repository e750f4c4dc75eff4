"""All differences between the back ends, and each entry as `vpto` runs it. Only a kernel for `vpto` imports this."""

from __future__ import annotations

from functools import cache

from ptoasm.isa.entry import Instruction
from ptoasm.isa.vpto.difference import Difference
from ptoasm.isa.vpto.templates import FORMS, TYPES
from ptoasm.isa.vpto.transfers import TRANSFERS
from ptoasm.isa.vpto.vectors import LIBRARY_LIMITS, VECTORS

# Under the titles of the reference, and in the order in which they are applied.
DIFFERENCES: dict[str, list[Difference]] = {
    "Transfers and padding": TRANSFERS,
    "Vector instructions": [LIBRARY_LIMITS, *VECTORS],
    "Instructions and operands": FORMS,
    "Element types": TYPES,
}


def differences_of(name: str) -> list[Difference]:
    return [found for group in DIFFERENCES.values() for found in group if name in found.names]


@cache
def by_template(op: Instruction) -> Instruction:
    for found in differences_of(op.name):
        for change in found.changes:
            op = change(op)
    return op
