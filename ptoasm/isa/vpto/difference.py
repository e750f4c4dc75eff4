"""What a difference between the back ends is: a sentence for the reference, and changes to entries of the table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ptoasm.isa.entry import Fact, Instruction
from ptoasm.machine.targets import A5

# The chip for which `vpto` has templates: routines of micro operations, one or more for each instruction.
CHIP = A5

Change = Callable[[Instruction], Instruction]


class Difference(NamedTuple):
    """What the instructions in `names` do under each back end. `changes` turn an entry into its form for `vpto`."""

    names: tuple[str, ...]
    emitc: str
    vpto: str
    changes: tuple[Change, ...]


def difference(names: str, emitc: str, vpto: str, *changes: Change) -> Difference:
    return Difference(tuple(names.split()), emitc, vpto, changes)


def having(**fields: Any) -> Change:
    """Gives an entry other values in some fields."""
    return lambda op: replace(op, **fields)


def operand(name: str, **fields: Any) -> Change:
    """Gives one operand other values in some fields."""
    return lambda op: replace(op, operands=tuple(replace(o, **fields) if o.name == name else o for o in op.operands))


def adding(*facts: Fact) -> Change:
    return lambda op: replace(op, chips={**op.chips, CHIP: (*op.chips.get(CHIP, ()), *facts)})


def keeping(wanted: Callable[[Fact], bool]) -> Change:
    """Drops the other facts of the library's routine."""
    return lambda op: replace(op, chips={**op.chips, CHIP: tuple(filter(wanted, op.chips.get(CHIP, ())))})


def demanding(*demands: Fact) -> Change:
    """Adds demands of the compiler, ahead of those that hold for both back ends."""
    return lambda op: replace(op, ptoas={**op.ptoas, CHIP: (*demands, *op.ptoas.get(CHIP, ()))})


def only_with(name: str, change: Change) -> Change:
    """Changes just the forms that have this operand."""
    return lambda op: change(op) if any(o.name == name for o in op.operands) else op
