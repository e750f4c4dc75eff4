"""The interval analysis: the least and greatest value that each integer can have anywhere in a program."""

from __future__ import annotations

from collections import defaultdict, deque
from math import inf

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.intervals import ANY, Range
from ptoasm.machine.dtypes import DType
from ptoasm.program.expressions import Address, Apply, Const, Expr, Identity, ValidSize, Var, scalar_type
from ptoasm.program.statements import Alloc, For, Let, Stmt
from ptoasm.program.traversal import variables
from ptoasm.source import limits

# A variable whose range has grown this often is taken to grow without end.
_MOST_GROWTHS = 10


def is_integer(expression: Expr) -> bool:
    return isinstance(expression.type, DType) and expression.type.is_integer


def is_wide(kind: object) -> bool:
    """Whether it is a signed type of at least 32 bits, in which C takes arithmetic never to wrap."""
    return isinstance(kind, DType) and kind.is_integer and kind.bits >= 32 and kind.low < 0


class Ranges:
    """The ranges of a program's integers, and of any expression over its variables.

    With `wide_wraps` every range holds for the bits that a chip computes, as a writer needs it. Without it, wide
    arithmetic is taken never to wrap, which tells more about addresses and counters; such ranges may be infinite.
    """

    def __init__(self, flow: Flow, *, wide_wraps: bool) -> None:
        self._wide_wraps = wide_wraps
        changed = (effect.changed for effect in flow.effects)
        rebound = {root for tile in changed if tile for root in flow.roots(tile)}
        self._addresses: dict[Expr, Expr | None] = {
            s.var: s.address for s in flow.statements if type(s) is Alloc and s.var not in rebound
        }
        self._variables: dict[Var, Range] = {argument.var: ANY for argument in flow.program.arguments}
        self._solve([statement for statement in flow.statements if statement.var and is_integer(statement.var)])

    def _solve(self, assignments: list[Stmt]) -> None:
        """Widens the range of each variable until it holds all that is assigned to it."""
        readers: dict[Var, list[Stmt]] = defaultdict(list)
        for statement in assignments:
            for var in variables(statement.inputs()):
                readers[var].append(statement)
        pending, queued = deque(assignments), set(assignments)
        growths: dict[Var, int] = defaultdict(int)
        while pending:
            queued.remove(statement := pending.popleft())
            assert statement.var
            var = statement.var
            low, high = self._assigned(statement)
            old = self._variables.get(var, (low, high))
            if var in self._variables and old[0] <= low and high <= old[1]:
                continue
            growths[var] += 1
            if growths[var] > _MOST_GROWTHS:
                low, high = -inf if low < old[0] else low, inf if high > old[1] else high
            self._variables[var] = (min(low, old[0]), max(high, old[1]))
            pending += (more := [reader for reader in dict.fromkeys(readers[var]) if reader not in queued])
            queued.update(more)

    def _assigned(self, statement: Stmt) -> Range:
        if type(statement) is Let:
            return self.of(statement.value)
        if type(statement) is not For:
            return ANY
        start, stop, step = map(self.of, statement.inputs())
        if self._wide_wraps and step[0] <= 0:
            return ANY  # A writer trusts only a counter that surely counts up.
        low = start[0] if step[0] >= 0 else min(start[0], stop[0] + 1)
        return low, max(start[1], stop[1] - 1)

    def fixed_address(self, expression: Expr) -> Expr:
        """The constant that `address(tile)` stands for, or else the expression as it is."""
        address = self._addresses.get(expression.tile) if type(expression) is Address else None
        return address if type(address) is Const else expression

    def of(self, expression: Expr) -> Range:
        """The range of an expression; any number at all for one that is no integer."""
        if not is_integer(expression):
            return ANY
        exact, kind = self._exact(self.fixed_address(expression)), scalar_type(expression)
        holds = _fits(exact, kind) or (is_wide(kind) and not self._wide_wraps)
        return exact if holds else (kind.low, kind.high)

    def may_wrap(self, node: Apply) -> bool:
        """Whether the exact result of an integer operation can lie outside its type."""
        return not _fits(self._exact(node), node.type)

    def _exact(self, node: Expr) -> Range:
        """The range of an expression's value before that is fitted to its type."""
        match node:
            case Const():
                return node.value, node.value
            case Var():
                return self._variables.get(node, ANY)
            case Identity():
                return 0, limits.CORES
            case ValidSize():
                return 0, inf
            case Apply() if node.op.compares:
                return 0, 1
            case Apply():
                read = self._as_unsigned if node.op.unsigned else self.of
                return node.op.range(*map(read, node.args))
        return ANY

    def _as_unsigned(self, operand: Expr) -> Range:
        values = self.of(operand)
        return (0, (1 << scalar_type(operand).bits) - 1) if values[0] < 0 and is_integer(operand) else values


def _fits(values: Range, kind: DType) -> bool:
    return kind.low <= values[0] and values[1] <= kind.high
