"""The vector unit's mask on a3, which raw intrinsics set. Tile instructions take it to be full, and leave it so."""

from __future__ import annotations

from ptoasm.isa.effects.bindings import ASSERT
from ptoasm.machine.dtypes import INDEX
from ptoasm.program.expressions import Expr, apply, index
from ptoasm.program.statements import Effect
from ptoasm.text.cpp.evaluate.arithmetic import compute, is_constant, number
from ptoasm.text.cpp.evaluate.cells import new_cell, read_cell, write_cell
from ptoasm.text.cpp.evaluate.evaluator import Evaluator

_USUAL = {"mask_counts": 0, "mask_high": -1, "mask_low": -1}


def _get(ev: Evaluator, name: str) -> Expr:
    return number(ev, read_cell(ev, ev.registers[name])) if name in ev.registers else index(_USUAL[name])


def _set(ev: Evaluator, name: str, value: Expr) -> None:
    if name not in ev.registers:
        if is_constant(value, _USUAL[name]):
            return
        with ev.builder.into(ev.builder.prologue, ev.builder.outermost):
            ev.registers[name] = new_cell(ev, name, name, INDEX, index(_USUAL[name]), hidden=True)
    write_cell(ev, ev.registers[name], value)


def set_bits(ev: Evaluator, high: Expr, low: Expr) -> None:
    _set(ev, "mask_high", high)
    _set(ev, "mask_low", low)


def set_counting(ev: Evaluator, counts: bool) -> None:
    _set(ev, "mask_counts", index(int(counts)))


def counted_elements(ev: Evaluator) -> Expr:
    """How many elements the mask counts, or -1 if it is a mask of bits."""
    counts = _get(ev, "mask_counts")
    if not is_constant(counts, 1):
        require_full(ev)
    return _get(ev, "mask_low") if is_constant(counts, 1) else index(-1)


def require_full(ev: Evaluator) -> None:
    message = "ptoasm runs this only under a full vector mask"
    changed: Expr = index(0)
    for name in ev.registers:
        changed = compute("or", changed, compute("xor", _get(ev, name), index(_USUAL[name])))
    holds = apply("eq", changed, index(0))
    if is_constant(holds, 0):
        raise ev.unsupported(message, "restore it with `set_mask_norm()` and `set_vector_mask(-1, -1)`")
    if not is_constant(holds, 1):
        ev.builder.emit(Effect(ev.span, ASSERT, condition=holds, message=message))
