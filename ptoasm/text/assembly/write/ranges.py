"""The values that an integer can take: enough to leave out the casts and clamps that change nothing."""

from __future__ import annotations

from ptoasm.machine.dtypes import F32, DType
from ptoasm.program.expressions import Apply, Const, Expr, Identity, Var, scalar_type
from ptoasm.source import limits

# The least value and the greatest.
Range = tuple[int, int]


def _is_integer(expression: Expr) -> bool:
    return isinstance(expression.type, DType) and expression.type.is_integer


class Ranges:
    def __init__(self) -> None:
        self._known: dict[Expr, Range] = {}

    def note(self, var: Var, value: Expr) -> None:
        if _is_integer(var):
            self._known[var] = self.of(value)

    def note_counter(self, var: Var, start: Expr, stop: Expr, step: Expr) -> None:
        if self.of(step)[0] > 0:
            low = self.of(start)[0]
            self._known[var] = (low, max(low, self.of(stop)[1] - 1))

    def of(self, expression: Expr) -> Range:
        if type(expression) is Const:
            return expression.value, expression.value
        if expression not in self._known:
            kind = scalar_type(expression)
            found = self._unwrapped(expression) if type(expression) is Apply else None
            found = (0, limits.CORES) if type(expression) is Identity else found
            self._known[expression] = found if found and _fits(found, kind) else (kind.low, kind.high)
        return self._known[expression]

    def may_wrap(self, node: Apply) -> bool:
        """Whether the operation's exact result can lie outside its type."""
        found = self._unwrapped(node)
        return not (found and _fits(found, scalar_type(node)))

    def bare(self, expression: Expr) -> Expr:
        """The expression without the casts that keep its value."""
        while type(expression) is Apply and expression.op.name in ("cast", "castu"):
            source = scalar_type(expression.args[0])
            widens = source.is_narrow_float and expression.type is F32
            if not (widens or (_is_integer(expression) and not self.may_wrap(expression))):
                break
            expression = expression.args[0]
        return expression

    def simplified(self, node: Expr) -> Expr:
        """Without an operand that does nothing, as in `i + 0`, or in `max(i, 0)` where i counts up from 0."""
        if type(node) is not Apply or len(node.args) != 2 or not _is_integer(node):
            return node
        a, b = node.args
        for kept, other in ((a, b), (b, a))[: 2 if node.op.commutes else 1]:
            if type(other) is Const and (
                other.value == node.op.neutral
                or (node.op.name == "max" and self.of(kept)[0] >= other.value)
                or (node.op.name == "min" and self.of(kept)[1] <= other.value)
            ):
                return kept
        return node

    def _unwrapped(self, node: Apply) -> Range | None:
        if node.op.compares:
            return scalar_type(node).low, scalar_type(node).high
        if not all(map(_is_integer, node.args)):
            return None
        a, b = (self.of(arg) for arg in (node.args * 2)[-2:])
        if node.op.unsigned and min(a[0], b[0]) < 0:
            return None
        match node.op.name:
            case "cast" | "castu":
                return a
            case "div" | "divu" | "floor_div" | "ceil_div" | "ceil_divu" if b[0] <= 0:
                return None
            case "add" | "sub" | "mul" | "min" | "max" | "div" | "divu" | "floor_div" | "ceil_div" | "ceil_divu":
                corners = [node.op.function(x, y) for x in a for y in b]
                return min(corners), max(corners)
            case "rem" | "remu":
                most = max(abs(b[0]), abs(b[1]), 1) - 1
                return -most if a[0] < 0 else 0, most
            case "select":
                return min(a[0], b[0]), max(a[1], b[1])
            case "and" | "or" | "xor" | "shr":
                return scalar_type(node).low, scalar_type(node).high
        return None


def _fits(values: Range, kind: DType) -> bool:
    return kind.low <= values[0] and values[1] <= kind.high
