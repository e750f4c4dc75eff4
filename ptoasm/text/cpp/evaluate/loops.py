"""Loops. One that only keeps books is unrolled, one that counts becomes a `For`, and any other a `While`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ptoasm.machine.dtypes import INDEX, DType
from ptoasm.program.expressions import Apply, Const, Expr, Var, apply, index
from ptoasm.program.statements import Effect, For, If, Let, Scope, Stmt, While
from ptoasm.program.traversal import variables, walk
from ptoasm.text.cpp.clang.kinds import Category, Kind
from ptoasm.text.cpp.clang.tree import Node
from ptoasm.text.cpp.evaluate.arithmetic import FALSE, TRUE, cast, compute, convert, is_constant, number
from ptoasm.text.cpp.evaluate.builder import Fact
from ptoasm.text.cpp.evaluate.cells import new_cell, read_cell, rename, write_cell
from ptoasm.text.cpp.evaluate.evaluator import Evaluator, Jump
from ptoasm.text.cpp.evaluate.jumps import Action, landing, new_jump, no_jump, run_block, run_in, unless_jumped
from ptoasm.text.cpp.evaluate.objects import copy
from ptoasm.text.cpp.evaluate.places import as_place, condition, element, load, member, rvalue
from ptoasm.text.cpp.evaluate.values import Cell, Place, Pointer

# How many statements may be run to unroll one loop.
_UNROLLED_STEPS = 1000


@dataclass
class Counter:
    """A variable that goes up to a bound, or down to one, in equal steps."""

    cell: Cell
    # The comparison, with the variable on its left.
    symbol: str
    bound: Callable[[], Expr]
    step: Callable[[], Expr]
    # What else the loop does after each trip.
    rest: Sequence[Node] = ()


@dataclass
class Loop:
    node: Node
    test: Callable[[], Expr]
    body: Action
    advance: Action = lambda: None
    counter: Counter | None = None
    breaks: Jump = field(init=False)


def _run_loop(ev: Evaluator, loop: Loop) -> None:
    frame = ev.frame
    outer = frame.breaks, frame.continues
    frame.breaks = loop.breaks = new_jump(ev, ev.key(loop.node), "stopped")
    try:
        with landing(ev, loop.breaks):
            if not ev.facts.get(Fact.ROLLED, loop.node) and _unroll(ev, loop):
                return
            if not loop.counter or ev.facts.get(Fact.UNCOUNTED, loop.node) or not _count(ev, loop, loop.counter):
                _repeat(ev, loop)
    finally:
        frame.breaks, frame.continues = outer


def _trip(ev: Evaluator, loop: Loop, advance: Action) -> None:
    ev.frame.continues = new_jump(ev, ev.key(loop.node), "skipped")
    with landing(ev, ev.frame.continues):
        loop.body()
    unless_jumped(ev, ev.span_of(loop.node), advance)


def _unroll(ev: Evaluator, loop: Loop) -> bool:
    """Runs the loop while reading. If that fails, the trips that are left stay a loop in this pass."""
    work, most = ev.builder.work, ev.steps + _UNROLLED_STEPS
    while ev.builder.work == work and ev.steps < most and not ev.pending and type(holds := loop.test()) is Const:
        if not holds.value:
            return True
        ev.steps += 1
        _trip(ev, loop, loop.advance)
    ev.facts.learn(Fact.ROLLED, loop.node)
    return False


def _repeat(ev: Evaluator, loop: Loop) -> None:
    builder, span = ev.builder, ev.span_of(loop.node)
    with builder.nested(span, loop=True) as body:
        run_in(ev, lambda: _trip(ev, loop, loop.advance))
    with builder.nested(span, loop=True) as head:
        if not ev.pending:
            holds = loop.test()
        else:
            result = new_cell(ev, (ev.key(loop.node), "goes on"), "goes_on", FALSE.type, FALSE, hidden=True)
            with builder.nested(span) as tested:
                write_cell(ev, result, loop.test())
            builder.emit(If(span, no_jump(ev.pending), tested, []))
            holds = number(ev, read_cell(ev, result))
    builder.emit(While(span, head, holds, body))


def _count(ev: Evaluator, loop: Loop, counter: Counter) -> bool:
    builder, span, cell = ev.builder, ev.span_of(loop.node), counter.cell
    start = read_cell(ev, cell)
    with builder.nested(span, loop=True) as before:
        bound, step = counter.bound(), counter.step()
    if isinstance(start, Pointer) or not _is_countable(counter, bound, step) or not all(map(_is_pure, walk(before))):
        ev.facts.learn(Fact.UNCOUNTED, loop.node)
        return False
    stop = compute("add", cast(bound, INDEX), index({"<=": 1, ">=": -1}.get(counter.symbol, 0)))
    first, var = cast(cast(number(ev, start), bound.type), INDEX), Var(cell.name, INDEX)  # type: ignore[arg-type]
    with builder.nested(span, loop=True) as body:
        cell.region, cell.var, cell.value = builder.region, None, (value := cast(var, cell.dtype))
        builder.counters[value] = var
        rename(ev, cell.names, var)
        run_in(ev, lambda: _trip(ev, loop, lambda: run_block(ev, counter.rest)))
    read = set(variables([bound, step, *(value for statement in walk(before) for value in statement.inputs())]))
    changes_bound = any(s.var in read or (type(s) is Effect and s.changed in read) for s in walk(body))
    changes_state = any(statement.var in builder.changing for statement in walk(before))
    if ev.pending or cell.var or cell.value is not value or changes_bound or changes_state:
        ev.facts.learn(Fact.UNCOUNTED, loop.node)
    builder.body += before
    counted: Stmt = For(span, var, first, stop, step, body)
    if any(variables([step])):
        # C++ tests before it steps: a loop that is over at once may have a step of 0, or one that points the other way.
        counted = If(span, compute("lt" if counter.symbol[0] == "<" else "gt", first, stop), [counted], [])
    builder.emit(counted)
    return True


def _is_pure(statement: Stmt) -> bool:
    return type(statement) in (Let, Scope)


def _is_countable(counter: Counter, bound: Expr, step: Expr) -> bool:
    """Whether the counter reaches its bound without wrapping, as far as a real kernel can tell."""
    dtype, goes_up = counter.cell.dtype, counter.symbol[0] == "<"
    if not getattr(bound.type, "is_integer", False) or (type(step) is Const and (step.value > 0) != goes_up):
        return False
    if is_constant(step, 0):
        return False
    if not goes_up:
        is_signed = dtype.kind == bound.type.kind == "i"  # type: ignore[union-attr]
        return is_signed or (counter.symbol == ">" and is_constant(step, -1))
    if dtype.bits >= 32:
        return True
    if type(bound) is Const and type(step) is Const:
        return bool(bound.value + step.value - (counter.symbol == "<") <= dtype.high)
    return counter.symbol == "<" and is_constant(step, 1) and _is_widened(bound, dtype)


def _is_widened(value: Expr, dtype: DType) -> bool:
    return type(value) is Apply and value.op.name == "cast" and value.args[0].type is dtype


def _bare(node: Node) -> Node:
    while node.kind in (Kind.IMPLICIT, Kind.PARENTHESES) and len(node.operands) == 1:
        node = node.operands[0]
    return node


def _find_counter(ev: Evaluator, start: Node, test: Node, advance: Node) -> Counter | None:
    test = _bare(test)
    if test.kind != Kind.BINARY or test.operator not in ("<", "<=", ">", ">="):
        return None
    left, bound = test.operands
    variable = _bare(left).referenced if _bare(left).kind == Kind.NAME else None
    if not variable or variable not in start.children or variable.type.category is not Category.NUMBER:
        return None
    steps = [advance]
    while steps[0].kind == Kind.BINARY and steps[0].operator == ",":
        steps[:1] = steps[0].operands
    own = next(
        (s for s in steps if s.kind in (Kind.UNARY, Kind.COMPOUND_ASSIGNMENT) and s.operands[0].referenced is variable),
        None,
    )
    cell = ev.frame.variables.get(variable)
    if own is None or own.operator not in ("++", "x++", "--", "x--", "+=", "-=") or not isinstance(cell, Cell):
        return None
    rest = [other for other in steps if other is not own]
    readers = [bound, *own.operands[1:], *rest]
    if not cell.dtype.is_integer or any(
        n.referenced is variable for r in readers for n in r.descendants() if n.kind == Kind.NAME
    ):
        return None

    def step() -> Expr:
        amount = cast(number(ev, rvalue(ev, own.operands[1])), INDEX) if own.operands[1:] else index(1)
        return apply("neg", amount) if "-" in own.operator else amount

    return Counter(cell, test.operator, lambda: number(ev, rvalue(ev, bound)), step, rest)


def for_statement(ev: Evaluator, node: Node) -> None:
    if len(node.children) != 4:
        raise ev.unsupported("ptoasm cannot tell the parts of this `for` apart")
    start, test, advance, body = node.children
    ev.run(start)
    counter = _find_counter(ev, start, test, advance)
    _run_loop(
        ev, Loop(node, lambda: condition(ev, test), lambda: run_block(ev, [body]), lambda: ev.run(advance), counter)
    )


def while_statement(ev: Evaluator, node: Node) -> None:
    if len(node.children) != 2:
        raise ev.unsupported("ptoasm does not run a `while` that declares a variable")
    test, body = node.children
    _run_loop(ev, Loop(node, lambda: condition(ev, test), lambda: run_block(ev, [body])))


def do_statement(ev: Evaluator, node: Node) -> None:
    body, test = node.children
    if _bare(test).kind in (Kind.INTEGER, Kind.BOOL) and not test.constant:
        frame = ev.frame
        outer = frame.breaks, frame.continues
        frame.breaks = frame.continues = new_jump(ev, ev.key(node), "stopped")
        try:
            with landing(ev, frame.breaks):
                run_block(ev, [body])
        finally:
            frame.breaks, frame.continues = outer
        return
    again = new_cell(ev, (ev.key(node), "again"), "again", TRUE.type, TRUE, hidden=True)
    loop = Loop(node, lambda: number(ev, read_cell(ev, again)), lambda: run_block(ev, [body]))
    loop.advance = lambda: write_cell(ev, again, condition(ev, test))
    _run_loop(ev, loop)


def range_statement(ev: Evaluator, node: Node) -> None:
    if len(node.children) != 3:
        raise ev.unsupported("ptoasm cannot tell the parts of this `for` apart")
    variable, source, body = node.children
    array: Place = as_place(ev, ev.value(source))
    kind = source.type
    if kind.library_name == "array":
        array, kind = member(ev, array, kind.fields[0]), kind.fields[0].type
    if kind.category is not Category.ARRAY or variable.kind != Kind.VARIABLE:
        raise ev.unsupported("ptoasm runs a range `for` with one variable, over an array or a `std::array`")
    cell = new_cell(ev, ev.key(node), f"{variable.name}_index", INDEX, index(0), hidden=True)

    def position() -> Expr:
        return number(ev, read_cell(ev, cell))

    def trip() -> None:
        item = element(ev, array, position())
        ev.frame.variables[variable] = _range_variable(ev, item, variable)
        run_block(ev, [body])

    counter = Counter(cell, "<", lambda: index(kind.length), lambda: index(1))
    loop = Loop(node, lambda: apply("lt", position(), index(kind.length)), trip, counter=counter)
    loop.advance = lambda: write_cell(ev, cell, compute("add", position(), index(1)))
    _run_loop(ev, loop)


def _range_variable(ev: Evaluator, item: Place, variable: Node) -> Place:
    kind, key = variable.type, ev.key(variable)
    if kind.category is Category.REFERENCE:
        return item
    if kind.is_scalar:
        return new_cell(ev, key, variable.name, kind.dtype, convert(ev, load(ev, item), kind))
    return copy(ev, item, kind, variable.name, key)
