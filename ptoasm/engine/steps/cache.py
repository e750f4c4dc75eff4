"""Steps for `cacheinvalid` and `fence`. A run has no cache: they leave marks for `check/global_memory/scalar_cache`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ptoasm.engine import pipes
from ptoasm.engine.code import Code, Registers
from ptoasm.engine.core import Core
from ptoasm.engine.steps.effects import Operands, lowers
from ptoasm.engine.steps.instructions import Performer, issue
from ptoasm.engine.steps.sync import add_barrier
from ptoasm.engine.values import Loops, View
from ptoasm.isa.call import Call
from ptoasm.isa.effects.cache import CACHE_INVALID, DROP_ALL, DROP_LINE, FENCE, SETTLE
from ptoasm.isa.entry import Instruction
from ptoasm.machine.dtypes import UI8
from ptoasm.machine.extents import extent
from ptoasm.machine.targets import CACHE_LINE_BYTES, CoreKind, Pipe
from ptoasm.program.expressions import Var
from ptoasm.program.statements import Effect, Instr
from ptoasm.program.types import PointerType

_FIRST_BYTE = extent(UI8, (1,), (1,), None)


class _MarkSite(Performer):
    """A mark, which moves no data and so is never out of bounds."""

    def perform(self, core: Core, call: Call, values: Sequence[Any], loops: Loops, issued: int) -> None:
        if observer := core.block.observer:
            observer.instruction(core, self, call, values, loops, issued)


def _add_marks(code: Code, effect: Effect, mark: Instruction, place: int | None = None) -> None:
    """Adds a step that marks the line at the view in register `place`, or else each buffer that may be cached."""
    if not code.target.is_chip:
        return
    site = _MarkSite(Instr(effect.span, mark, {"src": Var("cache", PointerType(UI8))}), code.target, effect)
    then = code.following

    def step(core: Core, r: Registers) -> int:
        own = (core.state.buffers[var] for var in core.launch.flow.cached_buffers)
        for buffer in (copy for first in own for copy in first.copies.values() or (first,)):
            if place is None or r[place].buffer is buffer:
                offset = 0 if place is None else r[place].offset
                values = (View(buffer, offset - offset % CACHE_LINE_BYTES, _FIRST_BYTE),)
                issue(core, site, site.plan(values), values)
        return then

    code.add(step, effect)


@lowers(CACHE_INVALID)
def _cache_invalid(code: Code, effect: Effect, operands: Operands) -> None:
    _add_marks(code, effect, DROP_LINE if operands else DROP_ALL, operands.get("place"))


@lowers(FENCE)
def _fence(code: Code, effect: Effect, operands: Operands) -> None:
    _add_marks(code, effect, SETTLE)
    if effect.attrs["drains"]:
        add_barrier(code, effect, *((Pipe.MTE2, Pipe.MTE3, Pipe.FIX) if code.kind is CoreKind.CUBE else (Pipe.ALL,)))
    then = code.following

    def step(core: Core, r: Registers) -> int:
        """S stands still until its writes have arrived, so all that it issues later follows them."""
        if observer := core.block.observer:
            pipes.pass_on(core, observer.post(core, Pipe.S, effect), effect)
        return then

    if code.synchronised or code.is_linked:
        code.add(step, effect)
