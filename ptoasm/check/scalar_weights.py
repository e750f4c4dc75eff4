"""Guesses from a kernel's text whether most of its work lies in loops of scalar loads and stores."""

from __future__ import annotations

from collections.abc import Sequence

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.tiles.scalar import SCALAR_ACCESSES
from ptoasm.program.expressions import Const
from ptoasm.program.statements import For, Instr, Micro, Stmt, While

# What a loop counts as when only the run tells its trips.
USUAL_TRIPS = 100
# Fewer accesses than this are walked before the generator could be loaded.
FEWEST_ACCESSES = 100


def _trips(loop: Stmt) -> int:
    if type(loop) is For and all(type(part) is Const for part in loop.inputs()):
        first, last, step = (part.value for part in loop.inputs())  # type: ignore[union-attr]
        return int(max(0, -((first - last) // (step or 1))))
    return USUAL_TRIPS if isinstance(loop, For | While) else 1


def _weights(body: Sequence[Stmt]) -> tuple[int, int, int]:
    """How many scalar accesses run in loops of their own, how many others there are, and how many other instructions."""
    looped = loose = others = 0
    for statement in body:
        if isinstance(statement, Instr | Micro):
            is_scalar = statement.op in SCALAR_ACCESSES
            loose, others = loose + is_scalar, others + (not is_scalar)
        elif statement.bodies():
            trips = _trips(statement)
            a, b, c = _weights([inner for part in statement.bodies() for inner in part])
            if isinstance(statement, For | While) and not c:
                a, b = a + b, 0
            looped, loose, others = looped + trips * a, loose + trips * b, others + trips * c
    return looped, loose, others


def is_mostly_scalar(flow: Flow, blocks: int, *, could_skip: bool) -> bool:
    """Whether generating the scalar loops pays. Where that means giving up skipped trips, they must outweigh the rest."""
    looped, loose, others = _weights(flow.program.body) if flow.loads_scalars or flow.cached_buffers else (0, 0, 0)
    return looped * blocks > FEWEST_ACCESSES and (not could_skip or looped > 8 * (loose + others))
