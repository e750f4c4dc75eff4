"""Chooses how to make a run that needs no checker."""

from __future__ import annotations

from collections.abc import Callable

from ptoasm.check.walk import Walk
from ptoasm.engine.lowering import Lowered
from ptoasm.program.statements import Instr, Micro

# Loading the generator and compiling a few loops takes about as long as this many steps.
STEPS_WORTH_GENERATING = 8_000
# A stream has at most so many instructions that compute, and stores at least so many bytes for each step.
STREAM_INSTRUCTIONS, STREAM_BYTES_PER_STEP = 4, 48


def only_streams(rehearsal: Walk) -> bool:
    """Whether a kernel computes so little for each byte that it stores, that workers would slow it down.

    Pages that processes share take several times as long to make as to fill.
    """
    statements = rehearsal.plans.flow.statements
    maths = [s for s in statements if isinstance(s, Micro) or (isinstance(s, Instr) and not s.op.copies)]
    if len(maths) > STREAM_INSTRUCTIONS or not all(isinstance(s, Instr) and s.op.stacks for s in maths):
        return False
    buffers = rehearsal.state.buffers.values()
    stored = sum(buffer.reach for buffer in buffers if buffer.writable)
    return stored >= max(STREAM_BYTES_PER_STEP * rehearsal.steps, sum(buffer.reach for buffer in buffers) // 4)


def unwatched_code(rehearsal: Walk, *, faulty: bool, progress: Callable[[int], None]) -> Lowered:
    """The fastest code that does what a rehearsal did. `progress` hears of steps that no scheduler counts."""
    plans = rehearsal.plans
    if plans.flow.ranks.is_linked or (rehearsal.reordered and not faulty):
        return plans.full
    if faulty or rehearsal.steps < STEPS_WORTH_GENERATING:
        return plans.in_program_order
    from ptoasm.engine.generated.entries import after_rehearsal
    from ptoasm.run.batches.player import Player

    return after_rehearsal(plans.flow, plans.in_program_order, Player(progress).tape)
