"""Leaves out the casts, clamps and operands that the ranges of the integers show to change nothing."""

from __future__ import annotations

from ptoasm.analysis.ranges import Ranges, is_integer
from ptoasm.machine.dtypes import F32
from ptoasm.program.expressions import Apply, Const, Expr, scalar_type


def without_casts(expression: Expr, ranges: Ranges) -> Expr:
    """The expression without the outer casts that keep its value."""
    while type(expression) is Apply and expression.op.name in ("cast", "castu"):
        (operand,) = expression.args
        if is_integer(expression):
            keeps_sign = not expression.op.unsigned or ranges.of(operand)[0] >= 0
            keeps_value = keeps_sign and not ranges.may_wrap(expression)
        else:
            keeps_value = scalar_type(operand).is_narrow_float and expression.type is F32
        if not keeps_value:
            break
        expression = operand
    return expression


def simplified(node: Expr, ranges: Ranges) -> Expr:
    """The operation without an operand that does nothing, as in `i + 0`, or in `max(i, 0)` where i counts up from 0."""
    if type(node) is not Apply or len(node.args) != 2 or not is_integer(node):
        return node
    a, b = node.args
    for kept, other in [(a, b), (b, a)] if node.op.commutes else [(a, b)]:
        if type(other) is Const and (
            other.value == node.op.neutral
            or (node.op.name == "max" and ranges.of(kept)[0] >= other.value)
            or (node.op.name == "min" and ranges.of(kept)[1] <= other.value)
        ):
            return kept
    return node
