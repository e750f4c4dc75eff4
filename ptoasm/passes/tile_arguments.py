"""Loads and stores tile arguments. Each is a tile that is filled from a buffer, and on a chip stored back to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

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

_Added = Mapping[Stmt | None, list[Stmt]]


def load_before_first_use(program: Program, views: Mapping[Var, Expr]) -> Program:
    """Fills each tile argument from its view. A `tassign` may follow the declaration, so the load comes as late as it can."""
    if not views:
        return program
    flow, body = Flow(program), program.body
    loads: dict[Stmt | None, list[Stmt]] = defaultdict(list)
    for tile, view in views.items():
        first = next(filter(_user_of(flow, tile), flow.statements), None)
        span = (first or flow.makers[tile]).span
        load = Instr(span, TABLE["tload"][0], {"src": view, "dst": tile}, implicit=True)
        loads[first and _outermost(body, first)] += [load, *_barrier(program, span)]
    return replace(program, body=[*_surrounded(body, loads, {}), *loads[None]])


def store_after_last_write(program: Program) -> Program:
    """Stores each tile argument that the kernel changes, since only a buffer outlives a kernel on a chip."""
    loads = [statement for statement in walk(program.body) if type(statement) is Instr and statement.implicit]
    if not loads:
        return program
    flow = Flow(program)
    stores: dict[Stmt | None, list[Stmt]] = defaultdict(list)
    written: set[Var] = set()
    for load in loads:
        tile, view = load.operands["dst"], load.operands["src"]
        last = next(filter(_writer_of(flow, tile), reversed(flow.statements)), load)
        if last is not load:
            written |= flow.roots(view)
            store = _on_first_core(program, Instr(last.span, TABLE["tstore"][0], {"src": tile, "dst": view}))
            stores[_outermost(program.body, last)][:0] = [
                *_barrier(program, last.span),
                *store,
                *_barrier(program, last.span),
            ]
    arguments = [replace(one, direction="inout") if one.var in written else one for one in program.arguments]
    return replace(program, arguments=arguments, body=_surrounded(program.body, {}, stores))


def _user_of(flow: Flow, tile: Expr) -> Callable[[Stmt], bool]:
    return lambda statement: type(statement) is Instr and any(tile in flow.roots(value) for value in statement.inputs())


def _writer_of(flow: Flow, tile: Expr) -> Callable[[Stmt], bool]:
    def writes(statement: Stmt) -> bool:
        return type(statement) is Instr and any(
            statement.op.operand(name).writes and tile in flow.roots(value)
            for name, value in statement.operands.items()
        )

    return writes


def _on_first_core(program: Program, store: Instr) -> list[Stmt]:
    """The store, done by the first core once all have loaded. Every core has its own copy of the tile."""
    counts = {"block_idx": program.cores or 1, "subblock_idx": program.core_kinds.count(CoreKind.VECTOR)}
    guarded: Stmt = store
    for name, count in counts.items():
        if count > 1:
            guarded = If(store.span, apply("eq", Identity(name), index(0)), [guarded], [])
    return [store] if guarded is store else [Effect(store.span, SYNCALL, cores="aiv_only"), guarded]


def _barrier(program: Program, span: Span) -> list[Stmt]:
    """The barrier that an added transfer needs in a kernel that orders its own pipes."""
    return [Effect(span, BARRIER, pipe=Pipe.ALL)] if program.manual else []


def _outermost(body: list[Stmt], wanted: Stmt) -> Stmt:
    """The outermost loop or branch that holds a statement, or else the statement itself."""
    outer = next(outer for outer in body if wanted in walk([outer]))
    return _outermost(outer.body, wanted) if type(outer) is Scope else outer


def _surrounded(body: list[Stmt], before: _Added, after: _Added) -> list[Stmt]:
    """A body with statements added around some of those that no loop or branch holds."""
    result: list[Stmt] = []
    for old in body:
        new = old.with_bodies([_surrounded(old.body, before, after)]) if type(old) is Scope else old
        result += [*before.get(old, ()), new, *after.get(old, ())]
    return result
