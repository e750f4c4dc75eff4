"""Drops what the evaluator made in case it was needed: the library's own variables, and tiles that nothing uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Choose, Element, Expr, MakeArray, Var
from ptoasm.program.statements import Alloc, Effect, For, If, Let, Scope, Stmt
from ptoasm.program.traversal import rewrite, variables, walk
from ptoasm.program.types import ArrayType


def prune(body: list[Stmt], named: set[Var]) -> list[Stmt]:
    """The body without unused variables, except the `named` ones, which the debugger may be asked for."""
    while True:
        statements = list(walk(body))
        live = _live(statements, named)
        body = rewrite(body, lambda statement: [statement] if statement in live or _is_needed(statement) else [])  # noqa: B023
        if sum(1 for _ in walk(body)) == len(statements):
            return body


def _is_needed(statement: Stmt) -> bool:
    if type(statement) in (If, For, Scope):
        return any(statement.bodies())
    return type(statement) not in (Let, Alloc) and not (type(statement) is Effect and statement.changed)


def _holders(value: Expr, definitions: dict[Var, Expr]) -> Iterator[Var]:
    """The variables through which a tile or an array can be reached."""
    if type(value) is Var:
        yield value
        if isinstance(value.type, ArrayType) and isinstance(value.type.element, TileType) and value in definitions:
            yield from _holders(definitions[value], definitions)
    elif type(value) in (Element, MakeArray, Choose):
        for part in value.args:
            if isinstance(part.type, TileType | ArrayType):
                yield from _holders(part, definitions)


def _live(statements: list[Stmt], named: set[Var]) -> set[Stmt]:
    definitions = {statement.var: statement.value for statement in statements if type(statement) is Let}
    writers: dict[Var, list[Stmt]] = defaultdict(list)
    pending: list[Stmt] = []
    for statement in statements:
        changed = statement.changed if type(statement) is Effect else None
        written: Iterable[Var | None] = _holders(changed, definitions) if changed else [statement.var]
        for var in filter(None, written):
            writers[var].append(statement)
        if _is_needed(statement) or statement.var in named:
            pending.append(statement)
    live = set(pending)
    while pending:
        for var in variables(pending.pop().inputs()):
            found = [statement for statement in writers.pop(var, ()) if statement not in live]
            live.update(found)
            pending += found
    return live
