"""Types and folds assembly's arithmetic.

Integers have 64 bits. Floats are f64 while they are constant, and the scalar unit's f32 once they meet a variable.
"""

from __future__ import annotations

import math

from ptoasm.isa.scalars import OPERATIONS, exact_function, meaningless
from ptoasm.machine.dtypes import BOOL, F32, F64, INDEX
from ptoasm.program.expressions import Const, Expr, apply, index, scalar_type
from ptoasm.source import limits
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span

# The operations that each sign or function name stands for: on integers, on floats, or one for both.
BY_SYMBOL: dict[str, list[str]] = {}
for _name, _operation in OPERATIONS.items():
    BY_SYMBOL.setdefault(_operation.symbol or "", []).append(_name)
# The number of arguments of each operation that is written as a function.
ARITIES = {symbol: OPERATIONS[forms[0]].arity for symbol, forms in BY_SYMBOL.items() if symbol.isidentifier()}


def widened(value: Expr) -> Expr:
    """A scalar in one of the types that assembly computes in."""
    kind = scalar_type(value)
    if kind.is_float:
        return value if kind is F64 and type(value) is Const else apply("cast", value, to=F32)
    return apply("cast", value, to=INDEX)


def truth(value: Expr) -> Expr:
    return value if value.type is BOOL else apply("ne", value, Const(0, scalar_type(value)))


def literal(number: float, span: Span) -> Const:
    if isinstance(number, float):
        return Const(number, F64)
    if not INDEX.low <= number < 1 << limits.INTEGER_BITS:
        raise error("limit", f"this integer needs more than {limits.INTEGER_BITS} bits", span)
    return index(INDEX.wrap(int(number)))


def operation_for(symbol: str, has_float: bool) -> tuple[str | None, bool]:
    """The operation that a sign or function means, or None if it takes no floats; and whether it computes in floats."""
    forms = BY_SYMBOL[symbol]
    real = has_float or not OPERATIONS[forms[0]].integer
    return next((form for form in forms if (OPERATIONS[form].real if real else OPERATIONS[form].integer)), None), real


def operation(symbol: str, values: list[Expr], span: Span) -> Expr:
    """Applies a sign or function to values, after giving them one type."""
    condition = [truth(values.pop(0))] if symbol == "select" else []
    values = [widened(value) for value in values]
    name, real = operation_for(symbol, any(scalar_type(value).is_float for value in values))
    if name is None:
        raise error("value", f"`{symbol}` works on integers, not floats", span, "`int(..)` truncates a float")
    constant = all(type(value) is Const for value in (*condition, *values))
    if real:
        values = [apply("cast", value, to=F64 if constant else F32) for value in values]
    if constant and not OPERATIONS[name].compares and not condition:
        return _folded(name, [value for value in values if type(value) is Const], span)
    return apply(name, *condition, *values)


def _folded(name: str, operands: list[Const], span: Span) -> Const:
    """Computes an operation on constants. A result that overflows or is NaN is an error."""
    kind, numbers = operands[0].type, [operand.value for operand in operands]
    try:
        if name in ("divf", "remf") and not numbers[1]:
            raise ZeroDivisionError
        exact = exact_function(OPERATIONS[name], kind, kind)(*numbers)
    except ArithmeticError as failure:
        raise error("value", meaningless(failure), span) from None
    if math.isnan(exact) and not any(map(math.isnan, numbers)):
        raise error("value", f"`{span.text}` is not a number", span)
    if kind is INDEX and exact > INDEX.high and not OPERATIONS[name].unsigned:
        raise error("limit", f"this integer needs more than {limits.INTEGER_BITS} bits", span)
    return literal(exact, span)
