"""Decides whether the turns of a period can be computed side by side, each on its own copy of UB.

A turn may read bytes that the turn before it left, as where a loop loads one tile ahead. Then an early pass computes
just those bytes for all turns, and each copy is handed them by its neighbour. An accumulator has no such pass.
Sets of bytes are masks, in which bit n stands for address n.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptoasm.isa.call import Call
from ptoasm.isa.entry import Form, Operand, Role
from ptoasm.machine.memory import ARENA_BYTES
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import Window

MOST_PASSES = 4


class Use(NamedTuple):
    """The bytes of UB that a call reads and writes, and whether it stores to global memory."""

    reads: int
    writes: int
    stores: bool


class Pass(NamedTuple):
    """Some calls of a period by their positions, and the bytes that each turn then hands to the next."""

    positions: list[int]
    handed: int


class Schedule(NamedTuple):
    """The passes of a period, of which the last has all calls; and the bytes that it reads and never writes."""

    passes: list[Pass]
    constant: int

    @property
    def cost(self) -> int:
        return sum(len(each.positions) for each in self.passes)


def windows_of(call: Call) -> Iterator[tuple[Operand, Window]]:
    """The parts of tiles that the maths of a call touches."""
    for operand in () if call.idle else call.op.operands:
        window = call.windows.get(operand.name)
        if isinstance(window, Window) and operand.role is not Role.TMP and not window.is_empty:
            yield operand, window


def is_move(call: Call) -> bool:
    """Whether a call only copies one operand's elements to another's."""
    source, target = call.op.operands[0].name, call.op.destinations[0].name
    is_copy = bool(call.op.copies and call.op.copies(call)) and call.args[source].dtype is call.args[target].dtype
    return is_copy and not any(transfer.atomic for transfer in call.transfers)


def use_of(call: Call) -> Use | None:
    """None for a call that touches more than plain tiles in UB and global memory."""
    reads = writes = 0
    for operand, window in windows_of(call):
        tile, region = window.tile, window.region
        if tile.space is not Space.VEC or tile.type.is_boxed or operand.form is Form.PANEL:
            return None
        if region.start < 0 or region.end > ARENA_BYTES:
            return None
        reads |= region.mask_at(0) * operand.reads
        writes |= region.mask_at(0) * operand.writes
    return None if call.faults else Use(reads, writes, any(transfer.writes for transfer in call.transfers))


def schedule(uses: Sequence[Use]) -> Schedule | None:
    """None if the turns must follow each other."""
    written = exposed = 0
    for use in uses:
        exposed |= use.reads & ~written
        written |= use.writes
    missing, passes = exposed & written, list[Pass]()
    while missing:
        unknown, computable = missing, []
        for position, use in enumerate(uses):
            if use.reads & unknown or use.stores:
                unknown |= use.writes
            else:
                unknown &= ~use.writes
                computable.append(position)
        if not (handed := missing & ~unknown) or len(passes) + 1 == MOST_PASSES:
            return None
        wanted, needed = handed, []
        for position in reversed(computable):
            if uses[position].writes & wanted:
                wanted = wanted & ~uses[position].writes | uses[position].reads
                needed.append(position)
        passes.append(Pass(needed[::-1], handed))
        missing &= unknown
    return Schedule([*passes, Pass([*range(len(uses))], 0)], exposed & ~written)
