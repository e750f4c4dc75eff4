"""The smallest change that orders two accesses, spelled in the kernel's own language."""

from __future__ import annotations

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.effects.flags import SET_FLAG, WAIT_FLAG
from ptoasm.machine.targets import EVENT_IDS, Pipe
from ptoasm.program.expressions import Const
from ptoasm.program.traversal import effects
from ptoasm.source.diagnostics import Insertion
from ptoasm.source.text import Span


def free_id(flow: Flow, source: Pipe, target: Pipe, seen: set[int], pending: set[int]) -> int | None:
    """An id for a set that is waited for at once: one that the kernel never uses, or else one with no token waiting."""
    flags = effects(flow.statements, SET_FLAG, WAIT_FLAG)
    ids = [flag.operands["id"] for flag in flags if (flag.attrs["source"], flag.attrs["target"]) == (source, target)]
    used = seen | {number.value for number in ids if type(number) is Const}
    # Computed ids count up from 0, and this walk may not have seen them all.
    order = list(range(EVENT_IDS))[:: 1 if all(type(number) is Const for number in ids) else -1]
    return next((number for taken in (used, pending) for number in order if number not in taken), None)


def suggest_fix(
    language: str, source: Pipe, target: Pipe, number: int | None, before: Span
) -> tuple[str, Insertion | None]:
    """The advice, and the lines to insert, that make `target` wait for `source` on flag `number`."""
    in_ir = language == "ir"
    if source is target:
        line = f"pto.barrier <PIPE_{target.name}>" if in_ir else f"barrier {target.name}"
        return f"make {target.name} finish its earlier work first", Insertion(before, (line,))
    if number is None:
        return f"make {target.name} wait for {source.name}; all {EVENT_IDS} ids are taken here", None
    operands = (
        f"[<PIPE_{source.name}>, <PIPE_{target.name}>, <EVENT_ID{number}>]"
        if in_ir
        else f" {source.name}, {target.name}, {number}"
    )
    prefix = "pto." if in_ir else ""
    lines = tuple(f"{prefix}{verb}{operands}" for verb in ("set_flag", "wait_flag"))
    return f"make {target.name} wait for {source.name} (id {number} is free here)", Insertion(before, lines)
