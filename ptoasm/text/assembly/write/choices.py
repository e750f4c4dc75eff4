"""Gives a variable to each tile, view or pointer that is chosen at run time, since assembly chooses only with `if` and `let`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import AddPointer, Choose, Computed, Element, Expr, MakeArray, Var, apply, index
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, For, If, Let, Stmt, While
from ptoasm.program.traversal import altered, rewrite, subexpressions, variables, walk
from ptoasm.source.text import Span

# The fields that hold a statement's expressions, where those are not its `operands`.
_FIELDS: dict[type, tuple[str, ...]] = {
    Let: ("value",),
    Alloc: ("address", "rows", "cols"),
    For: ("start", "stop", "step"),
    While: ("condition",),
    If: ("condition",),
}


def name_choices(program: Program) -> Program:
    """The program in which a choice is only ever the whole value of a `Let`, and each array of tiles has its own tiles."""
    return replace(program, body=rewrite(program.body, _Naming(program).statements_for))


def _borrowing_arrays(program: Program) -> dict[Expr, tuple[Expr, ...]]:
    """The members of each array that cannot be declared with its tiles: it repeats one, or is not the first to use one."""
    arrays: dict[Expr, tuple[Expr, ...]] = {}
    unused: set[Expr] = set()
    for statement in walk(program.body):
        if type(statement) is Let and type(value := statement.value) is MakeArray:
            own = unused.intersection(value.args)
            if isinstance(value.type.element, TileType) and len(own) < len(value.args):
                arrays[statement.var] = value.args
        unused.difference_update(variables(statement.inputs()))
        if type(statement) is Alloc:
            unused.add(statement.var)
    return arrays


def _is_moved_twice(node: Expr) -> bool:
    """Whether a pointer has two offsets, where a `.view` line has room for one."""
    return type(node) is AddPointer and type(node.pointer) is AddPointer


class _Naming:
    def __init__(self, program: Program) -> None:
        self._borrowing = _borrowing_arrays(program)
        self._lets: list[Stmt] = []

    def statements_for(self, statement: Stmt) -> list[Stmt]:
        if type(statement) is Let and statement.var in self._borrowing:
            return []
        parts = subexpressions(statement.inputs())
        if not any(type(part) is Choose or part in self._borrowing or _is_moved_twice(part) for part in parts):
            return [statement]
        self._lets, span = [], statement.span
        fields: dict[str, Any]
        if type(statement) is Let and type(value := statement.value) is Choose:
            fields = {"value": self._choice(value, span)}
        elif names := _FIELDS.get(type(statement)):
            fields = {name: self._named(part, span) for name in names if (part := getattr(statement, name))}
        else:
            operands: dict[str, Expr] = statement.operands  # type: ignore[attr-defined]
            fields = {"operands": {name: self._named(part, span) for name, part in operands.items()}}
        if type(statement) is While:
            return [altered(statement, head=[*statement.head, *self._lets], **fields)]
        return [*self._lets, altered(statement, **fields)]

    def _named(self, node: Expr, span: Span) -> Expr:
        """The expression with a variable in place of each choice in it."""
        if type(node) is Element and (members := self._borrowing.get(node.array)):
            position, node = node.position, members[-1]
            for number in reversed(range(len(members) - 1)):
                node = Choose(apply("eq", position, index(number)), members[number], node)
        if type(node) is Choose:
            return self._variable("chosen", self._choice(node, span), span)
        if not isinstance(node, Computed):
            return node
        args = [self._named(arg, span) for arg in node.args]
        if _is_moved_twice(node):
            args[0] = self._variable("moved", args[0], span)
        return node.with_args(args)

    def _choice(self, node: Choose, span: Span) -> Choose:
        """The choice between values that a `let` can take."""
        condition, *sides = (self._named(arg, span) for arg in node.args)
        chosen, otherwise = (
            side if type(side) in (Var, Element) else self._variable("option", side, span) for side in sides
        )
        return Choose(condition, chosen, otherwise)

    def _variable(self, name: str, value: Expr, span: Span) -> Var:
        self._lets.append(Let(span, var := Var(name, value.type), value))
        return var
