"""Finds the statements that others need, and so those whose values nothing uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from ptoasm.analysis.dependence import Flow
from ptoasm.program.expressions import Expr, Var
from ptoasm.program.statements import Effect, Stmt
from ptoasm.program.traversal import variables


def needed_by(flow: Flow, kept: set[Stmt], noted: Mapping[Stmt, Sequence[Expr]]) -> set[Stmt]:
    """The `kept` statements with all that they need: what makes their inputs, and the loops and branches around them.

    The `noted` expressions must be computable where their statements stand, though those statements need not run.
    """
    makers: dict[Var, list[Stmt]] = defaultdict(list)
    parents: dict[Stmt, Stmt] = {}
    for statement in flow.statements:
        for var in statement.results:
            makers[var].append(statement)
        if type(statement) is Effect and statement.changed is not None:
            for root in flow.roots(statement.changed):
                makers[root].append(statement)
        for body in statement.bodies():
            parents.update(dict.fromkeys(body, statement))
    needed = set(kept)
    pending = [*noted.items(), *((statement, statement.inputs()) for statement in kept)]
    while pending:
        statement, inputs = pending.pop()
        more = [parents[statement]] if statement in parents else []
        for var in variables(inputs):
            more += makers.pop(var, ())
        pending += [(other, other.inputs()) for other in more if other not in needed]
        needed.update(more)
    return needed


def unused(flow: Flow, optional: Set[Stmt], among: Iterable[Stmt]) -> set[Stmt]:
    """Those of the `optional` statements that none of the other statements `among` them needs."""
    return set(optional) - needed_by(flow, set(among) - optional, {}) if optional else set()
