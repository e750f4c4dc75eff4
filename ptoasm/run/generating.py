"""Chooses the code for a run that needs no checker."""

from __future__ import annotations

from collections.abc import Callable

from ptoasm.check.walk import Walk
from ptoasm.engine.lowering import Lowered

# Loading the generator and compiling a few loops takes about as long as this many steps.
STEPS_WORTH_GENERATING = 8_000


def unwatched_code(rehearsal: Walk, *, faulty: bool, progress: Callable[[int], None]) -> Lowered:
    """The fastest code that does what a rehearsal did. `progress` hears of steps that no scheduler counts."""
    plans = rehearsal.plans
    if rehearsal.reordered and not faulty:
        return plans.full
    if faulty or rehearsal.steps < STEPS_WORTH_GENERATING:
        return plans.in_program_order
    from ptoasm.engine.generated.entries import after_rehearsal
    from ptoasm.run.batches.player import Player

    return after_rehearsal(plans.flow, plans.in_program_order, Player(progress).tape)
