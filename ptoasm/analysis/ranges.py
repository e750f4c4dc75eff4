"""The least and greatest value of each integer, anywhere in a program."""

from __future__ import annotations

from collections import defaultdict, deque
from math import inf

from ptoasm.analysis.dependence import Flow
from ptoasm.machine.dtypes import BOOL, DType
from ptoasm.program.expressions import Address, Apply, Const, Expr, Identity, ValidSize, Var
from ptoasm.program.statements import Alloc, For, Let, Stmt
from ptoasm.program.traversal import variables

Range = tuple[float, float]
ANY: Range = (-inf, inf)
# A variable whose range has grown this often is taken to grow without end.
_PATIENCE = 10


def is_wide(kind: object) -> bool:
    """Whether arithmetic in this type is taken never to wrap, as C takes it."""
    return isinstance(kind, DType) and kind.is_integer and kind.bits >= 32 and kind.low < 0


class Bounds:
    def __init__(self, flow: Flow) -> None:
        self.ranges: dict[Var, Range] = {argument.var: ANY for argument in flow.program.arguments}
        rebound = {root for s in flow.statements if (tile := getattr(s, "changed", None)) for root in flow.roots(tile)}
        self._addresses = {s.var: s.address for s in flow.statements if type(s) is Alloc and s.var not in rebound}
        assignments = [s for s in flow.statements if s.var and isinstance(s.var.type, DType)]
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
            old = self.ranges.get(var, (low, high))
            if var in self.ranges and old[0] <= low and high <= old[1]:
                continue
            growths[var] += 1
            if growths[var] > _PATIENCE:
                low, high = -inf if low < old[0] else low, inf if high > old[1] else high
            self.ranges[var] = (min(low, old[0]), max(high, old[1]))
            pending += (more := [reader for reader in dict.fromkeys(readers[var]) if reader not in queued])
            queued.update(more)

    def _assigned(self, statement: Stmt) -> Range:
        if type(statement) is Let:
            return self.of(statement.value)
        if type(statement) is not For:
            return ANY
        start, stop, step = map(self.of, statement.inputs())
        low = start[0] if step[0] >= 0 else min(start[0], stop[0] + 1)
        return low, max(start[1], stop[1] - 1)

    def fixed_address(self, expression: Expr) -> Expr:
        """The constant that `address(tile)` stands for, or else the expression as it is."""
        if type(expression) is Address:
            address = self._addresses.get(expression.tile)  # type: ignore[arg-type]
            return address if type(address) is Const else expression
        return expression

    def of(self, expression: Expr) -> Range:
        expression = self.fixed_address(expression)
        if type(expression) is Const and expression.type.is_integer:
            return expression.value, expression.value
        if type(expression) is Var and is_wide(expression.type):
            return self.ranges.get(expression, ANY)
        if isinstance(expression, Identity | ValidSize):
            return 0, inf
        if type(expression) is not Apply or not is_wide(expression.type):
            return ANY
        if expression.op.name == "castu" and expression.args[0].type is BOOL:
            return 0, 1
        return _applied(expression.op.name, *map(self.of, expression.args))


def _applied(op: str, a: Range = ANY, b: Range = ANY, c: Range = ANY, *rest: Range) -> Range:
    natural = a[0] >= 0 and b[0] >= 0
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            products = [x * y if x and y else 0 for x in a for y in b]
            return min(products), max(products)
        case "shl" if natural and b[1] < 32:
            return a[0] * 2 ** b[0], a[1] * 2 ** b[1]
        case "div" | "divu" | "floor_div" | "ceil_div" | "ceil_divu" | "shr" | "shru" if natural:
            return 0, a[1]
        case "rem" | "remu" if b[0] > 0:
            return (0 if a[0] >= 0 or op == "remu" else 1 - b[1]), b[1] - 1
        case "and" if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "or" | "xor" if natural and max(a[1], b[1]) < inf:
            return 0, 2 ** int(max(a[1], b[1])).bit_length() - 1
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "select":
            return min(b[0], c[0]), max(b[1], c[1])
        case "cast":
            return a
        case "castu" if a[0] >= 0:
            return a
    return ANY
