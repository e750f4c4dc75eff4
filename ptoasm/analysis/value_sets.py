"""Lists every value that an integer expression can take, where those are few."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import product
from math import prod

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.ranges import Ranges
from ptoasm.isa.scalars import as_type, exact_function
from ptoasm.program.expressions import Address, Apply, Const, Expr, Identity, Var, scalar_type
from ptoasm.program.statements import Alloc, Binding, For, Let, Stmt

# None stands for more values than `_MOST`, or for values that are not known.
Values = Set[int] | None
_MOST = 4096
# A variable that depends on itself is given up if it still gains values after this many rounds.
_ROUNDS = 64
_PLACED = (Binding.AUTOMATIC, Binding.PINNED)


class ValueSets:
    """The possible values of integers, which tell more than a range where they are far apart.

    The address of a tile that is yet to be placed has no values, and nor has what is computed from it.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._ranges = Ranges(flow, wide_wraps=False)
        self._placed = {s.var for s in flow.statements if type(s) is Alloc and s.binding in _PLACED}
        self._known: dict[Var, Values] = {}
        self._recursive: set[Var] = set()
        self._assignments: dict[Var, list[Stmt]] = defaultdict(list)
        for statement in flow.statements:
            if statement.var:
                self._assignments[statement.var].append(statement)

    def of(self, expression: Expr) -> Values:
        if type(expression) is Address and self._is_placed(expression.tile):
            return set()
        expression = self._ranges.fixed_address(expression)
        if not scalar_type(expression).is_integer:
            return None
        if type(expression) is Const:
            return {expression.value}
        found = self._of_variable(expression) if type(expression) is Var else self._of_operation(expression)
        if found is not None:
            return found
        low, high = self._ranges.of(expression)
        return set(range(int(low), int(high) + 1)) if high - low < _MOST else None

    def _is_placed(self, tile: Expr) -> bool:
        return self._flow.roots(tile) <= self._placed

    def _of_variable(self, var: Var) -> Values:
        if var in self._known:
            self._recursive.add(var)
            return self._known[var]
        settled = dict(self._known)
        values: Values = set()
        for _ in range(_ROUNDS):
            # What was derived from the last round's values is out of date.
            self._known = {**settled, var: values}
            self._recursive.discard(var)
            old, values = values, _union([self._assigned(statement) for statement in self._assignments[var]] or [None])
            if values == old or var not in self._recursive:
                break
        else:
            self._known, values = settled, None
        self._known[var] = values
        return values

    def _assigned(self, statement: Stmt) -> Values:
        if type(statement) is Let:
            return self.of(statement.value)
        if type(statement) is not For or type(statement.step) is not Const or not statement.step.value:
            return None
        starts, step = self.of(statement.start), statement.step.value
        stop = self._ranges.of(statement.stop)[step > 0]
        if starts is None or any((stop - start) / step > _MOST for start in starts):
            return None
        return _union([set(range(start, int(stop), step)) for start in starts])

    def _of_operation(self, node: Expr) -> Values:
        if type(node) is Identity and node.word == "subblock_idx":
            return {0, 1}
        if type(node) is Identity and node.word == "block_idx" and self._flow.program.cores:
            return set(range(self._flow.program.cores))
        if type(node) is not Apply:
            return None
        operands = [values for arg in node.args if (values := self.of(arg)) is not None]
        if len(operands) < len(node.args) or prod(map(len, operands)) > _MOST:
            return None
        return set(_results(node, operands))


def _results(node: Apply, operands: list[Set[int]]) -> Iterator[int]:
    function = exact_function(node.op, scalar_type(node.args[-1]), scalar_type(node))
    for args in product(*operands):
        with suppress(ArithmeticError):
            yield int(as_type(function(*args), scalar_type(node)))


def _union(parts: list[Values]) -> Values:
    known = [part for part in parts if part is not None]
    values: set[int] = set().union(*known)
    return values if len(known) == len(parts) and len(values) <= _MOST else None
