"""Picks the loops that can be generated, and makes a copy of the code that enters them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cache

from ptoasm.analysis.dependence import Flow
from ptoasm.engine.code import Code, Registers, Step
from ptoasm.engine.core import Core
from ptoasm.engine.generated.elements import Elements, ElementWriter
from ptoasm.engine.generated.expressions import Facts
from ptoasm.engine.generated.loops import Loop, has_steps, lowered_in
from ptoasm.engine.generated.taping import Tape, TapeWriter
from ptoasm.engine.lowering import Lowered
from ptoasm.isa.effects import bindings
from ptoasm.isa.tiles.scalar import LOAD, PRINT, SCALAR_ACCESSES
from ptoasm.program.expressions import TileView
from ptoasm.program.statements import Alloc, Effect, For, Instr, Micro, Stmt, While
from ptoasm.program.traversal import subexpressions

_ON_SCALARS = (bindings.SET_ELEMENT, bindings.ASSERT, bindings.TRAP, bindings.PRINT_SCALAR)
_ON_TILES = (bindings.TASSIGN, bindings.SET_VALIDSHAPE, bindings.TGET_SCALE_ADDR)
# Python allows 20 loops inside each other. A body longer than this takes longer to compile than it is likely to save.
DEEPEST = 14
MOST_STATEMENTS = 2000
# For each instruction in its text, entering a generated loop costs about what it saves on this many.
INSTRUCTIONS_TO_START = 4
PATIENCE = 2000


def is_scalar(statement: Stmt) -> bool:
    """Whether a statement does nothing but compute scalars, and load and store them."""
    if isinstance(statement, Alloc | Micro) or any(isinstance(n, TileView) for n in subexpressions(statement.inputs())):
        return False
    if type(statement) is Instr:
        return statement.op in SCALAR_ACCESSES
    return type(statement) is not Effect or statement.op in _ON_SCALARS


def _can_tape(flow: Flow, statement: Stmt) -> bool:
    """Whether a statement never waits, and neither needs nor reports what earlier instructions computed."""
    if type(statement) is not Instr:
        return statement.op in (*_ON_SCALARS, *_ON_TILES) if type(statement) is Effect else type(statement) is not Micro
    if statement.var:
        return statement.op is LOAD and flow.written_buffers.isdisjoint(flow.roots(statement.operands["src"]))
    return statement.op.name != PRINT.name and "report" not in statement.op.keywords


def _depth(statement: Stmt) -> int:
    return 1 + max((_depth(inner) for body in statement.bodies() for inner in body if inner.bodies()), default=0)


def outermost(code: Code, body: Sequence[Stmt], fits: Callable[[list[Stmt]], bool]) -> Iterator[Loop]:
    """The outermost loops whose statements pass a test."""
    for statement in body:
        if statement.bodies() and has_steps(code, statement):
            if isinstance(statement, For | While):
                inside = lowered_in(code, statement)
                if len(inside) <= MOST_STATEMENTS and fits(inside) and _depth(statement) <= DEEPEST:
                    yield statement
                    continue
            for inner in statement.bodies():
                yield from outermost(code, inner, fits)


def for_checker(flow: Flow, lowered: Lowered, port: Callable[[Core], Elements]) -> Lowered:
    """The code with its scalar loops generated. They raise `Unsure` where only the plain steps can go on."""
    return _with_generated(Facts(flow), lowered, port, None)


def after_rehearsal(flow: Flow, lowered: Lowered, tape: Callable[[Core], Tape]) -> Lowered:
    """The code with as many loops generated as can be, for a run that a rehearsal has shown to be free of errors."""
    return _with_generated(Facts(flow), lowered, Elements, tape)


def _with_generated(
    facts: Facts, lowered: Lowered, elements: Callable[[Core], Elements], tape: Callable[[Core], Tape] | None
) -> Lowered:
    def fits(inside: list[Stmt]) -> bool:
        return all(map(is_scalar, inside)) or (tape is not None and all(_can_tape(facts.flow, s) for s in inside))

    @cache
    def changed(code: Code) -> Code:
        twin = copy(code)
        twin.steps = list(code.steps)
        for loop in outermost(code, facts.flow.program.body, fits):
            taped = tape if not all(map(is_scalar, lowered_in(code, loop))) else None
            writer = (TapeWriter if taped else ElementWriter)(facts, code, loop, watched=tape is None)
            twin.steps[code.ranges[loop][0]] = _entry(writer, taped or elements)
        return twin

    twin = copy(lowered)
    twin.codes = [changed(code) for code in lowered.codes]
    return twin


def _entry(writer: ElementWriter, make_port: Callable[[Core], Elements]) -> Step:
    """The step that runs a whole loop, or else the first of its plain steps."""
    start, end = writer.code.ranges[writer.loop]
    plain, function = writer.code.steps[start], cache(writer.function)
    cost = INSTRUCTIONS_TO_START * sum(type(statement) is Instr for statement in writer.statements)
    ports: dict[int, Elements] = {}
    # It runs out where the loop keeps ending after so few instructions that entering it costs more than it saves.
    patience = PATIENCE

    def enter(core: Core, r: Registers) -> int:
        nonlocal patience
        if patience < 0 or (core.backlog and not writer.watched):
            return plain(core, r)
        port = ports.get(core.index)
        if port is None or port.core is not core:
            port = ports[core.index] = make_port(core)
        issued = core.issued
        if not function()(core, r, port):
            return plain(core, r)
        port.close()
        patience += core.issued - issued - cost
        return end

    return enter
