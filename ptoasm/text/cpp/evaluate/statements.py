"""What each kind of C++ statement does."""

from __future__ import annotations

import re
from collections.abc import Callable

from ptoasm.program.expressions import Const, Expr, apply, index, scalar_type
from ptoasm.program.statements import Scope
from ptoasm.program.symbols import SymbolKind
from ptoasm.text.cpp.clang.kinds import Category, Kind
from ptoasm.text.cpp.clang.tree import Node
from ptoasm.text.cpp.evaluate import calls, loops
from ptoasm.text.cpp.evaluate.arithmetic import any_of, cast, number, zero
from ptoasm.text.cpp.evaluate.cells import new_cell
from ptoasm.text.cpp.evaluate.evaluator import Evaluator
from ptoasm.text.cpp.evaluate.expressions import folded
from ptoasm.text.cpp.evaluate.jumps import branch, landing, new_jump, run_block, take
from ptoasm.text.cpp.evaluate.names import name_object
from ptoasm.text.cpp.evaluate.objects import initialise
from ptoasm.text.cpp.evaluate.places import condition, element, member, rvalue, store

# Assembly that changes no data: nothing at all, a pause, or a look at the clock or the program counter.
_IDLE_ASSEMBLY = re.compile(r'[^"]*"\s*(nop|MOV\s+%0,\s*(SYS_CNT|PC))?(\\n|\s)*"\s*[:)]', re.IGNORECASE)


def _declarations(ev: Evaluator, node: Node) -> None:
    for declaration in node.children:
        if declaration.kind == Kind.VARIABLE and not declaration.is_static:
            _declare(ev, declaration)
        elif declaration.kind == Kind.OTHER_DECLARATION and declaration.operands:
            _unpack(ev, declaration)


def _declare(ev: Evaluator, variable: Node) -> None:
    kind, key, name = variable.type, ev.key(variable), variable.name
    outer = ev.node, ev.declared_at
    ev.node, ev.declared_at = variable, ev.span_of(variable)
    try:
        if kind.is_const and variable.is_constexpr and (value := folded(variable)):
            ev.frame.variables[variable] = cell = new_cell(ev, key, name, kind.dtype, value)
            name_object(ev, variable, cell, SymbolKind.CONSTANT)
            return
        place = ev.frame.variables[variable] = initialise(ev, kind, variable.initialiser, name, key)
        name_object(ev, variable, place)
        if kind.category in (Category.RECORD, Category.ARRAY):
            calls.schedule_end(ev, place, variable)
    finally:
        ev.node, ev.declared_at = outer


def _unpack(ev: Evaluator, declaration: Node) -> None:
    """A structured binding."""
    kind, names = declaration.type, [child for child in declaration.children if child.kind == Kind.OTHER_DECLARATION]
    whole = initialise(ev, kind, declaration.operands[-1], "_".join(n.name for n in names), ev.key(declaration))
    kind = kind.target if kind.category is Category.REFERENCE else kind
    if kind.library_name == "array":
        whole, kind = member(ev, whole, kind.fields[0]), kind.fields[0].type
    if kind.category is Category.ARRAY:
        parts = [element(ev, whole, index(position)) for position in range(kind.length)]
    else:
        parts = [member(ev, whole, field) for field in kind.fields]
    if len(parts) != len(names):
        raise ev.unsupported("ptoasm unpacks arrays, and structs without bases")
    ev.frame.variables.update(zip(names, parts))


def _after_preamble(ev: Evaluator, node: Node) -> list[Node]:
    """Runs what an `if` or a `switch` has before its condition, and returns its other parts."""
    parts = node.children
    variable = parts[0] if parts[0].kind == Kind.VARIABLE else None
    parts = parts[1:] if variable else parts
    if not parts[0].is_expression or (parts[2:] and _ends_with_semicolon(parts[0])):
        ev.run(parts[0])
        parts = parts[1:]
    if variable:
        _declare(ev, variable)
    return parts


def _ends_with_semicolon(node: Node) -> bool:
    span = node.span
    return bool(
        span and span.source.text[span.start - 1 : span.start] == "(" and span.source.text.startswith(";", span.end)
    )


def _if(ev: Evaluator, node: Node) -> None:
    test, then, *otherwise = _after_preamble(ev, node)
    if test.kind == Kind.CALL and test.name == "vector_scope" and test.referenced and test.referenced.in_header:
        scope = Scope(ev.span, "vecscope", [])
        scope.is_vector_scope = True
        ev.builder.emit(scope)
        with ev.builder.into(scope.body):
            return run_block(ev, [then])
    holds = condition(ev, test)
    return branch(
        ev, ev.span, holds, lambda: run_block(ev, [then]), (lambda: run_block(ev, otherwise)) if otherwise else None
    )


def _switch(ev: Evaluator, node: Node) -> None:
    test, body = _after_preamble(ev, node)
    value = ev.builder.keep("case", number(ev, rvalue(ev, test)), ev.span)
    statements: list[Node] = []
    # The conditions under which the run starts at each statement.
    starts: dict[int, list[Expr]] = {}
    default = None
    for statement in body.children if body.kind == Kind.BLOCK else [body]:
        while statement.kind in (Kind.CASE, Kind.DEFAULT):
            *labels, statement = statement.children
            if len(labels) > 1:
                raise ev.unsupported("ptoasm does not run a `case` with a range")
            for label in labels:
                wanted = cast(folded(label) or number(ev, rvalue(ev, label)), scalar_type(value))
                starts.setdefault(len(statements), []).append(apply("eq", value, wanted))
            default = default if labels else len(statements)
        statements.append(statement)

    def run_from(start: int) -> None:
        frame, outer = ev.frame, ev.frame.breaks
        frame.breaks = new_jump(ev, (ev.key(node), start), "stopped")
        try:
            with landing(ev, frame.breaks):
                run_block(ev, statements[start:])
        finally:
            frame.breaks = outer

    def choose(cases: list[tuple[int, Expr]]) -> None:
        if cases:
            branch(ev, ev.span, cases[0][1], lambda: run_from(cases[0][0]), lambda: choose(cases[1:]))
        elif default is not None:
            run_from(default)

    conditions = [(start, any_of(tests)) for start, tests in starts.items()]
    choose([(start, holds) for start, holds in conditions if type(holds) is not Const or holds.value])


def _assembly(ev: Evaluator, node: Node) -> None:
    if not node.span or not _IDLE_ASSEMBLY.match(node.span.text):
        raise ev.unsupported("ptoasm does not run inline assembly")
    if "%0" in node.span.text:
        store(ev, ev.value(node.operands[0]), zero(node.operands[0].type.dtype))


HANDLERS: dict[int, Callable[[Evaluator, Node], None]] = {
    Kind.BLOCK: lambda ev, node: run_block(ev, node.children),
    Kind.ATTRIBUTED: lambda ev, node: ev.run(node.children[-1]),
    Kind.EMPTY: lambda ev, node: None,
    Kind.DECLARATIONS: _declarations,
    Kind.IF: _if,
    Kind.SWITCH: _switch,
    Kind.FOR: loops.for_statement,
    Kind.WHILE: loops.while_statement,
    Kind.DO: loops.do_statement,
    Kind.RANGE_FOR: loops.range_statement,
    Kind.RETURN: calls.return_statement,
    Kind.BREAK: lambda ev, node: take(ev, ev.frame.breaks),
    Kind.CONTINUE: lambda ev, node: take(ev, ev.frame.continues),
    Kind.ASM: _assembly,
}
