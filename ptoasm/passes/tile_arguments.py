"""Tile arguments. Each is a buffer and a tile: the tile is loaded from the buffer, and on a chip stored back to it."""

from __future__ import annotations

from collections.abc import Callable

from ptoasm.analysis.dependence import Flow
from ptoasm.isa import TABLE
from ptoasm.isa.effects.flags import BARRIER
from ptoasm.isa.effects.signals import SYNCALL
from ptoasm.machine.targets import CoreKind, Pipe
from ptoasm.program.expressions import Expr, Identity, Var, apply, index
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Effect, If, Instr, Scope, Stmt
from ptoasm.program.traversal import walk
from ptoasm.source.text import Span


def load_before_first_use(flow: Flow, tile: Var, view: Expr) -> None:
    """Fills a tile argument. A `tassign` may come after the declaration, so the load waits until the tile is wanted."""

    def uses(statement: Stmt) -> bool:
        return type(statement) is Instr and any(tile in flow.roots(value) for value in statement.inputs())

    program = flow.program
    first = next(filter(uses, flow.statements), None)
    body, position = _unconditional_place(program.body, first) if first else (program.body, len(program.body))
    span = (first or flow.makers[tile]).span
    load = Instr(span, TABLE["tload"][0], {"src": view, "dst": tile}, implicit=True)
    body[position:position] = [load, *_barrier(program, span)]


def store_after_last_write(program: Program) -> None:
    """Stores each tile argument that the kernel changes, since only a buffer outlives a kernel on a chip."""
    loads = [statement for statement in walk(program.body) if type(statement) is Instr and statement.implicit]
    if not loads:
        return
    flow = Flow(program)
    for load in loads:
        tile, view = load.operands["dst"], load.operands["src"]
        last = next(filter(_writer_of(flow, tile), reversed(flow.statements)), load)
        if last is load:
            continue
        for argument in program.arguments:
            if argument.var in flow.roots(view):
                argument.direction = "inout"
        store = Instr(last.span, TABLE["tstore"][0], {"src": tile, "dst": view})
        barrier = _barrier(program, last.span)
        body, position = _unconditional_place(program.body, last)
        body[position + 1 : position + 1] = [*barrier, *_on_first_core(program, store), *_barrier(program, last.span)]


def _writer_of(flow: Flow, tile: Expr) -> Callable[[Stmt], bool]:
    def writes(statement: Stmt) -> bool:
        return type(statement) is Instr and any(
            statement.op.operand(name).writes and tile in flow.roots(value)
            for name, value in statement.operands.items()
        )

    return writes


def _on_first_core(program: Program, store: Instr) -> list[Stmt]:
    """Every core has its own copy of the tile. The first one stores it, once all of them have loaded it."""
    counts = {"block_idx": program.cores or 1, "subblock_idx": program.core_kinds.count(CoreKind.VECTOR)}
    guarded: Stmt = store
    for name, count in counts.items():
        if count > 1:
            guarded = If(store.span, apply("eq", Identity(name), index(0)), [guarded], [])
    return [store] if guarded is store else [Effect(store.span, SYNCALL, cores="aiv_only"), guarded]


def _barrier(program: Program, span: Span) -> list[Stmt]:
    """What orders an added transfer in a kernel that orders its own pipes."""
    return [Effect(span, BARRIER, pipe=Pipe.ALL)] if program.manual else []


def _unconditional_place(body: list[Stmt], wanted: Stmt) -> tuple[list[Stmt], int]:
    """The list and position of the statement, or of the outermost loop or branch that holds it."""
    position, outer = next((n, outer) for n, outer in enumerate(body) if wanted in walk([outer]))
    return _unconditional_place(outer.body, wanted) if type(outer) is Scope else (body, position)
